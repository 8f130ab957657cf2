"""Rows that are computed from other rows as they are read."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from keras_sparse._backend import Shape
from keras_sparse._data._batches import finite
from keras_sparse._data._rows import Rows


def peaks_and_means(
    blocks: Iterable[np.ndarray], strengths: Callable
) -> tuple[np.ndarray, np.ndarray]:
    """Return the greatest strength and the mean of each entry of the last axis."""
    peaks, totals, count = np.array(-np.inf), np.array(0.0), 0
    for block in blocks:
        rows = block.reshape(-1, block.shape[-1])
        peaks = np.maximum(peaks, strengths(rows).max(axis=0))
        totals = totals + rows.sum(axis=0, dtype="float64")
        count += len(rows)
    return peaks, totals / count


class MappedRows(Rows):
    """What `function` makes of the rows that `source` lets one look at before a fit.

    Args:
        source: The rows to read. None of them is used up.
        given: The row shape that `function` takes.
        function: From a block of such rows to a block of new ones.
        shape: The shape of a new row.
        growth: About how many times its size a row takes inside `function`.
        per_row: How many new rows each one gives.
    """

    def __init__(
        self,
        source: Rows,
        given: Shape,
        function: Callable,
        shape: Shape,
        growth: float,
        per_row: int = 1,
    ) -> None:
        self.source, self.given, self.function = source, given, function
        self.shape, self.per_row = shape, per_row
        self.allow_for(growth * math.prod(given) / math.prod(shape))

    def _map(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for block in blocks:
            rows = finite(block).reshape(-1, *self.given)
            for start in range(0, len(rows), self.block_rows):
                yield self.function(rows[start : start + self.block_rows])

    def raw_blocks(self) -> Iterator[np.ndarray]:
        return self._map(self.source.survey())

    def sample_blocks(self, count: int) -> Iterator[np.ndarray]:
        return self._map(self.source.sample_blocks(-(-count // self.per_row)))
