"""Removes the units of a coder that never fire."""

from typing import Any, TypeVar

import numpy as np

from keras_sparse import _data, _validation
from keras_sparse.models import DenseCoder

__all__ = ["prune"]

AnyCoder = TypeVar("AnyCoder", bound=DenseCoder)


def prune(coder: AnyCoder, x: Any, *, threshold: float | None = None) -> AnyCoder:
    """Return a new, smaller coder without the units that never fire on `x`.

    The units that are kept give the same codes as before. What the others added on
    average goes into the decoder's bias, so reconstructions barely move. The new
    coder's `kept_units` holds each unit's original index; `coder` is unchanged.

    Args:
        coder: A fitted coder with dense units.
        x: Rows, `(rows, ...)`, usually the training set. They are streamed.
        threshold: The code that a unit must exceed on at least one row. By default
            it is that of `coder.active`.

    Raises:
        ValueError: If no unit fires, or `x` is on another scale than in training.

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> coder = ks.models.SparseAutoAssociator(32, seed=0)
    >>> history = coder.fit(x, verbose=0)
    >>> small = ks.pruning.prune(coder, x)
    >>> np.allclose(small.encode(x), coder.encode(x)[:, small.kept_units], atol=1e-5)
    True
    """
    if not isinstance(coder, DenseCoder):
        raise _validation.refuse("coder", "a coder with dense units", coder)
    if threshold is not None:
        _validation.number("threshold", threshold)
    x = _data.read(x, width=coder.units)
    coder.check_scale(x)

    peaks, totals, rows = np.full(coder.units, -np.inf), np.zeros(coder.units), 0
    for codes in coder.encode_batches(x):
        peaks = np.maximum(peaks, codes.max(axis=0))
        totals += codes.sum(axis=0, dtype="float64")
        rows += len(codes)
    fires = coder.active(peaks) if threshold is None else peaks > threshold
    if not fires.any():
        raise ValueError(
            f"Every unit is dead on these rows: the highest code is {peaks.max():.3g}. "
            "Lower `threshold`, or train with less sparsity."
        )
    return coder.select_units(np.flatnonzero(fires), totals / rows)
