"""Starts the layers of any Keras model from a coder's filters."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops

from keras_sparse import _data, _graphs, _steps
from keras_sparse._backend import Tensor, to_numpy
from keras_sparse._steps import Activation, Affine, Scale
from keras_sparse.models import Coder
from keras_sparse.transfer._layers import steps_of

SAMPLE_ROWS = 128
CONVOLUTIONS = tuple(_steps.CONVOLUTIONS.values())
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


def _leaves(model: keras.Model) -> list[keras.Layer]:
    return [c for c in _graphs.all_layers(model) if not isinstance(c, keras.Model)]


def _slots(model: keras.Model) -> list[_Slot]:
    slots: list[_Slot] = []
    for layer in _leaves(model):
        if any("kernel" in weight.name for weight in layer.weights):
            slots.append(_Slot(layer, []))
        elif slots:
            slots[-1].after.append(layer)
    return slots


def _patch_filters(branches: list, layer: Any) -> Affine:
    """Return a patch coder's largest filters that fit, as many as the layer has."""
    *window, _, units = layer.kernel.shape
    sizes = [_steps.window_of(branch) for branch in branches]
    order = sorted(range(len(sizes)), key=lambda index: -sizes[index].prod())
    fits = [
        i for i in order if len(window) == len(sizes[i]) and all(sizes[i] <= window)
    ]
    found = [_steps.folded(branches[index], window) for index in fits]
    if sum(len(step.bias) for step in found) < units:
        raise ValueError(
            f"The coder has fewer than the {units} filters within {tuple(window)} that "
            f"the layer {layer.name!r} needs. Set its `units` and `patch_size`."
        )
    kernel, bias = (
        np.concatenate([s[i] for s in found], -1)[..., :units] for i in (0, 1)
    )
    return Affine(kernel, bias, "valid")


def _fitted_to(slots: list[_Slot], steps: list[Any]) -> list[Any]:
    """Return the steps as these layers can take them, or say why they cannot."""
    if any(isinstance(step, _steps.Branches) for step in steps):
        if len(steps) > 2 or not slots:
            raise ValueError("A patch coder starts one convolution, of a built model.")
        steps = [steps[0], _patch_filters(steps[1].branches, slots[0].layer)]
    if any(isinstance(step, _steps.Network) for step in steps):
        raise ValueError(
            "The coder's filters follow an `encoder_network`. Use that network, or "
            "`coder.encoder`, as a layer, or use `transfer.classifier`."
        )
    places = [i for i, step in enumerate(steps) if isinstance(step, Affine)]
    if any(
        isinstance(step, _steps.Sparsify | _steps.Gate | _steps.Compete)
        for step in steps[: places[-1]]
    ):
        raise ValueError(
            "A lower stage has sparsify='forward' or LISTA, and the model has no such "
            "rule between its layers. Use `transfer.classifier`."
        )
    if len(slots) < len(places):
        raise ValueError(
            f"The coder has {len(places)} layers of filters, and the model only "
            f"{len(slots)}. If the model is not built yet, give it an Input."
        )
    first = slots[0].layer
    if isinstance(first, CONVOLUTIONS) and not steps[places[0]].padding:
        steps = _steps.slid(steps, len(first.kernel_size))
    for place, (layer, _) in zip(places, slots, strict=False):
        *window, channels, units = shape = steps[place].kernel.shape
        kind = (
            _steps.CONVOLUTIONS[len(window)] if steps[place].padding else layers.Dense
        )
        if not isinstance(layer, kind):
            raise ValueError(
                f"The layer {layer.name!r} would have to be a {kind.__name__}."
            )
        if max(getattr(layer, "dilation_rate", [1])) > 1:
            raise ValueError(f"The layer {layer.name!r} is dilated, unlike the coder.")
        if getattr(layer, "data_format", None) == "channels_first":
            raise ValueError(
                f"The layer {layer.name!r} is channels_first, unlike the coder."
            )
        shape = (math.prod(window) * channels, units) if kind is layers.Dense else shape
        if tuple(layer.kernel.shape) != shape:
            raise ValueError(
                f"The coder's {units} filters of shape {(*window, channels)} need a "
                f"kernel of shape {shape}. The layer {layer.name!r} has one of shape "
                f"{tuple(layer.kernel.shape)}. Give the coder the layer's sizes."
            )
    return steps


