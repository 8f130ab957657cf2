"""A classifier that starts as a copy of an encoder."""

from typing import Any

import keras
import numpy as np
from keras import layers

from keras_sparse import _validation
from keras_sparse.models import Coder, DenseCoder, PrototypeCoder
from keras_sparse.transfer import _stock

# Rows of unit length, this much longer, let the head learn in a few dozen steps.
HEAD_GAIN = 20.0
DROPOUT = 0.3


def _usual_encoder_rate(coder: Coder) -> float:
    stages = getattr(coder, "coders", [coder])
    # Whitening magnifies the smallest change in the layers below it.
    if any(isinstance(stage, PrototypeCoder) for stage in stages):
        return 0.003
    return 1.0 if isinstance(coder, DenseCoder) else 0.1


def classifier(
    coder: Coder,
    num_classes: int,
    *,
    learning_rate: Any = 1e-3,
    encoder_rate: float | None = None,
    logit_penalty: float = 0.002,
) -> keras.Model:
    """Return a copy of the encoder under a softmax head, compiled for integer labels.

    It takes raw rows of shape `coder.row_shape` and gives `(rows, num_classes)`
    probabilities. Its layer `"codes"` starts out giving `coder.encode`. It is made
    of stock layers, so it loads without this package. Except on one dense coder, the
    head takes the codes at unit length, with dropout.

    Args:
        coder: A fitted coder.
        num_classes: The number of classes.
        learning_rate: Adam's rate, or a schedule.
        encoder_rate: How fast the copied layers learn, relative to the head. The
            default suits few labels: 0.003 with a `PrototypeCoder`, 0.1 for any other
            stack or convolutional coder, and 1 for one dense coder.
        logit_penalty: The factor on the squared logits. Like label smoothing, it
            lowers the error and makes the probabilities a little too modest.

    Example:

    >>> data = ks.datasets.load("mnist_sample")
    >>> coder = ks.models.SparseAutoAssociator(32)
    >>> history = coder.fit(data.x_train[:256], verbose=0)
    >>> net = ks.transfer.classifier(coder, 10)
    >>> history = net.fit(data.x_train[:100], data.y_train[:100], verbose=0)
    """
    stages = _stock.stages_of(coder)
    _validation.integer("num_classes", num_classes, 2)
    _validation.number("logit_penalty", logit_penalty, "[0, inf)")
    inputs = keras.Input(coder.row_shape, dtype="float32")
    if encoder_rate is None:
        encoder_rate = _usual_encoder_rate(coder)
    _validation.number("encoder_rate", encoder_rate, "(0, inf)")
    x = layers.Identity(name="codes")(_stock.encode(inputs, stages, encoder_rate))
    x = layers.Flatten("channels_last")(x) if len(x.shape) > 2 else x
    # Measured from a silent unit's value, most of the head's inputs are near zero.
    x = layers.Rescaling(1.0, np.ravel(-stages[-1].rest).squeeze().tolist())(x)
    if not isinstance(coder, DenseCoder):
        x = layers.Rescaling(HEAD_GAIN)(layers.UnitNormalization()(x))
        x = layers.Dropout(DROPOUT)(x)
    logits = layers.Dense(
        num_classes,
        kernel_initializer="zeros",
        activity_regularizer=keras.regularizers.L2(logit_penalty),
        # Keras cannot add a bfloat16 penalty to the loss.
        dtype="float32",
        name="logits",
    )(x)
    probabilities = layers.Softmax(dtype="float32", name="probabilities")(logits)
    model = keras.Model(inputs, probabilities, name="classifier")
    model.compile(
        keras.optimizers.Adam(learning_rate),
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
    )
    # A model saved with an unbuilt optimizer warns when it is loaded.
    model.optimizer.build(model.trainable_variables)
    return model
