"""Undoes divergence, and reports collapse."""

import math
import warnings
from typing import IO

import numpy as np

from keras_sparse._backend import to_numpy, view
from keras_sparse._training._plan import Phase

STEPS_BETWEEN_SNAPSHOTS = 128
# Below this many steps, a poor result says nothing about the settings.
STEPS_TO_JUDGE = 200


class Guard:
    """Watches one phase of a fit, and keeps its last finite state in `snapshot`."""

    def __init__(self, phase: Phase, snapshot: IO[bytes]) -> None:
        self.phase, self.coder, self.steps, self.unsaved = phase, phase.coder, 0, 0
        self.where = f" in stage {phase.index + 1}" if phase.view else ""
        self.state = self.coder.variables + self.coder.optimizer.variables
        self.snapshot = snapshot
        self._keep([view(variable) for variable in self.state])

    def _keep(self, values: list[np.ndarray]) -> None:
        self.snapshot.seek(0)
        for value in values:
            self.snapshot.write(np.ravel(value).view("uint8").data)

    def check(self, loss: float, steps: int, epoch: int) -> None:
        """Take note of some steps, or with none, of the end of an epoch."""
        self.unsaved += steps
        is_finite = math.isfinite(loss)
        if is_finite and steps and self.unsaved < STEPS_BETWEEN_SNAPSHOTS:
            return
        values = [view(variable) for variable in self.state]
        if not (is_finite and all(np.isfinite(value).all() for value in values)):
            self.snapshot.seek(0)
            for variable, now in zip(self.state, values, strict=True):
                kept = np.frombuffer(self.snapshot.read(now.nbytes), now.dtype)
                variable.assign(kept.reshape(now.shape).copy())
            raise FloatingPointError(
                f"Training diverged in epoch {epoch + 1}: the loss or the weights are "
                "no longer finite. The last finite weights were put back. Lower the "
                "learning rate."
            )
        self._keep(values)
        self.steps += self.unsaved if self.coder.learning_rate else 0
        self.unsaved = 0

    def judge(self, logs: dict[str, float]) -> None:
        """Warn if the phase ended, with these logs, on no useful code."""
        dead, unexplained = logs["dead_units"], logs["unexplained_variance"]
        units = self.coder.units
        if self.steps < STEPS_TO_JUDGE:
            return
        if dead >= 0.9 * units or (unexplained >= 0.95 and self._misses_usual_rows()):
            warnings.warn(
                f"The coder has collapsed{self.where}: {dead:.0f} of its {units} units "
                f"never fire, and the unexplained variance is {unexplained:.2f}. "
                f"{self.coder.remedy}",
                stacklevel=5,
            )

    def _misses_usual_rows(self) -> bool:
        # A few huge rows can hold nearly all the variance, and be all that is missed.
        x = self.phase.sample.reshape(-1, *self.coder.row_shape)
        rows, output = (to_numpy(self.coder.targets(v)) for v in (x, self.coder(x)))
        misses = (
            np.median(np.sum((rows - v) ** 2, -1)) for v in (output, rows.mean(0))
        )
        return bool(next(misses) >= 0.9 * next(misses))
