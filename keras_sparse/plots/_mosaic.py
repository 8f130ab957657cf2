"""Turns rows into the pixels of one image, in NumPy alone."""

import math
from typing import Any

import numpy as np

from keras_sparse import _validation

# Tinted, because a gap in any grey would merge with some of the filters' pixels.
PAPER = (0.84, 0.89, 0.95)


def reshaped(rows: np.ndarray, shape: Any) -> np.ndarray:
    """Return `rows` as images, `(n, height, width, channels)`, or else flat."""
    size = rows[0].size
    if shape is not None:
        if not isinstance(shape, tuple | list) or len(shape) not in (2, 3):
            rule = "(height, width) or (height, width, channels)"
            raise _validation.refuse("shape", rule, shape)
        if math.prod(_validation.integer("shape", side) for side in shape) != size:
            raise _validation.refuse("shape", f"a shape of {size} values", shape)
        return rows.reshape(len(rows), *shape[:2], -1)
    if size in rows.shape[1:]:
        return rows.reshape(len(rows), size)
    if rows.ndim > 4:
        rule = f"given to draw rows of shape {rows.shape[1:]} as images"
        raise _validation.refuse("shape", rule, shape)
    return rows.reshape(*rows.shape[:3], -1)


def signed(rows: np.ndarray, shared: bool) -> np.ndarray:
    """Scale to [-1, 1] by the largest magnitude of each row, or of all."""
    axes = None if shared else tuple(range(1, rows.ndim))
    peaks = np.abs(rows).max(axis=axes, keepdims=True)
    return rows / np.where(peaks > 0, peaks, 1)


def stretched(rows: np.ndarray, low: float, high: float) -> np.ndarray:
    """Scale so that `low` is -1 and `high` is 1, and clip what lies beyond."""
    return np.clip((2 * rows - low - high) / (high - low or 1), -1, 1)


def columns_for(count: int, aspect: float = 1.0) -> int:
    """Return the columns that make a squarish grid of tiles `aspect` times as wide."""
    least = min(count, math.ceil(math.sqrt(count / aspect)))
    # A slightly wider grid is better than a ragged last row.
    return min(range(least, int(1.3 * least) + 1), key=lambda n: -count % n)


def grid(tiles: np.ndarray, columns: int, gap: int) -> np.ndarray:
    """Lay RGB `tiles` out in reading order, with `gap` pixels between them."""
    count, height, width, _ = tiles.shape
    shape = (count + -count % columns, height + gap, width + gap, 3)
    cells = np.full(shape, PAPER, "float32")
    cells[:count, :height, :width] = tiles
    cells = cells.reshape(-1, columns, *cells.shape[1:]).swapaxes(1, 2)
    return cells.reshape(-1, columns * (width + gap), 3)[:-gap, :-gap]


def tiles(images: np.ndarray) -> np.ndarray:
    """Turn images in [-1, 1] into RGB, where zero is mid-grey.

    Channels that are neither grey nor colour make a small grid within each tile.
    """
    levels = (images.astype("float32") + 1) / 2
    channels = images.shape[-1]
    if channels in (1, 3):
        return np.repeat(levels, 3 // channels, axis=-1)
    planes = np.moveaxis(levels, -1, 1)[..., None]
    columns = columns_for(channels)
    return np.stack([grid(np.repeat(p, 3, axis=-1), columns, 1) for p in planes])


def mosaic(*sides: np.ndarray, columns: int | None = None) -> np.ndarray:
    """Return one RGB image with a cell for each row, holding its image of each side."""
    cells = tiles(sides[0])
    gap = 1 if sides[0].shape[-1] in (1, 3) else 3
    if len(sides) > 1:
        groups = zip(*map(tiles, sides), strict=True)
        cells = np.stack([grid(np.stack(group), len(sides), gap) for group in groups])
        gap += max(1, cells.shape[1] // 6)
    count, height, width, _ = cells.shape
    return grid(cells, columns or columns_for(count, width / height), gap)
