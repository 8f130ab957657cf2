"""Finding and decoding image files, with their transparency laid over one grey."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from keras_sparse._backend import Shape
from keras_sparse.datasets._files import entries, reading
from keras_sparse.datasets._pixels import Format

# HEIC needs a Pillow plug-in. It is listed so that it fails rather than vanishes.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff"),
    *(".webp", ".avif", ".heic", ".heif", ".pbm", ".pgm", ".ppm", ".pnm"),
}

# The TIFF tag, and its value for signed integers.
_SAMPLE_FORMAT, _SIGNED = 339, 2

# How well each grey shows against each other one. A quarter of the range is plenty.
_PLENTY = 64
_SHOWS = np.minimum(abs(np.arange(256) - np.arange(256)[:, None]) / _PLENTY, 1)

# White, black and mid-grey win, in that order, if they are nearly the best.
_USUAL = (255, 0, 128)
_NEARLY = 0.8
_BLANK = 4 / _PLENTY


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
def _opened(path: Path) -> Iterator[Image.Image]:
    # Pillow reports a broken PNG chunk as a SyntaxError.
    with (
        reading(path, "an image", SyntaxError, Image.DecompressionBombError),
        # Given a path, Pillow maps a raw TIFF, and scrambles one that is rotated.
        path.open("rb") as file,
        Image.open(file) as image,
    ):
        yield image


def _is_color(image: Image.Image) -> bool:
    return Image.getmodebase(image.mode) != "L"


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_signed(image: Image.Image) -> bool:
    tags = getattr(image, "tag_v2", None)
    if tags is None or _SIGNED not in tags.get(_SAMPLE_FORMAT, ()):
        return False
    if _is_deep(image) and tags.prefix == b"MM" and image.info["compression"] != "raw":
        raise ValueError(
            "Pillow swaps the bytes of signed big-endian pixels. Save it unsigned, or "
            "without compression."
        )
    return True


def survey(files: Iterable[Path], wanted: Format) -> tuple[Format, list[Shape]]:
    """Settle one format for all the files, and list their sides before rotation."""
    rooms, is_color, shown = [], False, {}
    for path in files:
        with _opened(path) as image:
            rooms.append((image.height, image.width))
            is_color |= _is_color(image)
            is_clear = image.has_transparency_data and not _is_deep(image)
            if is_clear and wanted.background is None:
                shown[path] = _visibility(image).astype(np.float16)
    grey = _best_background(shown) if wanted.background is None else wanted.background
    color_mode = wanted.color_mode or ("rgb" if is_color else "grayscale")
    return Format(wanted.size, color_mode, grey), rooms


def read_image(path: Path, wanted: Format) -> np.ndarray:
    """Decode an image, upright and opaque, to float32 (H, W, C) in [0, 1]."""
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


def _numbers(image: Image.Image, is_signed: bool) -> tuple[np.ndarray, int]:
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


def _visibility(image: Image.Image) -> np.ndarray:
    """Return how well an image shows against each of 256 greys, from 0 to 1."""
    from scipy.ndimage import minimum_filter

    grey, alpha = np.asarray(image.convert("RGBA").convert("LA")).T
    # Only the rim can melt into a background: white inside an outline cannot.
    rim = alpha - minimum_filter(alpha, 3)
    greys = np.bincount(grey[rim > 0], rim[rim > 0], 256)
    return greys @ _SHOWS / greys.sum() if greys.any() else np.ones(256)


def _best_background(shown: Mapping[Path, np.ndarray]) -> float:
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
