"""Rows that can be read in any order."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_sparse import _backend, _validation
from keras_sparse._backend import Shape
from keras_sparse._data._batches import finite, numeric, packed, row_shape
from keras_sparse._data._rows import Rows


class ArrayRows(Rows):
    """Rows of an array, memory map, sparse matrix, tensor or data frame."""

    def __init__(self, x: Any, sample_weight: Any = None, growth: float = 1) -> None:
        if hasattr(x, "columns"):
            self.columns = [str(name) for name in x.columns]
        self.x = x.tocsr() if hasattr(x, "tocsr") else numeric(x)
        self.shape = row_shape(self.x.shape)
        self.count = self.x.shape[0]
        self.allow_for(growth)
        self.weights = None if sample_weight is None else finite(numeric(sample_weight))
        if self.weights is not None and (
            self.weights.shape != (self.count,) or self.weights.min() < 0
        ):
            rule = f"{self.count} numbers, none negative"
            raise _validation.refuse("sample_weight", rule, self.weights)

    def _positions(self, rows: Any) -> Any:
        """Return where in `x` these rows are: elsewhere only in a subset."""
        return rows

    def _take(self, rows: slice | np.ndarray) -> np.ndarray:
        block = self.x[self._positions(rows)]
        return block if isinstance(block, np.ndarray) else block.toarray()

    def batch_size(self, usual: int) -> int:
        # A small data set needs more steps per epoch than full batches would give.
        return min(usual, max(16, self.count // 128))

    def check_finite(self) -> None:
        if self.x.dtype.kind == "f":
            for block in self.raw_blocks():
                finite(block)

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
        cut = int(self.count * (1 - share))
        head, tail = (
            ArrayRows(
                self.x[part], None if self.weights is None else self.weights[part]
            )
            for part in (slice(cut), slice(cut, None))
        )
        head.columns = tail.columns = self.columns
        return head, tail

    def raw_blocks(self) -> Iterator[np.ndarray]:
        for start in range(0, self.count, self.block_rows):
            yield self._take(slice(start, start + self.block_rows))

    def sample_blocks(self, count: int) -> Iterator[np.ndarray]:
        step = -(-self.count // count)
        for start in range(0, self.count, step * self.block_rows):
            yield self._take(slice(start, start + step * self.block_rows, step))

    def steps(self, batch_size: int) -> int:
        return -(-self.count // batch_size)

    def _order(self, seed: int | None) -> np.ndarray:
        order = np.arange(self.count)
        if seed is not None:
            np.random.default_rng([seed, self.epoch]).shuffle(order)
        return order

    def _copy_rows(self, rows: np.ndarray, out: np.ndarray) -> None:
        out = out.reshape(-1, *self.shape)[: len(rows)]
        if (
            isinstance(self.x, np.ndarray)
            and self.x.dtype == out.dtype
            and self.x.flags.c_contiguous
        ):
            # Any other mode goes through a buffer.
            self.x.take(self._positions(rows), axis=0, out=out, mode="clip")
        else:
            out[:] = self._take(rows)

    def groups(
        self, shape: Shape, batch_size: int, steps: int, seed: int | None
    ) -> Iterator[list[tuple]]:
        """Yield the batches of `feed`, `steps` at a time, epoch after epoch.

        Each item lists `(x, weights, count)`: `count` full batches at the start of a
        buffer that is used again, then any short last batch.
        """
        size = steps * batch_size
        full = _backend.aligned_empty((steps, batch_size, *shape))
        while True:
            order = self._order(seed)
            for start in range(0, self.count, size):
                rows = order[start : start + size]
                count, rest = divmod(len(rows), batch_size)
                self._copy_rows(rows, full)
                weights = np.ones((steps, batch_size), "float32")
                if self.weights is not None:
                    weights.flat[: len(rows)] = self.weights[rows]
                last = (slice(count, count + 1), slice(rest))
                parts = [(full, weights, count)] if count else []
                yield parts + ([(full[last], weights[last], 1)] if rest else [])

    def feed(self, shape: Shape, batch_size: int, seed: int | None = None) -> Any:
        return self.feed_with(packed(None, self.weights)[1:], shape, batch_size, seed)

    def feed_with(
        self, columns: tuple, shape: Shape, batch_size: int, seed: int | None
    ) -> Any:
        """As `feed`, with the rows' float32 entries of `columns` in each batch."""
        size = batch_size * max(1, self.block_rows // batch_size)

        def blocks() -> Iterator[tuple]:
            order = self._order(seed)
            for start in range(0, self.count, size):
                rows = order[start : start + size]
                x = self._take(rows).astype("float32", copy=False).reshape(-1, *shape)
                yield x, *(column[rows] for column in columns)

        shapes = [shape, *(() for _ in columns)]
        return _backend.feed(blocks, shapes, batch_size, self.steps(batch_size))
