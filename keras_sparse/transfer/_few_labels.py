"""A classifier from few labels, and the rows to label for it."""

from typing import Any

import keras
import numpy as np
from keras import layers

from keras_sparse import _data, _few_labels, _steps, _validation
from keras_sparse._data._labels import named_classes
from keras_sparse._few_labels._embedding import POOL_ROWS
from keras_sparse.transfer._checked import compiled_classifier

MOST_LABELS = 100_000
# The factor on later steps of all but the last layer. Whitening magnifies any change.
ENCODER_RATE = 0.001


def fit_classifier(
    coder: Any, x: Any, y: Any, unlabelled: Any = None, *, verbose: Any = "auto"
) -> keras.Model:
    """Return a trained classifier on an encoder's codes, from few labels.

    One label a class will do. In closed form, it pools the codes, projects them so that
    views of an image, such as crops, are close together, spreads the labels to similar
    rows, and fits a kernel ridge regression. The labels choose each setting, and drop
    what does not help. The result is one feed-forward model that gives calibrated
    probabilities in the order of its `class_names`, and checks its input as one from
    `classifier` does. Its `report` holds the choices and, if classes have two labels
    or more, `cross_validated_error`.

    Args:
        coder: A fitted coder, or any Keras model that gives features. It is copied.
        x: The labelled rows, `(rows, ...)`: at most 100,000. For a coder of signals
            that takes one, a list of unequal lengths gives a model for any length.
        y: Their labels: strings, integers or one-hot rows.
        unlabelled: More rows, in an array or a stream. They may include those of `x`.
            At most 30,000 are used, drawn at random.
        verbose: Whether to show progress and the report, as in Keras.

    Example:

    >>> data = ks.datasets.load("mnist_sample")
    >>> x, y = data.x_train[:100], data.y_train[:100]
    >>> coder = ks.models.PatchCoder(32)
    >>> history = coder.fit(x, verbose=0)
    >>> net = ks.transfer.fit_classifier(coder, x[:30], y[:30] % 2, x, verbose=0)
    >>> net.class_names
    [0, 1]
    """
    labelled, (names, classes) = _array_rows(x, coder), named_classes(y)
    if len(classes) != labelled.count:
        raise ValueError(
            f"`x` has {labelled.count} rows, and `y` {len(classes)} labels."
        )
    if len(classes) > MOST_LABELS:
        raise ValueError(
            f"This is for at most {MOST_LABELS:,} labels, and there are "
            f"{len(classes):,}. Use `transfer.classifier` and its `fit`."
        )
    others = None
    if unlabelled is not None:
        others = _signals(unlabelled, coder) or _data.read_packed(unlabelled)
    encoder = _few_labels.Encoder(coder, [labelled, others] if others else [labelled])
    embedding = _few_labels.embed(encoder, labelled, classes, others, verbose)
    head, factor, choices = _few_labels.fit_head(embedding, classes, encoder)
    report = embedding.choices | choices

    with _steps.in_float32():
        inputs = keras.Input(encoder.shape, dtype="float32")
        codes = layers.Identity(name="codes")(_steps.run(encoder.steps, inputs))
        _hold_statistics(keras.Model(inputs, codes))
        scores = _steps.run([*embedding.steps, *head], codes, "head")
        last = _steps.Affine(factor * np.eye(len(names)), np.zeros(len(names)))
        logits = _steps.stock_layer(last, name="logits")(scores)
        known = {"class_names": names, "encoder_rate": ENCODER_RATE, "report": report}
        net = compiled_classifier(inputs, logits, encoder.profile, known, 1e-3)
    if verbose:
        print(*(f"{name}: {value}" for name, value in report.items()), sep="\n")
    return net


def _hold_statistics(model: keras.Model) -> None:
    """Keep a backbone's batch normalisation as the head has seen it, in later fits."""
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            _hold_statistics(layer)
        elif isinstance(layer, layers.BatchNormalization):
            layer.trainable = False


def _signals(x: Any, coder: Any) -> _data.Signals | None:
    return _data.signals(x) if _few_labels.takes_lists(coder) else None


def _array_rows(x: Any, coder: Any) -> _data.ArrayRows:
    if not isinstance(rows := _signals(x, coder) or _data.read(x), _data.ArrayRows):
        raise ValueError(
            "`x` must be an array, a memory map or a data frame, not a stream."
        )
    return rows


def rows_to_label(coder: Any, x: Any, count: int, *, seed: int = 0) -> np.ndarray:
    """Return the indices of the `count` rows of `x` that are most worth labelling.

    Each is the most typical row of one of `count` clusters, the largest cluster first.

    Args:
        coder: A fitted coder, or any Keras model that gives features.
        x: The rows, `(rows, ...)`. At most 30,000 are considered, drawn at random.
        count: How many to label.
        seed: Makes the choice repeatable.

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> coder = ks.models.SparseAutoAssociator(8)
    >>> history = coder.fit(x, verbose=0)
    >>> ks.transfer.rows_to_label(coder, x, 5).shape
    (5,)
    """
    rows, seed = _array_rows(x, coder), _validation.integer("seed", seed, 0)
    drawn = np.sort(np.random.default_rng(seed).permutation(rows.count)[:POOL_ROWS])
    if _validation.integer("count", count) > len(drawn):
        raise _validation.refuse(
            "count", f"at most the {len(drawn):,} rows considered", count
        )
    rows = rows.subset(drawn)
    embedding = _few_labels.embed(
        _few_labels.Encoder(coder, [rows]), None, np.empty(0, int), rows
    )
    return drawn[_few_labels.typical_rows(embedding.unlabelled, count, seed)]
