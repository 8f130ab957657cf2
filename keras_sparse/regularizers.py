"""Penalties on the activity of units."""

import math
from typing import Any

import keras
from keras import ops

from keras_sparse import _backend, _validation
from keras_sparse._backend import Tensor

__all__ = ["Selectivity"]


@keras.saving.register_keras_serializable("keras_sparse")
class Selectivity(keras.regularizers.Regularizer):
    """Penalises `weight * KL(rate || mean activity)`, summed over units.

    Use it as the `activity_regularizer` of a layer with outputs in [0, 1], of shape
    `(batch, ..., units)`. Where Keras divides such a penalty by the batch size, the
    value returned is multiplied by it: the loss does not depend on the batch size.

    Args:
        rate: The mean activity that each unit should have.
        weight: The factor on the penalty.

    Example:

    >>> selectivity = ks.regularizers.Selectivity(0.1)
    >>> layer = keras.layers.Dense(64, "sigmoid", activity_regularizer=selectivity)
    >>> abs(float(selectivity(np.eye(10)))) < 1e-4
    True
    """

    def __init__(self, rate: float = 0.05, *, weight: float = 1.0) -> None:
        self.rate = _validation.number("rate", rate, "(0, 1)")
        self.weight = _validation.number("weight", weight, "[0, inf)")
        self._is_averaged = _backend.undocumented.averages_activity()

    def __call__(self, x: Tensor) -> Tensor:
        x, rate = ops.cast(x, "float32"), self.rate
        mean = ops.mean(ops.reshape(x, (-1, x.shape[-1])), axis=0)
        # On one of several devices: the whole batch's value, with this one's gradient.
        mean += ops.stop_gradient(_backend.batch_mean([mean], x)[0] - mean)
        inside = ops.clip(mean, rate / 100, 1 - (1 - rate) / 100)
        divergence = rate * (math.log(rate) - ops.log(inside))
        divergence += (1 - rate) * (math.log1p(-rate) - ops.log1p(-inside))
        # Past the clip, follow the tangent: finite, and still pulling the unit back.
        slope = (1 - rate) / (1 - inside) - rate / inside
        divergence += ops.stop_gradient(slope) * (mean - inside)
        rows = ops.cast(ops.shape(x)[0], "float32") if self._is_averaged else 1.0
        return self.weight * ops.sum(divergence) * rows

    def get_config(self) -> dict[str, Any]:
        return {"rate": self.rate, "weight": self.weight}


@keras.saving.register_keras_serializable("keras_sparse")
class RowMean(keras.regularizers.Regularizer):
    """Averages a penalty on activity over the rows, if Keras itself does not."""

    def __init__(self, penalty: Any) -> None:
        self.penalty = keras.regularizers.get(penalty)
        self._is_averaged = _backend.undocumented.averages_activity()

    def __call__(self, x: Tensor) -> Tensor:
        total = self.penalty(x)
        return (
            total
            if self._is_averaged
            else ops.divide(total, ops.cast(ops.shape(x)[0], total.dtype))
        )

    def get_config(self) -> dict[str, Any]:
        return {"penalty": keras.regularizers.serialize(self.penalty)}


def per_row(penalty: Any) -> Any:
    """Return an `activity_regularizer` whose strength ignores the batch size."""
    is_whole = penalty is None or isinstance(penalty, Selectivity)
    return (
        penalty
        if is_whole or _backend.undocumented.averages_activity()
        else RowMean(penalty)
    )
