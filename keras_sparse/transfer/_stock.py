"""Rebuilds a coder's encoder from stock Keras layers."""

from typing import Any

import keras
import numpy as np
from keras import layers

from keras_sparse import _validation
from keras_sparse._backend import Shape, Tensor
from keras_sparse.models import Coder
from keras_sparse.models._encoder_weights import EncoderWeights, through_network


def stages_of(coder: Coder) -> list[EncoderWeights]:
    """Return the layers of a coder's encoder."""
    if not isinstance(coder, Coder):
        raise _validation.refuse("coder", "a coder from keras_sparse.models", coder)
    return coder.export_stages()


def window(stage: EncoderWeights) -> Shape:
    """Return `(height, width, channels)` of the patches that a stage was fitted on."""
    shape = stage.offset.shape
    if len(shape) not in (2, 3):
        raise ValueError(
            "To start a convolution, the coder must be fitted on patches of shape "
            f"(height, width, channels). It was fitted on rows of shape {shape}."
        )
    return (*shape, 1)[:3]


def filters(stage: EncoderWeights, **options: Any) -> keras.Layer:
    """Return a built `Conv2D` or `Dense` from a stage's scaled input to its codes."""
    units = len(stage.bias)
    options = {"activation": stage.activation, **options}
    if stage.padding:
        *size, channels = window(stage)
        options = {"padding": stage.padding, "data_format": "channels_last", **options}
        layer = layers.Conv2D(units, size, **options)
        layer.build((None, None, None, channels))
    else:
        layer = layers.Dense(units, **options)
        layer.build((None, len(stage.kernel)))
    kernel = stage.gain * stage.kernel.reshape(layer.kernel.shape)
    layer.set_weights([kernel, stage.gain * stage.bias - stage.shift])
    return layer


def _standardised(x: Tensor, offset: np.ndarray, scale: np.ndarray) -> Tensor:
    if not offset.any() and (scale == 1).all():
        return x
    factor = 1 / scale.astype("float64")
    shift = -offset * factor
    return layers.Rescaling(factor.tolist(), shift.tolist(), dtype="float32")(x)


def encode(x: Tensor, stages: list[EncoderWeights], pace: float = 1.0) -> Tensor:
    """Apply new stock layers that compute what `stages` do, named `filters...`.

    The scaling stays a layer: inside a kernel it would change the size of each step.
    Weights are stored divided by `pace`, so Adam moves them that much more slowly.
    """
    for number, stage in enumerate(stages, start=1):
        name = "filters" if len(stages) == 1 else f"filters_{number}"
        flatten = layers.Flatten("channels_last", dtype="float32")
        if stage.padding:
            usual = (v.reshape(-1, v.shape[-1]).mean(axis=0) for v in stage[:2])
            stage = stage.rescaled(*usual)
            x = _standardised(x, stage.offset[0, 0], stage.scale[0, 0])
        elif stage.network is None:
            x = flatten(x) if len(x.shape) > 2 else x
            x = _standardised(x, stage.offset.ravel(), stage.scale.ravel())
        else:
            config = keras.saving.serialize_keras_object(stage.network)
            network = keras.saving.deserialize_keras_object(config)
            x = _standardised(x, stage.offset, stage.scale)
            x = flatten(through_network(network, x, training=None))
            network.set_weights(stage.network.get_weights())

        options: dict[str, Any] = {}
        if apart := pace != 1 or stage.pooling is not None:
            options["activation"] = None
            stage = stage._replace(gain=stage.gain / pace, shift=stage.shift / pace)
        x = filters(stage, name=name, **options)(x)
        steps = [layers.Rescaling(pace)] if pace != 1 else []
        steps += [layers.Activation(stage.activation)] if apart else []
        steps += [stage.rule] if stage.rule else []
        if stage.pooling:
            pooling = layers.MaxPooling2D(*stage.pooling, data_format="channels_last")
            # Where it can come first, it gives the same function on fewer values.
            steps.insert(len(steps) if stage.rule else 0, pooling)
        for step in steps:
            x = step(x)
    return x
