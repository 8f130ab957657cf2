"""Rows that can be read in any order."""

import contextlib
import copy
import itertools
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from keras_sparse import _validation
from keras_sparse._backend import Shape
from keras_sparse._data import _batches
from keras_sparse._data._batches import finite, numeric
from keras_sparse._data._rows import Rows


class ArrayRows(Rows):
    """Rows of an array, memory map, sparse matrix, tensor or data frame."""

    def __init__(
        self, x: Any, y: Any = None, sample_weight: Any = None, growth: float = 1
    ) -> None:
        self.columns = _batches.column_names(x)
        self.x = x.tocsr() if hasattr(x, "tocsr") else numeric(x)
        self.shape = _batches.row_shape(self.x.shape)
        self.count = self.x.shape[0]
        self.target = _batches.target_of(self.x, None if y is x else y)
        self.has_target = self.target is not None
        # Where in `x` the rows are, if they are only some of it.
        self._places: np.ndarray | None = None
        self.allow_for(growth)
        self.weights = None if sample_weight is None else finite(numeric(sample_weight))
        if self.weights is not None and (
            self.weights.shape != (self.count,) or self.weights.min() < 0
        ):
            rule = f"{self.count} numbers, none negative"
            raise _validation.refuse("sample_weight", rule, self.weights)

    def subset(self, indices: np.ndarray) -> Self:
        """Return some of the rows, without copying them."""
        part = copy.copy(self)
        part._places, part.count = self._place(indices), len(indices)
        _batches.row_shape((part.count, *self.shape))
        return part

    def _place(self, rows: Any) -> Any:
        return rows if self._places is None else self._places[rows]

    def take(self, rows: Any, source: Any = None) -> np.ndarray:
        """Return these rows of `x`, or of another of the arrays, as they are."""
        block = (self.x if source is None else source)[self._place(rows)]
        return block if isinstance(block, np.ndarray) else block.toarray()

    def vectors(self) -> "ArrayRows":
        x, y, weights = (
            part if part is None else self.take(slice(None), part)
            for part in (self.x, self.target, self.weights)
        )
        return ArrayRows(*_batches.as_vectors(x, y, weights))

    def batch_size(self, usual: int) -> int:
        # A small data set needs more steps per epoch than full batches would give.
        return min(usual, max(16, self.count // 128))

    def check_finite(self) -> None:
        for source in (self.x, self.target):
            if source is not None and source.dtype.kind == "f":
                for index, block in enumerate(self._blocks(source)):
                    rows = range(index * self.block_rows, self.count)
                    _batches.locate_gaps(block, rows)

    @contextlib.contextmanager
    def _locating_gaps(self) -> Iterator[None]:
        try:
            yield
        except ValueError:
            self.check_finite()
            raise

    def _buffered(self, shape: Shape) -> Iterator[np.ndarray]:
        with self._locating_gaps():
            yield from super()._buffered(shape)

    def sample(self, count: int) -> np.ndarray:
        with self._locating_gaps():
            return super().sample(count)

    def join(self, results: Iterator[np.ndarray]) -> np.ndarray:
        # Filling one array needs half the memory of concatenating.
        first = next(results)
        output, start = np.empty((self.count, *first.shape[1:]), first.dtype), 0
        for result in itertools.chain([first], results):
            output[start : start + len(result)] = result
            start += len(result)
        return output

    def split(self, share: float) -> tuple[Rows, Rows]:
        share = _validation.number("validation_split", share, "(0, 1)")
        head, tail = np.split(np.arange(self.count), [int(self.count * (1 - share))])
        return self.subset(head), self.subset(tail)

    def _blocks(self, source: Any) -> Iterator[np.ndarray]:
        for start in range(0, self.count, self.block_rows):
            yield self.take(slice(start, start + self.block_rows), source)

    def raw_blocks(self) -> Iterator[np.ndarray]:
        return self._blocks(self.x)

    def sample_blocks(self, count: int) -> Iterator[np.ndarray]:
        if count >= self.count:
            return self.raw_blocks()
        # A fixed stride could fall in step with the data, as on every first token.
        rows = np.sort(np.random.default_rng(0).choice(self.count, count, False))
        starts = range(0, count, self.block_rows)
        return (self.take(rows[start : start + self.block_rows]) for start in starts)

    def targets(self) -> np.ndarray:
        return self.take(self.order(np.random.default_rng(0))[:256], self.target)

    def steps(self, batch_size: int) -> int:
        return -(-self.count // batch_size)

    def order(self, random: Any) -> np.ndarray:
        """Return the rows' indices, shuffled given a generator."""
        return random.permutation(self.count) if random else np.arange(self.count)

    def copy_rows(self, rows: np.ndarray, x: Any, weights: Any, *target: Any) -> None:
        """Write these rows to the start of the float32 buffers of a batch's parts."""
        weights[: len(rows)] = (
            1 if self.weights is None else self.take(rows, self.weights)
        )
        for source, buffer in zip((self.x, self.target), (x, *target), strict=False):
            out = buffer[: len(rows)].reshape(-1, *source.shape[1:])
            is_plain = isinstance(source, np.ndarray) and source.flags.c_contiguous
            if is_plain and source.dtype == out.dtype:
                # Any other mode goes through a buffer.
                source.take(self._place(rows), axis=0, out=out, mode="clip")
            else:
                out[:] = self.take(rows, source)

    def batches(self, batch_size: int, random: Any) -> Iterator[tuple]:
        order, targets = self.order(random), [self.target] * self.has_target
        for start in range(0, self.count, batch_size):
            rows = order[start : start + batch_size]
            weights = 1 if self.weights is None else self.take(rows, self.weights)
            yield self.take(rows), weights, *(self.take(rows, t) for t in targets)
