"""Sparse restricted Boltzmann machines, after Lee (2008) and Goh (2010)."""

import math
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_sparse import _backend, _data, _steps, _validation
from keras_sparse._backend import Batch, Tensor, to_numpy
from keras_sparse._training import TOTAL_VARIANCE, Coder
from keras_sparse.layers._readout import Readout
from keras_sparse.layers._visible import Visible

# Data is binary if it has this share of the variance that its extremes alone give.
NEARLY_BINARY = 0.6
# Lee's step in learning rates, and the most times the rate that counts as excess.
PULL, MOST_EXCESS = 20.0, 10.0
# The share of Goh's targets in the activations.
TARGET_SHARE = 0.5
# Without it, the weights of a unit that never doubts would grow for ever.
WEIGHT_DECAY = 0.1


@keras.saving.register_keras_serializable("keras_sparse")
class SparseRBM(Coder):
    """Learns the density `exp(-energy(x))` with binary hidden units that seldom fire.

    It trains by contrastive divergence. `encode` maps `(rows, ...)` to the hidden
    units' probabilities, `(rows, units)`, and a unit above 0.5 is active. The `loss` is
    the reconstruction's squared error. See `Coder` for its other methods.

    Args:
        units: The number of hidden units.
        rate: The mean probability that each unit should have.
        sparsity: `"selectivity"` moves each unit's bias until it has that mean (Lee).
            `"targets"` moves the activations towards skewed ones of the same ranks
            (Goh). None gives the plain machine.
        visible: `"binary"` for entries at their minimum or maximum, where any between
            count as chances, or `"gaussian"`. `"auto"` takes what the data suits.
        noise: A Gaussian unit's deviation, as a share of the usual feature's.
        gibbs_steps: The steps of sampling from each row.
        scaling: `"global"` centres each feature and divides all by one scale,
            `"feature"` gives each its own, and None leaves the input as it is.
        learning_rate: The rate of the default optimizer.
        seed: Makes the initial weights, the order of rows and the samples repeatable.

    Example:

    >>> x = ks.datasets.load("mnist_sample").x_train[:256]
    >>> coder = ks.models.SparseRBM(32, seed=0)
    >>> history = coder.fit(x, verbose=0)
    >>> bool(coder.energy(x).mean() < coder.energy(x[:, ::-1]).mean())
    True
    """

    abilities = frozenset({"energy", "patches", "select_units"})
    remedy = "Raise `rate`, lower `noise`, or train for longer."

    def __init__(
        self,
        units: int,
        *,
        rate: float = 0.1,
        sparsity: str | None = "selectivity",
        visible: str = "auto",
        noise: float = 0.7,
        gibbs_steps: int = 1,
        scaling: str | None = "global",
        learning_rate: float = 3e-2,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            units, scaling=scaling, learning_rate=learning_rate, seed=seed, **kwargs
        )
        self.rate = _validation.number("rate", rate, "(0, 1)")
        self.sparsity = _validation.one_of(
            "sparsity", sparsity, ("selectivity", "targets", None)
        )
        self.visible = _validation.one_of(
            "visible", visible, ("auto", "binary", "gaussian")
        )
        self.noise = _validation.number("noise", noise, "(0, inf)")
        self.gibbs_steps = _validation.integer("gibbs_steps", gibbs_steps)

    def make_layers(self) -> tuple[list, list]:
        start = keras.initializers.RandomNormal(
            0, 0.1 * TOTAL_VARIANCE**-0.5, self.base_seed
        )
        odds = math.log(self.rate / (1 - self.rate)) if self.sparsity else 0.0
        self.projection = keras.layers.Dense(
            self.units,
            "sigmoid",
            kernel_initializer=start,
            bias_initializer=keras.initializers.Constant(odds),
            dtype="float32",
            name="projection",
        )
        tie: Any = {"tied": True, "source": self.projection, "dtype": "float32"}
        self.readout = Readout(math.prod(self.row_shape), name="readout", **tie)
        self._scaler.shared = lambda: [self.projection]
        self._visible = Visible(
            seed=self.base_seed + 1, dtype="float32", name="visible"
        )
        return [_steps.flatten(), self.projection], [self.readout, self._visible]

    def start_from(self, rows: _data.Rows) -> None:
        count = min(4096, max(64, 2**22 // math.prod(self.row_shape)))
        x = to_numpy(self.targets(self.sample(rows, count)))
        low, high = (
            to_numpy(self.targets(v[None]))[0]
            for v in (self._scaler.low, self._scaler.high)
        )
        mean, variance = x.mean(axis=0), x.var(axis=0).mean()
        suits = variance > NEARLY_BINARY * np.mean((mean - low) * (high - mean))
        is_binary = suits if self.visible == "auto" else self.visible == "binary"
        variance = self.noise**2 * (variance or 1)
        self._visible.set_weights(
            [low, high - low, np.array(variance), np.array(1.0 * is_binary)]
        )
        self.readout.bias.assign(self._visible.fields_for(mean))

    def _drives(self, x: Tensor) -> Tensor:
        return ops.matmul(x, self.projection.kernel) + self.projection.bias

    def _targets(self, chances: Tensor) -> Tensor:
        """Return Goh's targets: skewed by rank in each row, and then in each unit."""
        targets = _backend.whole_batch(chances)
        for axis in (1, 0):
            ranks = ops.cast(ops.argsort(ops.argsort(targets, axis), axis), "float32")
            count, power = ops.cast(ops.shape(targets)[axis], "float32"), 1 / self.rate
            # The mean of `rank ** (power - 1)` over each one's stretch of (0, 1).
            skewed = ((ranks + 1) / count) ** power - (ranks / count) ** power
            targets = skewed * count * self.rate
        return _backend.own_rows(targets, chances)

    def train_batch(self, batch: Batch) -> None:
        x, weights = self.targets(batch.x), batch.weights[:, None]
        found = dreamt = chances = ops.sigmoid(self._drives(x))
        for step in range(self.gibbs_steps):
            hidden = ops.cast(self._visible.uniform_like(dreamt) < dreamt, "float32")
            means = self._visible(self.readout(hidden))
            if not step:
                errors = ops.sum(ops.square(x - means), axis=-1)
            dream = self._visible.draw(means)
            dreamt = ops.sigmoid(self._drives(dream))
        if self.sparsity == "targets":
            found += TARGET_SHARE * (self._targets(chances) - chances)
        if self.sparsity == "selectivity":
            # Only in ways that keep the rate, or the weights would outrun the bias.
            bends = chances * (1 - chances)
            means = [ops.mean(weights * v, axis=0) for v in (chances - dreamt, bends)]
            push, usual = _backend.batch_mean(means, weights)
            found -= push * bends / (usual + 1e-4)
        slopes = [
            ops.einsum("rf,ru->fu", dream, weights * dreamt)
            - ops.einsum("rf,ru->fu", x, weights * found),
            ops.sum(weights * (dreamt - found), axis=0),
            ops.sum(weights * (dream - x), axis=0),
        ]
        variables = (*self.projection.weights, self.readout.bias)

        def objective() -> tuple[Tensor, tuple]:
            # Contrastive divergence descends no loss, so this has its slopes alone.
            pairs = zip(variables, slopes, strict=True)
            total = sum(ops.sum(v * ops.stop_gradient(slope)) for v, slope in pairs)
            return total / ops.cast(ops.shape(x)[0], "float32"), ()

        self.descend(objective, batch)
        if self.sparsity == "selectivity":
            self._hold_rate(chances, batch.weights)
        self.log(batch, ops.mean(errors * batch.weights), errors, chances)

    def _hold_rate(self, chances: Tensor, weights: Tensor) -> None:
        # Not through Adam, which would hold the batches' median and not their mean.
        excess = ops.mean(weights[:, None] * (chances / self.rate - 1), axis=0)
        excess = ops.minimum(*_backend.batch_mean([excess], weights), MOST_EXCESS)
        if (bias := self.projection.bias).trainable:
            bias.assign_sub(PULL * self.optimizer.step_size() * excess)

    def _free_energy(self, rows: Tensor) -> Tensor:
        x = self.targets(rows)
        gained = ops.sum(ops.softplus(self._drives(x)), -1) + ops.sum(
            x * self.readout.bias, -1
        )
        return self._visible.own_energy(x) - gained

    def energy(self, x: Any) -> np.ndarray:
        """Return each row's free energy, `(rows,)`: a constant less its log density."""
        return self.collect(self._free_energy, x)

    def learned(self) -> list[keras.Variable]:
        # The halves share their kernel, so freezing the encoder freezes the machine.
        return self.trainable_weights if self.projection.trainable else []

    def default_optimizer(self, rate: float) -> keras.optimizers.Optimizer:
        # The first gradients are huge, and a long memory of them would stall the rest.
        return keras.optimizers.AdamW(rate, WEIGHT_DECAY, beta_1=0.5, beta_2=0.95)

    def firing_level(self) -> float:
        return 0.5

    def select_units(
        self, units: Any, mean_codes: Any = None, codes: Any = None
    ) -> Self:
        # A refitted decoder would no longer be the machine's own.
        return super().select_units(units, mean_codes)

    def search_space(self) -> dict[str, Any]:
        return {"learning_rate": (3e-3, 5e-2)} | (
            {"rate": (0.02, 0.2)} if self.sparsity else {}
        )

    def get_config(self) -> dict[str, Any]:
        names = ("units", "rate", "sparsity", "visible", "noise", "gibbs_steps")
        return super().get_config() | {name: getattr(self, name) for name in names}
