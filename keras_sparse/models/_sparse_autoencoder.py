"""The wide, exactly sparse autoencoder for embeddings and activations."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import (
    _algebra,
    _backend,
    _data,
    _steps,
    _training,
    _validation,
    rules,
)
from keras_sparse._backend import Batch, Tensor
from keras_sparse._entries import Entries
from keras_sparse._training import Coder
from keras_sparse.layers import MaskingNoise, Sparsify
from keras_sparse.layers._readout import Readout

DEFAULT_RULE = rules.TopK(32)
# The first atoms are rows with this much noise.
START_NOISE = 0.3
# The fewest rows, and the most values, that they are drawn from.
START_ROWS, START_VALUES = 4096, 2**26
# The most learning rates by which a step raises a silent unit's bias.
WAKING = 3.0
# Wider coders do without momentum, which is worth about 1% and a copy of the weights.
WIDE = 2**15


@keras.saving.register_keras_serializable("keras_sparse")
class SparseAutoencoder(Coder):
    """Writes each vector as a sum of a few atoms: `x ≈ rule(relu(x W + b)) D + c`.

    It minimises the squared error. Under a rule, only the encoder's product is dense.
    Units that fall silent are woken, with no callback. It maps `(rows, width)` to codes
    `(rows, units)`. Of `(rows, tokens, width)`, each token's vector counts as a row,
    and dense results get the same leading axes. See `Coder` for its methods.

    Args:
        units: The number of units.
        rule: `rules.TopK`, `BatchTopK` or `JumpReLU`. None is a ReLU with L1.
        nested: Smaller numbers of units. The first so many then learn to reconstruct on
            their own too (Matryoshka), which puts broad features first.
        l1: Without a rule, the factor on the codes' sum. Higher is sparser.
        dropout: The probability that the decoder finds a unit silent, in training.
        max_norm: The longest that an atom may get, on the scaled input, or None.
        scaling: `"global"` centres each feature and divides all by one scale,
            `"feature"` gives each its own, and None leaves the input as it is.
        learning_rate: The rate of the default optimizer: Adam, or RMSprop for over
            32,768 units.
        seed: Makes the initial weights and the order of rows repeatable.

    Example:

    >>> x = np.random.default_rng(0).normal(size=(8, 10, 16))
    >>> coder = ks.models.SparseAutoencoder(64, ks.rules.TopK(4), seed=0)
    >>> history = coder.fit(x, verbose=0)
    >>> coder.encode(x).shape, coder.encode(x, sparse=True).shape
    ((8, 10, 64), (80, 64))
    """

    abilities = frozenset(
        {"target", "tokens", "select_units", "select_inputs", "reset_units"}
    )
    remedy = "Lower the learning rate or `l1`, or raise `k`."
    usual_batch = 1024

    def __init__(
        self,
        units: int,
        rule: rules.Rule | None = DEFAULT_RULE,
        *,
        nested: Sequence[int] = (),
        l1: float = 1.0,
        dropout: float = 0.0,
        max_norm: float | None = 1.0,
        scaling: str | None = "global",
        learning_rate: float = 6e-3,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            units, scaling=scaling, learning_rate=learning_rate, seed=seed, **kwargs
        )
        self.rule: Any = rule and rules.get(rule)
        if not isinstance(self.rule, rules.TopK | None):
            raise _validation.refuse("rule", "TopK, BatchTopK, JumpReLU or None", rule)
        if self.rule:
            self.rule.check((0.0, math.inf), self.units)
        sizes = {_validation.integer("nested", n) for n in keras.tree.flatten(nested)}
        if max(sizes, default=0) > self.units:
            raise _validation.refuse("nested", f"at most the {units} units", nested)
        self.nested = tuple(sorted(sizes - {self.units}))
        self.l1 = _validation.number("l1", l1, "[0, inf)")
        self.dropout = _validation.number("dropout", dropout, "[0, 1)")
        self.max_norm = max_norm and _validation.number(
            "max_norm", max_norm, "(0, inf)"
        )

    def make_layers(self) -> tuple[list, list]:
        # Rounding would change which units win, and gathers gain nothing from it.
        options: Any = {"kernel_initializer": "zeros", "dtype": "float32"}
        self.projection = keras.layers.Dense(
            self.units, "relu", name="projection", **options
        )
        options |= {"max_norm": self.max_norm, "name": "readout"}
        self.readout = Readout(math.prod(self.row_shape), **options)
        if self.dropout:
            self._dropout = MaskingNoise(
                self.dropout, seed=self.base_seed, dtype="float32"
            )
            self._dropout.build((None, self.units))
        if self.rule is None:
            return [_steps.flatten(), self.projection], [self.readout]
        self.sparsify = Sparsify(self.rule, seed=0, dtype="float32", name="sparsify")
        return [_steps.flatten(), self.projection, self.sparsify], [self.readout]

    def start_from(self, rows: _data.Rows) -> None:
        most = max(64, START_VALUES // math.prod(self.row_shape))
        x = self.sample(rows, min(most, max(START_ROWS, self.units)))
        x, random = (
            _backend.to_numpy(self.targets(x)),
            np.random.default_rng(self.base_seed),
        )
        random.shuffle(x)
        # Otherwise a row's strongest units would all stand for the same direction.
        evened = _algebra.evening(x[:START_ROWS], 0.5, random)
        atoms = evened(np.resize(x, (self.units, x.shape[1])))
        atoms += START_NOISE * _algebra.unit(
            random.standard_normal(atoms.shape, "float32")
        )
        filters = evened(atoms := _algebra.unit(atoms))

        # Size the filters so that the strongest units rebuild the rows best.
        x, k = x[-256:], (self.rule or DEFAULT_RULE).k
        scores = x @ filters.T
        level = max(0.0, np.quantile(scores, max(0.0, 1 - k / self.units)))
        guesses = np.where(scores > level, scores - level * (not self.rule), 0) @ atoms
        gain = np.sum(guesses * x) / (np.sum(guesses**2) or 1) or 1
        self.projection.kernel.assign(filters.T * np.float32(gain))
        self.readout.kernel.assign(atoms)
        if self.rule is None:
            self.projection.bias.assign(np.full(self.units, -gain * level))
        elif isinstance(self.rule, rules.BatchTopK):
            self.sparsify.level.assign(gain * level)

    def _entries(self, x: Tensor) -> Entries:
        """Return the codes of scaled rows, in a form whose gradients are sparse."""
        kernel, bias = self.projection.kernel, self.projection.bias.value
        scores = ops.matmul(x, kernel) + bias

        def values_at(at: Entries) -> Tensor:
            again = at.products(x, ops.transpose(kernel)) + _backend.gather(
                bias, at.units
            )
            return _backend.with_value(at.picked(ops.stop_gradient(scores)), again)

        return self.sparsify.entries(scores, values_at)

    def _painted(self, codes: Any, count: Tensor) -> Tensor:
        """Return what each nested prefix, and then the whole, decodes to."""
        atoms, ends = self.readout.atoms(), [*self.nested, self.units]
        if isinstance(codes, Entries):
            # Each stretch of units paints a row of its own.
            stretch = sum(ops.cast(codes.units >= end, "int32") for end in self.nested)
            apart = codes._replace(rows=codes.rows * len(ends) + stretch)
            parts = apart.painted(atoms, count * len(ends))
            parts = ops.reshape(parts, (-1, len(ends), atoms.shape[1]))
        else:
            stretches = map(slice, [0, *self.nested], ends)
            parts = ops.stack([ops.matmul(codes[:, s], atoms[s]) for s in stretches], 1)
        return (ops.cumsum(parts, axis=1) if self.nested else parts) + self.readout.bias

    def _dropped(self, codes: Any, batch: Batch) -> Any:
        if not isinstance(codes, Entries):
            return self._dropout.dropped(codes)
        factors = self._dropout.dropped(
            ops.ones((ops.shape(batch.x)[0], self.units), "float32")
        )
        return codes._replace(values=codes.values * codes.picked(factors))

    def _objective(self, batch: Batch, training: bool) -> tuple[Tensor, tuple]:
        """Return the loss, and the arguments of `log`."""
        if training and self.rule:
            codes = self._entries(self.run_encoder(batch.x, until=self.projection))
        else:
            codes = self.run_encoder(batch.x)
        kept = self._dropped(codes, batch) if training and self.dropout else codes
        misses = (
            self._painted(kept, ops.shape(batch.x)[0])
            - self.targets(batch.target)[:, None]
        )
        errors = ops.sum(misses * misses, axis=-1)
        losses = ops.mean(errors, axis=1)
        if self.rule is None:
            # By the atoms' lengths, or longer atoms would escape the penalty.
            lengths = ops.sqrt(
                ops.sum(ops.square(self.readout.atoms()), axis=1) + 1e-12
            )
            losses += self.l1 * ops.sum(codes * lengths, axis=1)
        loss = ops.mean(losses * batch.weights)
        return loss, (loss, errors[:, -1], codes)

    def train_batch(self, batch: Batch) -> None:
        loss, errors, codes = self.descend(lambda: self._objective(batch, True), batch)
        self.log(batch, loss, errors, codes)
        own = self.firings(codes, ops.cast(batch.weights > 0, "float32"))
        firings = ops.sum(_backend.whole_batch(own[None]), axis=0)
        _training.wake_silent_units(self, firings, WAKING)

    def test_batch(self, batch: Batch) -> None:
        self.log(batch, *self._objective(batch, False)[1])

    def default_optimizer(self, rate: float) -> keras.optimizers.Optimizer:
        # A unit's gradient comes in bursts, which a long memory would only smear.
        if self.units > WIDE:
            return keras.optimizers.RMSprop(rate)
        return keras.optimizers.Adam(rate, beta_1=0.5, beta_2=0.95)

    def tamed(self, x: Tensor) -> Tensor:
        # A language model gives a few tokens huge values, and depends on them.
        return x

    def growth(self) -> float:
        # A wide kernel is read once for each block, so blocks have to be large.
        return super().growth() / 16

    def unit_state(self) -> list[keras.Variable]:
        return self.sparsify.unit_state() if self.rule else []

    def shifted(self, change: np.ndarray) -> list[tuple]:
        """Return what to add to which variables, to move the pre-activations."""
        return [(self.projection.bias, change)]

    def settings_for(self, kept: np.ndarray) -> dict[str, Any]:
        nested = [count for end in self.nested if (count := int(np.sum(kept < end)))]
        rule = self.rule and self.rule.within(len(kept))
        return {"units": len(kept), "rule": rule, "nested": nested}

    def search_space(self) -> dict[str, Any]:
        return {"learning_rate": (1e-3, 1e-2)} | (
            {} if self.rule else {"l1": (0.3, 3.0)}
        )

    def get_config(self) -> dict[str, Any]:
        names = ("units", "nested", "l1", "dropout", "max_norm")
        rule = {"rule": keras.saving.serialize_keras_object(self.rule)}
        return super().get_config() | rule | {n: getattr(self, n) for n in names}
