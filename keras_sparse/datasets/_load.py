"""Choosing the reader for a source, and loading it into memory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from keras_sparse import _validation
from keras_sparse.datasets import _array_files, _tfds
from keras_sparse.datasets._choice import Choice, Source, is_name
from keras_sparse.datasets._data import SPLITS, UNLABELLED, Data, assemble
from keras_sparse.datasets._folders import ImageFolder
from keras_sparse.datasets._pixels import Format

_MNIST_SAMPLE = Path(__file__).with_name("mnist_sample.npz")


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
        `(rows,)`, or `None` without labels; `class_names`; `x_unlabelled`,
        the images that lie beside the class folders or in an unlabelled folder or
        split, or `None`; and for a folder of images, the `files` of each split.

    Example:

    >>> from keras_sparse import datasets
    >>> data = datasets.load("mnist_sample")
    >>> data.x_train.shape, data.y_test.shape
    ((10000, 28, 28, 1), (2000,))
    """
    choice = Choice(splits, unlabelled, label, test_fraction, seed, data_dir, download)
    opened = open_source(source, Format(size, color_mode, background), choice)
    if isinstance(opened, Data):
        return opened
    train, test = map(opened.split, SPLITS)
    pool = opened.split(UNLABELLED)[0] if UNLABELLED in opened.splits else None
    paths = opened.splits if isinstance(opened, ImageFolder) else {}
    files = {split: np.array(own, object) for split, own in paths.items()}
    return Data(*train, *test, opened.class_names, pool, files)


def open_source(
    source: Source, wanted: Format, choice: Choice
) -> Data | ImageFolder | _tfds.Prepared:
    """Read files of arrays whole; only index the sources that can be streamed."""
    if not is_name(source):
        rule = '"mnist_sample", a path or the name of a TFDS data set'
        raise _validation.refuse("source", rule, source)
    is_sample = isinstance(source, str) and source.lower() == "mnist_sample"
    path = _MNIST_SAMPLE if is_sample else Path(source).expanduser()
    if path.is_dir():
        if not (arrays := _array_files.read_folder(path)):
            choice.refuse(["label"], "a folder of images")
            return ImageFolder(path.resolve(), wanted, choice)
    elif path.exists():
        if path.suffix.lower() != ".npz":
            raise ValueError(
                f"{path} is not an .npz file. For IDX files, .amat files or images, "
                "give the folder that holds them, and unpack archives first."
            )
        arrays = _array_files.read_npz(path)
    elif isinstance(source, str) and _may_be_tfds(source):
        return _tfds.Prepared(source, wanted, choice)
    elif "://" in str(source):
        rule = "local; a TFDS folder in a bucket goes in `data_dir`"
        raise _validation.refuse("source", rule, source)
    else:
        raise FileNotFoundError(f"There is no file or folder at {path.absolute()}.")
    choice.refuse(["splits", "unlabelled", "label"], "IDX, .amat and .npz files")
    return assemble(arrays, path, wanted)


def _may_be_tfds(source: str) -> bool:
    match = _tfds.NAME.fullmatch(source)
    if match is None or source.lower().endswith(".npz"):
        return False
    # With a folder `data` at hand, "data/mnsit" is a typo and not a TFDS config.
    return "/" not in source or not Path(match["name"]).exists()
