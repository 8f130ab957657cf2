"""What a fit does: a short list of phases."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_sparse import _data
from keras_sparse._backend import Batch, to_numpy


@dataclasses.dataclass
class Phase:
    """A part of a fit: `passes` of steps over some rows, or one closed-form solve.

    Attributes:
        coder: Whose weights learn.
        rows: What it learns from.
        passes: The epochs of steps.
        solve: In place of steps: sets weights from statistics of the rows.
        restarts: Whether the solve would undo later phases, so that a fit resumed
            past it leaves it out.
        view: Makes a batch of `rows` from one of the fit's input, in training or not.
        after_epoch: What brings up to date whatever follows from the weights.
        index: The coder's place in a stack.
        epochs: The fit's epochs that are this phase's, once it has begun.
    """

    coder: Any
    rows: _data.Rows
    passes: int = 0
    solve: Callable[[_data.Rows], None] | None = None
    restarts: bool = False
    view: Callable[[Batch, bool], Batch] | None = None
    after_epoch: tuple[Callable[[], Any], ...] = ()
    index: int = 0
    epochs: range = range(0)

    @functools.cached_property
    def sample(self) -> np.ndarray:
        """About a thousand of the rows."""
        return self.rows.sample(max(1, min(1024, 2**22 // math.prod(self.rows.shape))))


class Plan:
    """The phases of one fit, laid out over its epochs.

    Args:
        phases: In order. The solves that come before any step run at once.
        cuts: The epochs by which each stage of a stack has stopped early. It is a
            weight, so that a resumed fit finds its phase.
    """

    def __init__(self, phases: list[Phase], cuts: keras.Variable | None) -> None:
        self.phases, self._cuts = list(phases), cuts
        self.stepping = [phase for phase in phases if phase.passes]
        self.epochs = sum(phase.passes for phase in phases)
        # Callbacks are then shown a model that has seen its data.
        while self.phases and not (self.phases[0].passes or self.phases[0].restarts):
            if (phase := self.phases.pop(0)).solve:
                phase.solve(phase.rows)

    def _cut(self, phase: Phase) -> int:
        return 0 if self._cuts is None else int(to_numpy(self._cuts)[phase.index])

    def end(self, phase: Phase, epoch: int) -> None:
        """Record that `phase` is over after `epoch`."""
        if self._cuts is not None:
            cuts = to_numpy(self._cuts)
            cuts[phase.index] = phase.epochs[-1] - epoch
            self._cuts.assign(cuts)

    def turns(self, first: int) -> Iterator[tuple[Phase, range]]:
        """Run the solves, and yield each other phase with its epochs from `first`."""
        over = first >= self.epochs - sum(map(self._cut, self.stepping))
        if self._cuts is not None and (over or not first):
            self._cuts.assign(np.zeros(self._cuts.shape))
        start = 0
        for phase in self.phases:
            if phase.solve and not (phase.restarts and start < first):
                phase.solve(phase.rows)
            if phase.passes:
                phase.epochs = range(start, start + phase.passes)
                if epochs := range(
                    max(start, first), phase.epochs.stop - self._cut(phase)
                ):
                    yield phase, epochs
                start += max(0, phase.passes - self._cut(phase))
