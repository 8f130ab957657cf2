"""The layers that take a coder's input to a standard scale, and back."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _backend, _data, _steps
from keras_sparse._backend import Shape, Tensor, to_numpy
from keras_sparse.layers._sparsify import BOUNDS

# In training, a value this many ranges beyond the usual range is moved to its edge.
MARGIN = 3.0


def scaling_for(scaling: str | None, rank: int) -> str | None:
    """Return the mode that `"auto"` stands for: a signal's channels differ in unit."""
    if scaling != "auto":
        return scaling
    return "feature" if rank == 1 else "global"


@keras.saving.register_keras_serializable("keras_sparse")
class InputScaling(keras.layers.Layer):
    """Computes `(x - offset) / scale` in float32, from statistics of the data.

    Args:
        mode: `"global"` for one scale, `"feature"` for one each, None for neither.
        total_variance: The variance of the output, summed over features. Built for
            `(None, channels)`, it takes images, and each channel is a feature.
    """

    def __init__(self, mode: str | None, total_variance: float, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.mode, self.total_variance = mode, total_variance
        # The later layers of its encoder that a decoder shares, out of Keras's sight.
        self.shared: Callable[[], list[keras.Layer]] = list

    def build(self, input_shape: Shape) -> None:
        def statistic(name: str, start: str, shape: Shape) -> keras.Variable:
            return self.add_weight(shape, start, trainable=False, name=name)

        shape = tuple(input_shape[-1:] if None in input_shape[1:] else input_shape[1:])
        self.offset = statistic("offset", "zeros", shape)
        self.scale = statistic("scale", "ones", shape)
        self.low = statistic("low", "zeros", shape)
        self.high = statistic("high", "ones", shape)
        self.usual_peaks = statistic("usual_peaks", "zeros", (2,))
        self.adapted = statistic("adapted", "zeros", ())

    def call(self, inputs: Tensor) -> Tensor:
        return (inputs - self.offset) * ops.reciprocal(self.scale)

    def adapt(self, rows: _data.Rows, bounds: tuple[float, float] | None) -> None:
        """Set the statistics. Unscaled rows must lie within `bounds`, if given."""
        shape = self.offset.shape
        data = _data.Statistics(rows, math.prod(shape), self.mode)
        low, high, variance = data.low, data.high, data.variance
        if self.mode != "feature":
            low, high = np.full_like(low, low.min()), np.full_like(high, high.max())
            variance = np.full_like(variance, variance.mean())

        rounding = np.spacing(np.abs(data.mean).astype("float32"))
        lost = (data.variance > 0) & (rounding > 0.05 * np.sqrt(variance))
        if lost.any() and not data.exact_in_float32:
            raise ValueError(
                f"Values near {data.mean[lost][0]:.3g} that vary by only "
                f"{np.sqrt(data.variance[lost][0]):.3g} lose their detail in float32. "
                "Subtract their mean first."
            )
        if bounds and not self.mode and not bounds[0] <= low[0] <= high[0] <= bounds[1]:
            raise ValueError(
                f"With `scaling=None`, a bounded output needs input within {bounds}. "
                f"Received values from {low[0]:.4g} to {high[0]:.4g}."
            )

        if self.mode:
            scale = np.sqrt(variance * np.count_nonzero(variance) / self.total_variance)
            self.offset.assign(data.mean.reshape(shape))
            # A constant's rounding grows with its size.
            constant = np.maximum(1, abs(data.mean) if self.mode == "feature" else 1)
            self.scale.assign(np.where(scale > 0, scale, constant).reshape(shape))
        self.low.assign(low.reshape(shape))
        self.high.assign(high.reshape(shape))
        self.usual_peaks.assign(data.usual_peaks)
        self.adapted.assign(1.0)

    def tamed(self, x: Tensor) -> Tensor:
        """Return `x` with its wild values clipped, so that none can upset a fit."""
        if not self.mode:
            return x
        low, high = map(ops.convert_to_tensor, (self.low, self.high))
        margin = ops.where(high > low, MARGIN * (high - low), 1e38)
        # Even at the margin, one row could silence a logistic for hundreds more.
        x = ops.where(ops.less(x, low - margin), low, x)
        return ops.where(x > high + margin, high, x)

    def deviations(self) -> Tensor:
        """Return each feature's standard deviation, or 1 if all share a unit."""
        share = self.total_variance / math.prod(self.scale.shape)
        return self.scale * math.sqrt(share) if self.mode == "feature" else 1.0

    def profile(self, columns: list[str] | None) -> _data.Profile:
        """Return what later input is checked against."""
        low, high, peaks = map(_backend.view, (self.low, self.high, self.usual_peaks))
        if self.mode != "feature":
            low, high = low.min(), high.max()
        return _data.Profile(low, high, peaks, columns)

    def extend_steps(self, steps: list) -> None:
        offset, scale = to_numpy(self.offset), to_numpy(self.scale)
        variance = self.total_variance / offset.size if self.mode else 1.0
        steps.append(_steps.Scale(offset, scale, variance))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        for layer in self.shared():
            _backend.undocumented.serialize_shared(layer)
        config = {"mode": self.mode, "total_variance": self.total_variance}
        return {**super().get_config(), **config}


@keras.saving.register_keras_serializable("keras_sparse")
class OutputScaling(keras.layers.Layer):
    """Applies the output activation and returns to the input's units and shape.

    A linear output is trained on the scaled input. A bounded one is trained on the
    input stretched so that its minimum and maximum are the activation's.
    """

    def __init__(self, row_shape: Shape, activation: str, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.row_shape, self.activation = tuple(row_shape), activation
        self.bounds = BOUNDS.get(activation)

    def build(self, input_shape: Shape) -> None:
        # Copies, since Keras cannot save one layer inside two models of a third.
        self.origin = self.add_weight(
            self.row_shape, "zeros", trainable=False, name="origin"
        )
        self.unit = self.add_weight(
            self.row_shape, "ones", trainable=False, name="unit"
        )

    def follow(self, scaling: InputScaling) -> None:
        """Take the statistics of an adapted `InputScaling`."""
        origin, unit = to_numpy(scaling.offset), to_numpy(scaling.scale)
        if self.bounds and scaling.mode:
            low, high = to_numpy(scaling.low), to_numpy(scaling.high)
            unit = np.where(high > low, high - low, 1) / (
                self.bounds[1] - self.bounds[0]
            )
            origin = low - self.bounds[0] * unit
        self.set_weights([np.broadcast_to(v, self.row_shape) for v in (origin, unit)])

    def targets(self, x: Tensor) -> Tensor:
        """Return what the activation should give for `x`, as `(rows, features)`."""
        targets = ops.subtract(ops.cast(x, "float32"), self.origin) * ops.reciprocal(
            self.unit
        )
        targets = ops.reshape(targets, (-1, int(np.prod(self.row_shape))))
        return ops.clip(targets, *self.bounds) if self.bounds else targets

    def activate(self, logits: Tensor) -> Tensor:
        """Return the output in the units of `targets`."""
        return keras.activations.get(self.activation)(ops.cast(logits, "float32"))

    def call(self, inputs: Tensor) -> Tensor:
        outputs = ops.reshape(self.activate(inputs), (-1, *self.row_shape))
        return outputs * self.unit + self.origin

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *self.row_shape)

    def get_config(self) -> dict[str, Any]:
        config = {"row_shape": self.row_shape, "activation": self.activation}
        return {**super().get_config(), **config}
