"""What a search returns."""

import dataclasses
from typing import Any

import keras

from keras_sparse.models import Coder


def cell(value: Any) -> str:
    """Return a value as a table prints it."""
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


class Table(list[dict[str, Any]]):
    """A list of dicts with the same keys, which prints in columns."""

    def __str__(self) -> str:
        names = [n for n in (self[0] if self else ()) if any(r[n] != "" for r in self)]
        lines = [names, *([cell(row[name]) for name in names] for row in self)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        padded = (map(str.ljust, line, widths) for line in lines)
        return "\n".join("  ".join(line).rstrip() for line in padded)


@dataclasses.dataclass(frozen=True, repr=False)
class SearchResult:
    """The best trial of a search, and a table of them all. It prints as that table.

    Attributes:
        model: The trained model that got `score`. With labels it is a classifier
            from `(rows, ...)` to `(rows, num_classes)`; without, it is `coder`.
        coder: The best trial's pretrained coder, which fine-tuning did not change.
        hyperparameters: The best trial's value for each name in the space.
        score: Its validation error rate or, without labels, unexplained variance.
        best_trial: Its index in `trials`.
        trials: One dict per trial, in the order run, as `pandas.DataFrame` takes them.

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> coder = ks.models.SparseAutoAssociator(8)
    >>> result = ks.tuning.search(
    ...     coder, x, max_trials=1, epochs=1, max_active_fraction=1.0, verbose=0
    ... )
    >>> result.trials[result.best_trial]["status"], result.model is result.coder
    ('completed', True)
    """

    model: keras.Model
    coder: Coder
    hyperparameters: dict[str, Any]
    score: float
    best_trial: int
    trials: list[dict[str, Any]]

    def __repr__(self) -> str:
        best = f"Best: trial {self.best_trial}, with a score of {cell(self.score)}"
        return f"{Table(self.trials)}\n{best}"
