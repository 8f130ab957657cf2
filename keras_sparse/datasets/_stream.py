"""Reading a data set batch by batch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from keras_sparse import _validation
from keras_sparse.datasets._choice import Choice, Source
from keras_sparse.datasets._data import SPLITS, UNLABELLED, Data
from keras_sparse.datasets._folders import ImageFolder
from keras_sparse.datasets._load import open_source
from keras_sparse.datasets._pixels import Format

if TYPE_CHECKING:
    import tensorflow as tf

# In images. TFDS shuffled its files when it wrote them, so a small buffer will do.
_TFDS_SHUFFLE_BUFFER = 1024

# Each is a whole batch of decoded images, so this bounds the memory in use.
_BATCHES_AHEAD = 2


def stream(
    source: Source,
    split: str = "train",
    *,
    batch_size: int = 32,
    shuffle: bool | None = None,
    size: int | Sequence[int] | None = None,
    color_mode: str | None = None,
    background: float | None = None,
    splits: Source | Sequence[Source] | None = None,
    unlabelled: Source | Literal[False] | None = None,
    label: str | None = None,
    test_fraction: float = 0.2,
    seed: int = 0,
    data_dir: Source | None = None,
    download: bool = True,
) -> "tf.data.Dataset":
    """Give one split of what `load` gives, as a batched `tf.data.Dataset`.

    Folders of images and TFDS data sets are decoded as the batches are used, so
    they can be larger than memory. IDX, `.amat` and `.npz` files are read whole.

    Args:
        source: As in `load`.
        split: `"train"`, `"test"` or `"unlabelled"`.
        batch_size: The rows in each batch but the last.
        shuffle: Whether each epoch has a new order, which follows from `seed`.
            `None` shuffles the training split only. Unshuffled rows are in the
            order of `load`.
        size: As in `load`.
        color_mode: As in `load`.
        background: As in `load`.
        splits: As in `load`.
        unlabelled: As in `load`.
        label: As in `load`.
        test_fraction: As in `load`. Use the same for both splits, or they overlap.
        seed: As in `load`. Use the same for both splits too.
        data_dir: As in `load`.
        download: As in `load`.

    Returns:
        A data set of `(images, labels)`, or of images alone without labels:
        float32 `(batch, height, width, channels)` in [0, 1] and int64 `(batch,)`.
        It has the attribute `class_names`.

    Example:

    >>> from keras_sparse import datasets
    >>> batches = datasets.stream("mnist_sample", batch_size=100)
    >>> images, labels = next(iter(batches))
    >>> tuple(images.shape)
    (100, 28, 28, 1)
    """
    _validation.one_of("split", split, [*SPLITS, UNLABELLED])
    _validation.one_of("shuffle", shuffle, [None, True, False])
    batch_size = _validation.integer("batch_size", batch_size)
    choice = Choice(splits, unlabelled, label, test_fraction, seed, data_dir, download)
    opened = open_source(source, Format(size, color_mode, background), choice)
    if split == UNLABELLED and (isinstance(opened, Data) or split not in opened.splits):
        raise ValueError(
            f"{source} has no unlabelled images apart from its training and test "
            "splits. Name their folder or TFDS split as `unlabelled=`."
        )
    shuffle = split == "train" if shuffle is None else shuffle
    by_row = partial(_batches, batch_size=batch_size, seed=seed if shuffle else None)

    if isinstance(opened, Data):
        x, y = opened.split(split)
        batches = by_row(x.__getitem__, x.shape, y)
    elif isinstance(opened, ImageFolder):
        shape = (len(opened.splits[split]), *opened.shape)
        batches = by_row(partial(opened.read, split), shape, opened.labels[split])
    else:
        rows = opened.examples(split)
        if shuffle:
            rows = rows.shuffle(_TFDS_SHUFFLE_BUFFER, seed=seed)
        batches = rows.batch(batch_size)
    batches = batches.prefetch(_BATCHES_AHEAD)
    batches.class_names = opened.class_names
    return batches


def _batches(
    read: Callable[[np.ndarray], np.ndarray],
    shape: tuple[int, ...],
    labels: np.ndarray | None,
    batch_size: int,
    seed: int | None,
) -> "tf.data.Dataset":
    """Shuffle row numbers, not images, so that a full shuffle needs no memory."""
    import tensorflow as tf

    def fetch(rows: Any) -> Any:
        images = tf.numpy_function(read, [rows], tf.float32)
        images = tf.ensure_shape(images, (None, *shape[1:]))
        return images if labels is None else (images, tf.gather(labels, rows))

    rows = tf.data.Dataset.range(shape[0])
    if seed is not None and shape[0]:
        rows = rows.shuffle(shape[0], seed=seed)
    return rows.batch(batch_size).map(fetch, num_parallel_calls=_BATCHES_AHEAD)
