"""Layers that work in any Keras model, with the stock `fit`."""

from keras_sparse.layers._masking_noise import MaskingNoise
from keras_sparse.layers._random_elastic_distortion import RandomElasticDistortion
from keras_sparse.layers._sparse_target_encoder import SparseTargetEncoder
from keras_sparse.layers._sparsify import Sparsify
from keras_sparse.layers._sparsifying_logistic import SparsifyingLogistic

__all__ = [
    "MaskingNoise",
    "RandomElasticDistortion",
    "SparseTargetEncoder",
    "Sparsify",
    "SparsifyingLogistic",
]
