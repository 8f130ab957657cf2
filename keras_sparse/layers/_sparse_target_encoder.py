"""The encoder of the sparse auto-associator, as a layer for any model."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _backend, _validation, metrics, rules
from keras_sparse._backend import Shape, Tensor
from keras_sparse.layers._sparsify import BOUNDS, Sparsify, activation_name

# Files hold an index into this: add only to its end.
ACTIVATIONS = ("tanh", "sigmoid", "relu")


class _LayerActivity(metrics.ActiveFraction):
    """Counts that travel with a layer's state: JAX gives `call` no metric's state."""

    @property
    def variables(self) -> list[keras.Variable]:
        return []

    def reset_state(self) -> None:
        self.total.assign(0.0)
        self.rows.assign(0.0)

    def result(self) -> Tensor:
        return super().result() if _backend.is_readable(self.rows) else ops.zeros(())


@keras.saving.register_keras_serializable("keras_sparse")
class SparseTargetEncoder(keras.layers.Dense):
    """A `Dense` layer that is pulled towards a sparsified copy of its own output.

    It adds `sparsity_weight * mean((codes - sparse_target(codes)) ** 2)` to the
    model's loss, with the target held constant, and logs `<name>_active_fraction`
    (on JAX, only when an epoch or an evaluation ends).
    It maps `(batch, ..., features)` to `(batch, ..., units)`.

    With neither `rule` nor `activation` it stands in for `Dense(units, "relu")`.

    Args:
        units: The number of units.
        rule: A `rules.Rule`, or its name. By default `TopK` of a tenth of the units
            for ReLU, and otherwise `"threshold"`.
        activation: `"tanh"`, `"sigmoid"` or `"relu"`. By default ReLU, or the paper's
            tanh if a rule is given.
        sparsity_weight: The factor on the sparsity loss.
        seed: Makes the initial weights and a stochastic rule repeatable.
        **kwargs: Any other argument of `Dense`.

    Example:

    >>> layer = ks.layers.SparseTargetEncoder(8, rule=ks.rules.TopK(2))
    >>> target = layer.sparse_target(layer(np.ones((1, 5))))
    >>> int(np.sum(np.asarray(target) > -1))
    2
    """

    def __init__(
        self,
        units: int,
        rule: rules.Rule | str | None = None,
        activation: str | None = None,
        sparsity_weight: float = 0.1,
        *,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("kernel_initializer", keras.initializers.GlorotUniform(seed))
        unset = rule is None and activation is None
        if activation is None:
            activation = "relu" if unset else "tanh"
        super().__init__(_validation.integer("units", units), activation, **kwargs)
        if rule is None:
            is_relu = activation_name(activation) == "relu"
            rule = rules.TopK(-(-self.units // 10)) if is_relu else "threshold"
        self._unset, self._has_run = unset, False
        self.sparsity_weight = _validation.number(
            "sparsity_weight", sparsity_weight, "[0, inf)"
        )
        self.sparsify = Sparsify(rule, activation, seed=seed, dtype=self.dtype_policy)
        self.rule = self.sparsify.rule
        self.rule.check(self.sparsify.bounds, self.units)
        self.active_fraction = _LayerActivity(
            self.rule.firing_level(self.sparsify.bounds), f"{self.name}_active_fraction"
        )

    @property
    def variables(self) -> list[keras.Variable]:
        counts = self.active_fraction
        return [*super().variables, counts.total, counts.rows]

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.sparsify.build((*input_shape[:-1], self.units))

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        self._has_run = True
        codes = super().call(inputs)
        gap = self.sparsify.squared_gap(codes, training)
        self.add_loss(self.sparsity_weight * self.sparsify.dial.factor * ops.mean(gap))
        self.active_fraction.update_state(ops.stop_gradient(codes))
        return codes

    def sparse_target(self, codes: Tensor) -> Tensor:
        """Return `codes`, of shape `(..., units)`, with the rule applied."""
        return ops.stop_gradient(self.sparsify(codes, training=True))

    def scale_sparsity(self, factor: float) -> None:
        """Multiply `sparsity_weight` by `factor` from now on, without compiling."""
        self.sparsify.dial.factor.assign(factor)

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store["activation"] = np.array(ACTIVATIONS.index(self.sparsify.activation))

    def load_own_variables(self, store: Any) -> None:
        values = {key: store[key] for key in list(store.keys())}
        # Files of 0.1.0 name none, and there no argument meant tanh.
        saved = ACTIVATIONS[int(values.pop("activation", 0))]
        if self._unset and saved != self.sparsify.activation:
            if self._has_run or saved != "tanh":
                # A function that is already compiled would keep the old activation.
                raise ValueError(
                    f"The weights of layer '{self.name}' were trained with {saved}. "
                    f"Make the layer with `activation={saved!r}`."
                )
            self.activation = keras.activations.tanh
            self.rule = self.sparsify.rule = rules.Threshold()
            self.sparsify.activation, self.sparsify.bounds = saved, BOUNDS[saved]
        super().load_own_variables(values)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "rule": keras.saving.serialize_keras_object(self.rule),
            "sparsity_weight": self.sparsity_weight,
            "seed": self.sparsify.seed,
        }
