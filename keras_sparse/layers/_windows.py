"""Index arithmetic for the windows of `(rows, *sides, depth)` maps of any rank."""

import math
from typing import Any

import numpy as np
from keras import ops

from keras_sparse import _backend
from keras_sparse._backend import Shape, Tensor

# The side of the part of a map that has one winner, so that a larger image is coded
# by more winners, and the same settings suit every size.
TILE = 12


def flat(row: Any, place: Any, sides: Shape) -> Any:
    """Return where in a flattened batch of maps of `sides` a place of a row is."""
    for index, side in zip(place, sides, strict=True):
        row = row * side + index
    return row


def unflat(entries: Tensor, sides: Shape) -> tuple[Tensor, list[Tensor]]:
    """Undo `flat`: return the row and the place."""
    place: list[Tensor] = []
    for side in reversed(sides):
        entries, place = entries // side, [entries % side, *place]
    return entries, place


def grid(counts: Any, sides: Shape, strides: Any = 1) -> np.ndarray:
    """Return the flat offsets of `counts` points, `strides` apart, in `sides`."""
    points = np.indices(counts).reshape(len(sides), -1).T * strides
    return flat(0, points.T, sides).astype("int32")


def each_plus(corners: Tensor, offsets: np.ndarray) -> Tensor:
    """Return every corner plus every offset, on a new last axis."""
    # Keras 3.13's `ops.add` takes offsets as long as the second axis for its biases.
    return ops.cast(corners, "int32")[..., None] + ops.convert_to_tensor(
        offsets, "int32"
    )


def windows_at(maps: Tensor, corners: Tensor, window: Shape) -> Tensor:
    """Return `(..., places, depth)` windows at the batch's flat `corners`."""
    entries = each_plus(corners, grid(window, maps.shape[1:-1]))
    return _backend.gather(ops.reshape(maps, (-1, maps.shape[-1])), entries)


def places_in(shape: Shape, window: Shape) -> list[int]:
    """Return how many places a window can take along each side of maps of `shape`."""
    return (np.subtract(shape[1:-1], window) + 1).tolist()


def row_windows(maps: Tensor, corners: Tensor, window: Shape) -> Tensor:
    """Return the `(windows, *window, depth)` that start at flat places of each row."""
    rows = ops.arange(ops.shape(maps)[0], dtype="int32")[:, None]
    corners = ops.add(rows * math.prod(maps.shape[1:-1]), corners)
    return ops.reshape(windows_at(maps, corners, window), (-1, *window, maps.shape[-1]))


def random_windows(maps: Tensor, window: Shape, count: int, seed: Any) -> Tensor:
    """Return `count` random windows of each row, as `row_windows` does."""
    places = grid(places_in(maps.shape, window), maps.shape[1:-1])
    drawn = _backend.uniform_like(maps, seed, (count,)) * len(places)
    drawn = ops.minimum(ops.cast(drawn, "int32"), len(places) - 1)
    return row_windows(
        maps, _backend.gather(ops.convert_to_tensor(places), drawn), window
    )


def covered(counts: Shape, window: Shape, strides: Shape) -> Shape:
    """Return the sides of the canvas that `counts` windows cover, `strides` apart."""
    return tuple((np.multiply(np.subtract(counts, 1), strides) + window).tolist())


def overlap_add(windows: Tensor, strides: Shape) -> Tensor:
    """Add `(rows, *counts, *window, depth)` windows, laid `strides` apart."""
    rank, depth = len(strides), windows.shape[-1]
    counts, window = (tuple(windows.shape[i : i + rank]) for i in (1, 1 + rank))
    sides = covered(counts, window, strides)
    points = (grid(counts, sides, strides)[:, None] + grid(window, sides)).ravel()
    by_point = ops.transpose(ops.reshape(windows, (-1, len(points), depth)), (1, 0, 2))
    sums = ops.segment_sum(by_point, ops.convert_to_tensor(points), math.prod(sides))
    return ops.reshape(ops.transpose(sums, (1, 0, 2)), (-1, *sides, depth))


def cropped(canvas: Tensor, margin: Shape, sides: Shape) -> Tensor:
    """Return the maps that start `margin` into a canvas, with zeros past its end."""
    count, *whole, depth = ops.shape(canvas)
    kept = np.minimum(sides, np.subtract(whole, margin)).tolist()
    # The gradient of a strided slice, or of one with a short last axis, is slow.
    lines = ops.reshape(canvas, (count, *whole[:-1], whole[-1] * depth))
    start, size = ([*v[:-1], v[-1] * depth] for v in (margin, kept))
    maps = ops.reshape(
        ops.slice(lines, [0, *start], [count, *size]), (-1, *kept, depth)
    )
    rest = [(0, n - had) for n, had in zip(sides, maps.shape[1:-1], strict=True)]
    return ops.pad(maps, [(0, 0), *rest, (0, 0)]) if np.any(rest) else maps


def to_blocks(maps: Tensor, counts: Any, block: Shape) -> Tensor:
    """Cut maps into `counts` blocks a side: `(rows * blocks, places, depth)`."""
    depth, rank = maps.shape[-1], len(block)
    if math.prod(counts) > 1:
        maps = ops.reshape(
            maps, (-1, *np.transpose([counts, block]).ravel().tolist(), depth)
        )
        axes = range(1, 2 * rank + 1)
        maps = ops.transpose(maps, (0, *axes[::2], *axes[1::2], 2 * rank + 1))
    return ops.reshape(maps, (-1, math.prod(block), depth))


def from_blocks(blocks: Tensor, counts: Shape, block: Shape, depth: int) -> Tensor:
    """Undo `to_blocks`."""
    rank, blocks = len(block), ops.reshape(blocks, (-1, *counts, *block, depth))
    axes = (axis + shift for axis in range(1, rank + 1) for shift in (0, rank))
    maps = ops.transpose(blocks, (0, *axes, 2 * rank + 1))
    return ops.reshape(maps, (-1, *np.multiply(counts, block).tolist(), depth))


class Tiling:
    """Cuts maps of one size into equal tiles. A remainder at the far edges is left."""

    def __init__(self, sides: Shape) -> None:
        self.counts = tuple(max(1, round(side / TILE)) for side in sides)
        self.tile = tuple(np.floor_divide(sides, self.counts).tolist())

    def split(self, maps: Tensor) -> Tensor:
        """Return `(rows, *sides, units)` as `(rows * tiles, places, units)`."""
        sides = np.multiply(self.counts, self.tile).tolist()
        return to_blocks(
            cropped(maps, (0,) * len(sides), sides), self.counts, self.tile
        )

    def position(self, tiles: Tensor, places: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the row, and the place in its map, of places in tiles."""
        row, tile = unflat(tiles, self.counts)
        parts = zip(tile, self.tile, unflat(places, self.tile)[1], strict=True)
        return row, [index * side + within for index, side, within in parts]
