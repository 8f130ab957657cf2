"""Moves what a coder has learned into stock Keras layers and models.

Everything is copied, so fine-tuning never changes the coder.
"""

from typing import Any

import keras
import numpy as np

from keras_sparse import _data, _validation
from keras_sparse._backend import Shape, Tensor, to_numpy
from keras_sparse.models import DenseCoder

__all__ = ["classifier", "initialize", "to_conv2d", "to_dense"]


def _exported(coder: DenseCoder) -> Any:
    if not isinstance(coder, DenseCoder):
        raise _validation.refuse("coder", "a coder from keras_sparse.models", coder)
    return coder.export_encoder()


def _filter_shape(coder: DenseCoder) -> Shape:
    """Return `(height, width, channels)` of the patches that a coder was fitted on."""
    shape = coder.row_shape
    if len(shape) not in (2, 3):
        raise ValueError(
            "To start a convolution, the coder must be fitted on patches of shape "
            f"(height, width, channels). It was fitted on rows of shape {shape}."
        )
    return (*shape, 1)[:3]


def _one_layer(coder: DenseCoder) -> tuple[np.ndarray, np.ndarray, str]:
    """Return the kernel, bias and activation that give `encode` from raw input."""
    encoder = _exported(coder)
    if encoder.rule is not None:
        raise ValueError(
            "No stock layer can apply the rule of a coder with sparsify='forward'. "
            "Use `coder.encoder` as the layer, or `transfer.classifier`."
        )
    kernel, bias = encoder.folded()
    return (
        encoder.gain * kernel,
        encoder.gain * bias - encoder.shift,
        encoder.activation,
    )


def to_dense(coder: DenseCoder, **kwargs: Any) -> keras.layers.Dense:
    """Return a built `Dense` that maps flat, raw `(rows, features)` to the codes.

    Args:
        coder: A fitted coder.
        **kwargs: Further arguments of `Dense`, such as `name`.

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> coder = ks.models.EnergyBasedCoder(8)
    >>> history = coder.fit(x, verbose=0)
    >>> np.allclose(ks.transfer.to_dense(coder)(x), coder.encode(x), atol=1e-4)
    True
    """
    kernel, bias, activation = _one_layer(coder)
    # Raw input may be too far from zero for the precision of a mixed policy.
    layer = keras.layers.Dense(
        coder.units, activation, **{"dtype": "float32", **kwargs}
    )
    layer.build((None, len(kernel)))
    layer.set_weights([kernel, bias])
    return layer


def to_conv2d(coder: DenseCoder, **kwargs: Any) -> keras.layers.Conv2D:
    """Return a built `Conv2D` that gives the codes of every patch of raw images.

    It maps `(rows, height, width, channels)` to one feature map per unit.

    Args:
        coder: A coder fitted on patches, as from `datasets.sample_patches`.
        **kwargs: Further arguments of `Conv2D`, such as `strides` or `padding`.

    Example:

    >>> images = np.random.default_rng(0).random((8, 12, 12, 3))
    >>> coder = ks.models.EnergyBasedCoder(8)
    >>> history = coder.fit(ks.datasets.sample_patches(images, 5, 64), verbose=0)
    >>> tuple(ks.transfer.to_conv2d(coder)(images).shape)
    (8, 8, 8, 8)
    """
    kernel, bias, activation = _one_layer(coder)
    height, width, channels = _filter_shape(coder)
    options = {"dtype": "float32", "data_format": "channels_last", **kwargs}
    layer = keras.layers.Conv2D(
        coder.units, (height, width), activation=activation, **options
    )
    layer.build((None, None, None, channels))
    layer.set_weights([kernel.reshape(layer.kernel.shape), bias])
    return layer


def _first_learned(model: keras.Model) -> keras.Layer | None:
    """Return the first layer with a kernel, looking inside nested models."""
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            if found := _first_learned(layer):
                return found
        elif any(weight.name == "kernel" for weight in layer.weights):
            return layer
    return None


def _input_of(layer: keras.Layer, model: keras.Model, x: np.ndarray) -> np.ndarray:
    """Return what reaches `layer`, after any rescaling, when `model` is given `x`."""
    seen, call = [], layer.call

    def listen(inputs: Tensor, **kwargs: Any) -> Tensor:
        seen.append(inputs)
        return call(inputs, **kwargs)

    # Keras cannot cut a sub-model out of nested or subclassed models.
    layer.call = listen
    try:
        model(x, training=False)
    finally:
        del layer.call
    return to_numpy(keras.ops.cast(seen[0], "float32"))


