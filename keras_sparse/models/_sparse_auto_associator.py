"""The Sparse Auto-Associator of Rebecchi, Paugam-Moisy and Sebag (2014)."""

import functools
import math
from typing import Any

import keras
from keras import ops

from keras_sparse import _data, _validation, rules
from keras_sparse._backend import Shape, Tensor
from keras_sparse.layers import MaskingNoise
from keras_sparse.layers._readout import Readout
from keras_sparse.layers._sparsify import BOUNDS, Sparsify, activation_name
from keras_sparse.models._dense_coder import TOTAL_VARIANCE, DenseCoder

# Short fits cannot move biases far, so units start out mostly silent.
START_BIAS = -1.0
# The longest that a decoder filter may be, if `units` of them have the input's norm.
ATOM_LIMIT = 0.7


@keras.saving.register_keras_serializable("keras_sparse")
class SparseAutoAssociator(DenseCoder):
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
            before the decoder instead, and in `encode`.
        sparsity_rate: The second update's learning rate, relative to the first's.
            Higher is sparser.
        reconstruction_loss: `"squared_error"` or `"cross_entropy"`, summed over
            features and averaged over rows.
        output_activation: `"linear"`, `"sigmoid"` or `"tanh"`. The default is linear
            for squared error and sigmoid for cross-entropy.
        kernel_regularizer: A penalty on the encoder's kernel, as in `Dense`.
        activity_regularizer: A penalty on the codes, as in `Dense`.
        encoder_network: A Keras model, such as a convnet, that takes the scaled rows
            to the features that the units read. It is trained with them, in place.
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

    _remedy = "Lower `sparsity_rate`, the threshold, any penalty or the learning rate."

    def __init__(
        self,
        units: int,
        rule: rules.Rule | str | None = "threshold",
        corruption: float = 0.0,
        tied: bool = False,
        *,
        activation: str = "tanh",
        sparsify: str = "target",
        sparsity_rate: float = 0.1,
        reconstruction_loss: str = "squared_error",
        output_activation: str | None = None,
        kernel_regularizer: Any = None,
        activity_regularizer: Any = None,
        encoder_network: keras.Model | None = None,
        scaling: str | None = "global",
        learning_rate: float = 4e-3,
        weight_decay: float = 1.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        activation = activation_name(activation)
        bounds = BOUNDS[activation]
        rule = None if rule is None else rules.get(rule)
        level = (rule or rules.Rule()).firing_level(bounds)
        kwargs |= {"learning_rate": learning_rate, "seed": seed}
        super().__init__(units, level, scaling, encoder_network, **kwargs)
        if self.encoder_network is not None and tied:
            raise _validation.refuse("tied", "False with an `encoder_network`", tied)
        if rule is not None:
            rule.check(bounds, self.units)
        self.rule, self.activation, self.tied = rule, activation, bool(tied)
        self.corruption = _validation.number("corruption", corruption, "[0, 1)")
        self.sparsify = _validation.one_of("sparsify", sparsify, ("target", "forward"))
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
        self._rule_in_forward = rule is not None and sparsify == "forward"
        self._has_second_update = rule is not None and sparsify == "target"
        self.weight_decay = _validation.number("weight_decay", weight_decay, "[0, inf)")

    def _default_optimizer(self) -> keras.optimizers.Optimizer:
        return keras.optimizers.AdamW(self.learning_rate, self.weight_decay)

    def build(self, input_shape: Shape) -> None:
        policy = self.dtype_policy
        silent = self.rule is not None and self.activation != "relu"
        # An unbounded decoder escapes the rule: it grows until every code can stay
        # under the threshold, and the codes are then dense and tiny.
        max_norm, unbounded = None, self.output_activation == "linear" and not self.tied
        if self._has_second_update and self.scaling and unbounded:
            max_norm = ATOM_LIMIT * math.sqrt(TOTAL_VARIANCE / self.units)
            # Sigmoid codes span half of what tanh codes do.
            max_norm *= 2 if self.activation == "sigmoid" else 1
        projection = keras.layers.Dense(
            self.units,
            self.activation,
            kernel_initializer=self._initializer(0.5 * TOTAL_VARIANCE**-0.5, 0),
            bias_initializer=keras.initializers.Constant(START_BIAS if silent else 0.0),
            kernel_regularizer=self._kernel_penalty,
            activity_regularizer=self._code_penalty,
            dtype=policy,
            name="projection",
        )
        readout = Readout(
            math.prod(input_shape[1:]),
            rest=0.0 if self.rule is None else BOUNDS[self.activation][0],
            max_norm=max_norm,
            tied=self.tied,
            kernel_initializer=self._initializer(0.1 * self.units**-0.5, 1),
            dtype=policy,
            name="readout",
        )
        self._noise = MaskingNoise(
            self.corruption, seed=self._base_seed + 2, dtype="float32"
        )
        self._noise.build(input_shape)
        if self.rule is not None:
            self._sparsify = Sparsify(
                self.rule, self.activation, seed=self._base_seed + 3, dtype=policy
            )
            self._sparsify.build((None, self.units))
        code_layers = [self._sparsify] if self._rule_in_forward else []
        self._assemble(
            input_shape, projection, code_layers, readout, self.output_activation
        )

    def _start_from(self, rows: _data.Rows) -> None:
        super()._start_from(rows)
        if self._output.bounds and self.scaling:
            # Start at the mean row, or the codes all saturate to supply it.
            low, high = self._output.bounds
            sample = rows.sample(1024).reshape(-1, *self.row_shape)
            mean = ops.mean(self._output.targets(sample), axis=0)
            share = ops.clip((mean - low) / (high - low), 0.01, 0.99)
            self._readout.bias.assign(ops.log(share / (1 - share)) / (high - low))

    def _reconstruct(
        self, x: Tensor, weights: Tensor, training: bool
    ) -> tuple[Tensor, tuple]:
        """Return the loss, penalties included, and the arguments of `_track`."""
        seen = self._noise.mask_with(x, self._scaler.low) if training else x
        codes = self.encoder(seen, training=training)
        logits = ops.cast(self._readout(codes), "float32")
        targets = self._output.targets(x)
        losses = errors = ops.sum(
            ops.square(targets - self._output.activate(logits)), -1
        )
        if self.reconstruction_loss == "cross_entropy":
            # Rescaled to [0, 1], tanh(a) is sigmoid(2a).
            low, high = BOUNDS[self.output_activation]
            shares = (targets - low) / (high - low)
            entropies = ops.binary_crossentropy(shares, logits * (high - low), True)
            losses = ops.sum(entropies, axis=-1)
        penalties = [ops.cast(value, "float32") for value in self.encoder.losses]
        loss = ops.mean(losses * weights) + sum(penalties)
        return loss, (loss, targets, errors, codes)

    def _distance_to_sparse(self, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        codes = self.encoder(x, training=True)
        gaps = self._sparsify.squared_gap(codes, training=True)
        return ops.mean(ops.sum(gaps, axis=-1) * weights), codes

    def _updated_twice(self) -> list[keras.Variable]:
        return self.encoder.trainable_variables if self._has_second_update else []

    def _sparsity_step(self) -> Tensor:
        return self.sparsity_rate * self._sparsify.dial.factor

    def scale_sparsity(self, factor: float) -> None:
        """Multiply `sparsity_rate` by `factor` until a fit ends, without compiling."""
        self._require_built()
        if self._has_second_update:
            self._sparsify.dial.factor.assign(factor)

    def _end_fit(self) -> None:
        super()._end_fit()
        # Also after an interrupt, which a schedule's `on_train_end` would miss.
        self.scale_sparsity(1.0)

    def _train_batch(self, x: Tensor, weights: Tensor) -> None:
        loss, targets, errors, codes = self._descend(
            lambda: self._reconstruct(x, weights, training=True),
            weights,
            self._learned(),
        )
        if variables := self._updated_twice():
            codes = self._descend(
                lambda: self._distance_to_sparse(x, weights),
                weights,
                variables,
                self._sparsity_step(),
                second=True,
            )
        self._track(weights, loss, targets, errors, codes)

    def _test_batch(self, x: Tensor, weights: Tensor) -> None:
        self._track(weights, *self._reconstruct(x, weights, training=False)[1])

    def _activation(self) -> tuple[str, float, float]:
        return self.activation, 1.0, 0.0

    def _inference_rule(self) -> Any:
        if not self._rule_in_forward:
            return None
        return functools.partial(
            self._sparsify.rule.infer, bounds=self._sparsify.bounds
        )

    def _unit_state(self) -> list[keras.Variable]:
        return [] if self.tied else [self._readout.kernel]

    def _config_for(self, units: int) -> dict[str, Any]:
        config = super()._config_for(units)
        if isinstance(self.rule, rules.TopK):
            config["rule"] = rules.TopK(min(self.rule.k, units))
        return config

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {
            **super().get_config(),
            "rule": serialize(self.rule),
            "corruption": self.corruption,
            "tied": self.tied,
            "activation": self.activation,
            "sparsify": self.sparsify,
            "sparsity_rate": self.sparsity_rate,
            "weight_decay": self.weight_decay,
            "reconstruction_loss": self.reconstruction_loss,
            "output_activation": self._chosen_output,
            "kernel_regularizer": serialize(self._kernel_penalty),
            "activity_regularizer": serialize(self._code_penalty),
        }
