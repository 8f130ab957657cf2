"""The scale, channels and size of images that are already arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from keras_sparse import _validation

CHANNELS = {"grayscale": 1, "rgb": 3}

# ITU-R BT.601, as in Pillow and Keras.
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


def with_channels(images: np.ndarray, origin: str) -> np.ndarray:
    """Return a batch of images as an (N, H, W, C) view."""
    if images.dtype.kind not in "buif":
        raise ValueError(f"{origin} must hold real numbers, not {images.dtype}.")
    # A long, thin "image" is one colour photograph, or a batch of sequences.
    is_thin = images.ndim == 3 and images.shape[2] <= 4 < images.shape[1] // 2
    if images.ndim not in (3, 4) or is_thin or 0 in images.shape[1:]:
        raise ValueError(
            f"{origin} must hold a batch of images, (N, height, width) or "
            f"(N, height, width, channels), but has shape {images.shape}. Reshape "
            "flat rows, and give a single image as `image[None]`. To cut "
            "signals, give `sample_patches` `rank=1`."
        )
    if images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] > 4:
        raise ValueError(
            f"{origin} has shape {images.shape}, which looks like channels first. "
            "Move them last with `np.moveaxis(images, 1, -1)`."
        )
    return images if images.ndim == 4 else images[..., None]


def full_scale(batches: Sequence[np.ndarray], origin: str) -> int:
    """Return the value of white, which the batches must agree on: 1, 255 or 65535."""
    scales = {_white(x, origin) for x in batches if x.any()}
    if len(scales) > 1:
        raise ValueError(
            f"{origin} mixes images on a scale of 0 to {min(scales)} with images on "
            f"a scale of 0 to {max(scales)}. Bring them all to one scale."
        )
    return max(scales, default=1)


def _white(images: np.ndarray, origin: str) -> int:
    low, high = float(images.min()), float(images.max())
    if not np.isfinite([low, high]).all():
        raise ValueError(f"{origin} has pixels that are NaN or infinite.")
    if low >= 0:
        if high <= 1:
            return 1
        # Fractions above 1 could be on any scale. One image at a time saves memory.
        is_whole = images.dtype.kind != "f" or not any((x % 1).any() for x in images)
        if high <= 255 and is_whole:
            return 255
        if images.dtype.kind == "u" and images.dtype.itemsize == 2:
            return 65535
    raise ValueError(
        f"{origin} has {images.dtype} pixels from {low:g} to {high:g}, so their scale "
        "is unclear. Give values in [0, 1], whole numbers from 0 to 255, or uint16."
    )


def recolor(pixels: np.ndarray, color_mode: str | None) -> np.ndarray:
    """Convert float32 pixels, channels last, between grey and RGB."""
    channels = pixels.shape[-1]
    if color_mode is None or channels == CHANNELS[color_mode]:
        return pixels
    if channels == 1:
        return pixels.repeat(3, axis=-1)
    if channels == 3:
        # Relative to one channel, so that a grey pixel keeps its value exactly.
        green = pixels[..., 1:2]
        return green + (pixels - green) @ _LUMA
    rule = f"None for images with {channels} channels"
    raise _validation.refuse("color_mode", rule, color_mode)


@dataclass
class Format:
    """The size, colours and background that the caller wants. `None` leaves it open."""

    size: Any = None
    color_mode: str | None = None
    background: float | None = None

    def __post_init__(self) -> None:
        _validation.one_of("color_mode", self.color_mode, [None, *CHANNELS])
        if (grey := self.background) is not None:
            self.background = _validation.number("background", grey, "[0, 1]")
        if self.size is not None:
            self.size = _validation.sizes("size", self.size, 2)

    def image(self, pixels: np.ndarray, scale: int) -> np.ndarray:
        """Bring one (H, W, C) image to this format, as float32 in [0, 1]."""
        pixels = recolor(np.divide(pixels, scale, dtype=np.float32), self.color_mode)
        if self.size in (None, pixels.shape[:2]):
            return pixels
        planes = [
            Image.fromarray(plane).resize(self.size[::-1], Image.Resampling.BILINEAR)
            for plane in np.moveaxis(pixels, -1, 0)
        ]
        return np.stack([np.asarray(plane) for plane in planes], axis=-1)

    def batch(self, images: np.ndarray, scale: int) -> np.ndarray:
        """Bring (N, H, W, C) images to this format, as float32 in [0, 1]."""
        if self.size in (None, images.shape[1:3]):
            scaled = np.divide(images, scale, dtype=np.float32, order="C")
            return recolor(scaled, self.color_mode)
        result = np.empty((len(images), *self.shape(images.shape[1:])), np.float32)
        for row, pixels in enumerate(images):
            result[row] = self.image(pixels, scale)
        return result

    def shape(self, original: Sequence[int]) -> tuple[int, ...]:
        """Return the shape that an image of shape (H, W, C) is brought to."""
        channels = CHANNELS[self.color_mode] if self.color_mode else original[2]
        return (*(self.size or original[:2]), channels)
