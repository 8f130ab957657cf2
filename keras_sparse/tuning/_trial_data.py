"""Checks, splits and fingerprints the data that every trial shares."""

import hashlib
from typing import Any

import numpy as np

from keras_sparse import _data, _validation


def _read(name: str, x: Any) -> _data.Rows:
    rows = _data.read(x)
    if rows.one_shot or rows.endless:
        raise ValueError(
            f"Every trial reads all of `{name}`, so it cannot be a generator or an "
            "endless data set."
        )
    rows.check_finite()
    return rows


def read_labelled(name: str, x: Any, y: Any) -> tuple[_data.ArrayRows, np.ndarray]:
    """Return the rows of an array and their labels, both checked."""
    rows, labels = _read(name, x), np.asarray(y)
    if not isinstance(rows, _data.ArrayRows):
        raise ValueError(f"With labels, `{name}` must be an array, not a stream.")
    if labels.shape not in [(rows.count,), (rows.count, 1)]:
        raise ValueError(
            f"The {rows.count} rows of `{name}` need one integer label each. "
            f"Received labels of shape {labels.shape}."
        )
    if labels.dtype.kind not in "biuf" or not np.all(
        np.isfinite(labels) & (labels >= 0) & (labels == np.floor(labels))
    ):
        raise ValueError(f"The labels of `{name}` must be integers from 0 upwards.")
    return rows, labels.ravel().astype("int64")


def _split(rows: _data.Rows, labels: Any, share: float, seed: int) -> list[tuple]:
    """Hold out a random `share` of the rows: of each class, if there are labels."""
    if not isinstance(rows, _data.ArrayRows):
        raise ValueError("A stream cannot be split: give `validation_data`.")
    count = round(rows.count * _validation.number("validation_split", share, "(0, 1)"))
    if not 0 < count < rows.count:
        rule = f"a share that divides the {rows.count} rows in two"
        raise _validation.refuse("validation_split", rule, share)
    order = np.random.default_rng(seed).permutation(rows.count)
    if labels is not None:
        order = order[np.argsort(labels[order], kind="stable")]
    held = np.sort(order[(2 * np.arange(count) + 1) * rows.count // (2 * count)])
    parts = np.setdiff1d(order, held), held
    return [(rows.subset(i), None if labels is None else labels[i]) for i in parts]


class TrialData:
    """The rows that a trial pretrains on, fine-tunes on and is scored on.

    Attributes:
        pretraining: The rows for the coder.
        training: The rows of `x` that are not held out.
        validation: The rows to score on.
        training_labels, validation_labels: Their labels, or None.
        num_classes: The highest label plus one, or None without labels.
    """

    def __init__(
        self,
        x: Any,
        y: Any,
        validation_data: Any,
        validation_split: float,
        unlabelled: Any,
        seed: int,
    ) -> None:
        if y is None and unlabelled is not None:
            raise ValueError("`unlabelled` needs labels `y`. Without any, give `x`.")
        kept: tuple = (_read("x", x), None) if y is None else read_labelled("x", x, y)
        name, pair = "validation_data", isinstance(validation_data, tuple)
        if validation_data is None:
            kept, held = _split(kept[0], kept[1], validation_split, seed)
        elif y is None:
            held = _read(name, validation_data[0] if pair else validation_data), None
        elif pair and len(validation_data) == 2:
            held = read_labelled(name, *validation_data)
        else:
            raise ValueError("With labels, `validation_data` must be a tuple (x, y).")
        self.training, self.training_labels = kept
        self.validation, self.validation_labels = held
        self.pretraining = self.training
        if unlabelled is not None:
            self.pretraining = _read("unlabelled", unlabelled)
        self._check_alike("validation_data", self.validation)
        self._check_alike("unlabelled", self.pretraining)

        self.num_classes = None
        if y is not None:
            if np.ptp(self.training_labels) == 0:
                raise ValueError("The training labels must hold two or more classes.")
            self.num_classes = 1 + int(max(kept[1].max(), held[1].max()))

    def _check_alike(self, name: str, rows: _data.Rows) -> None:
        own = self.training
        if not _data.same_layout(rows.shape, own.shape):
            raise ValueError(
                f"`{name}` has rows of shape {rows.shape}, and `x` of {own.shape}."
            )
        if rows.columns and own.columns and rows.columns != own.columns:
            raise ValueError(f"`{name}` must have the columns {own.columns}, in order.")

    def digest(self) -> str:
        """Return a hash of every row and label, read block by block."""
        digest = hashlib.sha256()
        parts = {self.training: self.training_labels}
        parts[self.validation] = self.validation_labels
        parts.setdefault(self.pretraining, None)
        for rows, labels in parts.items():
            for block in rows.blocks(rows.shape):
                digest.update(block.tobytes())
            if labels is not None:
                digest.update(labels.tobytes())
            digest.update(repr((rows.shape, rows.columns)).encode())
        return digest.hexdigest()
