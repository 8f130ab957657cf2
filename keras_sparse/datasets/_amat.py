"""The text files of the MNIST variants of Larochelle et al. (2007)."""

import re
import warnings
from pathlib import Path

import numpy as np

from keras_sparse.datasets._data import Split
from keras_sparse.datasets._files import only_file, reading

_SIDE = 28
_COLUMNS = _SIDE * _SIDE + 1

# Nothing inside a file says that it is stored column by column; only its name does.
_TRANSPOSED = re.compile(r"(background|back|bg)[-_. ]?(rand|im)", re.IGNORECASE)


def is_amat(path: Path) -> bool:
    """Tell whether a file is named like `mnist_train.amat`."""
    return path.suffix.lower() == ".amat" and path.is_file()


def read_split(files: list[Path], split: str, folder: Path) -> Split:
    """Read the upright images and the labels of one split."""
    path = only_file(files, split, ".amat file", folder)
    what = f"rows of {_COLUMNS} numbers between spaces ({_COLUMNS - 1} pixels, a label)"
    with reading(path, what), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "loadtxt: input contained no data")
        rows = np.loadtxt(path, np.float32, ndmin=2, encoding="utf-8-sig")
        if not rows.size:
            raise ValueError("it is empty.")
        if rows.shape[1] != _COLUMNS:
            raise ValueError(f"its rows have {rows.shape[1]}.")
    images = rows[:, :-1].reshape(-1, _SIDE, _SIDE)
    if _TRANSPOSED.search(path.name):
        images = images.swapaxes(1, 2)
    return images, rows[:, -1]
