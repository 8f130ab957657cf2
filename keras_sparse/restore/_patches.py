"""Takes an image `(height, width, channels)` apart into patches, and together again."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from keras_sparse import _pursuit
from keras_sparse._backend import Shape

# A tile has this many patches along each side, and so many are held at once.
TILE, TILES = 48, 64


def windows(image: np.ndarray, window: Shape) -> np.ndarray:
    """Return a view of all patches, `(down, across, *window, channels)`."""
    return sliding_window_view(image, (*window, image.shape[-1]))[:, :, 0]


def centred(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return patches flat and without their channels' means, and those means."""
    *_, height, width, channels = patches.shape
    rows = patches.reshape(-1, height * width * channels)
    of_channel = np.tile(np.eye(channels, dtype="float32"), (height * width, 1))
    means = rows @ of_channel @ (of_channel.T / (height * width))
    return rows - means, means


def sample(image: np.ndarray, window: Shape, count: int, random: Any = 0) -> np.ndarray:
    """Return up to `count` distinct random patches, `centred`."""
    every = windows(image, window)
    total = every.shape[0] * every.shape[1]
    places = np.random.default_rng(random).choice(total, min(count, total), False)
    return centred(every[np.divmod(places, every.shape[1])])[0]


def blend(images: list[np.ndarray], window: Shape, estimate: Callable) -> np.ndarray:
    """Return the weighted mean of what `estimate` makes of every patch, tile by tile.

    It gets the same patches of all `images`, and returns flat ones and a weight each.
    """
    height, width, channels = images[0].shape
    # Mirrored edges give the outermost pixels more than one patch.
    edge = [side // 2 for side in window]
    padded = [
        np.pad(i, [*zip(edge, edge, strict=True), (0, 0)], "symmetric") for i in images
    ]
    views = [windows(image, window) for image in padded]

    def tile(corner: tuple[int, int]) -> np.ndarray:
        parts = [v[corner[0] :, corner[1] :][:TILE, :TILE] for v in views]
        (down, across), (patches, weights) = parts[0].shape[:2], estimate(*parts)
        patches = (patches * weights[:, None]).reshape(down, across, *window, channels)
        patches = np.moveaxis(patches, (2, 3), (0, 1))
        sums = np.zeros(
            (down + window[0] - 1, across + window[1] - 1, channels + 1), "float32"
        )
        for i, j in np.ndindex(window):
            sums[i : i + down, j : j + across, :-1] += patches[i, j]
            sums[i : i + down, j : j + across, -1] += weights.reshape(down, across)
        return sums

    total = np.zeros((*padded[0].shape[:2], channels + 1), "float32")
    downs, acrosses = (range(0, count, TILE) for count in views[0].shape[:2])
    corners = [(i, j) for i in downs for j in acrosses]
    for start in range(0, len(corners), TILES):
        some = corners[start : start + TILES]
        for (i, j), sums in zip(some, _pursuit.on_all_cores(tile, some), strict=True):
            total[i : i + len(sums), j : j + sums.shape[1]] += sums
    total = total[edge[0] : edge[0] + height, edge[1] : edge[1] + width]
    return total[..., :-1] / total[..., -1:]
