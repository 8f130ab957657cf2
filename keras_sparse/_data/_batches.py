"""Checks and converts one batch of input."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_sparse import _validation
from keras_sparse._backend import Shape

NOT_FINITE = "The input holds NaN or infinite values (or values too large for float32)."
# Past these, a signal with many more channels than steps has the two swapped.
FEWEST_STEPS, MOST_CHANNELS = 16, 1024


def column_names(x: Any) -> list[str] | None:
    """Return the names of a pandas, Polars or Arrow table's columns, or else None."""
    names = getattr(x, "column_names", getattr(x, "columns", None))
    return None if names is None else [str(name) for name in names]


def numeric(values: Any) -> np.ndarray:
    """Return `values` as an array of real numbers, without a copy if it is one."""
    if (names := column_names(values)) is not None:
        if is_pandas := hasattr(values, "select_dtypes"):
            others = list(values.select_dtypes(exclude=["number", "bool"]))
        else:
            columns = [np.asarray(values[name]) for name in names]
            pairs = zip(names, columns, strict=True)
            others = [name for name, column in pairs if column.dtype.kind not in "biuf"]
        if others:
            raise ValueError(f"The columns {others} do not hold numbers.")
        if is_pandas:
            return values.to_numpy(dtype="float64", na_value=np.nan)
        return np.stack(columns, axis=1, dtype="float64")
    if keras.ops.is_tensor(values):
        values = keras.ops.convert_to_numpy(values)
    if isinstance(values, list) and len({np.shape(row) for row in values[:4096]}) > 1:
        raise ValueError(
            "The rows differ in shape. Only a `PatchCoder(rank=1)` takes signals of "
            "unequal lengths, to `fit`, `encode` and `transfer.fit_classifier`."
        )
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


def locate_gaps(block: np.ndarray, rows: Sequence[int]) -> None:
    """Refuse NaN and infinity by their place, in a block that holds these `rows`."""
    with np.errstate(over="ignore"):
        is_known = np.isfinite(block.astype("float32", copy=False))
    if not is_known.all():
        row, *place = np.unravel_index(is_known.argmin(), block.shape)
        raise ValueError(
            f"{NOT_FINITE} The first is in row {rows[row]}, at {[*map(int, place)]}."
        )


def unpack(batch: Any) -> tuple[Any, Any, Any]:
    """Return a batch's inputs, its `y` and its sample weights."""
    x, y, weights = (batch, None, None)
    if isinstance(batch, tuple | list):
        x, y, weights = keras.utils.unpack_x_y_sample_weight(batch)
    if isinstance(x, dict):
        if "image" not in x and len(x) != 1:
            rule = "a dict with the key 'image', or with one key"
            raise _validation.refuse("batch", rule, list(x))
        x = x["image"] if "image" in x else next(iter(x.values()))
    return x, y, weights


def target_of(x: Any, y: Any) -> Any:
    """Return `y` if it holds rows to reconstruct from `x`: not labels, and not `x`."""
    shape = tuple(getattr(y, "shape", ()))
    if y is x or len(shape) < 2 or not same_layout(shape[1:], x.shape[1:]):
        return None
    if shape[0] != x.shape[0]:
        raise ValueError(f"`x` has {x.shape[0]} rows, and its target `y` {shape[0]}.")
    if hasattr(y, "tocsr"):
        return y.tocsr()
    if column_names(y) is None and np.asarray(y[:1]).dtype.kind in "OSU":
        return None
    y = numeric(y)
    head = y[:1024].reshape(-1, math.prod(shape[1:]))
    # Labels can have the shape of a narrow table's rows.
    is_whole = not (head % 1).any() and head.min() >= 0
    if is_whole and (head.shape[1] == 1 or (head.sum(axis=1) == 1).all()):
        return None
    # Comparing the first rows first spares reading all of a memory map.
    same = isinstance(x, np.ndarray) and np.array_equal(x[:1024].ravel(), head.ravel())
    return None if same and all(map(np.array_equal, x.reshape(shape), y)) else y


def as_vectors(x: Any, y: Any, weights: Any) -> tuple:
    """Return rows, any target and any weights, with each vector as a row."""
    each, width = math.prod(x.shape[1:-1]), x.shape[-1]
    return (
        x.reshape(-1, width),
        y if y is None else y.reshape(-1, width),
        weights
        if weights is None
        else np.repeat(weights, each * len(x) // np.size(weights)),
    )


def same_layout(given: Shape, known: Shape) -> bool:
    """Tell whether rows differ only by axes of length 1, or by being flattened."""
    sides = [[side for side in shape if side != 1] for shape in (given, known)]
    flat = min(map(len, sides)) <= 1
    return sides[0] == sides[1] or (flat and math.prod(given) == math.prod(known))


def _is_square(shape: Shape) -> bool:
    # Without a channel axis, a long thin row is as likely (steps, channels).
    return min(shape) >= 8 and max(shape) <= 2 * min(shape)


def image_shape(shape: Shape) -> Shape | None:
    """Return `(height, width, channels)` for rows that look like images, or None."""
    is_image = (
        _is_square(shape)
        if len(shape) == 2
        else len(shape) == 3 and min(shape[:2]) >= 8
    )
    return (*shape, 1)[:3] if is_image else None


def _is_swapped(steps: int, channels: int) -> bool:
    return channels >= 2 * steps and (steps < FEWEST_STEPS or channels > MOST_CHANNELS)


def map_shape(shape: Shape, rank: int, smallest: Any = 1) -> Shape:
    """Return `(*sides, channels)` for rows that unmistakably have `rank` sides."""
    received = f"Received rows of shape {shape}."
    if len(shape) != rank + 1 and not (len(shape) == rank and _is_square(shape)):
        kind = ("signals", "images", "volumes")[rank - 1]
        sides = ("steps", "height, width", "depth, height, width")[rank - 1]
        advice = "For one channel, add its axis with x[..., None]."
        if rank > 1 and len(shape) < 3:
            advice = f"If these are signals, give `rank=1`. Otherwise: {advice}"
        elif len(shape) in (3, 4):
            advice = f"For these rows, give `rank={len(shape) - 1}`."
        raise ValueError(
            f"This takes {kind}, (rows, {sides}, channels). {advice} {received}"
        )
    if rank == 1 and len(shape) == 2 and _is_swapped(*shape):
        raise ValueError(
            "Signals are (rows, steps, channels), and these seem to have their steps "
            f"last. Pass `x.swapaxes(1, 2)`. {received}"
        )
    if rank == 2 and shape[2:] and min(shape[:2]) == 1 < max(shape[:2]) // 8:
        raise ValueError(
            "These images are one pixel thin. If they are signals, give `rank=1` and "
            f"(rows, steps, channels). {received}"
        )
    if np.any(np.less(shape[:rank], smallest)):
        least = "x".join(map(str, np.broadcast_to(smallest, rank)))
        raise ValueError(
            f"The rows must be at least {least}, with their channels last. {received}"
        )
    return (*shape, 1)[: rank + 1]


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
