"""Hands batches to Keras's `fit`."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse._backend._devices import data_shards, rows_to_run
from keras_sparse._backend._tensors import BACKEND, Shape, Tensor, to_numpy


def is_tf_dataset(x: object) -> bool:
    """Tell whether `x` is a `tf.data.Dataset`, without importing TensorFlow."""
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(x, tf.data.Dataset)


def in_any_pipeline(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a shape-preserving function, inside `tf.data` too, on any backend."""
    tf = sys.modules.get("tensorflow")
    if BACKEND == "tensorflow" or tf is None or not tf.is_symbolic_tensor(x):
        return function(x)
    result = tf.numpy_function(
        lambda batch: to_numpy(function(batch)).astype("float32"), [x], tf.float32
    )
    return tf.ensure_shape(result, x.shape)


class InOrder(keras.utils.PyDataset):
    """Lets `fit` read `count` batches an epoch, or no end of them, from an iterator.

    Under `keras.distribution`, every process reads all batches and keeps its share.
    """

    def __init__(
        self, batches: Callable[[], Iterator[tuple]], count: int | None
    ) -> None:
        super().__init__()
        self._start, self._count, self._position = batches, count, sys.maxsize
        self._processes = data_shards()[1]

    @property
    def num_batches(self) -> int | None:
        # Keras deals the indices out among the processes.
        return self._count and self._count * self._processes

    def __len__(self) -> int:
        return self.num_batches or super().__len__()

    def __getitem__(self, index: int) -> tuple:
        index //= self._processes
        if index < self._position:
            self._batches, self._position = self._start(), 0
        batch = next(itertools.islice(self._batches, index - self._position, None))
        self._position = index + 1
        return sharded(batch)


def sharded(batch: tuple) -> tuple:
    """Return this process's rows of a batch, padded to divide among the devices."""
    devices, processes, process = data_shards()
    rows = len(batch[0])
    if padding := -rows % devices:
        weights = batch[2] if len(batch) == 3 else np.ones(rows, "float32")
        # In place of labels: a shape, which tells a compiled step the true count.
        parts = (batch[0], np.zeros((rows, rows), "bool"), weights)
        batch = tuple(np.resize(p, (rows + padding, *np.shape(p)[1:])) for p in parts)
    if processes == 1:
        return batch
    return tuple(np.split(np.asarray(part), processes)[process] for part in batch)


def evenly(batches: Any, shape: Shape, replicas: int) -> Any:
    """Pad batches to divide among TensorFlow replicas, as Keras needs of the first."""
    if replicas == 1:
        return batches
    import tensorflow as tf

    def weighted(x: Tensor, *rest: Tensor) -> tuple:
        return x, tf.cast(rest[1], "float32") if rest else tf.ones(tf.shape(x)[:1])

    def pad(*batch: Tensor) -> tuple:
        x, weights = weighted(*batch)
        rows = tf.shape(x)[0]
        index = tf.range(rows + -rows % replicas)
        # In place of labels: which rows are real.
        real, index = tf.cast(index < rows, "int32")[:, None], index % rows
        return tf.gather(x, index), real, tf.gather(weights, index)

    if is_tf_dataset(batches):
        return batches.map(pad)

    def read() -> Iterator[tuple]:
        for x, weights in itertools.starmap(weighted, batches):
            yield x, weights, weights
        getattr(batches, "on_epoch_end", tuple)()

    specs = (tf.TensorSpec((None, *shape)), *[tf.TensorSpec((None,))] * 2)
    dataset = tf.data.Dataset.from_generator(read, output_signature=specs)
    if count := getattr(batches, "num_batches", None):
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
    return dataset.map(pad)


def unpadded(batch: Any) -> Any:
    """Undo the padding of `sharded` or `evenly`, inside a step."""
    if isinstance(batch, tuple | list) and len(batch) == 3 and len(batch[1].shape) == 2:
        marker = batch[1]
        rows = marker.shape[1] if BACKEND == "jax" else rows_to_run(ops.sum(marker))
        return tuple(part[:rows] for part in batch)
    return batch


def feed(
    blocks: Callable[[], Iterable[tuple]], shapes: list[Shape], size: int, count: int
) -> Any:
    """Give `fit` `count` batches of `size` rows an epoch, cut from `blocks()`.

    Crossing from Python into TensorFlow costs more than a small model's step, so
    it is done once a block.
    """
    if BACKEND != "tensorflow":
        return InOrder(
            lambda: (
                tuple(part[start : start + size] for part in block)
                for block in blocks()
                for start in range(0, len(block[0]), size)
            ),
            count,
        )
    import tensorflow as tf

    signature = tuple(tf.TensorSpec((None, *shape)) for shape in shapes)
    dataset = tf.data.Dataset.from_generator(blocks, output_signature=signature)
    dataset = dataset.rebatch(size).apply(
        tf.data.experimental.assert_cardinality(count)
    )
    options = tf.data.Options()
    # Reading ahead would draw the next epoch's order before that epoch is known.
    options.experimental_optimization.inject_prefetch = False
    # Its thread can take a second to stop, at the start of the next epoch.
    options.autotune.enabled = False
    return dataset.with_options(options)
