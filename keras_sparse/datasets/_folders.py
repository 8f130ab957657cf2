"""The splits and classes of a folder of images."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from keras_sparse.datasets._choice import Choice
from keras_sparse.datasets._data import SPLITS, UNLABELLED, Split
from keras_sparse.datasets._files import natural_order
from keras_sparse.datasets._images import read_image, survey
from keras_sparse.datasets._pixels import Format
from keras_sparse.datasets._sorting import Classes, sort_out


class ImageFolder:
    """The files and labels of each split. Images are decoded on request."""

    def __init__(self, root: Path, wanted: Format, choice: Choice) -> None:
        rng = np.random.default_rng(choice.seed)
        found, unlabelled = sort_out(root, choice)
        train, test = found if found[1:] else _hold_out(found[0], choice.held_out, rng)
        self.class_names = names = _class_names(train, test, root)
        self.splits: dict[str, list[Path]] = {}
        self.labels: dict[str, np.ndarray | None] = {}
        for split, classes in zip(SPLITS, (train, test), strict=True):
            self.splits[split], self.labels[split] = _rows(classes, names, rng)
        if unlabelled and choice.unlabelled is not False:
            self.splits[UNLABELLED], self.labels[UNLABELLED] = unlabelled, None
        self.wanted, _ = survey(itertools.chain(*self.splits.values()), wanted)
        self.shape = read_image(self.splits["train"][0], self.wanted).shape

    def read(self, split: str, rows: np.ndarray) -> np.ndarray:
        """Decode some rows of a split."""
        images = np.empty((len(rows), *self.shape), np.float32)
        for i, row in enumerate(rows):
            path = self.splits[split][row]
            image = read_image(path, self.wanted)
            if image.shape != self.shape:
                raise ValueError(
                    f"{path} has size {image.shape[:2]}, but {self.splits['train'][0]} "
                    f"has size {self.shape[:2]}. Pass `size=(height, width)` to "
                    "resize them all."
                )
            images[i] = image
        return images

    def split(self, name: str) -> Split:
        """Decode a whole split."""
        return self.read(name, np.arange(len(self.splits[name]))), self.labels[name]


def _hold_out(classes: Classes, fraction: float, rng: Generator) -> list[Classes]:
    """Split every class in the same proportion, leaving it an image to train on."""
    train: Classes = {}
    test: Classes = {}
    seen = held = 0
    for name, files in classes.items():
        # Carrying the remainder on keeps many small classes from all rounding to 0.
        seen += len(files)
        count = min(round(fraction * seen) - held, len(files) - 1)
        held += count
        ranks = rng.permutation(len(files))
        train[name] = [files[i] for i in np.flatnonzero(ranks >= count)]
        test[name] = [files[i] for i in np.flatnonzero(ranks < count)]
    return [train, test]


def _class_names(train: Classes, test: Classes, root: Path) -> list[str]:
    only_train = {name.casefold(): name for name in train.keys() - test.keys() if name}
    for name in test.keys() - train.keys():
        if name and name.casefold() in only_train:
            raise ValueError(
                f"{root} has a training class {only_train[name.casefold()]!r} and a "
                f"test class {name!r}, which differ only in letter case. Rename one."
            )
    return sorted(filter(None, train.keys() | test.keys()), key=natural_order)


def _rows(classes: Classes, names: list[str], rng: Generator) -> tuple[list, Any]:
    if None in classes:
        return classes[None], None
    rows = [(path, y) for y, name in enumerate(names) for path in classes.get(name, [])]
    # In class order, `validation_split` or `x[:1000]` would miss whole classes.
    rows = [rows[i] for i in rng.permutation(len(rows))]
    return [path for path, _ in rows], np.array([y for _, y in rows], np.int64)
