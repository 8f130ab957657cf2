"""Metrics of sparse codes. Each streams, and is exact over the epoch.

Units or features are on the last axis and every other axis counts as rows, so that
`(4, 5, 8)` and `(20, 8)` give the same result.
"""

from typing import Any

import keras
from keras import ops

from keras_sparse import _validation
from keras_sparse._backend import Tensor

__all__ = ["ActiveFraction", "DeadUnits", "UnexplainedVariance"]


def _rows(values: Tensor, sample_weight: Tensor | None) -> tuple[Tensor, Tensor]:
    """Flatten to float32 `(rows, width)`, with weights of shape `(rows, 1)`."""
    values = ops.cast(values, "float32")
    weights = ops.ones_like(values[..., :1])
    if sample_weight is not None:
        given = ops.cast(sample_weight, "float32")
        for _ in range(len(weights.shape) - len(given.shape)):
            given = given[..., None]
        weights = weights * given
    return ops.reshape(values, (-1, values.shape[-1])), ops.reshape(weights, (-1, 1))


class _Activity(keras.metrics.Metric):
    """The base of the metrics that count units above a threshold."""

    def __init__(self, threshold: float, name: str, dtype: str | None) -> None:
        super().__init__(name=name, dtype="float32")
        self.threshold = _validation.number("threshold", threshold)

    def update_state(
        self, y_true: Tensor, y_pred: Tensor = None, sample_weight: Tensor = None
    ) -> None:
        """Count the codes in `y_pred`, or in the only argument."""
        codes, weights = _rows(y_true if y_pred is None else y_pred, sample_weight)
        self.add_firings(ops.cast(codes > self.threshold, "float32") * weights, weights)

    def add_firings(self, firing: Tensor, weights: Tensor) -> None:
        """Update from weighted firings `(any, units)`, and their rows' weights."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "threshold": self.threshold}


@keras.saving.register_keras_serializable("keras_sparse")
class ActiveFraction(_Activity):
    """The share of the entries of codes `(..., units)` that exceed a threshold.

    Args:
        threshold: The value above which a unit is active.
        name: The name in the logs.
        dtype: Accepted as in Keras; the sums are always float32.

    Example:

    >>> float(ks.metrics.ActiveFraction()(np.eye(4)))
    0.25
    """

    def __init__(
        self,
        threshold: float = 0.0,
        name: str = "active_fraction",
        dtype: str | None = None,
    ) -> None:
        super().__init__(threshold, name, dtype)
        self.total = self.add_variable((), "zeros", name="total")
        self.rows = self.add_variable((), "zeros", name="rows")

    def add_firings(self, firing: Tensor, weights: Tensor) -> None:
        self.total.assign_add(ops.sum(firing) / firing.shape[-1])
        self.rows.assign_add(ops.sum(weights))

    def result(self) -> Tensor:
        return ops.divide_no_nan(self.total, self.rows)


@keras.saving.register_keras_serializable("keras_sparse")
class DeadUnits(_Activity):
    """The number of units of codes `(..., units)` that never exceeded a threshold.

    Its variable `firings`, of shape `(units,)`, says how often each unit did.

    Args:
        threshold: The value above which a unit is active.
        name: The name in the logs.
        dtype: Accepted as in Keras; the sums are always float32.

    Example:

    >>> float(ks.metrics.DeadUnits()(np.eye(3, 5)))
    2.0
    """

    def __init__(
        self, threshold: float = 0.0, name: str = "dead_units", dtype: str | None = None
    ) -> None:
        super().__init__(threshold, name, dtype)
        self.firings: Any = None

    def build(self, units: int) -> None:
        """Make the counts; the first update does this if nothing else has."""
        if self.firings is None:
            self.firings = self.add_variable((units,), "zeros", name="firings")

    def add_firings(self, firing: Tensor, weights: Tensor) -> None:
        self.build(firing.shape[-1])
        self.firings.assign_add(ops.sum(firing, axis=0))

    def result(self) -> Tensor:
        if self.firings is None:
            return ops.zeros(())
        return ops.sum(ops.cast(ops.equal(self.firings, 0), "float32"))


@keras.saving.register_keras_serializable("keras_sparse")
class UnexplainedVariance(keras.metrics.Metric):
    """Squared error over the squared distance of `y_true` from its column means.

    It is 0 for a perfect reconstruction and 1 for the mean row. Both arguments have
    shape `(..., features)`; flatten images to compare with the mean image.

    Args:
        name: The name in the logs.
        dtype: Accepted as in Keras; the sums are always float32.

    Example:

    >>> float(ks.metrics.UnexplainedVariance()([[0.0], [2.0]], [[1.0], [1.0]]))
    1.0
    """

    def __init__(
        self, name: str = "unexplained_variance", dtype: str | None = None
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self.error = self.add_variable((), "zeros", name="error")
        self.spread = self.add_variable((), "zeros", name="spread")
        self.rows = self.add_variable((), "zeros", name="rows")
        self.origin: Any = None

    def build(self, features: int) -> None:
        """Make the column means; the first update does this if nothing else has."""
        if self.origin is None:
            self.origin = self.add_variable((features,), "zeros", name="origin")
            self.mean = self.add_variable((features,), "zeros", name="mean")

    def update_state(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> None:
        misses = ops.cast(y_true, "float32") - ops.cast(y_pred, "float32")
        self.add_errors(y_true, ops.sum(misses * misses, axis=-1), sample_weight)

    def add_errors(
        self, y_true: Tensor, errors: Tensor, sample_weight: Tensor = None
    ) -> None:
        """Update from each row's summed squared error, where that is known already."""
        values, weights = _rows(y_true, sample_weight)
        self.build(values.shape[-1])
        self.error.assign_add(ops.sum(ops.reshape(errors, (-1, 1)) * weights))

        # Measuring from the first row keeps float32 exact on data far from zero.
        origin = ops.where(ops.equal(self.rows, 0), values[0], self.origin.value)
        deviations = values - origin - self.mean
        rows = self.rows + ops.sum(weights)
        shift = ops.divide_no_nan(ops.sum(deviations * weights, axis=0), rows)
        self.spread.assign_add(ops.sum(weights * deviations * (deviations - shift)))
        self.origin.assign(origin)
        self.mean.assign_add(shift)
        self.rows.assign(rows)

    def result(self) -> Tensor:
        # Constant data has no variance to explain: any error there counts as 1.
        no_spread = ops.cast(ops.greater(self.error, 0), "float32")
        ratio = ops.divide_no_nan(self.error, self.spread)
        return ops.where(ops.equal(self.spread, 0), no_spread, ratio)
