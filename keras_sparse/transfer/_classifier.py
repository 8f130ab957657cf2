"""A classifier that starts as a copy of an encoder."""

import json
import re
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_sparse import _steps, _validation, regularizers
from keras_sparse.models import Coder
from keras_sparse.transfer._checked import Classifier, compiled, compiled_classifier
from keras_sparse.transfer._layers import steps_of

# Rows of unit length, this much longer, let the head learn in a few dozen steps.
HEAD_GAIN = 20.0
DROPOUT = 0.3


def classifier(
    coder: Coder,
    num_classes: int,
    *,
    learning_rate: Any = 1e-3,
    encoder_rate: float | None = None,
    logit_penalty: float = 0.002,
    class_names: Sequence[Any] | None = None,
) -> keras.Model:
    """Return a copy of the encoder under a softmax head, compiled and ready for labels.

    It takes raw rows of shape `coder.row_shape` and gives `(rows, num_classes)`
    probabilities. Its layer `"codes"` starts out giving `coder.encode`. Except on
    one dense coder, the head takes the codes at unit length, with dropout. Labels are
    integers from 0, one-hot rows or strings, and `class_names` gives their order. It
    refuses input on another scale, other columns and unknown labels, also once loaded.

    Args:
        coder: A fitted coder.
        num_classes: The number of classes.
        learning_rate: Adam's rate, or a schedule.
        encoder_rate: The factor on every step of the copied layers' weights. The
            default suits few labels: 0.05 with a `PrototypeCoder`, 0.01 with a
            `PatchCoder`, 1 for the papers' dense coders, a `DictionaryCoder` or a
            `SparseRBM`, and otherwise 0.1. A stack takes the lowest, up to 0.1.
        logit_penalty: The factor on the squared logits. Like label smoothing, it
            lowers the error and makes the probabilities a little too modest.
        class_names: The label of each class. By default the sorted strings of the
            first `fit`, or else the integers from 0.

    Example:

    >>> data = ks.datasets.load("mnist_sample")
    >>> coder = ks.models.SparseAutoAssociator(32)
    >>> history = coder.fit(data.x_train[:256], verbose=0)
    >>> net = ks.transfer.classifier(coder, 10)
    >>> history = net.fit(data.x_train[:100], data.y_train[:100], verbose=0)
    """
    steps = steps_of(coder)
    _validation.integer("num_classes", num_classes, 2)
    _validation.number("logit_penalty", logit_penalty, "[0, inf)")
    names = [] if class_names is None else np.asarray(class_names).tolist()
    if class_names is not None and not len(names) == len(set(names)) == num_classes:
        raise _validation.refuse("class_names", f"{num_classes} distinct labels", names)
    rate = coder.transfer_rate() if encoder_rate is None else encoder_rate
    _validation.number("encoder_rate", rate, "(0, inf)")
    inputs = keras.Input(coder.row_shape, dtype="float32")
    x = layers.Identity(name="codes")(_steps.run(steps, inputs))
    x = layers.Flatten(**_steps.LAST)(x) if len(x.shape) > 2 else x
    # Measured from a silent unit's value, most of the head's inputs are near zero.
    x = ops.subtract(x, np.ravel(coder.rest()).astype("float32"))
    if not coder.can("patches"):
        x = layers.Rescaling(HEAD_GAIN)(layers.UnitNormalization()(x))
        x = layers.Dropout(DROPOUT)(x)
    logits = layers.Dense(
        num_classes,
        kernel_initializer="zeros",
        activity_regularizer=regularizers.per_row(keras.regularizers.L2(logit_penalty)),
        # Keras cannot add a bfloat16 penalty to the loss.
        dtype="float32",
        name="logits",
    )(x)
    known = {"class_names": names, "encoder_rate": float(rate)}
    return compiled_classifier(
        inputs, logits, coder.input_profile(), known, learning_rate
    )


def to_stock(net: keras.Model) -> keras.Model:
    """Return a copy of a classifier in stock layers, which loads without this package.

    It gives the same probabilities, and is compiled for integer labels. It checks
    nothing, has no `class_names` or logit penalty, and learns at one rate.

    Args:
        net: A classifier from this package.

    Example:

    >>> coder = ks.models.SparseAutoAssociator(8)
    >>> coder.adapt(np.random.default_rng(0).random((64, 6)))
    >>> net = ks.transfer.to_stock(ks.transfer.classifier(coder, 2))
    >>> "keras_sparse" in net.to_json()
    False
    """
    if not isinstance(net, Classifier):
        raise _validation.refuse("net", "a classifier from `transfer`", net)
    config = keras.Model(net.input, net.output, name=net.name).get_config()
    for layer in config["layers"]:
        if layer["name"] == "logits":
            layer["config"].pop("activity_regularizer", None)
    if ours := re.search(r'"keras_sparse>(\w+)"', json.dumps(config)):
        raise ValueError(f"The encoder holds a {ours[1]}, which is no stock layer.")
    copy = keras.Model.from_config(config)
    copy.set_weights(net.get_weights())
    return compiled(copy, 1e-3)
