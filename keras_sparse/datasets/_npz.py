"""Archives of arrays, as `keras.datasets` stores MNIST."""

import zipfile
import zlib
from pathlib import Path

from numpy.lib.npyio import NpzFile

from keras_sparse.datasets._data import SPLITS, Split
from keras_sparse.datasets._files import reading

MNIST_SAMPLE = Path(__file__).with_name("mnist_sample.npz")


def read_splits(path: Path) -> list[Split]:
    """Read `x_train` and `x_test`, with `y_train` and `y_test` if they are there."""
    # NumPy raises MemoryError when an array's header claims an absurd shape.
    with (
        reading(path, "an .npz file", zipfile.BadZipFile, zlib.error, MemoryError),
        path.open("rb") as file,
        NpzFile(file, allow_pickle=False) as archive,
    ):
        keys = {key.lower(): key for key in archive.files}
        if not {"x_train", "x_test"} <= keys.keys():
            raise ValueError(
                "it needs the arrays x_train and x_test, with y_train and y_test for "
                f"labels, but has {archive.files}."
            )
        return [
            (
                archive[keys[f"x_{split}"]],
                archive[keys[f"y_{split}"]] if f"y_{split}" in keys else None,
            )
            for split in SPLITS
        ]
