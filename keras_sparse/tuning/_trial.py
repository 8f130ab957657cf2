"""What one trial found, and how trials are ranked."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from keras_sparse.tuning._space import Token

COMPLETED, DIVERGED = "completed", "diverged"
OVER_LIMIT, SILENT = "over limit", "silent"
COLLAPSE = "The coder has collapsed"
# Far above any useful error rate or unexplained variance.
PENALTY = 100.0


class Trial(NamedTuple):
    """One finished trial, in values that JSON can hold."""

    tokens: dict[str, Token]
    epochs: int
    fine_tune_epochs: int
    status: str
    measures: dict[str, float]
    seconds: float
    note: str

    def rank(self) -> tuple[float, float]:
        """Return a key that sorts the best first. Error rates tie often; losses not."""
        return penalised(self.status, self.measures), self.measures.get("loss", 0.0)


def best(trials: list[Trial]) -> int | None:
    """Return the index of the best completed trial, if there is one."""
    completed = [i for i, trial in enumerate(trials) if trial.status == COMPLETED]
    return min(completed, key=lambda i: trials[i].rank(), default=None)


def status_of(measures: dict[str, float], limit: float, labelled: bool) -> str:
    """Return the status of a trial that did not diverge."""
    active = measures.get("active_fraction", limit)
    # Fine-tuning can make a good classifier even of a coder in which no unit fires.
    if labelled and not active:
        return SILENT
    return OVER_LIMIT if active > limit else COMPLETED


def penalised(status: str, measures: dict[str, float]) -> float:
    """Return one number that puts every completed trial before every other."""
    if status == COMPLETED:
        return min(measures["score"], PENALTY)
    # Among trials over the limit, the nearer one is the better guide.
    return PENALTY + (measures["active_fraction"] if status == OVER_LIMIT else 2)


@contextlib.contextmanager
def noting_collapse(notes: list[str]) -> Iterator[None]:
    """Add warnings of collapse to `notes`, and let all others through."""
    with warnings.catch_warnings():
        warnings.filterwarnings("always", COLLAPSE)
        show = warnings.showwarning

        def note(message: Warning | str, *where: object, **more: object) -> None:
            if str(message).startswith(COLLAPSE):
                notes.append(str(message))
            else:
                show(message, *where, **more)  # type: ignore[arg-type]

        warnings.showwarning = note
        yield
