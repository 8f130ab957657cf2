"""An encoder as plain arrays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_sparse._backend import Tensor


class EncoderWeights(NamedTuple):
    """An encoder that computes `rule(activation(gain * pre - shift))`.

    The pre-activation is `pre = flatten((x - offset) / scale) @ kernel + bias`.

    Attributes:
        offset: Shaped like one row.
        scale: Shaped like one row.
        kernel: `(features, units)`.
        bias: `(units,)`.
        activation: The name of a Keras activation.
        gain: The Sparsifying Logistic's beta, or 1.
        shift: The Sparsifying Logistic's `(units,)` thresholds, or 0.
        rule: The rule that `encode` applies, as a function of codes, or None.
        rest: The code of a silent unit, or 0 if the codes are not sparse.
        variance: The mean variance of the scaled input's features.
    """

    offset: np.ndarray
    scale: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray
    activation: str
    gain: float
    shift: np.ndarray | float
    rule: Callable[[Tensor], Tensor] | None
    rest: float
    variance: float

    def white_noise_response(self) -> float:
        """Return the typical size of `pre` if the features were uncorrelated."""
        return float(np.sqrt(self.variance * np.mean(np.sum(self.kernel**2, axis=0))))

    def folded(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernel and bias that give `pre` from flat, raw input."""
        kernel = self.kernel.astype("float64") / self.scale.reshape(-1, 1)
        return kernel, self.bias - self.offset.ravel() @ kernel
