"""Moves what a coder has learned into Keras layers and models.

All but `splice` copy, so fine-tuning never changes the coder.
"""

from keras_sparse.transfer._classifier import classifier, to_stock
from keras_sparse.transfer._few_labels import fit_classifier, rows_to_label
from keras_sparse.transfer._initialize import initialize
from keras_sparse.transfer._layers import to_conv1d, to_conv2d, to_dense
from keras_sparse.transfer._splice import loss_recovered, splice

__all__ = [
    "classifier",
    "fit_classifier",
    "initialize",
    "loss_recovered",
    "rows_to_label",
    "splice",
    "to_conv1d",
    "to_conv2d",
    "to_dense",
    "to_stock",
]
