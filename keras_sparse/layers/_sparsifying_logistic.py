"""The Sparsifying Logistic of Ranzato, Poultney, Chopra and LeCun (2006)."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _backend, _steps, _validation
from keras_sparse._backend import Shape, Tensor
from keras_sparse.layers._recurrence import log_zetas, pooled_log_zetas

# In the paper's running mean, row t weighs t ** (RECENCY - 1): mostly the last 4% of
# the rows, however long the fit, since older ones met other weights. Counting no
# further than MEMORY keeps it close behind weights that never stop drifting.
RECENCY = 25.0
MEMORY = 1e5
# The rows that the mean spans otherwise: a classifier's weights move much faster.
SPAN = 128
# Eta, beta and the output's scale. A step of the optimizer moves the output of a small
# kernel far less than that of a dense layer, so maps need the higher gain.
PAPER = (0.02, 1.0, 1.0)
DROP_IN_ROWS = (0.04, 1.0, 8.0)
DROP_IN_MAPS = (0.04, 8.0, 2.0)


@keras.saving.register_keras_serializable("keras_sparse")
class SparsifyingLogistic(keras.layers.Layer):
    """Makes each unit fire on few rows, by comparing its input with its own past.

    In training, for each unit and row `k` in turn, from `zeta = 1`:

        s(k)    = eta e^(beta z(k)) / (eta e^(beta z(k)) + (1 - eta) zeta(k-1))
        zeta(k) = min(saturation, eta e^(beta z(k)) + (1 - eta) zeta(k-1))

    The input is `(rows, units)`, or maps or sequences `(rows, ..., units)`, and the
    output has its shape. All places of a row meet one zeta, and masked ones do not
    move it. The result does not depend on the batch size. At inference, or with
    `trainable=False`, zeta is fixed at its running geometric mean, which leaves a
    plain logistic.

    With no argument it stands in for a ReLU. Given `eta` or `beta`, it is the paper's
    and returns `s`, in (0, 1).

    Args:
        eta: Roughly the mean of `s`: lower is sparser. By default 0.02, or 0.04 as
            a drop-in.
        beta: The gain: higher makes the outputs more nearly binary. By default 1, or
            8 as a drop-in on maps.
        saturation: The cap on zeta, or None for no cap.
        drop_in: Return `8 s`, or `2 s` on maps, and tell the gradient that zeta
            follows the input. By default true unless `eta` or `beta` is given.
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
        eta: float | None = None,
        beta: float | None = None,
        saturation: float | None = 1e9,
        *,
        drop_in: bool | None = None,
        trainable_threshold: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})

        def optional(name: str, value: float | None, interval: str) -> float | None:
            return None if value is None else _validation.number(name, value, interval)

        self._eta = optional("eta", eta, "(0, 1)")
        self._beta = optional("beta", beta, "(0, inf)")
        self.saturation = optional("saturation", saturation, "(0, inf)")
        self._unset = eta is None and beta is None
        self.drop_in = self._unset if drop_in is None else bool(drop_in)
        self.trainable_threshold = bool(trainable_threshold)
        self.supports_masking = True
        self._choose(DROP_IN_ROWS if self.drop_in else PAPER)

    def _choose(self, defaults: tuple[float, ...]) -> None:
        self.eta, self.beta = self._eta or defaults[0], self._beta or defaults[1]
        self.scale = defaults[2]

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
        if self.drop_in:
            self._choose(DROP_IN_MAPS if len(input_shape) > 2 else DROP_IN_ROWS)
            # A weight, so that a file's own settings reach functions already compiled.
            self.settings = self.add_weight(
                (3,),
                keras.initializers.Constant([self.eta, self.beta, self.scale]),
                "float32",
                trainable=False,
                autocast=False,
                name="settings",
            )

    def load_own_variables(self, store: Any) -> None:
        if self.drop_in and self._unset and len(store.keys()) == 3:
            # Saved by 0.1.0, where no argument meant the paper's settings.
            store = {key: store[key] for key in "012"} | {
                "3": np.array(PAPER, "float32")
            }
        super().load_own_variables(store)
        if self.drop_in:
            self.eta, self.beta, self.scale = (float(str(v)) for v in store["3"][...])

    def _terms(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return `log(eta)`, `log(1 - eta)`, beta and the scale."""
        if not self.drop_in:
            return math.log(self.eta), math.log1p(-self.eta), self.beta, self.scale
        eta, beta, scale = ops.unstack(ops.convert_to_tensor(self.settings))
        return ops.log(eta), ops.log1p(-eta), beta, scale

    def call(
        self, inputs: Tensor, training: bool = False, mask: Tensor = None
    ) -> Tensor:
        z = ops.cast(inputs, "float32")
        _, _, beta, scale = self._terms()
        if not (training and self.trainable) or self.trainable_threshold:
            logits = beta * z - self.fixed_thresholds()
        elif self.drop_in or len(z.shape) > 2:
            logits = ops.reshape(self._follow(*_as_maps(z, mask)), ops.shape(z))
        else:
            thresholds = self.advance(ops.reshape(z, (-1, z.shape[-1])))
            logits = beta * z - ops.reshape(thresholds, ops.shape(z))
        return ops.cast(scale * ops.sigmoid(logits), self.compute_dtype)

    def fixed_thresholds(self) -> Tensor:
        """Return the `(units,)` biases `t` in `sigmoid(beta z - t)` at inference."""
        return self._biases(self.mean_log_zeta)

    def running_thresholds(self, z: Tensor) -> Tensor:
        """Return the biases that rows `z` would meet in training; change nothing."""
        return self._biases(_backend.own_rows(self._history(z)[:-1], z))

    def advance(self, z: Tensor) -> Tensor:
        """Move zeta past the rows `z`, and return the biases that they met."""
        history = self._history(z)
        later_rows, count = _ages(history)
        # Even in large batches, the mean spans about one whole batch.
        seen = ops.minimum(self.rows_seen + count, ops.maximum(MEMORY, RECENCY * count))
        # ((t / seen) ** RECENCY - ((t - 1) / seen) ** RECENCY) without cancellation.
        shares = ops.exp(RECENCY * ops.log1p(-later_rows / seen))
        shares *= -ops.expm1(RECENCY * ops.log1p(-1 / (seen - later_rows)))
        return self._record(z, history, shares, seen)

    def _follow(self, maps: Tensor, places: Tensor) -> Tensor:
        """Move zeta past `maps`, and return their logits with zeta's gradient."""
        plain = maps.shape[1] == 1
        history = self._history(maps[:, 0]) if plain else self._history(maps, places)
        later_rows, count = _ages(history)
        seen = ops.minimum(self.rows_seen + count, MEMORY)
        shares = ops.exp(-later_rows / SPAN) * -math.expm1(-1 / SPAN)
        biases = self._record(maps, history, shares / -ops.expm1(-seen / SPAN), seen)
        logits = self._terms()[2] * maps - biases[:, None]
        # A lone value would have no gradient left.
        several = count * ops.cast(ops.shape(maps)[1], "float32") > 1
        return logits - _level(logits, places * ops.cast(several, "float32"))

    def _record(
        self, z: Tensor, history: Tensor, shares: Tensor, seen: Tensor
    ) -> Tensor:
        pull = shares[:, None] * (history[1:] - self.mean_log_zeta)
        self.mean_log_zeta.assign_add(ops.sum(pull, axis=0))
        self.log_zeta.assign(history[-1])
        self.rows_seen.assign(seen)
        return self._biases(_backend.own_rows(history[:-1], z))

    def _biases(self, log_zeta: Tensor) -> Tensor:
        log_eta, decay, _, _ = self._terms()
        return log_zeta + (decay - log_eta)

    def _history(self, z: Tensor, places: Tensor = None) -> Tensor:
        """Log zeta before the whole batch and after each row: `(rows + 1, units)`."""
        log_eta, decay, beta, _ = self._terms()
        start = ops.copy(self.log_zeta)
        drives = beta * ops.stop_gradient(_backend.whole_batch(z)) + log_eta
        decay = ops.convert_to_tensor(decay, "float32")
        cap = ops.convert_to_tensor(math.log(self.saturation or math.inf), "float32")
        if places is None:
            zetas = log_zetas(start, drives, decay, cap)
        else:
            places = _backend.whole_batch(places)
            shares = places / ops.maximum(ops.sum(places, 1, keepdims=True), 1)
            zetas = pooled_log_zetas(start, drives, shares, decay, cap)
        return ops.concatenate([start[None], zetas])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "eta": self._eta,
            "beta": self._beta,
            "saturation": self.saturation,
            "drop_in": self.drop_in,
            "trainable_threshold": self.trainable_threshold,
        }

    def extend_steps(self, steps: list) -> None:
        if self.scale != 1:
            return steps.append(_steps.Network(self))
        shift = _backend.to_numpy(self.fixed_thresholds())
        steps.append(_steps.Activation("sigmoid", self.beta, shift))


