"""A rule bound to an activation and a random stream."""

import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import keras
from keras import ops

from keras_sparse import _backend, _entries, _steps, _validation, rules
from keras_sparse._backend import Shape, Tensor
from keras_sparse._entries import Entries
from keras_sparse.layers._seeded import SeededLayer

BOUNDS = {"tanh": (-1.0, 1.0), "sigmoid": (0.0, 1.0), "relu": (0.0, math.inf)}
# The share of each batch in the running level.
RUNNING_RATE = 0.1
# A JumpReLU looks at this many times the codes that it keeps, to learn from the rest.
NEAR_MISSES = 1.25


def activation_name(activation: Any) -> str:
    """Return the name of one of the activations whose range is known."""
    name = getattr(activation, "__name__", activation)
    return _validation.one_of("activation", name, BOUNDS)


@keras.saving.register_keras_serializable("keras_sparse")
class Sparsify(SeededLayer):
    """Applies a rule to the last axis. The units that it cancels are exactly zero.

    Gradients reach only the units that are kept. With `BatchTopK` or `JumpReLU` the
    layer holds thresholds, which it sets in training and applies at inference.

    Args:
        rule: A `rules.Rule` or its name.
        activation: What made the input: `"relu"`, `"sigmoid"` or `"tanh"`. The layer
            does not apply it. After tanh, a cancelled unit is -1.

    Example:

    >>> layer = ks.layers.Sparsify(ks.rules.TopK(1))
    >>> np.asarray(layer(np.array([[1.0, 3.0]]))).tolist()
    [[0.0, 3.0]]
    """

    def __init__(self, rule: Any, activation: str = "relu", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rule: Any = rules.get(rule)
        self.activation = activation_name(activation)
        self.bounds = BOUNDS[self.activation]
        self._has_level = isinstance(self.rule, rules.BatchTopK)
        self._has_offsets = isinstance(self.rule, rules.JumpReLU)
        self.supports_masking = True
        # Boxed, to be state that a compiled step reads but not a weight that is saved.
        self.dial = SimpleNamespace(
            factor=keras.Variable(1.0, trainable=False, autocast=False, name="factor")
        )

    @property
    def variables(self) -> list[keras.Variable]:
        return [*super().variables, self.dial.factor]

    def build(self, input_shape: Shape) -> None:
        self.rule.check(self.bounds, input_shape[-1])
        options = {"initializer": "zeros", "dtype": "float32", "autocast": False}
        if self._has_level:
            self.level = self.add_weight((), trainable=False, name="level", **options)
        if self._has_offsets:
            self.offsets = self.add_weight(input_shape[-1:], name="offsets", **options)

    def thresholds(self) -> Tensor:
        """Return what a code must exceed at inference: one for all, or one each."""
        return ops.relu(self.level + self.offsets if self._has_offsets else self.level)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        is_listed = type(self.rule) is rules.TopK and not self.bounds[0]
        if not (self._has_level or is_listed):
            if training:
                return self.rule(inputs, self.bounds, self.seed_generator)
            return self.rule.infer(inputs, self.bounds)
        width = inputs.shape[-1]
        rows = ops.reshape(ops.cast(inputs, "float32"), (-1, width))
        if is_listed:
            rows = _entries.top_k(rows, self.rule.k).dense(ops.shape(rows)[0], width)
        elif training and self.trainable:
            kept = self.entries(rows, functools.partial(Entries.picked, codes=rows))
            rows = kept.dense(ops.shape(rows)[0], width)
        else:
            rows = ops.where(rows > self.thresholds(), rows, 0)
        return ops.cast(ops.reshape(rows, ops.shape(inputs)), inputs.dtype)

    def entries(self, codes: Tensor, values_at: Callable[[Entries], Tensor]) -> Entries:
        """As `call` in training, for a rule with a `k`, without any dense result.

        Args:
            codes: `(rows, units)`. No gradient goes through these.
            values_at: Gives the codes at some places, and takes their gradient.
        """
        scores, k = ops.stop_gradient(codes), self.rule.k
        if not self._has_level:
            found = _entries.largest(scores, k, in_each_row=True)
            return found._replace(
                values=ops.where(found.values > 0, values_at(found), 0)
            )
        if self._has_offsets:
            scores = ops.stop_gradient(scores - self.offsets)
        rivals = _backend.whole_batch(scores)
        searched = math.ceil(k * NEAR_MISSES) if self._has_offsets else k
        found = _entries.largest(rivals, searched, in_each_row=False)
        is_found = found.values > 0
        level = ops.min(ops.where(is_found, found.values, ops.max(found.values)))
        gates = ops.cast(is_found, "float32")
        if self._has_offsets:
            level, gates = self._jumps(found, level, k * ops.shape(rivals)[0])
        if self.trainable:
            rate = ops.where(self.level > 0, RUNNING_RATE, 1.0)
            self.level.assign_add(rate * (level - self.level))
        if rivals is not scores:
            numbers = _backend.own_rows(
                ops.arange(ops.shape(rivals)[0], dtype="int32"), scores
            )
            rows = ops.clip(found.rows, numbers[0], numbers[-1])
            gates = ops.where(rows == found.rows, gates, 0)
            found = found._replace(rows=rows - numbers[0])
        return found._replace(values=gates * ops.relu(values_at(found)))

    def _jumps(self, found: Entries, lowest: Tensor, count: Tensor) -> tuple:
        """Return the level for `count` entries, and gates with a slope around it."""
        level = _entries.level(found.values[None], count)[0, 0]
        width = 2 * (level - lowest)
        is_near = ops.logical_and(found.values > 0, found.values < lowest + width)
        near, own = (
            ops.cast(is_near, "float32"),
            _backend.gather(self.offsets.value, found.units),
        )
        # If all thresholds fell, the level would rise: only their differences count.
        usual = ops.sum(near * own) / ops.maximum(ops.sum(near), 1)
        slopes = near * (usual - own) / ops.maximum(width, 1e-6)
        return level, _backend.with_value(
            ops.cast(found.values > level, "float32"), slopes
        )

    def unit_state(self) -> list[keras.Variable]:
        """Return the variables that have an entry for each unit."""
        return [self.offsets] if self._has_offsets else []

    def squared_gap(self, codes: Tensor, training: bool) -> Tensor:
        """Return each entry's squared distance from its sparse target, held fixed."""
        target = ops.stop_gradient(self(codes, training=training))
        return ops.square(ops.cast(codes, "float32") - ops.cast(target, "float32"))

    def extend_steps(self, steps: list) -> None:
        if self._has_level:
            steps.append(_steps.Gate(_backend.to_numpy(self.thresholds())))
        else:
            steps.append(_steps.Sparsify(self.rule, self.bounds))

    def get_config(self) -> dict[str, Any]:
        rule = keras.saving.serialize_keras_object(self.rule)
        return {**super().get_config(), "rule": rule, "activation": self.activation}
