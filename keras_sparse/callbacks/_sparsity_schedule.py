"""Sets how hard codes are pushed to be sparse, by stage and by epoch."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from keras_sparse import _validation
from keras_sparse._backend import Logs
from keras_sparse.callbacks._freeze_layers import _all_layers
from keras_sparse.layers import SparseTargetEncoder
from keras_sparse.models import Coder


class SparsitySchedule(keras.callbacks.Callback):
    """Multiplies the strength of the sparsity step by a factor, set each epoch.

    It acts on the `sparsity_rate` of a `SparseAutoAssociator`, alone or in a stack,
    and on the `sparsity_weight` of each `SparseTargetEncoder` in any other model.
    The logs gain `sparsity_factor`, and the factor is 1 again after the fit.

    Args:
        over_time: The factors from a stage's first epoch to its last, evenly spaced
            and joined by straight lines. Or a function of the stage's epoch, from 0.
        per_stage: A further factor for each stage of a stack, in place of the stack's
            own: 1, and then `upper_sparsity`.

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> coder = ks.models.SparseAutoAssociator(16)
    >>> ramp = ks.callbacks.SparsitySchedule([0, 2])
    >>> coder.fit(x, epochs=3, callbacks=[ramp], verbose=0).history["sparsity_factor"]
    [0.0, 1.0, 2.0]
    """

    def __init__(
        self,
        over_time: Sequence[float] | Callable[[int], float] = (1.0,),
        *,
        per_stage: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.over_time = (
            over_time if callable(over_time) else _factors("over_time", over_time)
        )
        self.per_stage = None if per_stage is None else _factors("per_stage", per_stage)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        stages = self.model.stages if isinstance(self.model, Coder) else [self.model]
        self._factor = 1.0
        self._targets = [_scalable(stage) for stage in stages]
        if not any(self._targets):
            raise ValueError(
                "SparsitySchedule needs a SparseTargetEncoder, or a "
                "SparseAutoAssociator with a rule and sparsify='target'."
            )
        if self.per_stage and len(self.per_stage) != len(stages):
            rule = f"{len(stages)} numbers: one per stage"
            raise _validation.refuse("per_stage", rule, self.per_stage)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        stage = getattr(self.model, "training_stage", None)
        index = stage.index if stage else 0
        epochs = stage.epochs if stage else range(self.params["epochs"])
        if index == len(self._targets):
            # End to end, every stage keeps the factor that it ended on.
            return
        if callable(self.over_time):
            factor = self.over_time(epoch - epochs.start)
        else:
            knots = np.linspace(epochs[0], epochs[-1], len(self.over_time))
            factor = np.interp(epoch, knots, self.over_time)
        self._factor = _validation.number("factor", factor, "[0, inf)")
        if self.per_stage:
            self._factor *= self.per_stage[index]
        elif index:
            self._factor *= self.model.sparsity_factor(index)
        for target in self._targets[index]:
            target.scale_sparsity(self._factor)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if logs is not None:
            logs["sparsity_factor"] = self._factor

    def on_train_end(self, logs: Logs | None = None) -> None:
        for target in keras.tree.flatten(self._targets):
            target.scale_sparsity(1.0)


def _factors(name: str, values: Any) -> list[float]:
    if np.ndim(values) != 1 or not len(values):
        raise _validation.refuse(name, "a list of one or more factors", values)
    return [_validation.number(name, value, "[0, inf)") for value in values]


def _scalable(model: keras.Model) -> list[Any]:
    if isinstance(model, Coder) and model.can("scale_sparsity"):
        return [model]
    return [x for x in _all_layers(model) if isinstance(x, SparseTargetEncoder)]