def _as_maps(z: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return `(rows, places, units)`, and `(rows, places, 1)` that is 0 if masked."""
    z = z if len(z.shape) > 1 else z[None]
    rows, *sizes, _ = ops.shape(z)
    places = ops.ones_like(ops.stop_gradient(z[..., :1]))
    if mask is not None:
        spare = [1] * (len(z.shape) - len(mask.shape))
        places *= ops.reshape(ops.cast(mask, "float32"), (*ops.shape(mask), *spare))
    maps, places = (
        ops.reshape(v, (rows, math.prod(sizes), v.shape[-1])) for v in (z, places)
    )
    return maps, places


def _ages(history: Tensor) -> tuple[Tensor, Tensor]:
    """Return how many rows come after each row, and how many there are."""
    rows = ops.shape(history)[0] - 1
    return ops.cast(ops.arange(rows - 1, -1, -1), "float32"), ops.cast(rows, "float32")


def _level(logits: Tensor, places: Tensor) -> Tensor:
    """Return `(units,)` zeros with the gradient of the level at which log zeta settles.

    That level moves with the mean of the logits, weighted by the outputs. Without it
    the optimizer keeps raising a unit's whole input, which zeta only takes back, until
    zeta meets its cap or the unit's weights are all offset.
    """
    weights = ops.stop_gradient(ops.sigmoid(logits)) * places
    rows = ops.maximum(ops.cast(ops.shape(logits)[0], "float32"), 1)
    own = [ops.sum(weights, (0, 1)) / rows]
    whole = _backend.batch_mean(own, logits)
    level = ops.sum(weights * logits, (0, 1)) / (rows * whole[0] + 1e-12)

    @ops.custom_gradient
    def shared(x: Tensor) -> tuple[Tensor, Any]:
        return x, lambda slope: rows * _backend.batch_mean([slope / rows], logits)[0]

    # On several devices, each one's rows set the level for the others' too.
    level = level if whole is own else shared(level)
    return level - ops.stop_gradient(level)
