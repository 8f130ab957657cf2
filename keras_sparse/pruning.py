"""Removes the units of a coder that never fire."""

from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from keras_sparse import _data, _validation
from keras_sparse.models import DenseCoder, Stack

__all__ = ["prune"]

AnyCoder = TypeVar("AnyCoder", DenseCoder, Stack)


def prune(coder: AnyCoder, x: Any, *, threshold: float | None = None) -> AnyCoder:
    """Return a new, smaller coder without the units that never fire on `x`.

    The units that are kept give the same codes as before. What the others added on
    average goes into the decoder's bias, so reconstructions barely move. The new
    coder's `kept_units`, or each stage's, holds the units' original indices. `coder`
    is unchanged.

    Args:
        coder: A fitted coder with dense units, or a stack, whose stages are all pruned.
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
    if not isinstance(coder, DenseCoder | Stack):
        raise _validation.refuse("coder", "a coder with dense units, or a stack", coder)
    if threshold is not None:
        _validation.number("threshold", threshold)
    x = _data.read(x)
    coder.check_scale(x)
    if isinstance(coder, DenseCoder):
        return coder.select_units(*_survey(coder, coder.encode_batches(x), threshold))
    if x.one_shot:
        raise ValueError("Pruning a stack reads `x` once per stage: give no generator.")
    surveys = [
        _survey(stage, coder.stage_batches(x, index), threshold)
        if coder.can_shrink(index)
        else (None, None)
        for index, stage in enumerate(coder.coders)
    ]
    return coder.select_units(*zip(*surveys, strict=True))


def _survey(
    coder: DenseCoder, codes: Iterator[np.ndarray], threshold: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the units that fire, and all units' mean codes."""
    peaks, means = _data.peaks_and_means(codes)
    fires = coder.active(peaks) if threshold is None else peaks > threshold
    if not fires.any():
        raise ValueError(
            f"Every unit is dead on these rows: the highest code is {peaks.max():.3g}. "
            "Lower `threshold`, or train with less sparsity."
        )
    return np.flatnonzero(fires), means
