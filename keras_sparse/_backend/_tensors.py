"""Tensors and variables on any backend."""

import math
import sys
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[Any, ...]
Logs: TypeAlias = dict[str, Tensor]

BACKEND = keras.backend.backend()
# TensorFlow reads memory that it does not own only from a multiple of this address.
ALIGNMENT = 64


def is_tf_dataset(x: object) -> bool:
    """Tell whether `x` is a `tf.data.Dataset`, without importing TensorFlow."""
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(x, tf.data.Dataset)


def aligned_empty(shape: Shape) -> np.ndarray:
    """Return a float32 array whose memory `as_tensor` can share."""
    size = math.prod(shape)
    memory = np.empty(size + ALIGNMENT // 4, "float32")
    start = -memory.ctypes.data % ALIGNMENT // 4
    return memory[start : start + size].reshape(shape)


def as_tensor(array: np.ndarray) -> Tensor:
    """Return a tensor for use right now: it may share the array's memory."""
    if BACKEND != "tensorflow":
        return ops.convert_to_tensor(array)
    import tensorflow as tf

    plain = array.flags.c_contiguous and array.flags.writeable
    if plain and array.nbytes > 2**16 and not array.ctypes.data % ALIGNMENT:
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.constant(array)


def is_readable(variable: keras.Variable) -> bool:
    """Tell whether a variable has a value here: JAX's `fit` takes them away."""
    try:
        return variable.value is not None
    except TypeError:
        return False


def view(tensor: Tensor) -> np.ndarray:
    """Return a tensor or a variable for reading right now, if possible with no copy."""
    # TensorFlow's own conversion copies; the array protocol shares the buffer.
    shared = BACKEND != "torch"
    return np.asarray(ops.convert_to_tensor(tensor)) if shared else to_numpy(tensor)


def to_numpy(tensor: Tensor) -> np.ndarray:
    """Copy a tensor or a variable to NumPy."""
    array = ops.convert_to_numpy(tensor)
    # TensorFlow has made a copy already.
    return array if BACKEND == "tensorflow" and array is not tensor else np.array(array)
