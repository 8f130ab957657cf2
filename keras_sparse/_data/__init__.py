"""Reads rows from arrays and streams, checked and in bounded memory."""

import os
from collections.abc import Iterable
from typing import Any

from keras_sparse._data._arrays import ArrayRows
from keras_sparse._data._batches import (
    NOT_FINITE,
    finite,
    image_shape,
    numeric,
    same_layout,
    unpack,
)
from keras_sparse._data._mapped import MappedRows, peaks_and_means
from keras_sparse._data._rows import Rows
from keras_sparse._data._streams import StreamRows

__all__ = [
    "NOT_FINITE",
    "ArrayRows",
    "MappedRows",
    "Rows",
    "finite",
    "image_shape",
    "numeric",
    "peaks_and_means",
    "read",
    "same_layout",
    "unpack",
]


def read(x: Any, sample_weight: Any = None, growth: float = 1) -> Rows:
    """Wrap any input; blocks stay small even if each row grows `growth` times."""
    if isinstance(x, Rows):
        x.allow_for(growth)
        return x
    if isinstance(x, str | os.PathLike) or hasattr(x, "x_train"):
        raise ValueError(
            "The input must be rows or batches, such as `datasets.load(path).x_train` "
            f"or `datasets.stream(path)`. Received a {type(x).__name__}."
        )
    is_array = hasattr(x, "shape") or isinstance(x, list | tuple | dict)
    if is_array or not isinstance(x, Iterable):
        return ArrayRows(x, sample_weight, growth)
    if sample_weight is not None:
        raise ValueError("A stream carries `sample_weight` as each batch's third part.")
    return read(StreamRows(x), growth=growth)
