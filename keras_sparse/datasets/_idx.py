"""The IDX files in which MNIST and its relatives are published."""

import gzip
import math
import re
import zlib
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from keras_sparse.datasets._data import Split
from keras_sparse.datasets._files import only_file, reading

_NAME = re.compile(
    r"(images|labels)([-_. ]idx\d?([-_. ][a-z]+)?|[-_. ]ubyte)(\.gz)?$", re.IGNORECASE
)
_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}

# The deflate format cannot pack more bytes than this into one.
_MAX_GZIP_RATIO = 1032
_CHUNK_BYTES = 1 << 22


def is_idx(path: Path) -> bool:
    """Tell whether a file is named like `train-images-idx3-ubyte.gz`."""
    return bool(_NAME.search(path.name)) and path.is_file()


def read_split(files: list[Path], split: str, folder: Path) -> Split:
    """Read the images and labels of one split."""
    # Unpacking often leaves the archive beside its contents.
    archives = {f"{_spelling(path)}gz" for path in files}
    files = [path for path in files if _spelling(path) not in archives]

    def read(kind: str) -> np.ndarray:
        named = [p for p in files if _NAME.findall(p.name.lower())[0][0] == kind]
        return read_idx(only_file(named, split, f"IDX file of {kind}", folder))

    return read("images"), read("labels")


def _spelling(path: Path) -> str:
    return re.sub(r"[-_. ]", "", path.name.lower())


def read_idx(path: Path) -> np.ndarray:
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
        chunk = file.read(min(count - len(data), _CHUNK_BYTES))
        if not chunk:
            raise ValueError(f"it is truncated, {count - len(data):,} bytes short.")
        data += chunk
    return data
