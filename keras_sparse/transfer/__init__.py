"""Moves what a coder has learned into Keras layers and models.

Everything is copied, so fine-tuning never changes the coder.
"""

from keras_sparse.transfer._classifier import classifier, to_stock
from keras_sparse.transfer._few_labels import fit_classifier, rows_to_label
from keras_sparse.transfer._initialize import initialize
from keras_sparse.transfer._layers import to_conv1d, to_conv2d, to_dense

__all__ = [
    "classifier",
    "fit_classifier",
    "initialize",
    "rows_to_label",
    "to_conv1d",
    "to_conv2d",
    "to_dense",
    "to_stock",
]
