"""Files that hold whole splits as arrays.

MNIST and its relatives are published as IDX, the variants of Larochelle et al. (2007)
as `.amat` text, and the data of `keras.datasets` as `.npz`.
"""

import gzip
import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from keras_sparse.datasets._data import SPLITS, Split
from keras_sparse.datasets._files import entries, reading

_SPLIT_WORDS = {"train": "train", "test": "test|t10k"}

# Like `train-images-idx3-ubyte.gz`.
_IDX_NAME = re.compile(
    r"(images|labels)([-_. ]idx\d?([-_. ][a-z]+)?|[-_. ]ubyte)(\.gz)?$", re.IGNORECASE
)
_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
# The deflate format cannot pack more bytes than this into one.
_MAX_GZIP_RATIO = 1032
_CHUNK_BYTES = 1 << 22

_SIDE = 28
_COLUMNS = _SIDE * _SIDE + 1
# Only an .amat file's name says that it is stored column by column.
_TRANSPOSED = re.compile(r"(background|back|bg)[-_. ]?(rand|im)", re.IGNORECASE)


def read_folder(folder: Path) -> list[Split]:
    """Read both splits from a folder's IDX or .amat files, if it has any."""
    listed = entries(folder)
    if files := [p for p in listed if _IDX_NAME.search(p.name) and p.is_file()]:
        return [_idx_split(files, split, folder) for split in SPLITS]
    files = [p for p in listed if p.suffix.lower() == ".amat" and p.is_file()]
    return [_amat_split(files, split, folder) for split in SPLITS if files]


def _only_file(files: Iterable[Path], split: str, what: str, folder: Path) -> Path:
    """Return the one file that is named after a split."""
    pattern = f"(?<![a-z])({_SPLIT_WORDS[split]})"
    found = [path for path in files if re.search(pattern, path.name.lower())]
    if not found:
        raise FileNotFoundError(f"{folder} has no {what} for the {split} split.")
    if len(found) > 1:
        raise ValueError(
            f"{folder} has more than one {what} for the {split} split: "
            f"{', '.join(path.name for path in found)}. Keep one data set per folder."
        )
    return found[0]


def read_npz(path: Path) -> list[Split]:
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
        names = [(keys[f"x_{split}"], keys.get(f"y_{split}")) for split in SPLITS]
        return [(archive[x], archive[y] if y else None) for x, y in names]


def _amat_split(files: list[Path], split: str, folder: Path) -> Split:
    """Read the upright images and the labels of one split."""
    path = _only_file(files, split, ".amat file", folder)
    what = f"rows of {_COLUMNS} numbers between spaces ({_COLUMNS - 1} pixels, a label)"
    with reading(path, what), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "loadtxt: input contained no data")
        rows = np.loadtxt(path, np.float32, ndmin=2, encoding="utf-8-sig")
        if not rows.size:
            raise ValueError("it is empty.")
        if rows.shape[1] != _COLUMNS:
            raise ValueError(f"its rows have {rows.shape[1]}.")
    images = rows[:, :-1].reshape(-1, _SIDE, _SIDE)
    return images.mT if _TRANSPOSED.search(path.name) else images, rows[:, -1]


def _idx_split(files: list[Path], split: str, folder: Path) -> Split:
    """Read the images and labels of one split."""
    # Unpacking often leaves the archive beside its contents.
    archives = {f"{_spelling(path)}gz" for path in files}
    files = [path for path in files if _spelling(path) not in archives]

    def read(kind: str) -> np.ndarray:
        named = [p for p in files if _IDX_NAME.findall(p.name.lower())[0][0] == kind]
        return _read_idx(_only_file(named, split, f"IDX file of {kind}", folder))

    return read("images"), read("labels")


def _spelling(path: Path) -> str:
    return re.sub(r"[-_. ]", "", path.name.lower())


def _read_idx(path: Path) -> np.ndarray:
    """Read one IDX file, and allocate no more than it really holds."""
    is_packed = path.suffix.lower() == ".gz"
    with (
        reading(path, "an IDX file", zlib.error),
        gzip.open(path) if is_packed else path.open("rb") as file,
    ):
        magic = _take(file, 4)
        if magic[:2] != b"\0\0" or magic[2] not in _DTYPES or not magic[3]:
            raise ValueError(f"it starts with {magic.hex(' ')}, not an IDX header.")
        dtype = np.dtype(_DTYPES[magic[2]])
        shape = tuple(np.frombuffer(_take(file, 4 * magic[3]), ">u4").tolist())
        claimed, stored = math.prod(shape) * dtype.itemsize, path.stat().st_size
        if claimed > stored * (_MAX_GZIP_RATIO if is_packed else 1):
            raise ValueError(
                f"it is truncated or corrupt. Its header claims shape {shape}, or "
                f"{claimed:,} bytes, but the file has {stored:,}."
            )
        values = np.frombuffer(_take(file, claimed), dtype).reshape(shape)
        # Reading to the end also makes gzip verify its checksum.
        if file.read(1):
            raise ValueError(f"it holds more than its header's shape, {shape}.")
    return values


def _take(file: BufferedIOBase, count: int) -> bytearray:
    data = bytearray()
    while len(data) < count:
        if not (chunk := file.read(min(count - len(data), _CHUNK_BYTES))):
            raise ValueError(f"it is truncated, {count - len(data):,} bytes short.")
        data += chunk
    return data
