"""Rows that arrive batch by batch."""

import collections
import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np

from keras_sparse import _backend
from keras_sparse._data._batches import (
    as_vectors,
    finite,
    numeric,
    row_shape,
    target_of,
    unpack,
)
from keras_sparse._data._rows import Rows

# How far to look into a stream that is endless or one-shot, and one that may be.
PREFIX_ROWS, UNKNOWN_ROWS = 10_000, 1_000_000
# The values in the sample that a survey keeps on its way, and the most in any.
SAMPLE_VALUES, MOST_SAMPLE_VALUES = 2**21, 2**26


class StreamRows(Rows):
    """Rows of a batched `tf.data.Dataset`, `PyDataset`, data loader or generator."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.length: int | None = None
        self.one_shot = isinstance(source, Iterator)
        self._head: list[Any] = []
        if _backend.is_tf_dataset(source):
            cardinality = int(source.cardinality())
            self.endless = cardinality == -1
            self.length = cardinality if cardinality >= 0 else None
            if any(s.shape.rank == 0 for s in keras.tree.flatten(source.element_spec)):
                raise ValueError("The data set is not batched: call `.batch(128)`.")
        elif isinstance(source, keras.utils.PyDataset):
            self.length = source.num_batches
            self.endless = self.length is None
        elif hasattr(source, "__len__"):
            self.length = len(source)
        x, y, _ = unpack(next(self._look(), np.empty(0)))
        x = numeric(x)
        self.shape, self._first_rows = row_shape(x.shape), len(x)
        self._targets = target_of(x, y)
        self.has_target = self._targets is not None
        self._reach = math.inf if self.length else UNKNOWN_ROWS
        if self.endless or self.one_shot:
            self._reach = PREFIX_ROWS
        self._sample, self._sampled, self._seen = np.empty(0), 0, 0

    def _read(self, random: Any = None) -> Iterator[Any]:
        """Yield a pass of batches, as the source gives them."""
        if _backend.is_tf_dataset(self.source):
            yield from self.source.as_numpy_iterator()
        elif isinstance(self.source, keras.utils.PyDataset):
            order: Any = range(self.length) if self.length else itertools.count()
            order = (
                random.permutation(order).tolist() if random and self.length else order
            )
            yield from _fetched(self.source, order)
        else:
            while self._head:
                yield self._head.pop(0)
            # `yield from` would close a generator that a later pass goes on with.
            for batch in self.source:  # noqa: UP028
                yield batch

    def _look(self) -> Iterator[Any]:
        """As `_read`, but keep a generator's batches for it."""
        if not self.one_shot:
            yield from self._read()
            return
        yield from self._head[:]
        for batch in self.source:
            # A generator may fill one buffer again and again.
            self._head.append(copy.deepcopy(batch))
            yield self._head[-1]

    def _blocks(self, batches: Iterable, count: float) -> Iterator[np.ndarray]:
        for batch in batches:
            if len(block := numeric(unpack(batch)[0])):
                yield block
            if (count := count - len(block)) <= 0:
                return

    def _large(self, batches: Iterable) -> Iterable:
        if not _backend.is_tf_dataset(self.source):
            return batches
        # A user's small batches would each pay for a call of their own.
        return self.source.map(lambda *parts: unpack(parts)[0]).rebatch(self.block_rows)

    def raw_blocks(self) -> Iterator[np.ndarray]:
        return self._blocks(self._large(self._read()), math.inf)

    def survey(self, count: int = 0) -> Iterator[np.ndarray]:
        """As for all rows, and keep a random sample of at least `count` on the way."""
        width, random = math.prod(self.shape), np.random.default_rng(0)
        count = max(count, min(4096, SAMPLE_VALUES // width), 64)
        kept, seen = None, 0
        for block in self._blocks(self._large(self._look()), self._reach):
            if kept is None:
                kept = np.empty((count, *self.shape), block.dtype)
            # Reservoir sampling: row `n` takes a random one of `n` places.
            numbers = seen + np.arange(len(block))
            places = np.where(numbers < count, numbers, random.integers(numbers + 1))
            kept[places[places < count]] = block[places < count]
            seen += len(block)
            yield block
        assert kept is not None
        self._sample = random.permutation(kept[:seen])
        self._sampled, self._seen = count, seen

    def sample_blocks(self, count: int) -> Iterator[np.ndarray]:
        most = max(64, MOST_SAMPLE_VALUES // math.prod(self.shape))
        if min(count, most) > self._sampled:
            collections.deque(self.survey(min(count, most)), 0)
        if min(count, self._seen) <= most:
            return iter([self._sample[:count]])
        # Too many to keep: read the rows again, and take each with the same chance.
        random, share = np.random.default_rng(0), count / self._seen
        blocks = self._blocks(self._large(self._look()), self._reach)
        return filter(len, (b[random.random(len(b)) < share] for b in blocks))

    def glance(self, count: int) -> np.ndarray:
        return finite(np.concatenate(list(self._blocks(self._look(), count)))[:count])

    def targets(self) -> np.ndarray:
        return self._targets

    def labels(self) -> Iterator[Any]:
        """Yield the `y` of each batch of the survey."""
        count = None if self.length else max(1, int(self._reach) // self._first_rows)
        return (unpack(batch)[1] for batch in itertools.islice(self._look(), count))

    def mapped(self, function: Callable) -> Any:
        """Return the stream for a stock model, with `function` on each batch."""
        if self.one_shot:
            return (function(batch) for batch in self._read())
        return _Mapped(self, function)

    def vectors(self) -> "StreamRows":
        def flat(batch: Any) -> tuple:
            x, y, weights = unpack(batch)
            return as_vectors(x := numeric(x), target_of(x, y), weights)

        rows = StreamRows(
            map(flat, self._read()) if self.one_shot else _Again(self, flat)
        )
        rows.length, rows.endless, rows._reach = self.length, self.endless, self._reach
        return rows

    def steps(self, batch_size: int) -> int | None:
        return self.length

    def check_passes(self, passes: int, steps: int | None, name: str) -> None:
        super().check_passes(passes, steps, name)
        if self._reach == UNKNOWN_ROWS:
            # A survey may go as far as the fit is going to.
            read = steps * passes * self._first_rows if steps else math.inf
            self._reach = max(read, PREFIX_ROWS)

    def batches(self, batch_size: int, random: Any) -> Iterator[tuple]:
        getattr(self.source, "on_epoch_begin", tuple)()
        count = 0
        for x, y, weights in map(unpack, self._read(random)):
            if len(x := numeric(x)):
                count, target = count + 1, target_of(x, y)
                weights = 1 if weights is None else numeric(weights)
                yield (x, weights) if target is None else (x, weights, target)
        getattr(self.source, "on_epoch_end", tuple)()
        self.length = None if self.one_shot else count


def _fetched(source: keras.utils.PyDataset, order: Iterable[int]) -> Iterator[Any]:
    """Yield a data set's batches in this order, read ahead if it has `workers`."""
    if source.workers <= 1:
        yield from map(source.__getitem__, order)
        return
    with ThreadPoolExecutor(source.workers) as pool:
        jobs = (pool.submit(source.__getitem__, index) for index in order)
        ahead = collections.deque(itertools.islice(jobs, source.max_queue_size))
        while ahead:
            ahead.extend(itertools.islice(jobs, 1))
            yield ahead.popleft().result()


class _Again:
    """The batches of a stream that can be read again, after a function."""

    def __init__(self, rows: StreamRows, function: Callable) -> None:
        self.rows, self.function = rows, function
        self.on_epoch_end = getattr(rows.source, "on_epoch_end", tuple)

    def __iter__(self) -> Iterator[Any]:
        return map(self.function, self.rows._read())


class _Mapped(keras.utils.PyDataset):
    """A stream that can be read again, with a function applied to each batch."""

    def __init__(self, rows: StreamRows, function: Callable) -> None:
        source, self.function = rows.source, function
        self.source = source
        if isinstance(source, keras.utils.PyDataset):
            super().__init__(
                source.workers, source.use_multiprocessing, source.max_queue_size
            )
            self.on_epoch_end = source.on_epoch_end
        else:
            super().__init__()
        self.count = rows.length or (None if rows.endless else sum(1 for _ in source))
        self.batches: Iterator = iter(())

    @property
    def num_batches(self) -> int | None:
        return self.count

    def on_epoch_begin(self) -> None:
        self.batches = iter(())
        getattr(self.source, "on_epoch_begin", tuple)()

    def __getitem__(self, index: int) -> Any:
        if isinstance(self.source, keras.utils.PyDataset):
            return self.function(self.source[index])
        # A loader has no indices, and keeps an order of its own.
        if (batch := next(self.batches, None)) is None:
            self.batches = iter(self.source)
            batch = next(self.batches)
        return self.function(batch)
