"""Reads and checks what the methods of a coder are given."""

import math
import warnings
from typing import Any

import numpy as np

from keras_sparse import _data, _validation
from keras_sparse._backend import Shape

# A last axis up to this length holds an image's channels, and no vectors.
MOST_COLOURS = 4


def mismatch(coder: Any, rows: _data.Rows) -> str | None:
    """Say how the scale of `rows` differs from that in training, if it does."""
    found = coder.input_profile().mismatch(rows)
    return found and f"{found} Rescale the input, or call `adapt` on it."


def signals(coder: Any, x: Any) -> _data.Signals | None:
    """Return `x` as signals of unequal lengths, if it is that and they are taken."""
    return _data.signals(x) if coder.can("unequal_lengths") else None


def vectors(coder: Any, rows: _data.Rows) -> _data.Rows:
    """Return each token's vector as a row, if that is what the coder takes."""
    if not coder.can("tokens") or len(rows.shape) < 2:
        return rows
    if coder.built:
        return rows.vectors() if rows.shape[-1:] == coder.row_shape else rows
    return rows.vectors() if rows.shape[-1] > MOST_COLOURS else rows


def like(coder: Any, x: Any, results: np.ndarray) -> np.ndarray:
    """Undo `vectors`: give the results of an array's tokens its leading axes."""
    is_array = coder.can("tokens") and not isinstance(x, _data.Rows)
    lead = tuple(getattr(x, "shape", ()))[:-1] if is_array else ()
    is_tokens = len(lead) > 1 and math.prod(lead) == len(results)
    return results.reshape(*lead, *results.shape[1:]) if is_tokens else results


def training_rows(
    coder: Any, x: Any, y: Any = None, weights: Any = None, others: Any = None
) -> _data.Rows:
    """Read what `fit` takes. Signals are cut to the length that it is built for."""
    if (listed := signals(coder, x)) is None:
        return vectors(coder, _data.read_packed(x, y, weights))
    if weights is not None:
        raise _validation.refuse("sample_weight", "None for a list", weights)
    return listed.pieces(
        coder.row_shape[0] if coder.built else others and others.shape[0]
    )


def read(coder: Any, x: Any) -> _data.Rows:
    """Return the rows for inference."""
    coder.require()
    return _data.read(vectors(coder, _data.read(x)), growth=coder.growth())


def checked(coder: Any, rows: _data.Rows, any_size: bool = False) -> Shape:
    """Return the shape in which to take rows at inference."""
    shape = coder.shape_for(rows.shape, any_size)
    # A wrong scale would ruin a fit, but here the rows may be real outliers.
    if found := mismatch(coder, rows):
        warnings.warn(found, stacklevel=5)
    return shape


def measured_feed(
    coder: Any,
    rows: _data.Rows,
    size: Any,
    steps: Any,
    name: str = "steps",
    passes: int = 1,
) -> _data.Feed:
    """Return checked rows as batches to measure on."""
    coder.require()
    coder.check_target(rows.has_target)
    rows.check_passes(passes, steps, name)
    rows.check_finite()
    return _data.Feed(rows, checked(coder, rows), size or coder.usual_batch, steps)


def for_fit(coder: Any, given: tuple, validation: Any, split: float) -> tuple:
    """Return the checked rows to learn from, and those to validate on or None."""
    rows, held_out = training_rows(coder, *given), None
    if validation is not None:
        held_out = training_rows(coder, validation, others=rows)
    elif split:
        rows, held_out = rows.split(split)
    coder.check_target(rows.has_target)
    if held_out:
        held_out.check_finite()
    if coder.built:
        rows.check_finite()
    return rows, held_out
