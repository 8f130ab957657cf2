"""Reads rows from arrays and streams, checked and in bounded memory."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np

from keras_sparse import _backend, _validation
from keras_sparse._backend import Shape

NOT_FINITE = "The input holds NaN or infinite values (or values too large for float32)."
PREFIX_ROWS = 10_000
BLOCK_VALUES = 2**20


def numeric(values: Any) -> np.ndarray:
    """Return `values` as an array of real numbers, without a copy if it is one."""
    if hasattr(values, "columns"):
        others = values.select_dtypes(exclude=["number", "bool"]).columns
        if len(others):
            raise ValueError(f"The columns {list(others)} do not hold numbers.")
        return values.to_numpy(dtype="float64", na_value=np.nan)
    if keras.ops.is_tensor(values):
        values = keras.ops.convert_to_numpy(values)
    values = np.asarray(values)
    if not np.can_cast(values.dtype, "float64", "same_kind"):
        raise ValueError(f"The input must hold real numbers. Received: {values.dtype}")
    return values


def finite(block: np.ndarray) -> np.ndarray:
    """Return `block` as float32, refusing NaN and infinity."""
    with np.errstate(over="ignore"):
        result = block.astype("float32", copy=False)
    if block.dtype.kind not in "biu" and not np.isfinite(result).all():
        raise ValueError(NOT_FINITE)
    return result


def unpack(batch: Any) -> tuple[Any, Any]:
    """Return a batch's inputs and its sample weights, dropping its labels."""
    x, _, weights = (batch, None, None)
    if isinstance(batch, tuple | list):
        x, _, weights = keras.utils.unpack_x_y_sample_weight(batch)
    if isinstance(x, dict):
        if "image" not in x and len(x) != 1:
            rule = "a dict with the key 'image', or with one key"
            raise _validation.refuse("batch", rule, list(x))
        x = x["image"] if "image" in x else next(iter(x.values()))
    return x, weights


def same_layout(given: Shape, known: Shape) -> bool:
    """Tell whether rows differ only by axes of length 1, or by being flattened."""
    sides = [[side for side in shape if side != 1] for shape in (given, known)]
    flat = min(map(len, sides)) <= 1
    return sides[0] == sides[1] or (flat and math.prod(given) == math.prod(known))


def _packed(x: Any, weights: Any) -> tuple:
    # Keras drops the weights of a batch that has no labels.
    return (x,) if weights is None else (x, weights, weights)


def _row_shape(shape: Shape) -> Shape:
    if 0 in shape:
        raise ValueError(f"The input is empty. Received: shape={shape}")
    if len(shape) < 2:
        raise ValueError(
            "The input must be a batch of shape (rows, features...): use x[None] for "
            "one row, x[:, None] for one feature, or `.batch(128)` on a data set. "
            f"Received: shape={shape}"
        )
    return tuple(shape[1:])


class Rows:
    """Rows of input, whatever holds them.

    Attributes:
        shape: The shape of one row.
        columns: A data frame's column names, or None.
        endless: Whether the rows are known never to end.
        one_shot: Whether they can be read only once.
        epoch: Set during a fit, so that the order of rows follows from the epoch.
    """

    shape: Shape
    columns: list[str] | None = None
    endless = one_shot = False
    epoch = 0

    def raw_blocks(self) -> Iterator[np.ndarray]:
        """Yield all rows, in their own dtype and unchecked."""
        raise NotImplementedError

    def survey(self) -> Iterator[np.ndarray]:
        """Yield all rows if they are known to end, else a prefix; none is used up."""
        return self.raw_blocks()

    def sample(self, count: int) -> np.ndarray:
        """Return about `count` rows; none is used up."""
        raise NotImplementedError

    def steps(self, batch_size: int) -> int | None:
        """Return the number of batches in a pass, if that is known."""
        raise NotImplementedError

    def feed(self, shape: Shape, batch_size: int, seed: int | None = None) -> Any:
        """Return what Keras's `fit` reads: rows of `shape`, shuffled given a seed."""
        raise NotImplementedError

    def batch_size(self, usual: int) -> int:
        """Return the batch size to use when none is given."""
        return usual

    def split(self, share: float) -> tuple["Rows", "Rows"]:
        """Hold out the last `share` of the rows, as Keras does, without copying."""
        raise ValueError("A stream cannot be split: give `validation_data` instead.")

    def check_finite(self) -> None:
        """Refuse NaN and infinity now, where looking ahead is cheap."""

    def check_passes(self, passes: int, steps: int | None, name: str) -> None:
        """Refuse to read for ever, or to read twice what can be read only once."""
        if steps is None and (self.endless or (self.one_shot and passes > 1)):
            kind = "an endless data set" if self.endless else "epochs over a generator"
            raise _validation.refuse(name, f"given for {kind}", steps)

    def join(self, results: Iterator[np.ndarray]) -> np.ndarray:
        """Concatenate what was computed from each block."""
        return np.concatenate(list(results))

    def blocks(self, shape: Shape) -> Iterator[np.ndarray]:
        """Yield all rows as finite float32 of the given row shape."""
        if self.endless:
            raise ValueError("The data set never ends: give a part, as with `.take`.")
        return (finite(block).reshape(-1, *shape) for block in self.raw_blocks())


