"""Image data sets from TensorFlow Datasets."""

import difflib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_sparse import _validation
from keras_sparse.datasets._choice import Choice, Source
from keras_sparse.datasets._data import SPLITS, UNLABELLED, Data, Split
from keras_sparse.datasets._pixels import Format, full_scale
from keras_sparse.datasets._tfds_splits import choose_splits

if TYPE_CHECKING:
    import tensorflow as tf

# name[/config][:version]
NAME = re.compile(r"(?P<name>[A-Za-z]\w*)(/[\w.=+-]+)?(:[\d*.]+)?")

# uint8 can hold 0 and 1 only, as in binarized_mnist; this many images tell.
_SCALE_SAMPLE = 256


@dataclass(frozen=True)
class Prepared:
    """A data set on disk, with the features and splits that stand for ours."""

    builder: Any
    splits: dict[str, str]
    labelled: list[str]
    image_key: str
    label_key: str | None
    class_names: list[str]
    wanted: Format
    scale: int

    def examples(self, split: str) -> "tf.data.Dataset":
        """Return a split as unbatched images, or as (image, label) pairs."""
        import tensorflow as tf

        shape = self.wanted.shape(self.builder.info.features[self.image_key].shape)

        def convert(example: dict[str, Any]) -> Any:
            image = example[self.image_key]
            if self.wanted == Format():
                image = tf.cast(image, tf.float32) / self.scale
            else:
                image = tf.numpy_function(
                    lambda x: self.wanted.image(x, self.scale), [image], tf.float32
                )
            image = tf.ensure_shape(image, shape)
            if self.label_key is None or split not in self.labelled:
                return image
            return image, tf.cast(example[self.label_key], tf.int64)

        rows = self.builder.as_dataset(
            split=self.splits.get(split, self.splits["train"])
        )
        rows = rows if split in self.splits else rows.take(0)
        return rows.map(convert, num_parallel_calls=tf.data.AUTOTUNE)

    def load(self) -> Data:
        """Read everything."""
        train, test = map(self._arrays, SPLITS)
        pool = self._arrays(UNLABELLED)[0] if UNLABELLED in self.splits else None
        return Data(*train, *test, self.class_names, pool)

    def _arrays(self, split: str) -> Split:
        rows = self.examples(split)
        has_labels = split in self.labelled
        spec = rows.element_spec[0] if has_labels else rows.element_spec
        name = self.splits.get(split)
        count = self.builder.info.splits[name].num_examples if name else 0
        x, y = np.empty((count, *spec.shape), np.float32), np.full(count, -1, np.int64)
        start = 0
        for batch in rows.batch(256).as_numpy_iterator():
            images, labels = batch if has_labels else (batch, -1)
            x[start : start + len(images)] = images
            y[start : start + len(images)] = labels
            start += len(images)
        return x, y if has_labels else None


def open_tfds(
    source: str,
    wanted: Format,
    choice: Choice,
    data_dir: Source | None,
    download: bool,
) -> Prepared:
    """Find a data set by name, and prepare it if it is not yet on disk."""
    import tensorflow_datasets as tfds

    if data_dir is not None:
        # `Path` would turn gs://bucket into gs:/bucket.
        data_dir = os.path.expanduser(data_dir)  # noqa: PTH111
    builder = tfds.builder(_known_name(source, data_dir), data_dir=data_dir)
    image_key = _feature(builder.info, tfds.features.Image, 0, "image")
    if image_key is None:
        raise ValueError(f"The TFDS data set {source!r} has no image feature.")
    label_key = _feature(
        builder.info, tfds.features.ClassLabel, 1, "label", choice.label
    )
    original = builder.info.features[image_key].shape
    if None in wanted.shape(original):
        raise ValueError(
            f"The images of {source!r} vary in shape, {original}. Pass "
            "`size=(height, width)`, and `color_mode` if their channels vary."
        )
    if not builder.is_prepared():
        if not download:
            raise FileNotFoundError(
                f"{source!r} is not prepared in {builder.data_dir}, and "
                "`download=False`."
            )
        builder.download_and_prepare()

    splits, labelled = choose_splits(builder, label_key, choice)
    first = builder.as_dataset(split=splits["train"]).take(_SCALE_SAMPLE)
    extremes = [
        (row[image_key].min(), row[image_key].max())
        for row in first.as_numpy_iterator()
    ]
    scale = full_scale([np.array(extremes)], f"The TFDS data set {source!r}")
    names = list(builder.info.features[label_key].names) if label_key else []
    return Prepared(
        builder, splits, labelled, image_key, label_key, names, wanted, scale
    )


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
