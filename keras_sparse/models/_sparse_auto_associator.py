"""The Sparse Auto-Associator of Rebecchi, Paugam-Moisy and Sebag (2014)."""

import math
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
    regularizers,
    rules,
)
from keras_sparse._backend import Batch, Tensor, to_numpy
from keras_sparse._training import TOTAL_VARIANCE, Coder
from keras_sparse.layers import MaskingNoise
from keras_sparse.layers._readout import Readout
from keras_sparse.layers._sparsify import BOUNDS, Sparsify, activation_name

# Short fits cannot move biases far, so units start out mostly silent.
START_BIAS = -1.0
# The longest that a decoder filter may be, if `units` of them have the input's norm.
ATOM_LIMIT = 0.7
# The automatic `sparsity_rate` starts to rise, steeply, once this share is active.
BASE_RATE, MOST_ACTIVE, STEEPNESS, MOST_FACTOR = 0.1, 0.135, 8, 30.0
# A narrow coder may have this many active units, whatever share they are.
FEWEST_ACTIVE = 3
# A unit with less than this share of the mean activity gets less of the rate.
QUIET = 0.25
# The most learning rates by which a step wakes a unit. Random filters fall far behind.
WAKING = 20.0
# For the start: the most rows and values, the noise on a row, the deviation of a
# unit's drive, and the ridge on the decoder.
START_ROWS, START_VALUES = 3072, 2**23
START_NOISE, START_SPREAD, START_RIDGE = 0.1, 1.2, 0.1


