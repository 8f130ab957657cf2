"""Starts the layers of any Keras model from a coder's filters."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops

from keras_sparse import _data
from keras_sparse._backend import Tensor, to_numpy
from keras_sparse.models import Coder, Stack
from keras_sparse.models._encoder_weights import EncoderWeights
from keras_sparse.transfer import _stock

SAMPLE_ROWS = 128
ACTIVATIONS = (layers.Activation, layers.ReLU, layers.LeakyReLU, layers.ELU)


class _Slot(NamedTuple):
    """A layer with a kernel, and the layers between it and the next such layer."""

    layer: Any
    after: list[keras.Layer]

    def activate(self, values: Tensor) -> np.ndarray:
        """Apply the activations that the layer's pre-activation goes through."""
        values = self.layer.activation(ops.convert_to_tensor(values, "float32"))
        for layer in self.after:
            values = layer.call(values) if isinstance(layer, ACTIVATIONS) else values
        return to_numpy(values).astype("float64")


def _leaves(model: keras.Model) -> Iterator[keras.Layer]:
    for layer in model.layers:
        yield from _leaves(layer) if isinstance(layer, keras.Model) else [layer]


def _slots(model: keras.Model) -> list[_Slot]:
    slots: list[_Slot] = []
    for layer in _leaves(model):
        if any("kernel" in weight.name for weight in layer.weights):
            slots.append(_Slot(layer, []))
        elif slots:
            slots[-1].after.append(layer)
    return slots


def _check(stages: list[EncoderWeights], slots: list[_Slot]) -> None:
    if len(slots) < len(stages):
        raise ValueError(
            f"The coder has {len(stages)} layers of filters, and the model only "
            f"{len(slots)}. If the model is not built yet, give it an Input."
        )
    for index, (stage, (layer, _)) in enumerate(zip(stages, slots, strict=False)):
        if stage.network is not None:
            raise ValueError(
                "The coder's filters follow an `encoder_network`. Use that network, or "
                "`coder.encoder`, as a layer, or use `transfer.classifier`."
            )
        units = len(stage.bias)
        if isinstance(layer, layers.Conv2D) and (stage.padding or not index):
            shape = (*_stock.window(stage), units)
        elif isinstance(layer, layers.Dense) and not stage.padding:
            shape = stage.kernel.shape
        else:
            kind = (
                "Conv2D" if stage.padding else "Dense" if index else "Conv2D or Dense"
            )
            raise ValueError(f"The layer {layer.name!r} would have to be a {kind}.")
        if max(getattr(layer, "dilation_rate", [1])) > 1:
            raise ValueError(f"The layer {layer.name!r} is dilated, unlike the coder.")
        if tuple(layer.kernel.shape) != shape:
            raise ValueError(
                f"The coder's {units} filters of shape {stage.offset.shape} need a "
                f"kernel of shape {shape}. The layer {layer.name!r} has one of shape "
                f"{tuple(layer.kernel.shape)}. Give the coder the layer's sizes."
            )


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
    return to_numpy(ops.cast(seen[0], "float32"))


def _noise_like(stage: EncoderWeights, coder: Coder) -> np.ndarray:
    """Return rows with the mean and the spread of those that the coder learned from."""
    offset, scale = stage.offset, stage.scale
    if stage.padding:
        offset, scale = offset.mean(axis=(0, 1)), scale.mean(axis=(0, 1))
    noise = np.random.default_rng(0).standard_normal((SAMPLE_ROWS, *coder.row_shape))
    return (offset + scale * stage.variance**0.5 * noise).astype("float32")


