"""Finding data among whatever else a folder holds."""

import re
import unicodedata
from collections.abc import Iterator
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


def display_name(path: Path) -> str:
    """Return a name with its accents composed, as macOS stores them apart."""
    return unicodedata.normalize("NFC", path.name)


def natural_order(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts 2 before 10, and "apple" before "Banana"."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def entries(folder: Path) -> list[Path]:
    """List what a person would see in a folder, in the same order on any system."""
    seen = (p for p in folder.iterdir() if p.name[0] != "." and p.name not in _LITTER)
    return sorted(seen, key=lambda path: natural_order(display_name(path)))


@contextmanager
def reading(path: Path, what: str, *errors: type[Exception]) -> Iterator[None]:
    """Put the file's name into the errors of a reader, which seldom gives it."""
    caught: tuple[type[Exception], ...] = (OSError, EOFError, ValueError, *errors)
    try:
        yield
    except caught as error:
        raise ValueError(f"Cannot read {path} as {what}: {error}") from error
