"""Finding and decoding image files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from keras_sparse.datasets._files import entries, reading
from keras_sparse.datasets._pixels import Format

if TYPE_CHECKING:
    from PIL import Image

# HEIC needs a Pillow plug-in. It is listed so that it fails rather than vanishes.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff"),
    *(".webp", ".avif", ".heic", ".heif", ".pbm", ".pgm", ".ppm", ".pnm"),
}


class Header(NamedTuple):
    """What an image file says of itself. EXIF rotation may swap the sides."""

    height: int
    width: int
    is_color: bool


def is_image(path: Path) -> bool:
    """Tell whether a file is named like an image."""
    return path.suffix.lower() in _SUFFIXES and not path.is_dir()


def find_images(folder: Path, parents: tuple[Path, ...] = ()) -> list[Path]:
    """List the images in a folder and below it, following links but not loops."""
    real = folder.resolve()
    if real in parents:
        return []
    found = []
    for path in entries(folder):
        if path.is_dir():
            found += find_images(path, (*parents, real))
        elif is_image(path):
            found.append(path)
    return found


@contextmanager
def _opened(path: Path) -> Iterator["Image.Image"]:
    from PIL import Image

    # Pillow reports a broken PNG chunk as a SyntaxError.
    with (
        reading(path, "an image", SyntaxError, Image.DecompressionBombError),
        # Given a path, Pillow maps a raw TIFF, and scrambles one that is rotated.
        path.open("rb") as file,
        Image.open(file) as image,
    ):
        yield image


def _is_color(image: "Image.Image") -> bool:
    from PIL import Image

    return Image.getmodebase(image.mode) != "L"


def read_header(path: Path) -> Header:
    """Read an image's size and colours without decoding it."""
    with _opened(path) as image:
        return Header(image.height, image.width, _is_color(image))


def read_image(path: Path, wanted: Format) -> np.ndarray:
    """Decode an image, upright and opaque, to float32 (H, W, C) in [0, 1]."""
    from PIL import Image, ImageOps

    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            # Pillow's own conversion would clip these at 255.
            scale = 1 if image.mode == "F" else 65535
            pixels = np.asarray(image)
            if not 0 <= pixels.min() <= pixels.max() <= scale:
                raise ValueError(
                    f"its {pixels.dtype} pixels run from {pixels.min():g} to "
                    f"{pixels.max():g}, outside 0 to {scale}."
                )
        else:
            scale, mode = 255, "RGB" if _is_color(image) else "L"
            if image.has_transparency_data:
                # The colours under transparent pixels are arbitrary.
                paper = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(paper, image.convert("RGBA"))
            pixels = np.asarray(image.convert(mode))
    return wanted.image(np.atleast_3d(pixels), scale)
