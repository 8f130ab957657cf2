"""Telling splits, classes and mere wrappers apart.

The structure says whether folders can be splits. Their names only say which is which.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from keras_sparse.datasets._files import display_name

# Training first, then the test split and its stand-ins in order of preference.
_ROLES = ("train", "training", "test", "testing", "val", "valid", "validation")
_ROLE = re.compile("|".join(sorted(_ROLES, key=len, reverse=True)))
# Beside "bus" or "invalid", the other words are classes.
_NEVER_CLASSES = ("test", "testing", "val", "validation")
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

    def below(self, test: Callable[["Tree"], bool]) -> list["Tree"]:
        """Return the topmost folders under this one that pass a test."""
        found = ([t] if test(t) else t.below(test) for t in self.folders.values())
        return [tree for trees in found for tree in trees]

    def outline(self, level: int = 1) -> str:
        """Draw the first few folders of each level."""
        text = f"{self.path.name}/" + (f" ({len(self.loose)})" if self.loose else "")
        trees = list(self.folders.values()) if level <= _SHOWN else []
        lines = [tree.outline(level + 1) for tree in trees[:_SHOWN]]
        if len(self.folders) > len(lines):
            lines.append(f"... {len(self.folders) - len(lines)} more")
        return f"\n{'  ' * level}".join([text, *lines])


class UnclearLayout(ValueError):
    """The folders can be read in more than one way. The message says why."""


def find_splits(root: Tree) -> list[Tree]:
    """Return the folders whose subfolders are the classes: training, then test."""
    while root.lone and root.lone.folders:
        root = root.lone
    train, tests = _named_splits(root)
    if train is None:
        if root.lone and not root.loose and root.path.name.lower() not in _ROLES:
            return [root.lone]
        train = root
    train = _unwrap(train)
    tests = [_unwrap(test, train.folders) for test in tests]
    # A competition withholds its test labels, and publishes validation labels.
    tests.sort(key=lambda test: not test.folders.keys() & train.folders.keys())
    splits = [train, *tests[:1]]
    names = [{name.casefold() for name in s.folders} for s in splits if s.folders]
    if names and not set.intersection(*names):
        raise UnclearLayout("the training and test folders have no class in common")
    for split in splits:
        _check_classes(split, is_confirmed=len(names) == 2)
    return splits


def _words(tree: Tree) -> list[str]:
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", tree.path.name)
    return re.findall(r"[^\W\d_]+", spaced.lower())


def _has_role(tree: Tree) -> bool:
    return any(word in _ROLES for word in _words(tree))


def _named_splits(root: Tree) -> tuple[Tree | None, list[Tree]]:
    """Return the training folder and the possible test folders, best first."""
    named = []
    for name, tree in root.folders.items():
        words = _words(tree)
        # A whole word wins: "valley_test" is for testing.
        for word in sorted(words, key=lambda word: word not in _ROLES):
            if match := _ROLE.match(word):
                rest = "".join(words).replace(match[0], "", 1)
                rank = name.lower() not in _ROLES, _ROLES.index(match[0])
                named.append((rank, rest, tree))
                break
    named.sort(key=lambda entry: entry[0])
    trains = [entry for entry in named if entry[0][1] < 2]
    if not trains:
        return None, []
    (is_vague, _), train_rest, train = trains[0]
    held = _unwrap(train).folders.keys()
    # "test_set" goes with "training_set", but "test_tube" not with "train".
    tests = [
        (rank, tree)
        for rank, rest, tree in named
        if rank[1] >= 2
        and (
            rest == train_rest
            or (_has_role(tree) and held & _unwrap(tree).folders.keys())
        )
    ]
    if not tests:
        return None, []
    if (is_vague and trains[1:]) or (tests[1:] and tests[0][0] == tests[1][0]):
        raise UnclearLayout("several folders are named like the same split")
    if is_vague and not held and len(named) < len(root.folders):
        raise UnclearLayout("some folders are named like splits, and others are not")
    return train, [tree for _, tree in tests]


def _unwrap(tree: Tree, classes: Collection[str] = ()) -> Tree:
    """Descend through lone subfolders, but not into a class."""
    while (lone := tree.lone) and not tree.folders.keys() & classes:
        if not lone.folders and (tree.loose or _words(lone) != _words(tree)):
            break
        tree = lone
    return tree


def _check_classes(split: Tree, is_confirmed: bool) -> None:
    """Refuse subfolders that may be other than classes."""
    inner = [_unwrap(tree) for tree in split.folders.values()]
    groups = [tree for tree in inner if len(tree.folders) > 1]
    holders = Counter(name for tree in inner for name in tree.folders)
    if any(holders[name] > 1 for tree in groups for name in tree.folders):
        raise UnclearLayout("sibling folders hold subfolders of the same names")
    # Where two splits agree on the level, classes may be arranged and named freely.
    if is_confirmed or len(inner) < 2:
        return
    if len(groups) < len(inner) and any(tree.is_nested for tree in groups):
        raise UnclearLayout("some folders hold images, and others more folders")
    named = [tree for tree in split.folders.values() if _has_role(tree)]
    if (
        len(named) == len(inner)
        or any(t.is_nested or t.path.name.lower() in _NEVER_CLASSES for t in named)
        or any(_named_splits(tree)[0] for tree in groups)
    ):
        raise UnclearLayout("some folders are named like splits")
