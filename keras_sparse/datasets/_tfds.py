"""Image data sets from TensorFlow Datasets."""

import difflib
import os
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_sparse import _validation
from keras_sparse.datasets._choice import Choice, Source, means_unlabelled
from keras_sparse.datasets._data import UNLABELLED, Split
from keras_sparse.datasets._pixels import Format, full_scale

if TYPE_CHECKING:
    import tensorflow as tf

# name[/config][:version]
NAME = re.compile(r"(?P<name>[A-Za-z]\w*)(/[\w.=+-]+)?(:[\d*.]+)?")

# uint8 can hold 0 and 1 only, as in binarized_mnist; this many images tell.
_SCALE_SAMPLE = 256

# In order of preference.
_TESTS = ("test", "validation", "val", "valid", "dev")


class Prepared:
    """A data set on disk, with the features and splits that stand for ours."""

    def __init__(self, source: str, wanted: Format, choice: Choice) -> None:
        """Find a data set by name, and prepare it if it is not yet on disk."""
        import tensorflow_datasets as tfds

        # `Path` would turn gs://bucket into gs:/bucket.
        home = choice.data_dir and os.path.expanduser(choice.data_dir)  # noqa: PTH111
        self.builder = builder = tfds.builder(_known_name(source, home), data_dir=home)
        info, self.wanted = builder.info, wanted
        if (image := _feature(info, tfds.features.Image, 0, "image")) is None:
            raise ValueError(f"The TFDS data set {source!r} has no image feature.")
        label = _feature(info, tfds.features.ClassLabel, 1, "label", choice.label)
        self.image_key, self.label_key = image, label
        self.shape = wanted.shape(original := info.features[image].shape)
        if None in self.shape:
            raise ValueError(
                f"The images of {source!r} vary in shape, {original}. Pass "
                "`size=(height, width)`, and `color_mode` if their channels vary."
            )
        if not builder.is_prepared():
            if not choice.download:
                raise FileNotFoundError(
                    f"{source!r} is not prepared in {builder.data_dir}, and "
                    "`download=False`."
                )
            builder.download_and_prepare()

        self.splits, self.labelled = _choose_splits(builder, label, choice)
        first = builder.as_dataset(split=self.splits["train"]).take(_SCALE_SAMPLE)
        ends = [(r[image].min(), r[image].max()) for r in first.as_numpy_iterator()]
        self.scale = full_scale([np.array(ends)], f"The TFDS data set {source!r}")
        self.class_names = list(builder.info.features[label].names) if label else []

    def examples(self, split: str) -> "tf.data.Dataset":
        """Return a split as unbatched images, or as (image, label) pairs."""
        import tensorflow as tf

        def convert(example: dict[str, Any]) -> Any:
            image = example[self.image_key]
            if self.wanted == Format():
                image = tf.cast(image, tf.float32) / self.scale
            else:
                formatted = partial(self.wanted.image, scale=self.scale)
                image = tf.numpy_function(formatted, [image], tf.float32)
            image = tf.ensure_shape(image, self.shape)
            if self.label_key is None or split not in self.labelled:
                return image
            return image, tf.cast(example[self.label_key], tf.int64)

        name = self.splits.get(split, self.splits["train"])
        rows = self.builder.as_dataset(split=name)
        rows = rows if split in self.splits else rows.take(0)
        return rows.map(convert, num_parallel_calls=tf.data.AUTOTUNE)

    def split(self, split: str) -> Split:
        """Read a whole split."""
        name, has_labels = self.splits.get(split), split in self.labelled
        count = self.builder.info.splits[name].num_examples if name else 0
        x, y = np.empty((count, *self.shape), np.float32), np.full(count, -1, np.int64)
        start = 0
        for batch in self.examples(split).batch(256).as_numpy_iterator():
            images, labels = batch if has_labels else (batch, -1)
            x[start : start + len(images)] = images
            y[start : start + len(images)] = labels
            start += len(images)
        return x, y if has_labels else None