def initialize(
    model: keras.Model, coder: DenseCoder, x: Any = None
) -> dict[str, float]:
    """Copy a coder's filters into the first `Conv2D` or `Dense` of a model, in place.

    The layer then gives the encoder's pre-activation times a gain, which brings it
    to the size that a fresh layer's has on standardised input. The Sparsifying
    Logistic's threshold is left out, since it would silence a ReLU. A layer with no
    bias, as before batch normalisation, gets the filters alone.

    Args:
        model: A built Keras model. Its layer must have one filter per unit.
        coder: A fitted coder.
        x: Sample inputs of `model`, to check that what reaches the layer is on the
            scale that the coder was trained on.

    Returns:
        The gain, under the name of the layer that was set.

    Raises:
        ValueError: If the coder does not fit the layer. Nothing is changed.

    Example:

    >>> x = ks.datasets.load("mnist_sample").x_train
    >>> coder = ks.models.EnergyBasedCoder(50)
    >>> history = coder.fit(ks.datasets.sample_patches(x, 5, 256), verbose=0)
    >>> list(ks.transfer.initialize(ks.models.LeNet((28, 28, 1), 10), coder, x))
    ['conv_1']
    """
    encoder = _exported(coder)
    if (layer := _first_learned(model)) is None:
        raise ValueError("The model has no built Conv2D or Dense: give it an Input.")
    if isinstance(layer, keras.layers.Conv2D):
        shape = (*_filter_shape(coder), coder.units)
    elif isinstance(layer, keras.layers.Dense):
        shape = encoder.kernel.shape
    else:
        raise ValueError(f"The first layer, {layer.name!r}, is no Conv2D or Dense.")
    if tuple(layer.kernel.shape) != shape:
        raise ValueError(
            f"The coder's {coder.units} filters of shape {coder.row_shape} need a "
            f"kernel of shape {shape}. The layer {layer.name!r} has one of shape "
            f"{tuple(layer.kernel.shape)}."
        )
    if x is not None:
        coder.check_scale(_input_of(layer, model, _data.read(x).sample(64)))

    gain = 1 / encoder.white_noise_response()
    kernel, bias = encoder.folded()
    layer.kernel.assign(gain * kernel.reshape(shape))
    if layer.use_bias:
        layer.bias.assign(gain * bias)
    return {layer.name: gain}


def classifier(
    coder: DenseCoder,
    num_classes: int,
    *,
    learning_rate: Any = 1e-3,
    logit_penalty: float = 0.002,
) -> keras.Model:
    """Return a copy of the encoder under a softmax head, compiled for integer labels.

    It takes raw rows of shape `coder.row_shape` and gives `(rows, num_classes)`
    probabilities. Its layer `"codes"` starts out giving `coder.encode`. It is made
    of stock layers, so it loads without this package.

    Args:
        coder: A fitted coder.
        num_classes: The number of classes.
        learning_rate: Adam's rate, or a schedule.
        logit_penalty: The factor on the squared logits. Like label smoothing, it
            lowers the error and makes the probabilities a little too modest.

    Example:

    >>> data = ks.datasets.load("mnist_sample")
    >>> coder = ks.models.SparseAutoAssociator(32)
    >>> history = coder.fit(data.x_train[:256], verbose=0)
    >>> net = ks.transfer.classifier(coder, 10)
    >>> history = net.fit(data.x_train[:100], data.y_train[:100], verbose=0)
    """
    encoder = _exported(coder)
    _validation.integer("num_classes", num_classes, 2)
    _validation.number("logit_penalty", logit_penalty, "[0, inf)")
    inputs = keras.Input(coder.row_shape, dtype="float32")
    # Folded into the kernel, the input's scale would change the size of every step.
    scale = 1 / encoder.scale.astype("float64").ravel()
    offset = -encoder.offset.ravel() * scale
    x = keras.layers.Flatten(dtype="float32")(inputs)
    x = keras.layers.Rescaling(scale.tolist(), offset.tolist(), dtype="float32")(x)

    filters = keras.layers.Dense(coder.units, encoder.activation, name="filters")
    x = filters(x)
    filters.set_weights(
        [encoder.gain * encoder.kernel, encoder.gain * encoder.bias - encoder.shift]
    )
    codes = keras.layers.Identity(name="codes")(encoder.rule(x) if encoder.rule else x)
    # Measured from a silent unit's value, most of the head's inputs are near zero.
    x = keras.layers.Rescaling(1.0, -encoder.rest)(codes)
    logits = keras.layers.Dense(
        num_classes,
        kernel_initializer="zeros",
        activity_regularizer=keras.regularizers.L2(logit_penalty),
        name="logits",
    )(x)
    probabilities = keras.layers.Softmax(dtype="float32", name="probabilities")(logits)
    model = keras.Model(inputs, probabilities, name="classifier")
    model.compile(
        keras.optimizers.Adam(learning_rate),
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
    )
    # A model saved with an unbuilt optimizer warns when it is loaded.
    model.optimizer.build(model.trainable_variables)
    return model
