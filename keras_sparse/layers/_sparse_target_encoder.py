"""The encoder of the sparse auto-associator, as a layer for any model."""

from typing import Any

import keras
from keras import ops

from keras_sparse import _backend, _validation, metrics, rules
from keras_sparse._backend import Shape, Tensor
from keras_sparse.layers._sparsify import Sparsify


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

    Args:
        units: The number of units.
        rule: A `rules.Rule`, or its name.
        activation: `"tanh"`, `"sigmoid"` or `"relu"`.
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
        rule: rules.Rule | str = "threshold",
        activation: str = "tanh",
        sparsity_weight: float = 0.1,
        *,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("kernel_initializer", keras.initializers.GlorotUniform(seed))
        super().__init__(_validation.integer("units", units), activation, **kwargs)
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

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "rule": keras.saving.serialize_keras_object(self.rule),
            "sparsity_weight": self.sparsity_weight,
            "seed": self.sparsify.seed,
        }
