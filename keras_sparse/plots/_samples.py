"""Inputs that a coder makes up."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_sparse import _data, _validation
from keras_sparse._backend import Shape
from keras_sparse.models import Coder
from keras_sparse.plots import _drawing, _mosaic
from keras_sparse.plots._drawing import Figure


def samples(
    coder: Coder,
    x: Any,
    *,
    count: int = 40,
    shape: Shape | None = None,
    seed: int | None = 0,
    title: str | None = None,
) -> Figure:
    """Draw what random codes decode to.

    Each unit's code is drawn from that unit's codes on `x`, independently of the
    other units, so the samples have the data's parts but not how they go together.
    Images are clipped to the range of `x`. Flat rows make a heat map of samples by
    features. Both scales are taken from about 1,000 rows.

    Args:
        coder: A coder.
        x: Rows, `(rows, ...)`, or a stream of batches. Memory does not grow with it.
        count: The number of samples.
        shape: `(height, width)` or `(height, width, channels)`, to draw flat rows
            as images.
        seed: Makes the draw repeatable. None gives a new one each time.
        title: Replaces the default title.

    Example:

    >>> x = np.random.default_rng(0).random((64, 5, 5))
    >>> coder = ks.models.EnergyBasedCoder(8)
    >>> coder.adapt(x)
    >>> ks.plots.samples(coder, x, count=4).axes[0].images[0].get_array().shape
    (11, 11, 3)
    """
    if not isinstance(coder, Coder):
        raise _validation.refuse("coder", "a coder", coder)
    count = _validation.integer("count", count)
    seed = None if seed is None else _validation.integer("seed", seed, 0)
    title = _drawing.heading(title, "Samples decoded from random codes")
    rows = _data.read(x)
    real = rows.sample(1024).astype("float64")
    codes = _draw_codes(coder.encode_batches(rows), count, np.random.default_rng(seed))
    made = _mosaic.reshaped(coder.decode(codes), shape)
    if made.ndim == 4:
        images = _mosaic.stretched(made, real.min(), real.max())
        return _drawing.image_figure(_mosaic.mosaic(images), title)

    real = real.reshape(len(real), -1)
    # A constant feature has no spread to be measured by, so it stays at zero.
    spread = np.where(np.ptp(real, axis=0) > 0, real.std(axis=0), np.inf)
    table = {"": (made - real.mean(axis=0)) / spread}
    legend = "Standard deviations from mean"
    return _drawing.table_figure(table, title, coder.feature_names, "Sample", legend)


def _draw_codes(
    batches: Iterator[np.ndarray], count: int, random: np.random.Generator
) -> np.ndarray:
    """Return `count` codes, each entry from a row of its own, in one pass."""
    drawn, seen = np.zeros((), "float32"), 0
    for codes in batches:
        seen += len(codes)
        # Reservoir sampling: an entry moves to this batch with its share of the rows.
        rows = random.integers(seen, size=(count, *codes.shape[1:]))
        picks = np.take_along_axis(codes, rows % len(codes), axis=0)
        drawn = np.where(rows < len(codes), picks, drawn)
    return drawn