@keras.saving.register_keras_serializable("keras_sparse")
class SparseAutoAssociator(Coder):
    """Learns to reconstruct its input, while stepping towards sparser codes.

    Each batch gets two updates: all weights on the reconstruction loss, then the
    encoder alone on the squared distance from its codes to `rule(codes)`. It maps
    `(rows, ...)` to codes `(rows, units)`; see `Coder` for its methods.

    Args:
        units: The number of units.
        rule: A `rules.Rule` or its name. None gives the plain auto-associator.
        corruption: The probability that an entry is set to the input's minimum
            before it is encoded for reconstruction.
        tied: Whether the decoder uses the transpose of the encoder's kernel.
        activation: The codes' activation: `"tanh"`, `"sigmoid"` or `"relu"`.
        sparsify: `"target"` for the second update. `"forward"` applies the rule
            before the decoder instead, and in `encode`, and wakes silent units.
        sparsity_rate: The second update's learning rate, relative to the first's.
            Higher is sparser. `"auto"` is 0.1, less for units that are about to die,
            and up to 3 for the busy ones while over 13.5% of the codes are active.
        dropout: The probability that the decoder finds a unit silent, in training.
        reconstruction_loss: `"squared_error"` or `"cross_entropy"`, summed over
            features and averaged over rows.
        output_activation: `"linear"`, `"sigmoid"` or `"tanh"`. The default is linear
            for squared error and sigmoid for cross-entropy.
        kernel_regularizer: A penalty on the encoder's kernel, as in `Dense`.
        activity_regularizer: A penalty on the codes, averaged over rows.
        encoder_network: A Keras model, such as a convnet, that takes the scaled rows
            to the features that the units read. It is trained with them, in place.
        decoder_network: Likewise, one between the codes and the decoder's last layer.
        scaling: `"global"` centres each feature and divides all by one scale,
            `"feature"` gives each its own, and None leaves the input as it is.
        learning_rate: The rate of the default optimizer, AdamW.
        weight_decay: Its decay on the kernels, which keeps noise out of the filters.
        seed: Makes the initial weights, the order of rows and the noise repeatable.

    Example:

    >>> x = ks.datasets.load("mnist_sample").x_train[:256]
    >>> coder = ks.models.SparseAutoAssociator(64, seed=0)
    >>> history = coder.fit(x, epochs=2, verbose=0)
    >>> coder.encode(x).shape
    (256, 64)
    """

    remedy = "Lower `sparsity_rate`, the threshold, any penalty or the learning rate."

    def __init__(
        self,
        units: int,
        rule: rules.Rule | str | None = "threshold",
        corruption: float = 0.0,
        tied: bool = False,
        *,
        activation: str = "tanh",
        sparsify: str = "target",
        sparsity_rate: float | str = "auto",
        dropout: float = 0.0,
        reconstruction_loss: str = "squared_error",
        output_activation: str | None = None,
        kernel_regularizer: Any = None,
        activity_regularizer: Any = None,
        encoder_network: keras.Model | None = None,
        decoder_network: keras.Model | None = None,
        scaling: str | None = "global",
        learning_rate: float = 5.5e-3,
        weight_decay: float = 1.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            units, scaling=scaling, learning_rate=learning_rate, seed=seed, **kwargs
        )
        self.encoder_network = _steps.network_from(encoder_network, "encoder_network")
        self.decoder_network = _steps.network_from(decoder_network, "decoder_network")
        if tied and (self.encoder_network or self.decoder_network):
            rule = "False with an `encoder_network` or a `decoder_network`"
            raise _validation.refuse("tied", rule, tied)
        self.dropout = _validation.number("dropout", dropout, "[0, 1)")
        self.activation, self.tied = activation_name(activation), bool(tied)
        self.rule = rule = None if rule is None else rules.get(rule)
        if rule is not None:
            rule.check(BOUNDS[self.activation], self.units)
        self.corruption = _validation.number("corruption", corruption, "[0, 1)")
        self.sparsify = _validation.one_of("sparsify", sparsify, ("target", "forward"))
        self.sparsity_rate: Any = sparsity_rate
        if sparsity_rate != "auto":
            self.sparsity_rate = _validation.number(
                "sparsity_rate", sparsity_rate, "[0, inf)"
            )
        self.reconstruction_loss = _validation.one_of(
            "reconstruction_loss",
            reconstruction_loss,
            ("squared_error", "cross_entropy"),
        )
        outputs = ["sigmoid", "tanh"]
        if reconstruction_loss == "squared_error":
            outputs.insert(0, "linear")
        self.output_activation = _validation.one_of(
            "output_activation", output_activation or outputs[0], outputs
        )
        self._chosen_output = output_activation
        self._kernel_penalty = keras.regularizers.get(kernel_regularizer)
        self._code_penalty = keras.regularizers.get(activity_regularizer)
        self.weight_decay = _validation.number("weight_decay", weight_decay, "[0, inf)")
        self.abilities = _training.dense_abilities(self)
        if rule is not None and sparsify == "target":
            self.abilities |= {"scale_sparsity"}

    def make_layers(self) -> tuple[list, list]:
        policy, seed = self.dtype_policy, self.base_seed
        self._noise = MaskingNoise(self.corruption, seed=seed + 2, dtype="float32")
        self._noise.build((None, *self.row_shape))
        if self.dropout:
            self._dropout = MaskingNoise(
                self.dropout, value=self.rest(), seed=seed + 4, dtype=policy
            )
            self._dropout.build((None, self.units))
        if self.rule is not None:
            self._sparsify = Sparsify(
                self.rule, self.activation, seed=seed + 3, dtype=policy
            )
            self._sparsify.build((None, self.units))
        silent = self.rule is not None and self.activation != "relu"
        # An unbounded decoder escapes the rule: it grows until every code can stay
        # under the threshold, and the codes are then dense and tiny.
        max_norm, unbounded = None, self.output_activation == "linear" and not self.tied
        unbounded &= self.decoder_network is None
        if self.can("scale_sparsity") and self.scaling and unbounded:
            max_norm = ATOM_LIMIT * math.sqrt(TOTAL_VARIANCE / self.units)
            # Sigmoid codes span half of what tanh codes do.
            max_norm *= 2 if self.activation == "sigmoid" else 1
        normal = keras.initializers.RandomNormal
        self.projection = keras.layers.Dense(
            self.units,
            self.activation,
            kernel_initializer=normal(0, 0.5 * TOTAL_VARIANCE**-0.5, seed),
            bias_initializer=keras.initializers.Constant(START_BIAS if silent else 0.0),
            kernel_regularizer=self._kernel_penalty,
            activity_regularizer=regularizers.per_row(self._code_penalty),
            dtype=policy,
            name="projection",
        )
        self.readout = Readout(
            math.prod(self.row_shape),
            rest=0.0 if self.decoder_network else self.rest(),
            max_norm=max_norm,
            tied=self.tied,
            kernel_initializer=normal(0, 0.1 * self.units**-0.5, seed + 1),
            source=self.projection if self.tied else None,
            dtype=policy,
            name="readout",
        )
        self._scaler.shared = lambda: [self.projection] * self.tied
        last = [self._sparsify] if self.rule and self.sparsify == "forward" else []
        return [_steps.flatten(), self.projection, *last], [self.readout]

    def start_from(self, rows: _data.Rows) -> None:
        _training.scale_filters_to_network(self, rows)
        if self.readout.max_norm and not self.encoder_network and self._is_untouched():
            self._start_at_rows(rows)
        if self._output.bounds and self.scaling:
            # Start at the mean row, or the codes all saturate to supply it.
            low, high = self._output.bounds
            mean = ops.mean(self.targets(self.sample(rows, 1024)), axis=0)
            share = ops.clip((mean - low) / (high - low), 0.01, 0.99)
            logits = ops.log(share / (1 - share)) / (high - low)
            self.readout.bias.assign(ops.cast(logits, self.readout.bias.dtype))

    def _is_untouched(self) -> bool:
        """Tell whether the user has neither set nor frozen any of the weights."""
        own = self.projection
        starts = [
            own.kernel_initializer,
            own.bias_initializer,
            self.readout.kernel_initializer,
        ]
        return all(
            v.trainable and np.allclose(to_numpy(v), to_numpy(start(v.shape, v.dtype)))
            for v, start in zip(
                [*own.weights, self.readout.kernel], starts, strict=True
            )
        )

    def _start_at_rows(self, rows: _data.Rows) -> None:
        """Tune each unit to a row, and solve for the decoder. It saves most steps."""
        width = max(self.units, math.prod(self.row_shape))
        count = min(START_ROWS, max(256, START_VALUES // width))
        random = np.random.default_rng(self.base_seed)
        x = to_numpy(self.targets(self.sample(rows, count)))
        # Shuffled by their own values, so that a stream starts as its array would.
        x = x[np.argsort(np.sin(x @ random.standard_normal(x.shape[1])))]
        # The noise parts the copies of a row, and keeps a unit from being its alone.
        starts = _algebra.unit(np.resize(x, (self.units, x.shape[1])))
        starts += START_NOISE * _algebra.unit(
            random.standard_normal(starts.shape, "float32")
        )
        filters = _algebra.evening(x[:1024], 1.15, random)(starts).T
        drives = x @ filters
        gains = START_SPREAD / np.maximum(drives.std(axis=0), 0.1)
        drives *= gains
        bias = -np.quantile(drives[-1024:], 1 - MOST_ACTIVE, axis=0)
        self.projection.set_weights([filters * gains, bias])

        codes = to_numpy(self.projection.activation(drives + bias)) - self.rest()
        codes -= (means := codes.mean(axis=0))
        ridge = START_RIDGE * np.sum(codes * codes) / self.units + 1e-6
        atoms = _algebra.ridge_regression(codes, x, ridge).astype("float32")
        atoms = to_numpy(self.readout.kernel.constraint(ops.convert_to_tensor(atoms)))
        self.readout.set_weights([atoms, x.mean(axis=0) - means @ atoms])

    def _reconstruct(self, batch: Batch, training: bool) -> tuple[Tensor, tuple]:
        """Return the loss, penalties included, and the arguments of `log`."""
        seen = self._noise.mask_with(batch.x, self._scaler.low) if training else batch.x
        codes = self.encoder(seen, training=training)
        kept = self._dropout.dropped(codes) if training and self.dropout else codes
        logits = ops.cast(self.readout(self.before_readout(kept, training)), "float32")
        targets = self.targets(batch.target)
        losses = errors = ops.sum(
            ops.square(targets - self._output.activate(logits)), -1
        )
        if self.reconstruction_loss == "cross_entropy":
            # Rescaled to [0, 1], tanh(a) is sigmoid(2a).
            low, high = BOUNDS[self.output_activation]
            shares = (targets - low) / (high - low)
            entropies = ops.binary_crossentropy(shares, logits * (high - low), True)
            losses = ops.sum(entropies, axis=-1)
        loss = ops.mean(losses * batch.weights)
        loss += _training.penalties(self.encoder, self.decoder_network)
        return loss, (loss, errors, codes)

    def distance_to_sparse(self, batch: Batch) -> tuple[Tensor, tuple]:
        """Return the second update's objective, the codes, and its rates by `id`."""
        codes = self.encoder(batch.x, training=True)
        gaps = self._sparsify.squared_gap(codes, training=True)
        rate = self._rates(codes, self._sparsify.dial.factor)
        rates = dict.fromkeys(map(id, self.updated_twice()), ops.mean(rate))
        rates |= dict.fromkeys(map(id, self.projection.weights), rate)
        return ops.mean(ops.sum(gaps, axis=-1) * batch.weights), (codes, rates)

    def _rates(self, codes: Tensor, factor: Tensor) -> Tensor:
        """Return the second update's rate: one for all units, or one each."""
        if self.sparsity_rate != "auto":
            return self.sparsity_rate * factor
        # A `TopK` that keeps more than the usual share has been asked for them.
        most = max(MOST_ACTIVE, getattr(self.rule, "k", FEWEST_ACTIVE) / self.units)
        active = ops.mean(ops.cast(codes > self.firing_level(), "float32"), axis=0)
        (active,) = _backend.batch_mean([active], codes)
        highest = ops.maximum(MOST_FACTOR / ops.maximum(factor, 1.0), 1.0)
        mean = ops.mean(active)
        rise = ops.clip((mean / most) ** STEEPNESS, 1.0, highest)
        # Only the busy units get that, and the quietest are spared, or they would die.
        busy = ops.clip(2 * active / most - 1, 0, 1)
        rest = ops.minimum(active / (QUIET * mean + 1e-9), 1.0)
        return BASE_RATE * factor * (busy * rise + (1 - busy) * rest)

    def train_batch(self, batch: Batch) -> None:
        loss, errors, codes = self.descend(
            lambda: self._reconstruct(batch, True), batch
        )
        if self.updated_twice():
            codes, _ = self.descend(
                lambda: self.distance_to_sparse(batch),
                batch,
                lambda variable, extras: extras[1][id(variable)],
                second=True,
            )
        self.log(batch, loss, errors, codes)
        if self.rule and self.sparsify == "forward":
            # Its batches are too small to tell silence by, so this counts the epoch.
            _training.wake_silent_units(self, self.epoch_firings(), WAKING)

    def test_batch(self, batch: Batch) -> None:
        self.log(batch, *self._reconstruct(batch, training=False)[1])

    def scale_sparsity(self, factor: float) -> None:
        """Multiply `sparsity_rate` by `factor` until a fit ends, without compiling."""
        self.require()
        if self.can("scale_sparsity"):
            self._sparsify.dial.factor.assign(factor)

    def default_optimizer(self, rate: float) -> keras.optimizers.Optimizer:
        # A long memory of the first, huge gradients would stall a short fit.
        return keras.optimizers.AdamW(rate, self.weight_decay, 0.7, 0.95)

    def updated_twice(self) -> list[keras.Variable]:
        return self.encoder.trainable_variables if self.can("scale_sparsity") else []

    def rest(self) -> float:
        return 0.0 if self.rule is None else BOUNDS[self.activation][0]

    def firing_level(self) -> float:
        if self.rule and self.sparsify == "forward" and self.rule.cancels_at_inference:
            return self.rest()
        return (self.rule or rules.Rule()).firing_level(BOUNDS[self.activation])

    def unit_state(self) -> list[keras.Variable]:
        return self._sparsify.unit_state() if self.rule else []

    def shifted(self, change: np.ndarray) -> list[tuple]:
        """Return what to add to which variables, to move the pre-activations."""
        return [(self.projection.bias, change)]

    def settings_for(self, kept: np.ndarray) -> dict[str, Any]:
        return {"units": len(kept), "rule": self.rule and self.rule.within(len(kept))}

    def search_space(self) -> dict[str, Any]:
        space: dict[str, Any] = {"learning_rate": (2e-3, 1.5e-2)}
        if self.can("scale_sparsity"):
            space["sparsity_rate"] = (0.1, 1.0)
        # Noisy data needs the top of each range, or the codes copy the noise.
        return space | {"weight_decay": (0.2, 6.0), "corruption": [0.0, 0.1, 0.2, 0.4]}

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {
            **super().get_config(),
            "units": self.units,
            "rule": serialize(self.rule),
            "corruption": self.corruption,
            "tied": self.tied,
            "activation": self.activation,
            "sparsify": self.sparsify,
            "sparsity_rate": self.sparsity_rate,
            "dropout": self.dropout,
            "weight_decay": self.weight_decay,
            "reconstruction_loss": self.reconstruction_loss,
            "output_activation": self._chosen_output,
            "kernel_regularizer": serialize(self._kernel_penalty),
            "activity_regularizer": serialize(self._code_penalty),
        }