def _known_name(source: str, data_dir: Source | None) -> str:
    """Check a name offline: TFDS would look an unknown one up on the network."""
    import tensorflow_datasets as tfds

    name, _, config = source.partition(":")[0].partition("/")
    home = tfds.core.Path(data_dir or tfds.core.constants.DATA_DIR).expanduser()
    known = tfds.list_builders(with_community_datasets=False)
    if name.lower() in known:
        configs = list(tfds.builder_cls(name.lower()).builder_configs)
        if not config or config in configs:
            return name.lower() + source.removeprefix(name)
        hint = f" {name.lower()!r} has no config {config!r}; it has {configs}."
    elif (home / name / config).is_dir():
        return source
    else:
        close = difflib.get_close_matches(name, ["mnist_sample", *known], 1, 0.75)
        hint = f" Did you mean {close[0]!r}?" if close else ""
    raise FileNotFoundError(
        f"{source!r} is neither a file or folder in {Path.cwd()} nor the name of a "
        f"TFDS data set.{hint}"
    )


def _feature(
    info: Any, kind: type, position: int, usual: str, asked: str | None = None
) -> str | None:
    """Pick a feature of one kind: the supervised one, the usual one or the first."""
    features = info.features.items() if hasattr(info.features, "items") else []
    # Read back from disk, the features come in a new order in each process.
    keys = sorted(key for key, feature in features if isinstance(feature, kind))
    if asked is not None:
        return _validation.one_of(usual, asked, keys or [None])
    supervised = (info.supervised_keys or ())[position : position + 1]
    return next((key for key in [*supervised, usual, *keys] if key in keys), None)


def _choose_splits(
    builder: Any, label_key: str | None, choice: Choice
) -> tuple[dict[str, str], list[str]]:
    """Return what TFDS calls each of our splits, and those of ours that have labels."""
    info = builder.info
    names = sorted(info.splits)
    for name in choice.splits:
        _validation.one_of("splits", name, names)
    _validation.one_of("unlabelled", choice.unlabelled, [None, False, *names])
    aside = [n for n in names if means_unlabelled(n) or n == choice.unlabelled]
    rest = [n for n in names if n not in aside] or names
    bare = [n for n in rest if label_key and not _has_labels(builder, n, label_key)]
    pool = [n for n in names if n in aside + bare]

    full = [n for n in rest if n not in bare] or rest
    train, *tests = choice.splits or (
        full[0] if len(full) == 1 and "train" not in rest else "train",
        *sorted((n for n in _TESTS if n in rest), key=bare.__contains__),
    )
    if train not in names:
        raise ValueError(
            f"{info.name!r} has no train split, only {names}. Choose with "
            "`splits=(train, test)`."
        )
    test = next((name for name in tests if name != train), None)
    given = {"train": train, "test": test or train}
    labelled = [ours for ours, name in given.items() if label_key and name not in pool]
    splits = given if test else _hold_out(info, train, choice.held_out)
    others = [name for name in pool if name != train]
    if others and choice.unlabelled is not False:
        splits[UNLABELLED] = "+".join(others)
    return splits, labelled


def _has_labels(builder: Any, split: str, key: str) -> bool:
    """Look for one label other than -1, by which TFDS marks a missing one."""
    import tensorflow_datasets as tfds

    rows = builder.as_dataset(split=split, decoders=tfds.decode.PartialDecoding({key}))
    return any((b[key] >= 0).any() for b in rows.batch(256).as_numpy_iterator())


def _hold_out(info: Any, train: str, fraction: float) -> dict[str, str]:
    # TFDS shuffles when it prepares, so the last rows are a fair sample.
    total = info.splits[train].num_examples
    cut = max(total - round(fraction * total), 1)
    if cut == total:
        return {"train": train}
    return {"train": f"{train}[:{cut}]", "test": f"{train}[{cut}:]"}
