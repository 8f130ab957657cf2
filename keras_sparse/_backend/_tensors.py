"""Tensors and variables on any backend."""

from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[Any, ...]
Logs: TypeAlias = dict[str, Tensor]

BACKEND = keras.backend.backend()


def gather(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table[indices]`, for indices that are known to be in range."""
    if BACKEND == "tensorflow":
        import tensorflow as tf

        # `ops.take` spends longer wrapping negative indices than gathering.
        return tf.gather(table, indices)
    return ops.take(table, indices, axis=0)


def is_readable(variable: keras.Variable) -> bool:
    """Tell whether a variable has a value here: JAX's `fit` takes them away."""
    try:
        return variable.value is not None
    except TypeError:
        return False


def to_numpy(tensor: Tensor) -> np.ndarray:
    """Copy a tensor or a variable to NumPy."""
    return np.array(ops.convert_to_numpy(tensor))
