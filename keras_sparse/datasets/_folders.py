"""The splits and classes of a folder of images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keras_sparse.datasets._choice import Choice
from keras_sparse.datasets._data import SPLITS, UNLABELLED, Data
from keras_sparse.datasets._files import natural_order
from keras_sparse.datasets._images import read_image, survey
from keras_sparse.datasets._pixels import Format
from keras_sparse.datasets._sorting import Classes, sort_out


@dataclass(frozen=True)
class ImageFolder:
    """The files and labels of each split. Images are decoded on request."""

    splits: dict[str, list[Path]]
    labels: dict[str, np.ndarray | None]
    class_names: list[str]
    wanted: Format
    shape: tuple[int, ...]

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

    def load(self) -> Data:
        """Decode everything."""
        x = {s: self.read(s, np.arange(len(files))) for s, files in self.splits.items()}
        y = self.labels
        return Data(
            x["train"],
            y["train"],
            x["test"],
            y["test"],
            self.class_names,
            x.get(UNLABELLED),
        )


def open_folder(root: Path, wanted: Format, choice: Choice, seed: int) -> ImageFolder:
    """Find a folder's images, their classes and their splits."""
    rng = np.random.default_rng(seed)
    found, unlabelled = sort_out(root, choice)
    if len(found) == 1:
        found = [*_hold_out(found[0], choice.test_fraction, rng)]
    train, test = found
    class_names = _class_names(train, test, root)

    files: dict[str, list[Path]] = {}
    labels: dict[str, np.ndarray | None] = {}
    for split, classes in zip(SPLITS, (train, test), strict=True):
        files[split], labels[split] = _rows(classes, class_names, rng)
    if unlabelled and choice.unlabelled is not False:
        files[UNLABELLED], labels[UNLABELLED] = unlabelled, None

    wanted, _ = survey((path for split in files.values() for path in split), wanted)
    shape = read_image(files["train"][0], wanted).shape
    return ImageFolder(files, labels, class_names, wanted, shape)


def _hold_out(
    classes: Classes, fraction: float, rng: np.random.Generator
) -> tuple[Classes, Classes]:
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
    return train, test


def _class_names(train: Classes, test: Classes, root: Path) -> list[str]:
    only_train = {name.casefold(): name for name in train.keys() - test.keys() if name}
    for name in test.keys() - train.keys():
        if name and name.casefold() in only_train:
            raise ValueError(
                f"{root} has a training class {only_train[name.casefold()]!r} and a "
                f"test class {name!r}, which differ only in letter case. Rename one."
            )
    return sorted(filter(None, train.keys() | test.keys()), key=natural_order)


def _rows(
    classes: Classes, class_names: list[str], rng: np.random.Generator
) -> tuple[list[Path], np.ndarray | None]:
    if None in classes:
        return classes[None], None
    rows = [
        (path, label)
        for label, name in enumerate(class_names)
        for path in classes.get(name, [])
    ]
    # In class order, `validation_split` or `x[:1000]` would miss whole classes.
    rows = [rows[i] for i in rng.permutation(len(rows))]
    return [path for path, _ in rows], np.array([y for _, y in rows], np.int64)
