"""The kinds of steps."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops

from keras_sparse import _data, _validation
from keras_sparse._backend import Tensor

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


def shrink(x: Tensor, thresholds: Any, signed: bool) -> Tensor:
    """Move values `thresholds` towards zero. Negative ones stay only if `signed`."""
    above = ops.relu(ops.subtract(x, thresholds))
    return above - ops.relu(ops.subtract(-x, thresholds)) if signed else above


class Compete(NamedTuple):
    """LISTA's `z <- shrink(gain * x + z @ lateral)`, in steps. The first has no `z`."""

    laterals: np.ndarray
    gains: np.ndarray
    thresholds: np.ndarray
    signed: bool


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
                    f"The network takes rows of shape {wanted[1:]}. "
                    f"Received rows of shape {given}."
                )
            x = ops.reshape(x, (-1, *wanted[1:]))
        return model(x, **options)


def network_from(given: Any, name: str) -> keras.Layer | None:
    """Return the user's network for a model, its config or None."""
    if isinstance(given, dict):
        given = keras.saving.deserialize_keras_object(_without_unset_axes(given))
    if not (given is None or isinstance(given, keras.Layer)):
        raise _validation.refuse(name, "a Keras model", given)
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
