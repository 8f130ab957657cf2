"""The folders that hold images, as a tree."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from keras_sparse.datasets._files import display_name

# The subfolders and levels that an outline shows.
_SHOWN = 4


@dataclass(frozen=True)
class Tree:
    """A folder, and all the images in it and below it."""

    path: Path
    files: list[Path]

    @cached_property
    def loose(self) -> list[Path]:
        """The images that are in no subfolder."""
        depth = len(self.path.parts) + 1
        return [file for file in self.files if len(file.parts) == depth]

    @cached_property
    def folders(self) -> dict[str, "Tree"]:
        """The subfolders that hold images, by name."""
        depth = len(self.path.parts)
        groups: dict[str, list[Path]] = {}
        for file in self.files:
            if len(parts := file.parts) > depth + 1:
                groups.setdefault(parts[depth], []).append(file)
        trees: dict[str, Tree] = {}
        for part, files in groups.items():
            path = self.path / part
            trees.setdefault(display_name(path), Tree(path, [])).files.extend(files)
        return trees

    @property
    def lone(self) -> "Tree | None":
        """The subfolder, if there is just one."""
        return next(iter(self.folders.values())) if len(self.folders) == 1 else None

    @property
    def is_nested(self) -> bool:
        """Whether most of the images are in subfolders."""
        return 2 * len(self.loose) < len(self.files)

    def below(self, test: Callable[["Tree"], bool]) -> Iterator["Tree"]:
        """Yield the topmost folders under this one that pass a test."""
        for tree in self.folders.values():
            yield from [tree] if test(tree) else tree.below(test)

    def outline(self, level: int = 1) -> str:
        """Draw the first few folders of each level."""
        text = f"{self.path.name}/" + (f" ({len(self.loose)})" if self.loose else "")
        trees = list(self.folders.values()) if level <= _SHOWN else []
        lines = [tree.outline(level + 1) for tree in trees[:_SHOWN]]
        if len(self.folders) > len(lines):
            lines.append(f"... {len(self.folders) - len(lines)} more")
        return f"\n{'  ' * level}".join([text, *lines])
