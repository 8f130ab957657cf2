"""Index arithmetic for the square windows of feature maps."""

import numpy as np
from keras import ops

from keras_sparse import _backend
from keras_sparse._backend import Tensor

# The side of the part of a map that has one winner, so that a larger image is coded
# by more winners, and the same settings suit every size.
TILE = 12


def grid(height: int, width: int, row_length: int, step: int = 1) -> np.ndarray:
    """Return the flat offsets of a grid of points, in rows of `row_length`."""
    offsets = np.arange(height)[:, None] * row_length + np.arange(width)
    return (step * offsets).ravel().astype("int32")


def windows_at(maps: Tensor, corners: Tensor, side: int) -> Tensor:
    """Return `(..., side * side, depth)` windows from the batch's flat `corners`."""
    width, depth = maps.shape[2:]
    entries = ops.add(corners[..., None], grid(side, side, width))
    return _backend.gather(ops.reshape(maps, (-1, depth)), entries)


def overlap_add(windows: Tensor, step: int) -> Tensor:
    """Add `(rows, down, across, side, side, depth)` windows, laid `step` apart."""
    down, across, side, _, depth = windows.shape[1:]
    height, width = ((count - 1) * step + side for count in (down, across))
    pixels = (
        grid(down, across, width, step)[:, None] + grid(side, side, width)
    ).ravel()
    by_pixel = ops.transpose(ops.reshape(windows, (-1, len(pixels), depth)), (1, 0, 2))
    sums = ops.segment_sum(by_pixel, ops.convert_to_tensor(pixels), height * width)
    return ops.reshape(ops.transpose(sums, (1, 0, 2)), (-1, height, width, depth))


def cropped(canvas: Tensor, margin: int, height: int, width: int) -> Tensor:
    """Return the image that starts `margin` into a canvas, with zeros past its end."""
    image = canvas[:, margin : margin + height, margin : margin + width]
    rest = [(0, height - image.shape[1]), (0, width - image.shape[2])]
    return ops.pad(image, [(0, 0), *rest, (0, 0)]) if np.any(rest) else image


class Tiling:
    """Cuts maps of one size into equal tiles. A remainder at the far edges is left."""

    def __init__(self, height: int, width: int) -> None:
        self.down, self.across = (max(1, round(n / TILE)) for n in (height, width))
        self.height, self.width = height // self.down, width // self.across
        self.count = self.down * self.across

    def split(self, maps: Tensor) -> Tensor:
        """Return `(rows, height, width, units)` as `(rows * count, places, units)`."""
        units = maps.shape[-1]
        if self.count > 1:
            maps = maps[:, : self.down * self.height, : self.across * self.width]
            shape = (-1, self.height, self.across, self.width, units)
            maps = ops.transpose(ops.reshape(maps, shape), (0, 2, 1, 3, 4))
        return ops.reshape(maps, (-1, self.height * self.width, units))

    def position(self, tiles: Tensor, places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the image, the row and the column of places in tiles."""
        within = tiles % self.count
        down = within // self.across * self.height + places // self.width
        across = within % self.across * self.width + places % self.width
        return tiles // self.count, down, across
