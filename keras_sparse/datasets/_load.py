"""Loading a data set into memory."""

from collections.abc import Sequence
from typing import Literal

from keras_sparse.datasets._choice import Choice, Source
from keras_sparse.datasets._data import Data
from keras_sparse.datasets._pixels import Format
from keras_sparse.datasets._sources import open_source


def load(
    source: Source,
    *,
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
) -> Data:
    """Load the training and test images of a data set, with their labels.

    Args:
        source: One of

            - `"mnist_sample"`: 10,000 + 2,000 digits that ship with the package;
            - a folder of IDX files, gzipped or not;
            - a folder with the train and test `.amat` files of an MNIST variant;
            - an `.npz` file with `x_train`, `y_train`, `x_test` and `y_test`;
            - a folder of images, with or without class and train/test folders;
            - the name of an image data set in TensorFlow Datasets (TFDS).

            A path that exists wins over a TFDS name.
        size: An integer or `(height, width)` to stretch every image to. Images
            of different sizes need it.
        color_mode: `"grayscale"` or `"rgb"`. `None` keeps the source's channels;
            a folder is RGB if any of its images is.
        background: The grey that a folder's transparency is laid over, from 0 for
            black to 1 for white. `None` picks one against which all images show.
        splits: The `(train, test)` subfolders that hold the class folders, or one
            such subfolder, which can be `"."`; or the TFDS splits. `None` finds
            them, and refuses a layout that is ambiguous.
        unlabelled: The name of a subfolder or the path of a folder whose images
            have no class; or the name of a TFDS split to use without its labels.
            `False` leaves all unlabelled images unread.
        label: The TFDS feature to use as the label. `None` takes the supervised
            one, or else `"label"`, or else the first in alphabetical order.
        test_fraction: The share to hold out, for a folder of images or a TFDS
            data set that has no test split.
        seed: Fixes the split and the row order of a folder of images.
        data_dir: Where TFDS keeps its data; `None` is its default.
        download: Whether TFDS may download a data set that is not yet there.

    Returns:
        A `Data` with `x_train` and `x_test`, float32 in [0, 1] of shape
        `(rows, height, width, channels)`; `y_train` and `y_test`, int64 of shape
        `(rows,)`, or `None` without labels; `class_names`; and `x_unlabelled`,
        the images that lie beside the class folders or in an unlabelled folder or
        split, or `None`.

    Example:

    >>> from keras_sparse import datasets
    >>> data = datasets.load("mnist_sample")
    >>> data.x_train.shape, data.y_test.shape
    ((10000, 28, 28, 1), (2000,))
    """
    wanted = Format.checked(size, color_mode, background)
    choice = Choice.checked(splits, unlabelled, label, test_fraction)
    opened = open_source(source, wanted, choice, seed, data_dir, download)
    return opened if isinstance(opened, Data) else opened.load()
