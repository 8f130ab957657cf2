"""The splits and classes of a folder of images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keras_sparse.datasets._data import SPLITS, Data
from keras_sparse.datasets._files import display_name, entries, natural_order
from keras_sparse.datasets._images import find_images, is_image, read_image, survey
from keras_sparse.datasets._pixels import Format

# In order of preference: a validation folder stands in for a missing test folder.
_SPLIT_FOLDERS = {
    "train": ("train", "training"),
    "test": ("test", "testing", "val", "valid", "validation"),
}

# The files of each class. Images without a class are under the key `None`.
Classes = dict[str | None, list[Path]]


@dataclass(frozen=True)
class ImageFolder:
    """The files and labels of both splits. Images are decoded on request."""

    files: dict[str, list[Path]]
    labels: dict[str, np.ndarray | None]
    class_names: list[str]
    wanted: Format
    shape: tuple[int, ...]

    def read(self, split: str, rows: np.ndarray) -> np.ndarray:
        """Decode some rows of a split."""
        images = np.empty((len(rows), *self.shape), np.float32)
        for i, row in enumerate(rows):
            path = self.files[split][row]
            image = read_image(path, self.wanted)
            if image.shape != self.shape:
                raise ValueError(
                    f"{path} has size {image.shape[:2]}, but {self.files['train'][0]} "
                    f"has size {self.shape[:2]}. Pass `size=(height, width)` to "
                    "resize them all."
                )
            images[i] = image
        return images

    def load(self) -> Data:
        """Decode everything."""
        x_train, x_test = (self.read(s, np.arange(len(self.files[s]))) for s in SPLITS)
        y_train, y_test = (self.labels[split] for split in SPLITS)
        return Data(x_train, y_train, x_test, y_test, self.class_names)


def open_folder(
    root: Path, wanted: Format, test_fraction: float, seed: int
) -> ImageFolder:
    """Find a folder's images, their classes and their splits."""
    rng = np.random.default_rng(seed)
    found = [_classes(folder) for folder in _split_folders(root)]
    train, test = found if len(found) == 2 else _hold_out(found[0], test_fraction, rng)
    class_names = _class_names(train, test, root)

    files: dict[str, list[Path]] = {}
    labels: dict[str, np.ndarray | None] = {}
    for split, classes in zip(SPLITS, (train, test), strict=True):
        files[split], labels[split] = _rows(classes, class_names, rng)

    wanted, _ = survey((path for split in files.values() for path in split), wanted)
    shape = read_image(files["train"][0], wanted).shape
    return ImageFolder(files, labels, class_names, wanted, shape)


def _split_folders(root: Path) -> list[Path]:
    """Return the training folder, and the test folder if there is one."""
    folders = {path.name.lower(): path for path in entries(root) if path.is_dir()}
    train, test = (
        [folders[name] for name in _SPLIT_FOLDERS[split] if name in folders]
        for split in SPLITS
    )
    if train and test:
        return [train[0], test[0]]
    # Beside "bus" and "car", "train" is a class.
    if train and not any(find_images(p) for p in folders.values() if p != train[0]):
        return [train[0]]
    return [root]


def _classes(folder: Path) -> Classes:
    classes: Classes = {}
    for path in entries(folder):
        if is_image(path):
            classes.setdefault(None, []).append(path)
        elif path.is_dir() and (images := find_images(path)):
            classes.setdefault(display_name(path), []).extend(images)
    if not classes:
        raise FileNotFoundError(f"{folder} holds no images, IDX files or .amat files.")
    if None in classes and len(classes) > 1:
        raise ValueError(
            f"{classes[None][0]} has no class, as it lies beside the class folders. "
            "Move it into one, or out of the data set."
        )
    return classes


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
