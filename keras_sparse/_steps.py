"""The one description of an encoder: a list of small steps, and their interpreter.

A step holds plain arrays. Channels and units are on the last axis, and sizes are
tuples with one entry for each of the other axes of a row.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np
from keras import layers, ops

from keras_sparse import _data, _validation
from keras_sparse._backend import Tensor, to_numpy

CONVOLUTIONS = {1: layers.Conv1D, 2: layers.Conv2D, 3: layers.Conv3D}
MAX_POOLS = {1: layers.MaxPooling1D, 2: layers.MaxPooling2D, 3: layers.MaxPooling3D}
MEAN_POOLS = {
    1: layers.AveragePooling1D,
    2: layers.AveragePooling2D,
    3: layers.AveragePooling3D,
}
# Said to every layer that would otherwise follow `keras.config.image_data_format`.
LAST = {"data_format": "channels_last"}


class Scale(NamedTuple):
    """`(x - offset) / scale`, after which a feature has about this `variance`."""

    offset: np.ndarray
    scale: np.ndarray
    variance: float = 1.0


class Affine(NamedTuple):
    """A product with `(*row_shape, units)` filters; given `padding`, a convolution."""

    kernel: np.ndarray
    bias: np.ndarray
    padding: str | None = None
    strides: Any = 1

    def after(self, step: Scale) -> "Affine":
        """Return one step that does `step` and then this, but for any padding."""
        kernel = self.kernel / np.asarray(step.scale, "float64")[..., None]
        shift = np.asarray(step.offset)[..., None] * kernel
        bias = self.bias - shift.reshape(-1, len(self.bias)).sum(axis=0)
        return self._replace(kernel=kernel, bias=bias)

    def reading(self, step: Scale) -> "Affine":
        """Return the step that gives what this one does, if `step` comes first."""
        scale = np.asarray(step.scale, "float64")
        return self.after(Scale(-step.offset / scale, 1 / scale))

    def holding(self, inputs: np.ndarray, values: np.ndarray) -> "Affine":
        """Return this step with a mask of its inputs held at `values`, unread."""
        bias = self.after(Scale(-values * inputs, np.ones(1))).bias
        return self._replace(kernel=self.kernel * ~inputs[:, None], bias=bias)


class Activation(NamedTuple):
    """`activation(gain * x - shift)`, by Keras's name for it, after an `Affine`."""

    name: str
    gain: float = 1.0
    shift: Any = 0.0


class Sparsify(NamedTuple):
    """What a `rules.Rule` does at inference, to codes within `bounds`."""

    rule: Any
    bounds: tuple[float, float]


class Gate(NamedTuple):
    """Keeps the codes that exceed their `thresholds`, and makes the others zero."""

    thresholds: np.ndarray


class Root(NamedTuple):
    """`x / sqrt(|x| + softness)`: a signed square root with a finite slope."""

    softness: float


class Normalise(NamedTuple):
    """Brings the last axis to unit length."""


class Pool(NamedTuple):
    """The maximum, or the `mean`, in windows of `size` that are `strides` apart."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    mean: bool = False


class Edges(NamedTuple):
    """Lengthens signals by so many copies of their first step, and of their last."""

    before: int
    after: int

    def __call__(self, x: Tensor) -> Tensor:
        """Apply it."""
        ends = zip((x[:, :1], x[:, -1:]), self, strict=True)
        first, last = (ops.tile(end, (1, count, 1)) for end, count in ends)
        return ops.concatenate([first, x, last], axis=1)


class Cells(NamedTuple):
    """The means in so many triangular cells along each side, which overlap by half.

    Each is then moved by the share `blend` towards the mean of all.
    """

    counts: tuple[int, ...]
    blend: float = 0.0

    def __call__(self, x: Tensor, lengths: Tensor = None) -> Tensor:
        """Apply it, to maps of any size, or to the first `lengths` of signals."""
        _, *sides, depth = ops.shape(x)
        for axis, count in enumerate(self.counts):
            side = sides[axis]
            is_plain = lengths is None and not self.blend
            if is_plain and isinstance(side, int) and side == count:
                continue
            # In units of one cell, which is never narrower than a place.
            length = side if lengths is None else lengths[:, None, None]
            length = ops.cast(length, "float32")
            places = (ops.cast(ops.arange(side), "float32") + 0.5) / length
            centres = (np.arange(count, dtype="float32")[:, None] + 0.5) / count
            distances = ops.abs(ops.subtract(places, centres)) * ops.minimum(
                length, count
            )
            shares = ops.where(places < 1, ops.relu(1 - distances * (count > 1)), 0)
            shares /= ops.sum(shares, axis=-1, keepdims=True)
            if self.blend:
                shares += self.blend * (ops.mean(shares, -2, keepdims=True) - shares)
            x = ops.matmul(
                shares, ops.reshape(x, (-1, side, math.prod(sides[axis + 1 :]) * depth))
            )
        return ops.reshape(x, (-1, *self.counts, depth))


class Branches(NamedTuple):
    """Several lists of steps on the same input, joined along the last axis."""

    branches: list[list]


class Network(NamedTuple):
    """A user's own model, or any layer that no other step stands for."""

    model: keras.Layer

    def __call__(self, x: Tensor, **options: Any) -> Tensor:
        """Apply it, to rows in the layout that it was built for."""
        model, given = self.model, tuple(x.shape[1:])
        wanted = getattr(model, "input_shape", None) if model.built else None
        if wanted and None not in wanted[1:] and wanted[1:] != given:
            if not _data.same_layout(given, wanted[1:]):
                raise ValueError(
                    f"The `encoder_network` takes rows of shape {wanted[1:]}. "
                    f"Received rows of shape {given}."
                )
            x = ops.reshape(x, (-1, *wanted[1:]))
        return model(x, **options)


