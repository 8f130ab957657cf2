"""The Sparsifying Logistic of Ranzato, Poultney, Chopra and LeCun (2006)."""

import math
from typing import Any

import keras
from keras import ops

from keras_sparse import _backend, _steps, _validation
from keras_sparse._backend import Shape, Tensor
from keras_sparse.layers._recurrence import log_zetas

# In the running mean, row t weighs t ** (RECENCY - 1): mostly the last 4% of the
# rows, however long the fit, since older ones met other weights. Counting no further
# than MEMORY keeps it close behind a convnet's weights, which never stop drifting.
RECENCY = 25.0
MEMORY = 1e5


@keras.saving.register_keras_serializable("keras_sparse")
class SparsifyingLogistic(keras.layers.Layer):
    """Makes each unit fire on few rows, by comparing its input with its own past.

    In training, for each unit and row `k` in turn, from `zeta = 1`:

        s(k)    = eta e^(beta z(k)) / (eta e^(beta z(k)) + (1 - eta) zeta(k-1))
        zeta(k) = min(saturation, eta e^(beta z(k)) + (1 - eta) zeta(k-1))

    The result does not depend on the batch size, and no gradient flows through
    zeta. At inference, or with `trainable=False`, zeta is fixed at its running
    geometric mean, which leaves a plain logistic. The input is `(..., units)`, where
    every other axis counts as rows, and the output has its shape.

    Args:
        eta: Roughly the mean output: lower is sparser.
        beta: The gain: higher makes the outputs more nearly binary.
        saturation: The cap on zeta, or None for no cap.
        trainable_threshold: For fine-tuning: be the fixed logistic in training too,
            and learn its threshold by gradient descent.

    Attributes:
        log_zeta: The logarithm of zeta after the last training row, `(units,)`.
        mean_log_zeta: Its running mean, `(units,)`.

    Example:

    >>> layer = ks.layers.SparsifyingLogistic(eta=0.5, beta=1.0)
    >>> np.asarray(layer(np.zeros((2, 1)), training=True)).tolist()
    [[0.5], [0.5]]
    """

    def __init__(
        self,
        eta: float = 0.02,
        beta: float = 1.0,
        saturation: float | None = 1e9,
        *,
        trainable_threshold: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.eta = _validation.number("eta", eta, "(0, 1)")
        self.beta = _validation.number("beta", beta, "(0, inf)")
        if saturation is not None:
            saturation = _validation.number("saturation", saturation, "(0, inf)")
        self.saturation = saturation
        self.trainable_threshold = bool(trainable_threshold)
        self.supports_masking = True
        self._log_odds = math.log((1 - self.eta) / self.eta)

    def build(self, input_shape: Shape) -> None:
        units = _validation.integer("input_shape[-1]", input_shape[-1])
        self.input_spec = keras.InputSpec(min_ndim=1, axes={-1: units})

        def state(name: str, shape: Shape, trainable: bool = False) -> keras.Variable:
            return self.add_weight(
                shape,
                "zeros",
                "float32",
                trainable=trainable,
                autocast=False,
                name=name,
            )

        # First, so that the weights are in one order whether or not it is trainable.
        self.mean_log_zeta = state("mean_log_zeta", (units,), self.trainable_threshold)
        self.log_zeta = state("log_zeta", (units,))
        self.rows_seen = state("rows_seen", ())

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        z = ops.cast(inputs, "float32")
        if training and self.trainable and not self.trainable_threshold:
            rows = ops.reshape(z, (-1, z.shape[-1]))
            thresholds = ops.reshape(self.advance(rows), ops.shape(z))
        else:
            thresholds = self.fixed_thresholds()
        return ops.cast(ops.sigmoid(self.beta * z - thresholds), self.compute_dtype)

    def fixed_thresholds(self) -> Tensor:
        """Return the `(units,)` biases `t` in `sigmoid(beta z - t)` at inference."""
        return self.mean_log_zeta + self._log_odds

    def running_thresholds(self, z: Tensor) -> Tensor:
        """Return the biases that rows `z` would meet in training; change nothing."""
        history = self._history(_backend.whole_batch(z))
        return _backend.own_rows(history[:-1], z) + self._log_odds

    def advance(self, z: Tensor) -> Tensor:
        """Move zeta past the rows `z`, and return the biases that they met."""
        own, z = z, _backend.whole_batch(z)
        history = self._history(z)
        count = ops.cast(ops.shape(z)[0], "float32")
        # Even in large batches, the mean spans about one whole batch.
        seen = ops.minimum(self.rows_seen + count, ops.maximum(MEMORY, RECENCY * count))
        later_rows = ops.cast(ops.arange(ops.shape(z)[0] - 1, -1, -1), "float32")
        # ((t / seen) ** RECENCY - ((t - 1) / seen) ** RECENCY) without cancellation.
        shares = ops.exp(RECENCY * ops.log1p(-later_rows / seen))
        shares *= -ops.expm1(RECENCY * ops.log1p(-1 / (seen - later_rows)))
        pull = shares[:, None] * (history[1:] - self.mean_log_zeta)
        self.mean_log_zeta.assign_add(ops.sum(pull, axis=0))
        self.log_zeta.assign(history[-1])
        self.rows_seen.assign(seen)
        return _backend.own_rows(history[:-1], own) + self._log_odds

    def _history(self, z: Tensor) -> Tensor:
        """Log zeta before the first row of `z` and after each: `(rows + 1, units)`."""
        start = ops.copy(self.log_zeta)
        drives = self.beta * ops.stop_gradient(z) + math.log(self.eta)
        decay = ops.convert_to_tensor(math.log1p(-self.eta), "float32")
        cap = ops.convert_to_tensor(math.log(self.saturation or math.inf), "float32")
        return ops.concatenate([start[None], log_zetas(start, drives, decay, cap)])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "eta": self.eta,
            "beta": self.beta,
            "saturation": self.saturation,
            "trainable_threshold": self.trainable_threshold,
        }

    def extend_steps(self, steps: list) -> None:
        shift = _backend.to_numpy(self.fixed_thresholds())
        steps.append(_steps.Activation("sigmoid", self.beta, shift))
