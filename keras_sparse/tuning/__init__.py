"""Searches a coder's settings with KerasTuner, in one call or with your own tuner."""

from keras_sparse.tuning._hypermodel import CoderHyperModel
from keras_sparse.tuning._named import (
    ConvAutoAssociatorHyperModel,
    EnergyBasedCoderHyperModel,
    PrototypeCoderHyperModel,
    SparseAutoAssociatorHyperModel,
    StackHyperModel,
)
from keras_sparse.tuning._result import SearchResult
from keras_sparse.tuning._search import search

__all__ = [
    "CoderHyperModel",
    "ConvAutoAssociatorHyperModel",
    "EnergyBasedCoderHyperModel",
    "PrototypeCoderHyperModel",
    "SearchResult",
    "SparseAutoAssociatorHyperModel",
    "StackHyperModel",
    "search",
]
