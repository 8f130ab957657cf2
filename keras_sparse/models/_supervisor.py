"""The callback that runs beside every coder's fit."""

import math
import warnings
from typing import Any

import keras
import numpy as np

from keras_sparse import _data
from keras_sparse._backend import Logs, to_numpy

STEPS_BETWEEN_SNAPSHOTS = 128
# Below this many steps, a poor result says nothing about the settings.
STEPS_TO_JUDGE = 200


class Supervisor(keras.callbacks.Callback):
    """Tells the data and the decay the epoch, undoes divergence, reports collapse."""

    def __init__(self, rows: _data.Rows, remedy: str) -> None:
        super().__init__()
        self.rows, self.remedy = rows, remedy
        self.first_step: int | None = None
        self.epoch_start = 0

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        step = int(to_numpy(self.model.optimizer.iterations))
        # Not in `on_train_begin`, where a later callback may yet restore a backup.
        if self.first_step is None:
            self.first_step = self.epoch_start = step
            self.snapshot = [to_numpy(variable) for variable in self._state()]
        # The length of some streams is known only from the previous epoch.
        steps = self.params["steps"] or step - self.epoch_start
        self.model.optimizer.start_epoch(epoch, self.params["epochs"], steps)
        self.rows.epoch, self.epoch_start, self.snapshot_batch = epoch, step, 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            self._roll_back()
        if batch - self.snapshot_batch >= STEPS_BETWEEN_SNAPSHOTS:
            self._take_snapshot()
            self.snapshot_batch = batch

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._take_snapshot()

    def on_train_end(self, logs: Any = None) -> None:
        optimizer = self.model.optimizer
        if self.first_step is None or not to_numpy(optimizer.learning_rate):
            return
        if to_numpy(optimizer.iterations) - self.first_step < STEPS_TO_JUDGE:
            return
        dead, unexplained = logs["dead_units"], logs["unexplained_variance"]
        if dead >= 0.9 * self.model.units or unexplained >= 0.95:
            warnings.warn(
                f"The coder has collapsed: {dead:.0f} of its {self.model.units} units "
                f"never fire, and the unexplained variance is {unexplained:.2f}. "
                + self.remedy,
                stacklevel=2,
            )

    def _state(self) -> list[keras.Variable]:
        return self.model.variables + self.model.optimizer.variables

    def _take_snapshot(self) -> None:
        values = [to_numpy(variable) for variable in self._state()]
        if not all(np.isfinite(value).all() for value in values):
            self._roll_back()
        self.snapshot = values

    def _roll_back(self) -> None:
        for variable, value in zip(self._state(), self.snapshot, strict=True):
            variable.assign(value)
        raise FloatingPointError(
            f"Training diverged in epoch {self.rows.epoch + 1}: the loss or the "
            "weights are no longer finite. The last finite weights were put back. "
            "Lower the learning rate."
        )
