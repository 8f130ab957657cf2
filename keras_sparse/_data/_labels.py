"""Class labels, as users have them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_sparse._backend import to_numpy


def label_array(y: Any) -> np.ndarray:
    """Return labels as `(rows,)` numbers or strings, or as `(rows, classes)` shares."""
    labels = to_numpy(y) if hasattr(y, "detach") else np.asarray(y)
    if labels.dtype.kind == "O":
        values = labels.ravel().tolist()
        if any(value is None or value != value for value in values):
            raise ValueError("Some labels are missing: leave those rows out.")
        labels = np.reshape(values, labels.shape)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8")
    if labels.ndim == 2 and labels.shape[1] == 1:
        return labels[:, 0]
    if labels.ndim == 1 or (labels.ndim == 2 and labels.dtype.kind in "biuf"):
        return labels
    raise ValueError(
        f"Give one label a row, or one-hot rows. Received: shape={labels.shape}"
    )


def class_indices(y: Any, names: Sequence[Any]) -> np.ndarray:
    """Return each label's place in `names`. Among words, a number is a place."""
    labels = label_array(y)
    if labels.ndim == 2:
        is_one_hot = np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()
        if labels.shape[1] != len(names) or not is_one_hot:
            raise ValueError(
                f"Labels of shape {labels.shape} must be one-hot over {len(names)} "
                "classes. For soft labels, compile with 'categorical_crossentropy'."
            )
        return labels.argmax(axis=1)
    if labels.dtype.kind != "U" and isinstance(names[0], str):
        names = range(len(names))
    places = {name: place for place, name in enumerate(names)}
    values, inverse = np.unique(labels, return_inverse=True)
    if unknown := [value for value in values.tolist() if value not in places]:
        known = list(names) if len(names) <= 12 else [*names[:3], ..., names[-1]]
        raise ValueError(
            f"The label {unknown[0]!r} is none of the {len(names)} classes, {known}. "
            "Count them from 0, or give `class_names` to `transfer.classifier`."
        )
    return np.array([places[value] for value in values.tolist()], "int64")[inverse]


def named_classes(y: Any) -> tuple[list[Any], np.ndarray]:
    """Return the sorted names of two or more classes, and each label's place."""
    labels = label_array(y)
    if labels.ndim == 2:
        labels = class_indices(labels, range(labels.shape[1]))
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all() or (labels % 1).any():
            raise ValueError("Labels must name classes. These hold NaN or fractions.")
        labels = labels.astype("int64")
    names, classes = np.unique(labels, return_inverse=True)
    if len(names) < 2:
        raise ValueError(f"The labels must name two classes or more. Received: {names}")
    return names.tolist(), classes
