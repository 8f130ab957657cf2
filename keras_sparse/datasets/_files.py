"""Finding data among whatever else a folder holds."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

# Left behind by archives and drives, and unreadable or full of false images.
_LITTER = {
    "__MACOSX",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
}

_SPLIT_WORDS = {"train": "train", "test": "test|t10k"}


def display_name(path: Path) -> str:
    """Return a name with its accents composed, as macOS stores them apart."""
    return unicodedata.normalize("NFC", path.name)


def natural_order(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts 2 before 10, and "apple" before "Banana"."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def entries(folder: Path) -> list[Path]:
    """List what a person would see in a folder, in the same order on any system."""
    visible = (
        path
        for path in folder.iterdir()
        if not path.name.startswith(".") and path.name not in _LITTER
    )
    return sorted(visible, key=lambda path: natural_order(display_name(path)))


def only_file(files: Iterable[Path], split: str, what: str, folder: Path) -> Path:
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


@contextmanager
def reading(path: Path, what: str, *errors: type[Exception]) -> Iterator[None]:
    """Put the file's name into the errors of a reader, which seldom gives it."""
    caught: tuple[type[Exception], ...] = (OSError, EOFError, ValueError, *errors)
    try:
        yield
    except caught as error:
        raise ValueError(f"Cannot read {path} as {what}: {error}") from error
