"""Exact sparse codes in a dictionary, and the alternation that learns one."""

from keras_sparse._pursuit._dictionary import Dictionary, on_all_cores
from keras_sparse._pursuit._learning import ROUNDS, learn_atoms

__all__ = ["ROUNDS", "Dictionary", "learn_atoms", "on_all_cores"]
