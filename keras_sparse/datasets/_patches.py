"""Cutting random patches out of images."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from numpy.typing import ArrayLike

from keras_sparse import _data, _validation
from keras_sparse._backend import Shape
from keras_sparse.datasets._choice import Source
from keras_sparse.datasets._images import find_images, read_image, survey
from keras_sparse.datasets._pixels import Format, recolor, with_channels

# Yields a given number of random patches, in chunks.
Sampler = Callable[[int], Iterator[np.ndarray]]

_CHUNK_VALUES = 1 << 18

# `min_std` is given up once this many draws show that under this share passes.
_FAIR_TRIAL = 20_000
_MIN_SHARE = 0.001


def sample_patches(
    images: ArrayLike | Source,
    size: int | Sequence[int],
    count: int,
    *,
    rank: int = 2,
    seed: int | None = 0,
    remove_mean: bool = False,
    min_std: float = 0.0,
    color_mode: str | None = None,
    background: float | None = None,
) -> np.ndarray:
    """Cut patches from random places in a set of images or signals.

    Every position in every image is equally likely, and may be drawn twice.

    Args:
        images: An array or memory map of any real dtype, `(N, height, width)` or
            `(N, height, width, channels)`, whose values keep their scale. Or a
            folder of images of any sizes, subfolders included, which are decoded
            one at a time to [0, 1].
        size: The side of a patch in pixels, or its `(height, width)`.
        count: The number of patches.
        rank: 1 for signals: an array `(N, steps, channels)` or `(N, steps)`, or a
            list of signals of any lengths. The result is `(count, size, channels)`.
        seed: Fixes the patches. `None` draws new ones on each call.
        remove_mean: Whether to subtract each patch's own mean, taken over all its
            pixels and channels.
        min_std: Keep only patches with at least this standard deviation, on the
            scale of the result. It is an error if under 1 in 1,000 have it.
        color_mode: `"grayscale"` or `"rgb"`. `None` keeps an array's channels; a
            folder is RGB if any of its images is.
        background: As in `load`, for a folder.

    Returns:
        A float32 array `(count, height, width, channels)`, in random order.

    Example:

    >>> from keras_sparse import datasets
    >>> digits = datasets.load("mnist_sample").x_train
    >>> datasets.sample_patches(digits, 5, 1000, min_std=0.1).shape
    (1000, 5, 5, 1)
    """
    size = _validation.sizes("size", size, _validation.one_of("rank", rank, (1, 2)))
    count = _validation.integer("count", count)
    min_std = _validation.number("min_std", min_std, "[0, inf)")
    wanted = Format(None, color_mode, background)
    seed = None if seed is None else _validation.integer("seed", seed, 0)
    rng = np.random.default_rng(seed)

    if rank == 1:
        if color_mode:
            raise _validation.refuse("color_mode", "None for signals", color_mode)
        sampler = _signal_sampler(images, size, rng)
    elif isinstance(images, str | os.PathLike):
        sampler = _folder_sampler(Path(images).expanduser(), size, wanted, rng)
    else:
        array = with_channels(np.asarray(images), "`images`")
        if not len(array):
            raise ValueError(f"`images` is empty: it has shape {array.shape}.")
        _check_fit(size, array.shape[1:-1], "the images")
        sampler = partial(_cut, array, size, color_mode, rng)

    patches = _collect(sampler, count, min_std, rng)
    if remove_mean:
        flat = patches.reshape(count, -1)
        flat -= flat.mean(axis=1, keepdims=True, dtype=np.float64)
    return patches


def _check_fit(size: Shape, room: Shape, origin: str) -> None:
    if np.greater(size, room).any():
        most = min(room) if len(set(size)) == 1 else room
        raise _validation.refuse("size", f"at most {most}, to fit {origin}", size)


def _cut(
    rows: np.ndarray, size: Shape, color_mode: str | None, rng: Generator, count: int
) -> Iterator[np.ndarray]:
    """Yield patches `(n, *size, channels)` of rows `(N, *sides, channels)`."""
    # A view, so that only the patches drawn are ever read or converted.
    shape = (*size, rows.shape[-1])
    windows = sliding_window_view(rows, (1, *shape))
    step = max(_CHUNK_VALUES // math.prod(shape), 1)
    for start in range(0, count, step):
        draws = min(step, count - start)
        places = [rng.integers(n, size=draws) for n in windows.shape[: len(shape)]]
        patches = windows[*places, 0, 0].astype(np.float32, order="C")
        if not np.isfinite(patches).all():
            raise ValueError("`images` has values that are NaN or infinite.")
        yield recolor(patches, color_mode)


def _signal_sampler(x: Any, size: Shape, rng: Generator) -> Sampler:
    if (signals := _data.signals(x)) is None:
        array = _data.numeric(x)
        shape = _data.map_shape(_data.read(array).shape, 1, size)
        return partial(_cut, array.reshape(-1, *shape), size, None, rng)
    _check_fit(size, (max(map(len, signals.x)),), "the longest signal")
    places = np.maximum(0, [len(signal) - size[0] + 1 for signal in signals.x])
    return _shared_out(places, signals.x.__getitem__, size, None, rng)


def _shared_out(
    places: np.ndarray, read: Callable, size: Shape, color_mode: Any, rng: Generator
) -> Sampler:
    """Return a sampler of rows with so many `places` each, which are `read` singly."""

    def sampler(count: int) -> Iterator[np.ndarray]:
        shares = rng.multinomial(count, places / places.sum())
        for i in np.flatnonzero(shares):
            yield from _cut(read(i)[None], size, color_mode, rng, shares[i])

    return sampler


def _folder_sampler(
    folder: Path, size: Shape, wanted: Format, rng: Generator
) -> Sampler:
    files = find_images(folder) if folder.is_dir() else []
    if not files:
        raise FileNotFoundError(f"There is no folder of images at {folder.absolute()}.")
    wanted, rooms = survey(files, wanted)
    # Recolouring the patches is cheaper than recolouring whole photographs.
    as_stored = Format(background=wanted.background)
    if size[0] != size[1]:
        # Only an oblong patch cares whether EXIF rotation swaps the sides.
        rooms = [read_image(path, as_stored).shape[:2] for path in files]
    for path, room in zip(files, rooms, strict=True):
        _check_fit(size, room, str(path))
    places = (np.subtract(rooms, size) + 1).prod(axis=1)
    return _shared_out(
        places, lambda i: read_image(files[i], as_stored), size, wanted.color_mode, rng
    )


def _collect(
    sampler: Sampler, count: int, min_std: float, rng: Generator
) -> np.ndarray:
    """Draw in rounds until `count` patches have passed `min_std`, and mix them."""
    # One array, resized and shuffled in place: fresh memory costs more than cutting.
    kept = np.empty(0, np.float32)
    found = drawn = 0
    draws = count
    while True:
        for patches in sampler(draws):
            if min_std:
                patches = patches[patches.reshape(len(patches), -1).std(1) >= min_std]
            start, found = found, found + len(patches)
            if not len(kept):
                kept = np.empty((count, *patches.shape[1:]), np.float32)
            if found > len(kept):
                kept.resize((found + count // 16, *kept.shape[1:]), refcheck=False)
            kept[start:found] = patches
        drawn += draws
        if found >= count:
            # A folder's patches arrive image by image, so shuffle before dropping
            # spares. NumPy swaps opaque items much faster than rows.
            rng.shuffle(kept[:found].ravel().view(f"V{kept[0].nbytes}"))
            kept.resize((count, *kept.shape[1:]), refcheck=False)
            return kept
        if drawn >= _FAIR_TRIAL and found < _MIN_SHARE * drawn:
            raise ValueError(
                f"Too few patches have a standard deviation of at least {min_std:g}: "
                f"{found:,} of {drawn:,} drawn. Lower `min_std`, or use images with "
                "more contrast."
            )
        # Each round decodes a folder again, so aim a little high. The cap guards
        # against a share that was estimated from a handful of patches.
        needed = 1.1 * (count - found + 10) * drawn / max(found, 1)
        draws = int(min(needed, max(10 * drawn, 100)))