class ArrayRows(Rows):
    """Rows of an array, memory map, sparse matrix, tensor or data frame."""

    def __init__(self, x: Any, sample_weight: Any = None, width: int = 1) -> None:
        if hasattr(x, "columns"):
            self.columns = [str(name) for name in x.columns]
        self.x = x.tocsr() if hasattr(x, "tocsr") else numeric(x)
        self.shape = _row_shape(self.x.shape)
        self.count = self.x.shape[0]
        self.block_rows = max(1, BLOCK_VALUES // max(width, math.prod(self.shape)))
        self.weights = None if sample_weight is None else finite(numeric(sample_weight))
        if self.weights is not None and (
            self.weights.shape != (self.count,) or self.weights.min() < 0
        ):
            rule = f"{self.count} numbers, none negative"
            raise _validation.refuse("sample_weight", rule, self.weights)

    def _take(self, rows: slice | np.ndarray) -> np.ndarray:
        block = self.x[rows]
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

    def sample(self, count: int) -> np.ndarray:
        return finite(self._take(slice(None, None, -(-self.count // count))))

    def steps(self, batch_size: int) -> int:
        return -(-self.count // batch_size)

    def feed(self, shape: Shape, batch_size: int, seed: int | None = None) -> Any:
        return self.feed_with(_packed(None, self.weights)[1:], shape, batch_size, seed)

    def feed_with(
        self, columns: tuple, shape: Shape, batch_size: int, seed: int | None
    ) -> Any:
        """As `feed`, with the rows' float32 entries of `columns` in each batch."""
        size = batch_size * max(1, self.block_rows // batch_size)

        def blocks() -> Iterator[tuple]:
            order = np.arange(self.count)
            if seed is not None:
                np.random.default_rng([seed, self.epoch]).shuffle(order)
            for start in range(0, self.count, size):
                rows = order[start : start + size]
                x = self._take(rows).astype("float32", copy=False).reshape(-1, *shape)
                yield x, *(column[rows] for column in columns)

        shapes = [shape, *(() for _ in columns)]
        return _backend.feed(blocks, shapes, batch_size, self.steps(batch_size))


class StreamRows(Rows):
    """Rows of a batched `tf.data.Dataset`, `PyDataset`, data loader or generator."""

    def __init__(self, batches: Any) -> None:
        self.batches = batches
        self.length: int | None = None
        self.one_shot = isinstance(batches, Iterator)
        if _backend.is_tf_dataset(batches):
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
        self.shape = _row_shape(next(self._prefix(1), np.empty(0)).shape)

    def _prefix(self, count: int) -> Iterator[np.ndarray]:
        batches = iter(self.batches)
        if self.one_shot:
            self.batches, batches = itertools.tee(batches)
        for batch in batches:
            block = numeric(unpack(batch)[0])
            yield block
            count -= len(block)
            if count <= 0:
                return

    def raw_blocks(self) -> Iterator[np.ndarray]:
        return (numeric(unpack(batch)[0]) for batch in self.batches)

    def survey(self) -> Iterator[np.ndarray]:
        return self.raw_blocks() if self.length else self._prefix(PREFIX_ROWS)

    def sample(self, count: int) -> np.ndarray:
        return finite(np.concatenate(list(self._prefix(count))))

    def steps(self, batch_size: int) -> int | None:
        return self.length

    def feed(self, shape: Shape, batch_size: int, seed: int | None = None) -> Any:
        if _backend.is_tf_dataset(self.batches):
            return self.batches.map(functools.partial(_tf_batch, shape))

        def prepare(batch: Any) -> tuple:
            x, weights = unpack(batch)
            return _packed(finite(numeric(x)).reshape(-1, *shape), weights)

        if isinstance(self.batches, keras.utils.PyDataset):
            return _Mapped(self.batches, prepare)
        if self.length:
            return _backend.InOrder(lambda: map(prepare, self.batches), self.length)
        return (prepare(batch) for batch in self.batches)


def _specs(dataset: Any) -> list:
    return keras.tree.flatten(dataset.element_spec)


def _tf_batch(shape: Shape, *batch: Any) -> tuple:
    import tensorflow as tf

    x, weights = unpack(batch)
    x = tf.debugging.assert_all_finite(tf.cast(x, "float32"), NOT_FINITE)
    return _packed(tf.reshape(x, (tf.shape(x)[0], *shape)), weights)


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


def read(x: Any, sample_weight: Any = None, width: int = 1) -> Rows:
    """Wrap any input; blocks stay small even if each row grows to `width` values."""
    if isinstance(x, Rows):
        return x
    is_array = hasattr(x, "shape") or isinstance(x, list | tuple | str | dict)
    if is_array or not isinstance(x, Iterable):
        return ArrayRows(x, sample_weight, width)
    if sample_weight is not None:
        raise ValueError("A stream carries `sample_weight` as each batch's third part.")
    return StreamRows(x)
