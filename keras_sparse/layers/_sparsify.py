"""A rule bound to an activation and a random stream."""

import math
from types import SimpleNamespace
from typing import Any

import keras
from keras import ops

from keras_sparse import _steps, _validation, rules
from keras_sparse._backend import Tensor
from keras_sparse.layers._seeded import SeededLayer

BOUNDS = {"tanh": (-1.0, 1.0), "sigmoid": (0.0, 1.0), "relu": (0.0, math.inf)}


def activation_name(activation: Any) -> str:
    """Return the name of one of the activations whose range is known."""
    name = getattr(activation, "__name__", activation)
    return _validation.one_of("activation", name, BOUNDS)


@keras.saving.register_keras_serializable("keras_sparse")
class Sparsify(SeededLayer):
    """Applies a rule to the codes of an activation."""

    def __init__(self, rule: Any, activation: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rule = rules.get(rule)
        self.activation = activation_name(activation)
        self.bounds = BOUNDS[self.activation]
        # Boxed, to be state that a compiled step reads but not a weight that is saved.
        self.dial = SimpleNamespace(
            factor=keras.Variable(1.0, trainable=False, autocast=False, name="factor")
        )

    @property
    def variables(self) -> list[keras.Variable]:
        return [*super().variables, self.dial.factor]

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if training:
            return self.rule(inputs, self.bounds, self.seed_generator)
        return self.rule.infer(inputs, self.bounds)

    def squared_gap(self, codes: Tensor, training: bool) -> Tensor:
        """Return each entry's squared distance from its sparse target, held fixed."""
        target = ops.stop_gradient(self(codes, training=training))
        return ops.square(ops.cast(codes, "float32") - ops.cast(target, "float32"))

    def extend_steps(self, steps: list) -> None:
        steps.append(_steps.Sparsify(self.rule, self.bounds))

    def get_config(self) -> dict[str, Any]:
        rule = keras.saving.serialize_keras_object(self.rule)
        return {**super().get_config(), "rule": rule, "activation": self.activation}
