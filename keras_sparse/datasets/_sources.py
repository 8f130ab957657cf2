"""Choosing the reader for a source."""

import os
from pathlib import Path

from keras_sparse import _validation
from keras_sparse.datasets import _amat, _idx, _npz, _tfds
from keras_sparse.datasets._choice import Choice, Source
from keras_sparse.datasets._data import SPLITS, Data, assemble
from keras_sparse.datasets._files import entries
from keras_sparse.datasets._folders import ImageFolder, open_folder
from keras_sparse.datasets._pixels import Format


def open_source(
    source: Source,
    wanted: Format,
    choice: Choice,
    seed: int,
    data_dir: Source | None,
    download: bool,
) -> Data | ImageFolder | _tfds.Prepared:
    """Read files of arrays whole; only index the sources that can be streamed."""
    if not isinstance(source, str | os.PathLike) or source == "":
        rule = '"mnist_sample", a path or the name of a TFDS data set'
        raise _validation.refuse("source", rule, source)
    seed = _validation.integer("seed", seed, minimum=0)

    is_sample = isinstance(source, str) and source.lower() == "mnist_sample"
    path = _npz.MNIST_SAMPLE if is_sample else Path(source).expanduser()
    if path.is_dir():
        arrays = _read_arrays(path, wanted)
        if arrays is None:
            choice.refuse(["label"], "a folder of images")
            return open_folder(path.resolve(), wanted, choice, seed)
    elif path.exists():
        if path.suffix.lower() != ".npz":
            raise ValueError(
                f"{path} is not an .npz file. For IDX files, .amat files or images, "
                "give the folder that holds them, and unpack archives first."
            )
        train, test = _npz.read_splits(path)
        arrays = assemble(train, test, path, wanted)
    elif isinstance(source, str) and _may_be_tfds(source):
        return _tfds.open_tfds(source, wanted, choice, data_dir, download)
    elif "://" in str(source):
        rule = "local; a TFDS folder in a bucket goes in `data_dir`"
        raise _validation.refuse("source", rule, source)
    else:
        raise FileNotFoundError(f"There is no file or folder at {path.absolute()}.")
    choice.refuse(["splits", "unlabelled", "label"], "IDX, .amat and .npz files")
    return arrays


def _may_be_tfds(source: str) -> bool:
    match = _tfds.NAME.fullmatch(source)
    if match is None or source.lower().endswith(".npz"):
        return False
    # With a folder `data` at hand, "data/mnsit" is a typo and not a TFDS config.
    return "/" not in source or not Path(match["name"]).exists()


def _read_arrays(folder: Path, wanted: Format) -> Data | None:
    """Read a folder's IDX or .amat files, if it has any."""
    for matches, read in [
        (_idx.is_idx, _idx.read_split),
        (_amat.is_amat, _amat.read_split),
    ]:
        if files := [path for path in entries(folder) if matches(path)]:
            train, test = (read(files, split, folder) for split in SPLITS)
            return assemble(train, test, folder, wanted)
    return None
