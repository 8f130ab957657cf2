"""Rules that turn codes into sparse codes by cancelling units.

To cancel a unit is to set it to the lowest value of its activation: -1 for tanh, 0
for sigmoid and ReLU. Units are on the last axis.
"""

import math
from typing import Any, Self

import keras
from keras import ops

from keras_sparse import _backend, _entries, _validation
from keras_sparse._backend import Tensor

__all__ = [
    "BatchTopK",
    "JumpReLU",
    "Rule",
    "Stochastic",
    "Threshold",
    "TopK",
    "Winners",
    "get",
]

Bounds = tuple[float, float]
_TANH: Bounds = (-1.0, 1.0)


class Rule:
    """The base of all rules: a serializable callable from codes to sparse codes.

    A subclass defines `keep`, and `get_config` if it takes arguments. Register it
    with `keras.saving.register_keras_serializable` for models that use it to load.

    Example:

    >>> class AboveRowMean(ks.rules.Rule):
    ...     def keep(self, codes, bounds, seed):
    ...         return codes > keras.ops.mean(codes, axis=-1, keepdims=True)
    >>> np.asarray(AboveRowMean()([[0.25, 0.75]], (0, 1))).tolist()
    [[0.0, 0.75]]
    """

    @property
    def cancels_at_inference(self) -> bool:
        """Whether `infer` is the rule itself, so that each unit is kept or silent."""
        return type(self).infer is Rule.infer

    def __call__(
        self, codes: Tensor, bounds: Bounds = _TANH, seed: Any = None
    ) -> Tensor:
        """Sparsify `codes`, of shape `(..., units)`, whose range is `bounds`."""
        self.check(bounds)
        codes = ops.convert_to_tensor(codes)
        cancelled = ops.cast(bounds[0], codes.dtype)
        return ops.where(self.keep(codes, bounds, seed), codes, cancelled)

    def keep(self, codes: Tensor, bounds: Bounds, seed: Any) -> Tensor:
        """Return which entries survive, as booleans shaped like `codes`."""
        raise NotImplementedError(f"{type(self).__name__} must define `keep`.")

    def infer(self, codes: Tensor, bounds: Bounds) -> Tensor:
        """Sparsify at inference: with no randomness, and each row on its own."""
        return self(codes, bounds)

    def check(self, bounds: Bounds, units: int | None = None) -> None:
        """Raise `ValueError` if the rule cannot work on such codes."""

    def firing_level(self, bounds: Bounds) -> float:
        """Return the value above which a unit counts as active."""
        low, high = bounds
        return low if math.isinf(high) else (low + high) / 2

    def within(self, units: int) -> Self:
        """Return the rule for a coder that is cut down to so many units."""
        return self

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return {}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Make a rule from the result of `get_config`."""
        return cls(**config)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{k}={v!r}" for k, v in self.get_config().items())
        return f"{type(self).__name__}({arguments})"


@keras.saving.register_keras_serializable("keras_sparse")
class Threshold(Rule):
    """Cancels every unit below a threshold.

    Args:
        threshold: A value inside the activation's range; by default its midpoint.
            ReLU has no midpoint, so it needs a value.

    Example:

    >>> np.asarray(ks.rules.Threshold()([[-0.25, 0.5]], (-1, 1))).tolist()
    [[-1.0, 0.5]]
    """

    def __init__(self, threshold: float | None = None) -> None:
        self.threshold = (
            None if threshold is None else _validation.number("threshold", threshold)
        )

    def keep(self, codes: Tensor, bounds: Bounds, seed: Any) -> Tensor:
        return ops.greater_equal(codes, self.firing_level(bounds))

    def check(self, bounds: Bounds, units: int | None = None) -> None:
        if not bounds[0] < self.firing_level(bounds) < bounds[1]:
            rule = (
                f"inside the activation's range {bounds}. With 'relu', which has no "
                "midpoint, use a rule such as Threshold(0.5) or TopK(20)"
            )
            raise _validation.refuse("threshold", rule, self.threshold)

    def firing_level(self, bounds: Bounds) -> float:
        if self.threshold is None:
            return super().firing_level(bounds)
        return self.threshold

    def get_config(self) -> dict[str, Any]:
        return {"threshold": self.threshold}


@keras.saving.register_keras_serializable("keras_sparse")
class TopK(Rule):
    """The size rule: keeps the `k` strongest units of each row, even among ties.

    Args:
        k: The number of units kept.

    Example:

    >>> np.asarray(ks.rules.TopK(1)([[0.25, 0.75, 0.5]], (0, 1))).tolist()
    [[0.0, 0.75, 0.0]]
    """

    def __init__(self, k: int) -> None:
        self.k = _validation.integer("k", k)

    def keep(self, codes: Tensor, bounds: Bounds, seed: Any) -> Tensor:
        self.check(bounds, codes.shape[-1])
        codes = ops.cast(codes, "float32")
        strongest = ops.top_k(codes, self.k)[0]
        weakest = ops.min(strongest, axis=-1, keepdims=True)
        # Saturated units tie, so the places that are left go to the first of them.
        places = ops.sum(ops.cast(ops.equal(strongest, weakest), "int32"), -1, True)
        tied = ops.equal(codes, weakest)
        has_place = ops.cumsum(ops.cast(tied, "int32"), axis=-1) <= places
        return ops.logical_or(codes > weakest, ops.logical_and(tied, has_place))

    def check(self, bounds: Bounds, units: int | None = None) -> None:
        if units is not None and self.k > units:
            raise _validation.refuse("k", f"at most the {units} units", self.k)

    def within(self, units: int) -> Self:
        return type(self).from_config(self.get_config() | {"k": min(self.k, units)})

    def get_config(self) -> dict[str, Any]:
        return {"k": self.k}


@keras.saving.register_keras_serializable("keras_sparse")
class BatchTopK(TopK):
    """Keeps the strongest positive codes of a whole batch, `k` a row on average.

    At inference a row must not depend on others, so a coder or `layers.Sparsify` then
    applies a threshold: the running mean of the weakest code that was kept.

    Args:
        k: The mean number of units kept.

    Example:

    >>> rule = ks.rules.BatchTopK(1)
    >>> np.asarray(rule([[4.0, 3.0], [2.0, 1.0]], (0, np.inf))).tolist()
    [[4.0, 3.0], [0.0, 0.0]]
    """

    def keep(self, codes: Tensor, bounds: Bounds, seed: Any) -> Tensor:
        scores, width = ops.cast(codes, "float32"), codes.shape[-1]
        level = _entries.level(
            ops.reshape(scores, (1, -1)), ops.size(codes) // width * self.k
        )
        return scores > level[0, 0]

    def check(self, bounds: Bounds, units: int | None = None) -> None:
        super().check(bounds, units)
        if bounds[0]:
            rule = f"from 0 for {type(self).__name__}: use 'relu'"
            raise _validation.refuse("bounds", rule, bounds)


@keras.saving.register_keras_serializable("keras_sparse")
class JumpReLU(BatchTopK):
    """Keeps each code that exceeds its unit's own, learned threshold.

    A coder or `layers.Sparsify` holds the thresholds. Their differences learn through
    a straight-through estimator, and their common level is set as in `BatchTopK`, which
    is all that the rule does on its own.

    Args:
        k: The mean number of units kept.

    Example:

    >>> ks.models.SparseAutoencoder(1024, ks.rules.JumpReLU(16)).rule
    JumpReLU(k=16)
    """


@keras.saving.register_keras_serializable("keras_sparse")
class Stochastic(Rule):
    """Cancels a tanh code `y` with probability `(e^(1 - y) - 1) / (e^2 - 1)`.

    Sigmoid codes are first stretched to [-1, 1]; ReLU codes are refused. At
    inference each code is replaced by its expected value, as in dropout.

    Example:

    >>> np.asarray(ks.rules.Stochastic()([[-1.0, 1.0]], (-1, 1), seed=0)).tolist()
    [[-1.0, 1.0]]
    """

    def _survival(self, codes: Tensor, bounds: Bounds) -> Tensor:
        low, high = bounds
        shortfall = 2 * (high - ops.cast(codes, "float32")) / (high - low)
        return 1 - ops.expm1(shortfall) / math.expm1(2)

    def keep(self, codes: Tensor, bounds: Bounds, seed: Any) -> Tensor:
        return _backend.uniform_like(codes, seed) < self._survival(codes, bounds)

    def infer(self, codes: Tensor, bounds: Bounds) -> Tensor:
        survival = ops.cast(self._survival(codes, bounds), codes.dtype)
        return bounds[0] + survival * (codes - bounds[0])

    def check(self, bounds: Bounds, units: int | None = None) -> None:
        if math.isinf(bounds[1]):
            rule = "bounded for the stochastic rule: use 'tanh' or 'sigmoid'"
            raise _validation.refuse("bounds", rule, bounds)


@keras.saving.register_keras_serializable("keras_sparse")
class Winners(Rule):
    """Lets each unit fire at one place of a row, on the few rows where it is strongest.

    Codes are `(rows, units)` or maps `(rows, ..., units)`. Each map keeps its largest
    value, and only in the share `rate` of the batch where that value is highest, as in
    Makhzani and Frey's winner-take-all autoencoder. At inference the rule is off.

    Args:
        rate: The share of a batch's rows that each unit keeps, rounded up.

    Example:

    >>> np.asarray(ks.rules.Winners(0.5)([[0.25, 1.0], [0.5, 0.75]], (0, 1))).tolist()
    [[0.0, 1.0], [0.5, 0.0]]
    """

    def __init__(self, rate: float = 0.1) -> None:
        self.rate = _validation.number("rate", rate, "[0.0001, 1]")

    def locate(self, codes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Find the winners without making a dense mask.

        Returns:
            Their rows, their flat places in those, and whether they did win, which
            only rows on other devices can prevent: each `(units, winners)`. Then each
            unit's weakest winning value, `(units,)`.
        """
        places, units = math.prod(codes.shape[1:-1]), codes.shape[-1]
        maps = ops.reshape(ops.stop_gradient(codes), (-1, places, units))
        peaks = ops.cast(ops.max(maps, axis=1), "float32")
        rivals = _backend.whole_batch(peaks)
        # Whole numbers work on an unknown batch size, and 0.1 * 30 stays 3.
        count = -(-ops.shape(rivals)[0] * round(self.rate * 10_000) // 10_000)
        best, rows = ops.top_k(ops.transpose(rivals), count)
        weakest = best[:, -1]
        if rivals is not peaks:
            own = ops.minimum(count, ops.shape(peaks)[0])
            best, rows = ops.top_k(ops.transpose(peaks), own)
        rows = ops.cast(rows, "int32")
        # Only the winning maps are searched for the place of their peak.
        starts = rows * (places * units) + ops.arange(units, dtype="int32")[:, None]
        entries = starts[..., None] + ops.arange(places, dtype="int32") * units
        winning = ops.cast(_backend.gather(ops.ravel(maps), entries), "float32")
        return rows, ops.argmax(winning, axis=-1), best >= weakest[:, None], weakest

    def keep(self, codes: Tensor, bounds: Bounds, seed: Any) -> Tensor:
        rows, places, won, _ = self.locate(codes)
        size, units = math.prod(codes.shape[1:-1]), codes.shape[-1]
        entries = (rows * size + places) * units + ops.arange(units)[:, None]
        won, entries = ops.ravel(ops.cast(won, "int32")), ops.ravel(entries)
        kept = ops.segment_sum(won, entries, ops.shape(codes)[0] * size * units)
        return ops.reshape(kept, ops.shape(codes)) > 0

    def infer(self, codes: Tensor, bounds: Bounds) -> Tensor:
        return codes

    def get_config(self) -> dict[str, Any]:
        return {"rate": self.rate}


def get(identifier: Rule | str | dict[str, Any]) -> Rule:
    """Return the rule for a name, a serialized rule or a rule.

    Args:
        identifier: `"threshold"`, `"stochastic"`, `"winners"`, a config or a `Rule`.

    Example:

    >>> ks.rules.get("threshold")
    Threshold(threshold=None)
    """
    names = {"threshold": Threshold, "stochastic": Stochastic, "winners": Winners}
    if isinstance(identifier, str) and identifier.lower() in names:
        return names[identifier.lower()]()
    if isinstance(identifier, dict):
        identifier = keras.saving.deserialize_keras_object(identifier)
    if not isinstance(identifier, Rule):
        rule = "'threshold', 'stochastic', 'winners' or a rule such as TopK(20)"
        raise _validation.refuse("rule", rule, identifier)
    return identifier
