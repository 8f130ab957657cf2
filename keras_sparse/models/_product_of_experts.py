"""The product of Student-t experts of Welling, Hinton and Osindero (2003)."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _algebra, _data, _steps, _validation
from keras_sparse._backend import Batch, Tensor, to_numpy
from keras_sparse._training import Coder, Phase
from keras_sparse.layers._readout import Readout

# The most rows, and values, that the principal components are found from.
SAMPLE_ROWS, SAMPLE_VALUES = 20_000, 2**24
# The longest that a filter may be. Longer ones describe the faintest rows, as noise.
LONGEST = 1.0
# The least variance of what the components leave out, as a share of the mean feature's.
FLOOR = 1e-3


@keras.saving.register_keras_serializable("keras_sparse")
class ProductOfExperts(Coder):
    """Learns the density `exp(-sum(gamma log(1 + z^2)))`, where `z = x W` is linear.

    The rows are whitened first, and it trains by score matching, which needs no
    sampling. The `loss` is that objective, and may be negative. `encode` maps
    `(rows, ...)` to `z`, `(rows, units)`, which is mostly near zero: a unit beyond ±1
    is active. `decode` inverts it by least squares. See `Coder` for its other methods.

    Args:
        units: The number of experts. More than `components` is overcomplete.
        components: The most principal components to keep, and never more than `units`.
            In `energy`, the other directions are Gaussian noise.
        scaling: `"global"` centres each feature and divides all by one scale,
            `"feature"` gives each its own, and None leaves the input as it is.
        learning_rate: The rate of the default optimizer.
        seed: Makes the initial weights and the order of rows repeatable.

    Example:

    >>> x = np.random.default_rng(0).laplace(size=(256, 6))
    >>> coder = ks.models.ProductOfExperts(12, seed=0)
    >>> history = coder.fit(x, verbose=0)
    >>> np.allclose(coder.decode(coder.encode(x)), x, atol=1e-3)
    True
    """

    abilities = frozenset({"energy", "patches"})
    remedy = "Raise `units` or `components`, or lower the learning rate."

    def __init__(
        self,
        units: int,
        *,
        components: int = 64,
        scaling: str | None = "global",
        learning_rate: float = 2e-2,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            units, scaling=scaling, learning_rate=learning_rate, seed=seed, **kwargs
        )
        self.components = _validation.integer("components", components)

    def make_layers(self) -> tuple[list, list]:
        features = math.prod(self.row_shape)
        width = min(self.components, self.units, features)
        options: Any = {
            "use_bias": False,
            "kernel_initializer": "zeros",
            "dtype": "float32",
        }
        self._whiten = keras.layers.Dense(
            width, trainable=False, name="whiten", **options
        )
        limit = keras.constraints.MaxNorm(LONGEST)
        self._experts = keras.layers.Dense(
            self.units, kernel_constraint=limit, name="experts", **options
        )
        self._readout = Readout(
            features, trainable=False, dtype="float32", name="readout"
        )
        own: Any = {"dtype": "float32", "autocast": False}
        self._log_gamma = self.add_weight(
            (self.units,), "zeros", name="log_gamma", **own
        )
        self._axes = self.add_weight(
            (features, width), "zeros", trainable=False, name="axes", **own
        )
        self._noise = self.add_weight((), "ones", trainable=False, name="noise", **own)
        return [_steps.flatten(), self._whiten, self._experts], [self._readout]

    def start_from(self, rows: _data.Rows) -> None:
        features, width = self._axes.shape
        count = min(SAMPLE_ROWS, max(512, SAMPLE_VALUES // features))
        x = to_numpy(self.targets(self.sample(rows, count)))
        random = np.random.default_rng(self.base_seed)
        axes, variances = _algebra.real_axes(x, width, random)
        self._axes.assign(axes)
        self._whiten.kernel.assign(axes / np.sqrt(variances))
        is_real, usual = axes.any(axis=0), float(np.mean(x * x)) or 1.0
        left = (usual * features - variances[is_real].sum()) / max(
            1, features - is_real.sum()
        )
        self._noise.assign(max(left, FLOOR * usual))
        start = keras.initializers.Orthogonal(seed=self.base_seed)((width, self.units))
        self._experts.kernel.assign(_algebra.unit(to_numpy(start).T * is_real).T)
        self._log_gamma.assign(np.full(self.units, math.log(2 * width / self.units)))
        self._invert()

    def follow(self, rows: _data.Rows) -> None:
        # New axes leave the old experts without a meaning.
        super().follow(rows)
        self.start_from(rows)

    def plan(self, rows: _data.Rows, epochs: int) -> list[Phase]:
        adapt, steps = super().plan(rows, epochs)
        steps.after_epoch = (self._invert,)
        return [adapt, steps]

    def _invert(self) -> None:
        experts, whiten = (
            np.linalg.pinv(to_numpy(p.kernel), 1e-5)
            for p in (self._experts, self._whiten)
        )
        self._readout.kernel.assign(experts @ whiten)

    def _left_out(self, x: Tensor) -> Tensor:
        """Return each scaled row's squared distance from the components' span."""
        kept = ops.matmul(x, self._axes)
        return ops.relu(ops.sum(x * x, axis=-1) - ops.sum(kept * kept, axis=-1))

    def _objective(self, batch: Batch) -> tuple[Tensor, tuple]:
        """Return Hyvärinen's `|grad E|^2 / 2 - trace(hessian E)`, and what to log."""
        z, filters = self.encoder(batch.x), self._experts.kernel
        factors = 2 * ops.exp(self._log_gamma) / (1 + z * z)
        slopes = ops.einsum("ru,cu->rc", factors * z, filters)
        bends = (
            factors * (1 - z * z) / (1 + z * z) * ops.sum(ops.square(filters), axis=0)
        )
        losses = ops.sum(slopes * slopes, axis=-1) / 2 - ops.sum(bends, axis=-1)
        loss = ops.mean(losses * batch.weights)
        return loss, (loss, self._left_out(self.targets(batch.x)), z)

    def train_batch(self, batch: Batch) -> None:
        self.log(batch, *self.descend(lambda: self._objective(batch), batch))

    def test_batch(self, batch: Batch) -> None:
        self.log(batch, *self._objective(batch)[1])

    def learned(self) -> list[keras.Variable]:
        # Named, since `trainable = True` would also thaw what is solved for.
        return [self._experts.kernel, self._log_gamma] * self._experts.kernel.trainable

    def _energy(self, rows: Tensor) -> Tensor:
        terms = ops.exp(self._log_gamma) * ops.log1p(ops.square(self.encoder(rows)))
        return ops.sum(terms, axis=-1) + self._left_out(self.targets(rows)) / (
            2 * self._noise
        )

    def energy(self, x: Any) -> np.ndarray:
        """Return each row's energy, `(rows,)`: a constant less its log density."""
        return self.collect(self._energy, x)

    def strengths(self, codes: Any) -> Any:
        return abs(codes)

    def firing_level(self) -> float:
        return 1.0

    def encoder_steps(self) -> list[Any]:
        scale, whiten, experts = super().encoder_steps()
        return [scale, experts._replace(kernel=whiten.kernel @ experts.kernel)]

    def transfer_rate(self) -> float:
        return 0.1

    def search_space(self) -> dict[str, Any]:
        return {"learning_rate": (3e-3, 5e-2)}

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "components": self.components,
        }