Step: TypeAlias = (
    Scale
    | Affine
    | Activation
    | Sparsify
    | Gate
    | Root
    | Normalise
    | Pool
    | Edges
    | Cells
    | Branches
    | Network
)


def network_from(given: Any) -> keras.Layer | None:
    """Return the `encoder_network` for a model, its config or None."""
    if isinstance(given, dict):
        given = keras.saving.deserialize_keras_object(_without_unset_axes(given))
    if not (given is None or isinstance(given, keras.Layer)):
        raise _validation.refuse("encoder_network", "a Keras model", given)
    return given


def _without_unset_axes(config: Any) -> Any:
    # Keras writes these for an initializer, and its older releases refuse them.
    if isinstance(config, list):
        return [*map(_without_unset_axes, config)]
    if not isinstance(config, dict):
        return config
    unset = [key for key in ("input_axes", "output_axes") if config.get(key) is None]
    return {k: _without_unset_axes(v) for k, v in config.items() if k not in unset}


def flatten() -> keras.Layer:
    """Return a layer that flattens rows in their own order and precision."""
    return layers.Flatten(**LAST, dtype="float32", name="flatten")


def describe(chain: Sequence[Any]) -> list[Any]:
    """Return the steps that some layers, one after another, take at inference."""
    steps: list[Any] = []
    for layer in chain:
        kind = type(layer)
        is_convolution = kind in CONVOLUTIONS.values()
        if hasattr(layer, "extend_steps"):
            layer.extend_steps(steps)
        elif kind is layers.Dense or (is_convolution and _is_plain(layer)):
            kernel = to_numpy(layer.kernel)
            bias = (
                to_numpy(layer.bias) if layer.use_bias else np.zeros(kernel.shape[-1])
            )
            if is_convolution:
                steps.append(Affine(kernel, bias, layer.padding, layer.strides))
            elif isinstance(steps[-1], Scale):
                steps.append(Affine(kernel.reshape(*steps[-1].offset.shape, -1), bias))
            else:
                steps.append(Affine(kernel, bias))
            if layer.activation is not keras.activations.linear:
                steps.append(Activation(layer.activation.__name__))
        elif kind in MAX_POOLS.values() and layer.padding == "valid":
            steps.append(Pool(layer.pool_size, layer.strides))
        elif kind is layers.ReLU and _is_plain(layer):
            # The maximum of ReLUs is the ReLU of the maximum.
            steps.insert(len(steps) - isinstance(steps[-1], Pool), Activation("relu"))
        elif kind is layers.UnitNormalization and layer.axis == -1:
            steps.append(Normalise())
        elif kind is not layers.Flatten:
            steps.append(layer if kind is Network else Network(layer))
    return steps


def _is_plain(layer: Any) -> bool:
    if isinstance(layer, layers.ReLU):
        return not (layer.max_value or layer.negative_slope or layer.threshold)
    return max(*layer.dilation_rate, layer.groups) == 1


def slid(steps: Sequence[Any], rank: int) -> list[Step]:
    """Return the steps of an encoder of patches as a convolution over whole rows."""
    scale, filters, *rest = steps
    shape = scale.offset.shape
    if not isinstance(filters, Affine):
        raise ValueError(
            "No convolution can stand for an `encoder_network` on patches."
        )
    if len(shape) not in (rank, rank + 1):
        raise ValueError(
            f"To start a convolution, the coder must be fitted on patches with {rank} "
            f"sides and then channels. It was fitted on rows of shape {shape}."
        )
    shape = (*shape, 1)[: rank + 1]
    # Each place in a patch has its own statistics, and a map only one per channel.
    offset, size = (v.reshape(-1, shape[-1]).mean(axis=0) for v in scale[:2])
    usual, raw = Scale(offset, size, scale.variance), filters.after(scale)
    raw = Affine(raw.kernel.reshape(*shape, -1), raw.bias, "valid")
    return [usual, raw.reading(usual), *rest]


def width(steps: Sequence[Any]) -> int:
    """Return the number of units of the last step with filters."""
    return next(len(step.bias) for step in reversed(steps) if isinstance(step, Affine))


