"""Checks and converts one batch of input."""

import math
from typing import Any

import keras
import numpy as np

from keras_sparse import _validation
from keras_sparse._backend import Shape

NOT_FINITE = "The input holds NaN or infinite values (or values too large for float32)."


def numeric(values: Any) -> np.ndarray:
    """Return `values` as an array of real numbers, without a copy if it is one."""
    if hasattr(values, "columns"):
        others = values.select_dtypes(exclude=["number", "bool"]).columns
        if len(others):
            raise ValueError(f"The columns {list(others)} do not hold numbers.")
        return values.to_numpy(dtype="float64", na_value=np.nan)
    if keras.ops.is_tensor(values):
        values = keras.ops.convert_to_numpy(values)
    values = np.asarray(values)
    if not np.can_cast(values.dtype, "float64", "same_kind"):
        raise ValueError(f"The input must hold real numbers. Received: {values.dtype}")
    return values


def finite(block: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Return `block` as float32, in `out` if given, refusing NaN and infinity."""
    with np.errstate(over="ignore"):
        result = block.astype("float32", copy=False) if out is None else out
        if out is not None:
            out[...] = block
    if block.dtype.kind not in "biu" and not np.isfinite(result).all():
        raise ValueError(NOT_FINITE)
    return result


def unpack(batch: Any) -> tuple[Any, Any]:
    """Return a batch's inputs and its sample weights, dropping its labels."""
    x, _, weights = (batch, None, None)
    if isinstance(batch, tuple | list):
        x, _, weights = keras.utils.unpack_x_y_sample_weight(batch)
    if isinstance(x, dict):
        if "image" not in x and len(x) != 1:
            rule = "a dict with the key 'image', or with one key"
            raise _validation.refuse("batch", rule, list(x))
        x = x["image"] if "image" in x else next(iter(x.values()))
    return x, weights


def same_layout(given: Shape, known: Shape) -> bool:
    """Tell whether rows differ only by axes of length 1, or by being flattened."""
    sides = [[side for side in shape if side != 1] for shape in (given, known)]
    flat = min(map(len, sides)) <= 1
    return sides[0] == sides[1] or (flat and math.prod(given) == math.prod(known))


def image_shape(shape: Shape, smallest: int) -> Shape:
    """Return `(height, width, channels)` for rows that are unmistakably images."""
    # Without a channel axis, a long thin row is as likely (steps, channels).
    is_grey = len(shape) == 2 and min(shape) >= 8 and max(shape) <= 2 * min(shape)
    if not (is_grey or len(shape) == 3):
        raise ValueError(
            "This takes images, (rows, height, width, channels), and neither flat rows "
            "nor sequences (rows, steps, channels). For grey images, add the channel "
            f"axis with x[..., None]. Received rows of shape {shape}."
        )
    if min(shape[:2]) < smallest:
        raise ValueError(
            f"The images must be at least {smallest}x{smallest}, with their channels "
            f"last. Received rows of shape {shape}."
        )
    return (*shape, 1)[:3]


def packed(x: Any, weights: Any) -> tuple:
    # Keras drops the weights of a batch that has no labels.
    return (x,) if weights is None else (x, weights, weights)


def row_shape(shape: Shape) -> Shape:
    if 0 in shape:
        raise ValueError(f"The input is empty. Received: shape={shape}")
    if len(shape) < 2:
        raise ValueError(
            "The input must be a batch of shape (rows, features...): use x[None] for "
            "one row, x[:, None] for one feature, or `.batch(128)` on a data set. "
            f"Received: shape={shape}"
        )
    return tuple(shape[1:])
