"""Regenerating the MNIST variants of Larochelle et al. (2007)."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from keras_sparse import _validation
from keras_sparse._backend import Shape
from keras_sparse.datasets._choice import Source
from keras_sparse.datasets._data import Data, ShowsShapes
from keras_sparse.datasets._load import load
from keras_sparse.datasets._patches import sample_patches
from keras_sparse.datasets._pixels import full_scale, with_channels

# Flatter patches would leave a digit nearly as easy as it was.
_MIN_BACKGROUND_STD = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class Variant(ShowsShapes):
    """Three disjoint splits of digits, as `mnist_variant` returns them.

    Attributes:
        x_train, x_val, x_test: float32 in [0, 1], `(rows, 28, 28, 1)`.
        y_train, y_val, y_test: int64, `(rows,)`.
        class_names: The name of each label.

    Example:

    >>> from keras_sparse import datasets
    >>> basic = datasets.mnist_variant("basic", "mnist_sample", sizes=(100, 20, 50))
    >>> basic.y_val.shape
    (20,)
    """

    x_train: np.ndarray
    y_train: np.ndarray
    x_val: np.ndarray
    y_val: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    class_names: list[str]


def mnist_variant(
    name: str,
    source: Source | Data = "mnist",
    *,
    backgrounds: ArrayLike | Source | None = None,
    sizes: Sequence[int] = (10_000, 2_000, 50_000),
    seed: int = 0,
) -> Variant:
    """Make one of the MNIST variants: digits on black, on noise or on photographs.

    The source's two splits are pooled, shuffled and split anew. Each pixel is the
    larger of the digit's and the background's. The result follows the recipe of
    the published files but is not a copy of them; `load` reads those.

    Args:
        name: `"basic"`, `"bg-rand"` (uniform noise) or `"bg-img"` (grey patches of
            photographs, with a standard deviation of at least 0.1).
        source: The digits: anything that `load` takes, or its result.
        backgrounds: The photographs, which only `"bg-img"` uses: a folder, or an
            array `(N, height, width)` or `(N, height, width, channels)`.
        sizes: The rows of the training, validation and test splits.
        seed: Fixes digits and backgrounds. With the same seed, source and sizes,
            all three variants have the same digits in the same order.

    Returns:
        A `Variant` with `x_train`, `x_val` and `x_test`, float32 in [0, 1] of shape
        `(rows, 28, 28, 1)`, and `y_train`, `y_val` and `y_test`, int64 `(rows,)`.

    Example:

    >>> from keras_sparse import datasets
    >>> sizes = (8000, 2000, 2000)
    >>> noisy = datasets.mnist_variant("bg-rand", "mnist_sample", sizes=sizes)
    >>> noisy.x_train.shape
    (8000, 28, 28, 1)
    """
    _validation.one_of("name", name, ["basic", "bg-rand", "bg-img"])
    seed = _validation.integer("seed", seed, minimum=0)
    if np.shape(sizes) != (3,):
        raise _validation.refuse("sizes", "(train, validation, test) rows", sizes)
    ends = np.cumsum([_validation.integer("sizes", n, minimum=0) for n in sizes])
    if name == "bg-img" and backgrounds is None:
        rule = 'a folder or an array of photographs for "bg-img"'
        raise _validation.refuse("backgrounds", rule, backgrounds)

    data = source if isinstance(source, Data) else load(source)
    x, y = _pool(data)
    if not 0 < ends[-1] <= len(x):
        rule = f"rows that add up to between 1 and the source's {len(x):,} digits"
        raise _validation.refuse("sizes", rule, sizes)
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(x))[: ends[-1]]
    x, y = x[rows], y[rows]

    if name == "bg-rand":
        np.maximum(x, rng.random(x.shape, np.float32), out=x)
    elif name == "bg-img":
        assert backgrounds is not None
        np.maximum(x, _scenery(backgrounds, x.shape, int(rng.integers(2**32))), out=x)
    xs, ys = np.split(x, ends[:2]), np.split(y, ends[:2])
    return Variant(xs[0], ys[0], xs[1], ys[1], xs[2], ys[2], data.class_names)


def _pool(data: Data) -> tuple[np.ndarray, np.ndarray]:
    if data.y_train is None or data.y_test is None:
        raise _validation.refuse("source", "labelled in both splits", data)
    height, *rest = data.x_train.shape[1:]
    if rest != [height, 1]:
        raise _validation.refuse("source", "square grey images", data)
    x = np.concatenate([data.x_train, data.x_test])
    return x, np.concatenate([data.y_train, data.y_test])


def _scenery(photographs: ArrayLike | Source, shape: Shape, seed: int) -> np.ndarray:
    (count, side), scale = shape[:2], 1
    if not isinstance(photographs, str | os.PathLike):
        photographs = with_channels(np.asarray(photographs), "`backgrounds`")
        scale = full_scale([photographs], "`backgrounds`")
    contrast = _MIN_BACKGROUND_STD * scale
    patches = sample_patches(
        photographs, side, count, seed=seed, min_std=contrast, color_mode="grayscale"
    )
    patches /= scale
    return patches