def _pre_activations(stages: list[EncoderWeights], rows: np.ndarray) -> np.ndarray:
    """Return the last stage's pre-activations on `rows`, `(places, units)`."""
    last = stages[-1]._replace(
        activation="linear", gain=1.0, shift=0.0, rule=None, pooling=None
    )
    values = to_numpy(_stock.encode(ops.convert_to_tensor(rows), [*stages[:-1], last]))
    values = values.reshape(-1, len(last.bias)).astype("float32")
    return values[:: 1 + len(values) // 9973]


def _codes(stage: EncoderWeights, pre: np.ndarray) -> np.ndarray:
    activation = keras.activations.get(stage.activation)
    drive = ops.convert_to_tensor(stage.gain * pre - stage.shift, "float32")
    return to_numpy(activation(drive)).astype("float64")


def _bridge(given: np.ndarray, wanted: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the slope and each unit's intercept that take `given` nearest `wanted`."""
    spread = given - given.mean(axis=0)
    slope = float(np.sum(spread * wanted) / max(np.sum(spread**2), 1e-30)) or 1.0
    return slope, wanted.mean(axis=0) - slope * given.mean(axis=0)


def _pass_through(norm: Any, seen: np.ndarray, bias: np.ndarray) -> tuple[Any, Any]:
    """Set a batch normalisation to give `seen + bias`, in training and at inference.

    Without a scale or a centre it cannot, and gives `factor * (seen + bias - lost)`.
    The result is `factor, lost`.
    """
    seen = np.moveaxis(seen, norm.axis, -1).reshape(-1, len(bias))
    mean, variance = seen.mean(axis=0), seen.var(axis=0)
    norm.moving_mean.assign(mean)
    norm.moving_variance.assign(variance)
    deviation = np.sqrt(variance + norm.epsilon)
    factor = 1.0 if norm.scale else 1 / deviation
    if norm.scale:
        norm.gamma.assign(deviation)
    if norm.center:
        norm.beta.assign(factor * (mean + bias))
    return factor, 0 * bias if norm.center else mean + bias


@contextlib.contextmanager
def _all_or_nothing(model: keras.Model) -> Iterator[None]:
    before = model.get_weights()
    try:
        yield
    except BaseException:
        model.set_weights(before)
        raise


def initialize(model: keras.Model, coder: Coder, x: Any = None) -> dict[str, float]:
    """Copy a coder's filters into the first `Conv2D` and `Dense` layers, in place.

    Each layer then gives the encoder's pre-activation times a gain, which brings it
    to the size that a fresh layer's has. The Sparsifying Logistic's threshold is left
    out, since it would silence a ReLU. Where the model has another activation between
    two layers, the upper one makes up for that as well as a linear map can. A batch
    normalisation between them is set to pass its input through. The last layer, if it
    has no bias, gets the filters alone.

    Args:
        model: A built Keras model, with one filter per unit in each of these layers.
        coder: A fitted coder or stack.
        x: Sample inputs of `model`. They show whether what reaches the first layer is
            on the coder's scale, and they give the statistics for the layers above
            it, which otherwise come from noise.

    Returns:
        The gain of each layer that was set, by name, lowest first.

    Raises:
        ValueError: If the coder does not fit the layers. Nothing is changed.

    Example:

    >>> x = ks.datasets.load("mnist_sample").x_train[:64]
    >>> coder = ks.models.ConvAutoAssociator((8, 16))
    >>> history = coder.fit(x, verbose=0)
    >>> net = ks.models.LeNet((28, 28, 1), 10, filters=(8, 16))
    >>> list(ks.transfer.initialize(net, coder, x))
    ['conv_1', 'conv_2']
    """
    stages, slots = _stock.stages_of(coder), _slots(model)
    try:
        _check(stages, slots)
    except ValueError as error:
        hint = " To copy its first stage alone, give `stack.coders[0]`."
        raise ValueError(str(error) + hint * isinstance(coder, Stack)) from None
    rows = _noise_like(stages[0], coder)
    if x is not None:
        x = _data.read(x).sample(SAMPLE_ROWS)
        rows = _input_of(slots[0].layer, model, x)
        try:
            coder.check_scale(rows)
        except ValueError as error:
            where = f"Where it reaches {slots[0].layer.name!r}, after any `Rescaling`"
            raise ValueError(f"{where}: {error}") from None

    gains: dict[str, float] = {}
    slope, intercept = 1.0, np.zeros(1)
    with _all_or_nothing(model):
        for index, (stage, slot) in enumerate(zip(stages, slots, strict=False)):
            layer, is_top = slot.layer, index == len(stages) - 1
            gain = 1 / stage.white_noise_response()
            if len(stages) > 1:
                pre = _pre_activations(stages[: index + 1], rows)
                codes = _codes(stage, pre)
                gain = 1 / (float(pre.std()) or 1.0) if index else gain
                if stage.activation == "tanh" and np.allclose(
                    slot.activate(pre), codes
                ):
                    # Another gain would change the shape of the codes, not their size.
                    gain = 1.0
            # The stage reads `slope * given + intercept`, where the layer gets `given`.
            offset, scale = (stage.offset - intercept) / slope, stage.scale / slope
            raw = stage._replace(offset=offset, scale=scale).rescaled(0, 1)
            layer.kernel.assign(gain * raw.kernel.reshape(layer.kernel.shape))
            owed = gain * raw.bias
            if layer.use_bias:
                layer.bias.assign(owed)
                owed = 0 * owed
            gains[layer.name] = gain
            if is_top:
                break
            factor = 1.0
            for norm in slot.after:
                if isinstance(norm, layers.BatchNormalization):
                    seen = gain * pre - owed if x is None else _input_of(norm, model, x)
                    factor, owed = _pass_through(norm, seen, owed)
            given = slot.activate(factor * (gain * pre - owed))
            slope, intercept = _bridge(given / factor, codes)
            slope = slope / factor
    return gains
