"""Coders, which learn sparse features with `fit(x)`, and a classifier for them."""

from keras_sparse.models._coder import Coder
from keras_sparse.models._dense_coder import DenseCoder
from keras_sparse.models._energy_based_coder import EnergyBasedCoder
from keras_sparse.models._lenet import LeNet
from keras_sparse.models._sparse_auto_associator import SparseAutoAssociator

__all__ = ["Coder", "DenseCoder", "EnergyBasedCoder", "LeNet", "SparseAutoAssociator"]
