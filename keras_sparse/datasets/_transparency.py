"""Choosing the one grey that a data set's transparency is laid over."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL import Image

# How well each grey shows against each other one. A quarter of the range is plenty.
_PLENTY = 64
_SHOWS = np.minimum(abs(np.arange(256) - np.arange(256)[:, None]) / _PLENTY, 1)

# White, black and mid-grey win, in that order, if they are nearly the best.
_USUAL = (255, 0, 128)
_NEARLY = 0.8
_BLANK = 4 / _PLENTY


def visibility(image: "Image.Image") -> np.ndarray:
    """Return how well an image shows against each of 256 greys, from 0 to 1."""
    from scipy.ndimage import minimum_filter

    grey, alpha = np.asarray(image.convert("RGBA").convert("LA")).T
    # Only the rim can melt into a background: white inside an outline cannot.
    rim = alpha - minimum_filter(alpha, 3)
    greys = np.bincount(grey[rim > 0], rim[rim > 0], 256)
    return greys @ _SHOWS / greys.sum() if greys.any() else np.ones(256)


def best_background(shown: Mapping[Path, np.ndarray]) -> float:
    """Return the grey in [0, 1] against which even the faintest image shows."""
    worst = np.min([np.ones(256), *shown.values()], axis=0)
    if worst.max() < _BLANK:
        faintest = min(shown, key=lambda path: shown[path][255])
        raise ValueError(
            f"{faintest} would be blank over white, and every other grey hides another "
            "image. Pass `background=`, from 0 for black to 1 for white."
        )
    levels = (*_USUAL, int(worst.argmax()))
    return next(i for i in levels if worst[i] >= _NEARLY * worst.max()) / 255
