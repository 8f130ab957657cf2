"""The callback that runs beside every coder's fit."""

import dataclasses
import math
import warnings
from typing import Any

import keras
import numpy as np

from keras_sparse import _data
from keras_sparse._backend import Logs, to_numpy, view

STEPS_BETWEEN_SNAPSHOTS = 128
# Below this many steps, a poor result says nothing about the settings.
STEPS_TO_JUDGE = 200


@dataclasses.dataclass
class Stage:
    """The part of a fit in which one coder learns: all of it, except in a stack."""

    coder: Any
    index: int
    epochs: range
    sample: np.ndarray
    # What to try after a collapse.
    remedy: str


class Supervisor(keras.callbacks.Callback):
    """Tells the data and the decay the epoch, undoes divergence, reports collapse."""

    def __init__(self, rows: _data.Rows) -> None:
        super().__init__()
        self.rows = rows
        self.stage: Any = None
        self.steps_seen = 0

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        # Not in `on_train_begin`, where a later callback may yet restore a backup.
        if self.stage is not self.model.training_stage:
            self._judge_stage()
            self.stage, self.stage_steps = self.model.training_stage, 0
            self.snapshot = [to_numpy(variable) for variable in self._state()]
        # The length of some streams is known only from the previous epoch.
        steps, span = self.params["steps"] or self.steps_seen, self.stage.epochs
        self.model.optimizer.start_epoch(epoch - span.start, len(span), steps)
        self.epoch_start = int(to_numpy(self.model.optimizer.iterations))
        self.rows.epoch, self.snapshot_batch = epoch, 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            self._roll_back()
        if batch - self.snapshot_batch >= STEPS_BETWEEN_SNAPSHOTS:
            self._take_snapshot()
            self.snapshot_batch = batch

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._take_snapshot()
        optimizer, self.logs = self.model.optimizer, logs
        self.steps_seen = int(to_numpy(optimizer.iterations)) - self.epoch_start
        self.stage_steps += self.steps_seen if to_numpy(optimizer.learning_rate) else 0

    def on_train_end(self, logs: Any = None) -> None:
        self._judge_stage()

    def _judge_stage(self) -> None:
        if self.stage is None or self.stage_steps < STEPS_TO_JUDGE:
            return
        dead, unexplained = self.logs["dead_units"], self.logs["unexplained_variance"]
        coder = self.stage.coder
        if dead >= 0.9 * coder.units or unexplained >= 0.95:
            where = "" if coder is self.model else f" in stage {self.stage.index + 1}"
            warnings.warn(
                f"The coder has collapsed{where}: {dead:.0f} of its {coder.units} "
                "units never fire, and the unexplained variance is "
                f"{unexplained:.2f}. {self.stage.remedy}",
                stacklevel=2,
            )

    def _state(self) -> list[keras.Variable]:
        return self.model.variables + self.model.optimizer.variables

    def _take_snapshot(self) -> None:
        values = [view(variable) for variable in self._state()]
        if not all(np.isfinite(value).all() for value in values):
            self._roll_back()
        for kept, value in zip(self.snapshot, values, strict=True):
            kept[...] = value

    def _roll_back(self) -> None:
        for variable, value in zip(self._state(), self.snapshot, strict=True):
            variable.assign(value.copy())
        raise FloatingPointError(
            f"Training diverged in epoch {self.rows.epoch + 1}: the loss or the "
            "weights are no longer finite. The last finite weights were put back. "
            "Lower the learning rate."
        )
