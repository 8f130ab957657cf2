"""Coders, which learn sparse features with `fit(x)`, and a classifier for them."""

from keras_sparse._training import Coder
from keras_sparse.models._conv_auto_associator import ConvAutoAssociator
from keras_sparse.models._dictionary_coder import DictionaryCoder
from keras_sparse.models._energy_based_coder import EnergyBasedCoder
from keras_sparse.models._lenet import LeNet
from keras_sparse.models._patch_coder import PatchCoder
from keras_sparse.models._product_of_experts import ProductOfExperts
from keras_sparse.models._prototype_coder import PrototypeCoder
from keras_sparse.models._sparse_auto_associator import SparseAutoAssociator
from keras_sparse.models._sparse_autoencoder import SparseAutoencoder
from keras_sparse.models._sparse_rbm import SparseRBM
from keras_sparse.models._stack import Stack

__all__ = [
    "Coder",
    "ConvAutoAssociator",
    "DictionaryCoder",
    "EnergyBasedCoder",
    "LeNet",
    "PatchCoder",
    "ProductOfExperts",
    "PrototypeCoder",
    "SparseAutoAssociator",
    "SparseAutoencoder",
    "SparseRBM",
    "Stack",
]
