"""Reads rows from arrays and streams, checked and in bounded memory."""

import os
from collections.abc import Iterable
from typing import Any

import keras

from keras_sparse._data._arrays import ArrayRows
from keras_sparse._data._batches import (
    column_names,
    finite,
    image_shape,
    map_shape,
    numeric,
    same_layout,
    unpack,
)
from keras_sparse._data._feed import Feed
from keras_sparse._data._mapped import MappedRows, peaks_and_means
from keras_sparse._data._profile import Profile
from keras_sparse._data._rows import Rows
from keras_sparse._data._signals import Signals, map_padded, padded, signals
from keras_sparse._data._statistics import Statistics
from keras_sparse._data._streams import StreamRows

__all__ = [
    "ArrayRows",
    "Feed",
    "MappedRows",
    "Profile",
    "Rows",
    "Signals",
    "Statistics",
    "column_names",
    "finite",
    "image_shape",
    "map_padded",
    "map_shape",
    "numeric",
    "padded",
    "peaks_and_means",
    "read",
    "read_packed",
    "same_layout",
    "signals",
    "unpack",
]


def _is_stream(x: Any) -> bool:
    is_whole = hasattr(x, "shape") or isinstance(x, list | tuple | dict | str)
    return isinstance(x, keras.utils.PyDataset) or (
        isinstance(x, Iterable) and not is_whole
    )


def _holds_rows(part: Any) -> bool:
    is_batch = isinstance(part, dict) or len(getattr(part, "shape", ())) > 1
    return is_batch or _is_stream(part)


def read_packed(x: Any, y: Any = None, sample_weight: Any = None) -> Rows:
    """As `read`, where `x` may also be Keras's `(x, y, sample_weight)`, or less."""
    if isinstance(x, list | tuple) and 0 < len(x) <= 3 and _holds_rows(x[0]):
        given = zip(unpack(x), (None, y, sample_weight), strict=True)
        x, y, sample_weight = (a if b is None else b for a, b in given)
    return read(x, y, sample_weight)


def read(x: Any, y: Any = None, sample_weight: Any = None, growth: float = 1) -> Rows:
    """Wrap any input; blocks stay small even if each row grows `growth` times."""
    if isinstance(x, Rows):
        x.allow_for(growth)
        return x
    if isinstance(x, str | os.PathLike) or hasattr(x, "x_train"):
        raise ValueError(
            "The input must be rows or batches, such as `datasets.load(path).x_train` "
            f"or `datasets.stream(path)`. Received a {type(x).__name__}."
        )
    if not _is_stream(x):
        return ArrayRows(x, y, sample_weight, growth)
    if sample_weight is not None:
        raise ValueError("A stream carries `sample_weight` as each batch's third part.")
    return read(StreamRows(x), growth=growth)
