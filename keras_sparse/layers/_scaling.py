"""The layers that take a coder's input to a standard scale, and back."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _data
from keras_sparse._backend import Shape, Tensor, to_numpy
from keras_sparse.layers._sparsify import BOUNDS

# How many times larger or smaller than the training rows a new row must be to
# count as being on another scale: well short of 255, well past ordinary variation.
SCALE_TOLERANCE = 8.0


def _peaks(rows: np.ndarray) -> np.ndarray:
    """Some rows' largest magnitudes, leaving out blank rows, which fit any scale."""
    rows = rows[:: 1 + len(rows) // 256]
    peaks = np.abs(rows).reshape(len(rows), -1).max(axis=1)
    return peaks[peaks > 0]


def _outside(rows: np.ndarray, low: Any, high: Any, ranges: float) -> np.ndarray:
    """Tell which values lie this many times the range, if there is one, beyond it."""
    margin = np.where(high > low, ranges * (high - low), np.inf)
    return (rows < low - margin) | (rows > high + margin)


class _Moments:
    """The mean, variance and range of each column, gathered block by block."""

    def __init__(self, blocks: Iterable[np.ndarray], width: int) -> None:
        count, self.exact_in_float32 = 0, True
        self.mean, spread = np.zeros(width), np.zeros(width)
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)
        self.peaks = []
        for block in blocks:
            self.peaks.append(_peaks(_data.finite(block)))
            self.exact_in_float32 &= np.can_cast(block.dtype, "float32")
            block = block.reshape(-1, width)
            self.low = np.minimum(self.low, block.min(axis=0))
            self.high = np.maximum(self.high, block.max(axis=0))
            mean = block.mean(axis=0, dtype="float64")
            centred, shift = block - mean, mean - self.mean
            share = len(block) / (count + len(block))
            spread += np.einsum("ij,ij->j", centred, centred) + shift**2 * count * share
            self.mean += shift * share
            count += len(block)
        self.variance = np.where(self.high > self.low, spread / count, 0)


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

    def build(self, input_shape: Shape) -> None:
        def statistic(name: str, start: str, shape: Shape) -> keras.Variable:
            return self.add_weight(shape, start, trainable=False, name=name)

        shape = tuple(input_shape[1:])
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
        data = _Moments(rows.survey(), int(np.prod(shape)))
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
            self.scale.assign(np.where(scale > 0, scale, 1).reshape(shape))
        self.low.assign(low.reshape(shape))
        self.high.assign(high.reshape(shape))
        peaks = np.concatenate(data.peaks)
        self.usual_peaks.assign(
            np.quantile(peaks, [0.01, 0.99]) if len(peaks) else [0, 0]
        )
        self.adapted.assign(1.0)

    def mismatch(self, rows: np.ndarray) -> str | None:
        """Say how the scale of `rows` differs from the training data's, if it does."""
        least, most = to_numpy(self.usual_peaks)
        low, high = to_numpy(self.low), to_numpy(self.high)
        peaks = np.sort(_peaks(rows))
        if not most or not len(peaks):
            return None
        typical, what = peaks[len(peaks) // 2], "This input"
        fits = least / SCALE_TOLERANCE <= typical <= most * SCALE_TOLERANCE
        # The same size, but shifted: [-1, 1] for [0, 1].
        fits = fits and _outside(rows, low.min(), high.max(), 0.25).mean() < 0.25
        if fits and self.mode == "feature" and rows[0].size == low.size:
            rows, low, high = rows.reshape(len(rows), -1), low.ravel(), high.ravel()
            shares = _outside(rows, low, high, SCALE_TOLERANCE).mean(axis=0)
            fits, worst = shares.max() <= 0.5, shares.argmax()
            rows, low, high = rows[:, worst], low[worst], high[worst]
            what = f"Feature {worst} of this input"
        if fits:
            return None
        return (
            f"{what} is on another scale, from {rows.min():.4g} to "
            f"{rows.max():.4g}, than the data that the coder was trained on, from "
            f"{low.min():.4g} to {high.max():.4g}. "
            "Rescale the input, or call `adapt` on it."
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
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
        targets = ops.subtract(x, self.origin) * ops.reciprocal(self.unit)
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
