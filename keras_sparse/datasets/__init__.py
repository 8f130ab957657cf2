"""Images as arrays or streams, patches cut from them, and the MNIST variants."""

from keras_sparse.datasets._data import Data
from keras_sparse.datasets._load import load
from keras_sparse.datasets._patches import sample_patches
from keras_sparse.datasets._stream import stream
from keras_sparse.datasets._variants import Variant, mnist_variant

__all__ = ["Data", "Variant", "load", "mnist_variant", "sample_patches", "stream"]