def _input_of(layer: keras.Layer, model: keras.Model, x: Tensor) -> np.ndarray:
    """Return what reaches `layer`, after any rescaling, when `model` is given `x`."""
    if layer is model:
        return to_numpy(ops.cast(x, "float32"))
    owner = next(c for c in model.layers if c is layer or layer in _leaves(c))
    if isinstance(model, keras.Sequential):
        for earlier in model.layers[: model.layers.index(owner)]:
            x = earlier(x, training=False)
        return _input_of(layer, owner, x)
    if not getattr(model, "inputs", None):
        # On a symbolic input, a subclass's `call` lays out its graph of layers.
        rows = keras.Input(x.shape[1:])
        model = keras.Model(rows, model.call(rows))
    seen: list = []

    def call(operation: Any, *args: Any, **kwargs: Any) -> Tensor:
        seen.extend(args[:1] if operation is owner else ())
        return operation(*args, **kwargs)

    graph = keras.models.clone_model(
        model, clone_function=lambda o: o, call_function=call
    )
    if seen[0] is not graph.inputs[0]:
        x = keras.Model(graph.input, seen[0])(x, training=False)
    return _input_of(layer, owner, x)


def _noise_like(step: Scale, coder: Coder) -> np.ndarray:
    """Return rows with the mean and the spread of those that the coder learned from."""
    noise = np.random.default_rng(0).standard_normal((SAMPLE_ROWS, *coder.row_shape))
    return (step.offset + step.scale * step.variance**0.5 * noise).astype("float32")


def _values(steps: list[Any], rows: np.ndarray) -> np.ndarray:
    """Return the output of some steps at up to 10,000 places, `(places, units)`."""
    values = to_numpy(
        ops.cast(_steps.run(steps, ops.convert_to_tensor(rows)), "float32")
    )
    values = values.reshape(-1, values.shape[-1]).astype("float64")
    return np.random.default_rng(0).permutation(values)[:10_000]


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
    """Copy a coder's filters into the first convolutions and dense layers, in place.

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
    steps, slots = steps_of(coder), _slots(model)
    try:
        steps = _fitted_to(slots, steps)
    except ValueError as error:
        hint = " To copy its first stage alone, give `stack.coders[0]`."
        raise ValueError(str(error) + hint * (len(coder.stages) > 1)) from None
    places = [i for i, step in enumerate(steps) if isinstance(step, Affine)]
    rows: Any = _noise_like(steps[0], coder) if len(places) > 1 else None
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
        for place, slot in zip(places, slots, strict=False):
            layer, (before, step, after, *_) = slot.layer, [*steps[place - 1 :], None]
            # The typical size of the pre-activation, if the features were uncorrelated.
            size = math.sqrt(
                steps[0].variance * np.sum(step.kernel**2) / len(step.bias)
            )
            gain = 1 / (size or 1)
            if len(places) > 1:
                pre = codes = _values(steps[: place + 1], rows)
                gain = 1 / (float(pre.std()) or 1.0) if gains else gain
                if isinstance(after, Activation):
                    codes = _values(steps[: place + 2], rows)
                    if after.name == "tanh" and np.allclose(
                        slot.activate(pre), codes, atol=1e-5
                    ):
                        # Another gain would change the codes' shape, not their size.
                        gain = 1.0
            # The step reads `slope * given + intercept`, where the layer gets `given`.
            raw = step.after(before) if isinstance(before, Scale) else step
            raw = raw.after(Scale(-intercept / slope, 1 / np.asarray(slope)))
            layer.kernel.assign(gain * raw.kernel.reshape(layer.kernel.shape))
            owed = gain * raw.bias
            if layer.use_bias:
                layer.bias.assign(owed)
                owed = 0 * owed
            gains[layer.name] = gain
            if place == places[-1]:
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
