"""One layer of an encoder as plain arrays."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np

from keras_sparse import _data
from keras_sparse._backend import Tensor


def through_network(network: keras.Layer, x: Tensor, training: bool | None) -> Tensor:
    """Apply a user's network, to rows in the layout that it was built for."""
    wanted = getattr(network, "input_shape", None) if network.built else None
    if wanted and None not in wanted[1:] and wanted[1:] != tuple(x.shape[1:]):
        if not _data.same_layout(x.shape[1:], wanted[1:]):
            raise ValueError(
                f"The `encoder_network` takes rows of shape {wanted[1:]}. "
                f"Received rows of shape {tuple(x.shape[1:])}."
            )
        x = keras.ops.reshape(x, (-1, *wanted[1:]))
    return network(x) if training is None else network(x, training=training)


class EncoderWeights(NamedTuple):
    """A layer of an encoder that computes `rule(activation(gain * pre - shift))`.

    The pre-activation is `pre = flatten((x - offset) / scale) @ kernel + bias`, where
    `x` is a whole row or, given a `padding`, each window of a map.

    Attributes:
        offset: Shaped like `x`.
        scale: Shaped like `x`.
        kernel: `(features, units)`.
        bias: `(units,)`.
        activation: The name of a Keras activation.
        gain: The Sparsifying Logistic's beta, or 1.
        shift: The Sparsifying Logistic's `(units,)` thresholds, or 0.
        rule: The rule that `encode` applies, as a function of codes, or None.
        rest: The codes that say nothing: a silent unit's, or the mean of dense maps.
        variance: The mean variance of the scaled input's features.
        padding: `"valid"` or `"same"` for a convolution, which pads its scaled input.
        pooling: The size and the stride of the max pooling that follows, or None.
        network: The user's model that comes between the scaling and the kernel.
    """

    offset: np.ndarray
    scale: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray
    activation: str
    gain: float = 1.0
    shift: np.ndarray | float = 0.0
    rule: Callable[[Tensor], Tensor] | None = None
    rest: np.ndarray | float = 0.0
    variance: float = 1.0
    padding: str | None = None
    pooling: tuple[int, int] | None = None
    network: keras.Model | None = None

    def white_noise_response(self) -> float:
        """Return the typical size of `pre` if the features were uncorrelated."""
        return float(np.sqrt(self.variance * np.mean(np.sum(self.kernel**2, axis=0))))

    def rescaled(
        self, offset: np.ndarray | float, scale: np.ndarray | float
    ) -> "EncoderWeights":
        """Return the same function, written for another offset and scale."""
        offset, scale = (np.broadcast_to(v, self.offset.shape) for v in (offset, scale))
        kernel = self.kernel.astype("float64") / self.scale.reshape(-1, 1)
        bias = self.bias + (offset.astype("float64") - self.offset).ravel() @ kernel
        kernel *= scale.reshape(-1, 1)
        return self._replace(offset=offset, scale=scale, kernel=kernel, bias=bias)

    def with_constant(self, inputs: np.ndarray, values: np.ndarray) -> "EncoderWeights":
        """Return the layer with a mask of its last axis held at `values`, unread."""
        held = np.broadcast_to(inputs, self.offset.shape).ravel()
        scaled = ((values - self.offset) / self.scale).ravel()
        bias = self.bias + scaled[held] @ self.kernel[held]
        return self._replace(kernel=self.kernel * ~held[:, None], bias=bias)
