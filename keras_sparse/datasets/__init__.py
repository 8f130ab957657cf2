"""Images as arrays or streams, patches of them, and a model's activations."""

from keras_sparse.datasets._activations import Activations, activations
from keras_sparse.datasets._data import Data
from keras_sparse.datasets._load import load
from keras_sparse.datasets._patches import sample_patches
from keras_sparse.datasets._stream import stream
from keras_sparse.datasets._variants import Variant, mnist_variant

__all__ = [
    "Activations",
    "Data",
    "Variant",
    "activations",
    "load",
    "mnist_variant",
    "sample_patches",
    "stream",
]
