"""Finding and decoding image files."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_sparse.datasets._files import entries, reading
from keras_sparse.datasets._pixels import Format
from keras_sparse.datasets._transparency import best_background, visibility

if TYPE_CHECKING:
    from PIL import Image

# HEIC needs a Pillow plug-in. It is listed so that it fails rather than vanishes.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff"),
    *(".webp", ".avif", ".heic", ".heif", ".pbm", ".pgm", ".ppm", ".pnm"),
}

# The TIFF tag, and its value for signed integers.
_SAMPLE_FORMAT, _SIGNED = 339, 2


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


def _is_deep(image: "Image.Image") -> bool:
    return image.mode.startswith(("I", "F"))


def _is_signed(image: "Image.Image") -> bool:
    tags = getattr(image, "tag_v2", None)
    if tags is None or _SIGNED not in tags.get(_SAMPLE_FORMAT, ()):
        return False
    if _is_deep(image) and tags.prefix == b"MM" and image.info["compression"] != "raw":
        raise ValueError(
            "Pillow swaps the bytes of signed big-endian pixels. Save it unsigned, or "
            "without compression."
        )
    return True


def survey(
    files: Iterable[Path], wanted: Format
) -> tuple[Format, list[tuple[int, ...]]]:
    """Settle one format for all the files, and list their sides before rotation."""
    rooms: list[tuple[int, ...]] = []
    is_color, shown = False, {}
    for path in files:
        with _opened(path) as image:
            rooms.append((image.height, image.width))
            is_color |= _is_color(image)
            is_clear = image.has_transparency_data and not _is_deep(image)
            if is_clear and wanted.background is None:
                shown[path] = visibility(image).astype(np.float16)
    if wanted.background is None:
        wanted = replace(wanted, background=best_background(shown))
    color_mode = wanted.color_mode or ("rgb" if is_color else "grayscale")
    return replace(wanted, color_mode=color_mode), rooms


def read_image(path: Path, wanted: Format) -> np.ndarray:
    """Decode an image, upright and opaque, to float32 (H, W, C) in [0, 1]."""
    from PIL import Image, ImageOps

    with _opened(path) as image:
        is_signed = _is_signed(image)
        ImageOps.exif_transpose(image, in_place=True)
        if is_signed or _is_deep(image):
            pixels, scale = _numbers(image, is_signed)
        else:
            scale, mode = 255, "RGB" if _is_color(image) else "L"
            if image.has_transparency_data:
                # The colours under transparent pixels are arbitrary.
                assert wanted.background is not None
                grey = (round(255 * wanted.background),) * 3
                paper = Image.new("RGBA", image.size, grey)
                image = Image.alpha_composite(paper, image.convert("RGBA"))
            pixels = np.asarray(image.convert(mode))
    return wanted.image(np.atleast_3d(pixels), scale)


def _numbers(image: "Image.Image", is_signed: bool) -> tuple[np.ndarray, int]:
    """Return the pixels and the white of an image that Pillow would clip or wrap."""
    pixels = np.asarray(image)
    if image.mode == "L":
        pixels = pixels.view(np.int8)
    scale = {"F": 1, "L": 255}.get(image.mode, 65535)
    low, high = pixels.min().item(), pixels.max().item()
    # Programs save 8-bit pictures in their default integers, which would load black.
    is_narrow = is_signed and scale == 65535 and 0 < high <= 255
    if is_narrow or not 0 <= low <= high <= scale:
        raise ValueError(
            f"its pixels run from {low:g} to {high:g}, so their scale is unclear. Save "
            "it with unsigned 8-bit or 16-bit pixels, or with floats in [0, 1]."
        )
    return pixels, scale
