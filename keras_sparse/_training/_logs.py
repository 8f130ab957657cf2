"""What a coder measures, and the bar that shows it."""

import math
import time
from typing import Any

import keras
from keras import ops

from keras_sparse import _backend, metrics
from keras_sparse._backend import Tensor

BAR_WIDTH, SECONDS_BETWEEN_BARS = 20, 0.05
COUNTS = ("dead_units", "revived_units")


class Tracker:
    """A coder's metrics, over all devices."""

    def __init__(self, units: int, features: int) -> None:
        self.loss = keras.metrics.Mean(name="loss", dtype="float32")
        self.unexplained = metrics.UnexplainedVariance()
        self.active, self.dead = metrics.ActiveFraction(), metrics.DeadUnits()
        self.unexplained.build(features)
        self.dead.build(units)
        self.metrics = [self.loss, self.unexplained, self.active, self.dead]

    def update(self, loss: Tensor, weights: Tensor, *parts: Tensor) -> None:
        """Add a batch, with its targets, squared errors and each unit's firings."""
        (loss,) = _backend.batch_mean([ops.stop_gradient(loss)], weights)
        weights, targets, errors, firings = (
            _backend.whole_batch(ops.stop_gradient(v)) for v in (weights, *parts)
        )
        # Weighted by rows, so that a short last batch counts for no more than it is.
        self.loss.update_state(loss, ops.sum(ops.ones_like(weights)))
        self.unexplained.add_errors(targets, errors, weights)
        self.active.add_firings(firings, weights)
        self.dead.add_firings(firings, weights)


def _shown(name: str, value: Any) -> str:
    if name in COUNTS:
        return f"{value:.0f}"
    if not isinstance(value, float):
        return str(value)
    return f"{value:.4f}" if abs(value) > 1e-3 or not value else f"{value:.4e}"


class Progress:
    """One pass's bar. Keras's own would show every count as a fraction."""

    def __init__(self, steps: int | None, verbose: Any, heading: str = "") -> None:
        self.steps, self.verbose = steps, 1 if verbose == "auto" else verbose
        self.start, self.last, self.width = time.perf_counter(), -math.inf, 0
        if verbose and heading:
            print(heading, flush=True)

    def show(self, done: int, logs: dict[str, Any], final: bool = False) -> None:
        """Draw the bar after `done` steps, unless it has only just been drawn."""
        now = time.perf_counter()
        is_due = self.verbose == 1 and now - self.last > SECONDS_BETWEEN_BARS
        if not (self.verbose and (final or is_due)):
            return
        total = done if final and not self.steps else self.steps
        filled = BAR_WIDTH * done // total if total else 0
        bar = ("━" * filled).ljust(BAR_WIDTH, "─") if self.verbose == 1 else "-"
        parts = [f"{done}/{total or '?'} {bar} {now - self.start:.0f}s"]
        parts += [f"{k}: {_shown(k, v)}" for k, v in logs.items() if k != "stage"]
        line = " - ".join(parts).ljust(self.width)
        print("\r" * bool(self.width) + line, end="\n" * final, flush=True)
        self.last, self.width = now, len(line)
