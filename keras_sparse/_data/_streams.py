"""Rows that arrive batch by batch."""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_sparse import _backend
from keras_sparse._backend import Shape
from keras_sparse._data._batches import (
    NOT_FINITE,
    finite,
    numeric,
    packed,
    row_shape,
    unpack,
)
from keras_sparse._data._rows import Rows

PREFIX_ROWS = 10_000


class StreamRows(Rows):
    """Rows of a batched `tf.data.Dataset`, `PyDataset`, data loader or generator."""

    def __init__(self, batches: Any) -> None:
        self.batches = batches
        self.length: int | None = None
        self.read_to_the_end = False
        self.one_shot = isinstance(batches, Iterator)
        if self.one_shot:
            self._head: list[Any] = []
            self._rest, self._started, self.batches = batches, False, self._replay()
        elif _backend.is_tf_dataset(batches):
            cardinality = int(batches.cardinality())
            self.endless = cardinality == -1
            self.length = cardinality if cardinality >= 0 else None
            if any(spec.shape.rank == 0 for spec in _specs(batches)):
                raise ValueError("The data set is not batched: call `.batch(128)`.")
        elif isinstance(batches, keras.utils.PyDataset):
            self.length = batches.num_batches
            self.endless = self.length is None
        elif hasattr(batches, "__len__"):
            self.length = len(batches)
        self.shape = row_shape(next(self._prefix(1), np.empty(0)).shape)

    def _peek(self) -> Iterator[Any]:
        """Yield a generator's first batches, and keep them for `_replay`."""
        yield from self._head[:]
        for batch in () if self._started else self._rest:
            # A generator may fill one buffer again and again.
            self._head.append(copy.deepcopy(batch))
            yield self._head[-1]

    def _replay(self) -> Iterator[Any]:
        self._started = True
        yield from self._head
        yield from self._rest

    def _prefix(self, count: int) -> Iterator[np.ndarray]:
        for batch in self._peek() if self.one_shot else self.batches:
            block = numeric(unpack(batch)[0])
            yield block
            count -= len(block)
            if count <= 0:
                return

    def raw_blocks(self) -> Iterator[np.ndarray]:
        batches = self.batches
        if _backend.is_tf_dataset(batches):
            # A user's small batches would each pay for a call of their own.
            batches = batches.map(_inputs).rebatch(self.block_rows)
        blocks = (numeric(unpack(batch)[0]) for batch in batches)
        return (block for block in blocks if len(block))

    def survey(self) -> Iterator[np.ndarray]:
        return self.raw_blocks() if self.length else self._prefix(PREFIX_ROWS)

    def sample_blocks(self, count: int) -> Iterator[np.ndarray]:
        return self._prefix(count)

    def steps(self, batch_size: int) -> int | None:
        return self.length

    def check_passes(self, passes: int, steps: int | None, name: str) -> None:
        super().check_passes(passes, steps, name)
        self.read_to_the_end = steps is None

    def feed(self, shape: Shape, batch_size: int, seed: int | None = None) -> Any:
        shared = _backend.data_shards()[0] > 1
        if _backend.is_tf_dataset(self.batches) and not shared:
            return self.batches.map(functools.partial(_tf_batch, shape))

        def prepare(batch: Any) -> tuple:
            x, weights = unpack(batch)
            weights = None if weights is None else finite(numeric(weights))
            return packed(finite(numeric(x)).reshape(-1, *shape), weights)

        if isinstance(self.batches, keras.utils.PyDataset) and not shared:
            return _Mapped(self.batches, prepare)
        if self.one_shot:
            return (_backend.sharded(prepare(batch)) for batch in self.batches)
        if self.length is None and self.read_to_the_end:
            self.length = sum(1 for _ in self.batches)
        # With no known end, the number of steps says when to stop.
        passes = [self.batches] if self.length else itertools.repeat(self.batches)
        batches = _backend.InOrder(
            lambda: map(prepare, itertools.chain.from_iterable(passes)), self.length
        )
        batches.on_epoch_end = getattr(self.batches, "on_epoch_end", tuple)
        return batches


def _inputs(*batch: Any) -> Any:
    return unpack(batch)[0]


def _specs(dataset: Any) -> list:
    return keras.tree.flatten(dataset.element_spec)


def _tf_batch(shape: Shape, *batch: Any) -> tuple:
    import tensorflow as tf

    x, weights = unpack(batch)
    x = tf.debugging.assert_all_finite(tf.cast(x, "float32"), NOT_FINITE)
    return packed(tf.reshape(x, (tf.shape(x)[0], *shape)), weights)


class _Mapped(keras.utils.PyDataset):
    """A `PyDataset` with a function applied to each batch."""

    def __init__(self, source: keras.utils.PyDataset, function: Callable) -> None:
        super().__init__(
            source.workers, source.use_multiprocessing, source.max_queue_size
        )
        self.source, self.function = source, function
        self.on_epoch_begin = source.on_epoch_begin
        self.on_epoch_end = source.on_epoch_end

    @property
    def num_batches(self) -> int | None:
        return self.source.num_batches

    def __getitem__(self, index: int) -> tuple:
        return self.function(self.source[index])
