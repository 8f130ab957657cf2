"""What `load` returns, and the checks that every file of arrays goes through."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from keras_sparse.datasets._pixels import Format, full_scale, with_channels

SPLITS = ("train", "test")
UNLABELLED = "unlabelled"

# Images and their labels, as a file holds them.
Split = tuple[np.ndarray, np.ndarray | None]

# Every number up to the largest label gets a name, so an id column must be refused.
_MAX_CLASSES = 1_000_000


class ShowsShapes:
    """Prints a result's arrays as shapes, not as pages of pixels."""

    def __repr__(self) -> str:
        shown = {k: getattr(v, "shape", v) for k, v in vars(self).items()}
        fields = (f"{k}={v}" for k, v in shown.items() if k != "files")
        return f"{type(self).__name__}({', '.join(fields)})"


@dataclass(frozen=True, eq=False, repr=False)
class Data(ShowsShapes):
    """A training and a test split in memory, as `load` returns them.

    Attributes:
        x_train, x_test: float32 in [0, 1], `(rows, height, width, channels)`.
        y_train, y_test: int64, `(rows,)`, or `None` for a split without labels.
        class_names: The name of each label, the same for both splits.
        x_unlabelled: Further images without labels, like `x_train`, or `None`.
        files: For a folder of images, each row's path, under the keys `"train"`,
            `"test"` and, if there are any, `"unlabelled"`.

    Example:

    >>> from keras_sparse import datasets
    >>> data = datasets.load("mnist_sample")
    >>> data.class_names[7]
    '7'
    """

    x_train: np.ndarray
    y_train: np.ndarray | None
    x_test: np.ndarray
    y_test: np.ndarray | None
    class_names: list[str]
    x_unlabelled: np.ndarray | None = None
    files: dict[str, np.ndarray] = field(default_factory=dict)

    def split(self, name: str) -> Split:
        """Return the images and labels of the "train" or "test" split."""
        return getattr(self, f"x_{name}"), getattr(self, f"y_{name}")


def assemble(splits: list[Split], origin: Path, wanted: Format) -> Data:
    """Check two splits against each other, and bring them to the form of `Data`."""
    x_train, x_test = (with_channels(x, str(origin)) for x, _ in splits)
    if x_train.shape[1:] != x_test.shape[1:]:
        raise ValueError(
            f"{origin} has training images of shape {x_train.shape[1:]} but test "
            f"images of shape {x_test.shape[1:]}."
        )
    scale = full_scale([x_train, x_test], str(origin))
    columns = {
        name: _label_column(y, len(x), f"the {name} split of {origin}")
        for name, (x, y) in zip(SPLITS, splits, strict=True)
        if y is not None
    }
    labels, class_names = _number(columns, origin) if columns else ({}, [])
    x_train, x_test = (wanted.batch(x, scale) for x in (x_train, x_test))
    return Data(x_train, labels.get("train"), x_test, labels.get("test"), class_names)


def _label_column(y: np.ndarray, rows: int, origin: str) -> np.ndarray:
    if y.shape in [(rows,), (rows, 1)]:
        return y.reshape(rows)
    is_table = y.ndim == 2 and len(y) == rows and y.dtype.kind in "buif"
    if is_table and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        return y.argmax(axis=1)
    raise ValueError(
        f"Expected one label for each of the {rows} images in {origin}, but the "
        f"labels have shape {y.shape}."
    )


def _number(columns: dict[str, np.ndarray], origin: Path) -> tuple[dict, list[str]]:
    """Return each split's int64 labels, and their names. Numbers keep their values."""
    values = np.unique(np.concatenate(list(columns.values())))
    if values.dtype.kind in "US":
        words = values.astype(str)
        labels = {s: words.searchsorted(y.astype(str)) for s, y in columns.items()}
        return labels, words.tolist()
    values = values.astype(float)
    valid = (values >= 0) & (values < _MAX_CLASSES) & (values == values.round())
    if not valid.all():
        raise ValueError(
            f"{origin} has the label {values[~valid][0]:g}. Labels must be names, "
            "or whole numbers that count the classes from 0."
        )
    names = [str(label) for label in range(int(values.max(initial=-1)) + 1)]
    return {split: y.astype(np.int64) for split, y in columns.items()}, names
