"""Codes as lists of entries, and the products that touch only those.

Every shape follows from the batch's, so XLA compiles all of it into one step.
"""

from typing import NamedTuple

import numpy as np
from keras import ops

from keras_sparse import _backend
from keras_sparse._backend import Tensor

# The halvings that find a level to float32's precision.
HALVINGS = 24
# The places whose flags are counted together, and the most units with one maximum.
WORD, GROUP = 32, 8


class Entries(NamedTuple):
    """Places in codes `(rows, units)`, row by row. Spare ones have the value 0."""

    rows: Tensor
    units: Tensor
    values: Tensor

    def dense(self, count: Tensor, width: int) -> Tensor:
        """Return the codes, `(count, width)`."""
        flat = ops.segment_sum(
            self.values, self.rows * width + self.units, count * width
        )
        return ops.reshape(flat, (-1, width))

    def picked(self, codes: Tensor) -> Tensor:
        """Return what dense codes hold at these places."""
        return _backend.gather(
            ops.ravel(codes), self.rows * codes.shape[-1] + self.units
        )

    def firings(self, width: int, weights: Tensor) -> Tensor:
        """Return the summed weights of the rows in which each unit is active."""
        fires = ops.where(self.values > 0, _backend.gather(weights, self.rows), 0)
        return ops.segment_sum(fires, self.units, width)

    def products(self, x: Tensor, filters: Tensor) -> Tensor:
        """Return `x @ filters.T` at these places."""
        pairs = _backend.gather(x, self.rows) * _backend.gather(filters, self.units)
        return ops.sum(pairs, axis=-1)

    def painted(self, atoms: Tensor, count: Tensor) -> Tensor:
        """Return `codes @ atoms`, for `count` rows."""
        strokes = self.values[:, None] * _backend.gather(atoms, self.units)
        return _backend.scatter_sum(strokes, self.rows, count)


def level(scores: Tensor, count: Tensor) -> Tensor:
    """Return each row's least level, from 0, that at most `count` scores exceed."""

    def halve(_: Tensor, bounds: Tensor) -> Tensor:
        middle = ops.mean(bounds, axis=0)
        is_low = ops.sum(ops.cast(scores > middle, "int32"), 1, True) > count
        return ops.where(
            is_low, ops.stack([middle, bounds[1]]), ops.stack([bounds[0], middle])
        )

    top = ops.relu(ops.max(scores, axis=1, keepdims=True))
    return ops.fori_loop(0, HALVINGS, halve, ops.stack([0 * top, top]))[1]


def _true_places(flags: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """Return `count` places in each row, the true ones first, and which are true."""
    rows, width = ops.shape(flags)
    spare = ops.zeros((rows, -width % WORD), "float32")
    words = ops.concatenate([ops.cast(flags, "float32"), spare], axis=1)
    words = ops.reshape(words, (rows, -1, WORD))
    sizes = ops.cast(ops.sum(words, axis=-1), "int32")
    ends, row = ops.cumsum(sizes, axis=1), ops.arange(rows, dtype="int32")[:, None]
    # The true place with a given number is in the first word that ends past it.
    marks = ops.ravel(ends[:, :-1] + row * (count + 1))
    ended = ops.segment_sum(ops.ones_like(marks), marks, rows * (count + 1))
    word = ops.cumsum(ops.reshape(ended, (rows, -1))[:, :-1], axis=1)
    flat, numbers = word + row * ops.shape(words)[1], ops.arange(count, dtype="int32")
    rank = ops.cast(numbers - _backend.gather(ops.ravel(ends - sizes), flat), "float32")
    own = _backend.gather(ops.reshape(words, (-1, WORD)), flat)
    running = ops.matmul(own, np.tri(WORD, dtype="float32").T)
    within = ops.sum(ops.cast(running <= rank[..., None], "int32"), axis=-1)
    is_true = numbers < ends[:, -1:]
    return ops.where(is_true, word * WORD + within, 0), is_true


def _largest(scores: Tensor, count: Tensor, teams: Tensor) -> tuple[Tensor, Tensor]:
    """Return the flat places of the largest in each of so many equal parts."""
    scores = ops.reshape(scores, (teams, -1))
    places, is_found = _true_places(scores > level(scores, count), count)
    starts = ops.arange(teams, dtype="int32")[:, None] * ops.shape(scores)[1]
    return ops.ravel(places + starts), ops.ravel(is_found)


def largest(scores: Tensor, k: int, in_each_row: bool) -> Entries:
    """Return the largest positive scores: `k` in each row, or `k` a row on average.

    Scores that tie for the last place are all left out. It bisects and counts, which on
    a CPU is twice as fast as `top_k`, and for a whole batch many times.
    """
    rows, width = ops.shape(scores)
    count, teams = (k, rows) if in_each_row else (k * rows, 1)
    size = next(size for size in range(GROUP, 0, -1) if not width % size)
    # They are all in the `count` groups with the largest maxima: far fewer to search.
    span = width // size
    maxima = ops.max(ops.reshape(scores, (-1, size, span)), axis=1)
    groups, is_found = _largest(maxima, count, teams)
    starts = groups // span * width + groups % span
    places = starts[:, None] + span * ops.arange(size, dtype="int32")
    rivals = ops.where(is_found[:, None], _backend.gather(ops.ravel(scores), places), 0)
    chosen, is_found = _largest(rivals, count, teams)
    places, values = (_backend.gather(ops.ravel(v), chosen) for v in (places, rivals))
    return Entries(places // width, places % width, ops.where(is_found, values, 0))


def top_k(scores: Tensor, k: int) -> Entries:
    """Return exactly `k` scores of each row, whatever their signs and ties."""
    values, units = ops.top_k(scores, k)
    rows = ops.arange(ops.shape(scores)[0] * k, dtype="int32") // k
    return Entries(rows, ops.cast(ops.ravel(units), "int32"), ops.ravel(values))