def similarities(centres: np.ndarray, sharpness: float) -> list[Step]:
    """Return the steps to `exp(sharpness * (cosine - 1))` with each centre."""
    products = Affine(centres.T, np.zeros(len(centres)))
    return [products, Activation("exponential", sharpness, sharpness)]


@contextlib.contextmanager
def in_float32() -> Iterator[None]:
    """Make layers in full precision, whatever the global policy is."""
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)


def _shrinking(branch: Sequence[Any]) -> tuple[int, ...]:
    return next((step.size for step in branch if isinstance(step, Pool)), ())


def window_of(branch: Sequence[Any]) -> np.ndarray:
    """Return the sides, in pixels, of the patches in a patch coder's branch."""
    sides = next(step for step in branch if isinstance(step, Affine)).kernel.shape[:-2]
    return np.multiply(sides, _shrinking(branch) or 1)


def folded(branch: Sequence[Any], window: Any) -> Affine:
    """Return a patch coder's branch, up to its cosines' scale, as filters in pixels."""
    whiten, atoms = (step for step in branch if isinstance(step, Affine))
    directions = atoms.kernel.reshape(-1, len(atoms.bias))
    kernel = whiten.kernel @ directions
    for axis, size in enumerate(_shrinking(branch)):
        kernel = np.repeat(kernel, size, axis) / size
    edges = [(n // 2, n - n // 2) for n in np.subtract(window, kernel.shape[:-2])]
    return Affine(
        np.pad(kernel, [*edges, (0, 0), (0, 0)]), whiten.bias @ directions, "valid"
    )


def stock_layer(step: Affine, then: Any = None, **options: Any) -> keras.Layer:
    """Return a built `Dense` or convolution, with the next step if an `Activation`."""
    name, gain, shift = then if isinstance(then, Activation) else Activation("linear")
    options = {"activation": name, "kernel_initializer": "zeros", **options}
    *window, channels, units = step.kernel.shape
    if step.padding:
        options = {"padding": step.padding, "strides": step.strides, **LAST, **options}
        layer = CONVOLUTIONS[len(window)](units, window, **options)
        layer.build((None, *[None] * len(window), channels))
    else:
        layer = layers.Dense(units, **options)
        layer.build((None, step.kernel.size // units))
    kernel = step.kernel.reshape(layer.kernel.shape)
    layer.set_weights([gain * kernel, gain * step.bias - shift])
    return layer


def run(steps: Sequence[Any], x: Tensor, name: str = "filters") -> Tensor:
    """Apply the steps, as new stock layers. Those with filters are named `name...`."""
    is_single = sum(isinstance(step, Affine) for step in steps) == 1
    is_single &= not any(isinstance(step, Branches) for step in steps)
    names = (f"{name}_{number}" for number in itertools.count(1))
    return _run(steps, x, iter([name]) if is_single else names)


def _run(steps: Sequence[Any], x: Tensor, names: Iterator[str]) -> Tensor:
    todo = list(steps)
    while todo:
        match step := todo.pop(0):
            case Scale(offset, scale):
                # It stays a step: inside a kernel it would change the size of updates.
                x = ops.subtract(ops.cast(x, "float32"), offset.astype("float32"))
                x = ops.multiply(x, (1 / scale).astype("float32"))
            case Affine(kernel, bias, padding):
                inputs = 0 if padding else kernel.size // len(bias)
                if inputs and len(x.shape) > 2 and inputs == math.prod(x.shape[1:]):
                    x = layers.Flatten(**LAST, dtype="float32")(x)
                then = todo.pop(0) if todo and isinstance(todo[0], Activation) else None
                if (
                    then
                    and then.name == "relu"
                    and todo
                    and isinstance(todo[0], Pool)
                    and not todo[0].mean
                ):
                    # Pooling first gives the same function, on fewer values.
                    todo.insert(1, Activation("relu"))
                    then = then._replace(name="linear")
                x = stock_layer(step, then, name=next(names))(x)
            case Activation(name, gain, shift):
                moved = gain != 1 or np.any(shift)
                x = layers.Activation(name)(
                    ops.subtract(x * gain, shift) if moved else x
                )
            case Sparsify(rule, bounds):
                x = rule.infer(x, bounds)
            case Gate(thresholds):
                x = ops.where(ops.greater(x, thresholds), x, 0.0)
            case Root(softness):
                x = ops.multiply(x, ops.rsqrt(ops.add(ops.abs(x), softness)))
            case Normalise():
                x = layers.UnitNormalization()(x)
            case Pool(size, strides, mean):
                x = (MEAN_POOLS if mean else MAX_POOLS)[len(size)](
                    size, strides, **LAST
                )(x)
            case Edges() | Cells():
                x = step(ops.cast(x, "float32"))
            case Branches(branches):
                x = ops.concatenate([_run(own, x, names) for own in branches], axis=-1)
            case Network(model):
                config = keras.saving.serialize_keras_object(model)
                copy = keras.saving.deserialize_keras_object(config)
                x = Network(copy)(x)
                copy.set_weights(model.get_weights())
    return x
