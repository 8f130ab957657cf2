"""Removes the units of a coder that never fire."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from keras_sparse import _data, _validation
from keras_sparse.models import Coder

__all__ = ["prune"]

AnyCoder = TypeVar("AnyCoder", bound=Coder)

# The most rows, and values, of codes that a decoder is refitted on.
SAMPLE_ROWS, SAMPLE_VALUES = 8192, 2**24


def prune(coder: AnyCoder, x: Any, *, threshold: float | None = None) -> AnyCoder:
    """Return a new, smaller coder without the units that never fire on `x`.

    The units that are kept give the same codes as before. The decoder is refitted to
    make up for the others, so reconstructions barely move. The new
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
    is_stack = isinstance(coder, Coder) and coder.can("stages")
    if not (is_stack or (isinstance(coder, Coder) and coder.can("select_units"))):
        rule = "a coder whose units stand alone, with a linear decoder, or a stack"
        raise _validation.refuse("coder", rule, coder)
    if threshold is not None:
        _validation.number("threshold", threshold)
    x = _data.read(x)
    coder.check_scale(x)
    if not is_stack:
        return coder.select_units(*_survey(coder, coder.encode_batches, x, threshold))
    if x.one_shot:
        raise ValueError("Pruning a stack reads `x` once per stage: give no generator.")
    surveys = [
        _survey(
            stage, functools.partial(coder.stage_batches, index=index), x, threshold
        )
        if coder.can_shrink(index)
        else (None, None, None)
        for index, stage in enumerate(coder.stages)
    ]
    return coder.select_units(*zip(*surveys, strict=True))


def _survey(coder: Coder, encode: Callable, x: _data.Rows, threshold: Any) -> tuple:
    """Return the units that fire, all units' mean codes, and a sample."""
    width = max(coder.units, math.prod(x.shape))
    count = min(SAMPLE_ROWS, max(64, SAMPLE_VALUES // width))
    early = [x.sample(count)] if x.one_shot else []
    peaks, means = _data.peaks_and_means(encode(x), coder.strengths)
    fires = coder.active(peaks) if threshold is None else peaks > threshold
    if not fires.any():
        raise ValueError(
            f"Every unit is dead on these rows: the highest code is {peaks.max():.3g}. "
            "Lower `threshold`, or train with less sparsity."
        )
    # Units that never move, such as exact zeros, leave nothing to refit.
    is_still = np.allclose(peaks[~fires], means[~fires], 0, 1e-6)
    codes = (
        None
        if is_still
        else np.concatenate(
            [np.array(c) for c in encode(early[0] if early else x.sample(count))]
        )
    )
    return np.flatnonzero(fires), means, codes
