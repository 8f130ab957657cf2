"""Scores a choice by how well each label is predicted from the others."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

Option = TypeVar("Option")

# The most labelled rows that a choice is scored on.
MOST_ROWS = 1000
RIDGES = (0.01, 0.1, 1.0)
# An option must beat the one in hand by this many standard errors. A fit tries some
# twenty, so a smaller margin would often be met by chance.
MARGIN = 2.0


def in_turns(classes: np.ndarray) -> np.ndarray:
    """Return all rows' indices, taking from each class in turn."""
    order = np.random.default_rng(0).permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    places = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return order[np.argsort(places, kind="stable")]


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return the probabilities that rows of logits stand for."""
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def calibration(scores: np.ndarray, classes: np.ndarray) -> float:
    """Return the factor that makes held-out scores the likeliest logits."""
    from scipy import optimize, special

    scores = scores.astype("float64")
    # As in Platt scaling: so many rows cannot show more certainty than this.
    doubt = 1 / (len(classes) + 2)
    right = (1 - doubt) * scores[
        np.arange(len(classes)), classes
    ] + doubt * scores.mean(1)

    def loss(power: float) -> float:
        factor = np.exp(power)
        return np.mean(special.logsumexp(factor * scores, axis=1) - factor * right)

    options = {"bounds": (-2, 6), "options": {"xatol": 0.01}}
    return float(np.exp(optimize.minimize_scalar(loss, **options).x))


def losses(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each row's Brier score. It is smoother than the error, and bounded."""
    misses = softmax(calibration(scores, classes) * scores)
    misses[np.arange(len(classes)), classes] -= 1
    return np.vecdot(misses, misses)


def best(
    options: Iterable[Option],
    loss: Callable[[Option], np.ndarray],
    margin: float = MARGIN,
) -> Option:
    """Return the first option, or the best if that is clearly better."""
    first, *others = options
    if not others:
        return first
    usual = loss(first)
    gains = [usual - loss(option) for option in others]
    index = int(np.argmax([gain.mean() for gain in gains]))
    is_clear = gains[index].mean() > margin * gains[index].std() / np.sqrt(len(usual))
    return others[index] if is_clear else first


def leave_one_out(kernel: np.ndarray, classes: np.ndarray) -> dict[float, np.ndarray]:
    """Return, for each ridge, every row's scores from a fit to all other rows."""
    targets, found = np.eye(classes.max() + 1)[classes], {}
    for ridge in RIDGES:
        inverse = np.linalg.inv(kernel + ridge * np.eye(len(kernel)))
        found[ridge] = targets - inverse @ targets / np.diag(inverse)[:, None]
    return found


class Judge:
    """Chooses among ways to compare rows, by kernel ridge regression on some labels.

    Args:
        classes: Each labelled row's class, from 0. Without any, defaults stand.
        most: The most rows to use.

    Attributes:
        rows: The labelled rows that it uses.
        can_tell: Whether two classes or more have a second label.
    """

    def __init__(self, classes: np.ndarray, most: int = MOST_ROWS) -> None:
        self.rows = np.sort(in_turns(classes)[: min(most, MOST_ROWS)])
        self.classes = classes[self.rows]
        counts = np.bincount(self.classes)
        self._scored = counts[self.classes] > 1
        self.can_tell = np.count_nonzero(counts > 1) > 1

    def by_ridge(self, products: np.ndarray, sharpness: float = 1.0) -> dict:
        """Return the held-out losses at each ridge, given the rows' inner products."""
        lengths = np.sqrt(np.maximum(np.diag(products), 1e-24))
        kernel = np.exp(sharpness * (products / lengths / lengths[:, None] - 1))
        scores = leave_one_out(kernel, self.classes).items()
        return {
            r: losses(s[self._scored], self.classes[self._scored]) for r, s in scores
        }

    def choose(
        self,
        options: Iterable[Option],
        products: Callable[[Option], np.ndarray],
        margin: float = MARGIN,
    ) -> Option:
        """Return the best option, given the inner `products` of `rows` under each."""
        if not self.can_tell:
            return next(iter(options))
        return best(
            options,
            lambda o: min(self.by_ridge(products(o)).values(), key=np.mean),
            margin,
        )


def gram(rows: np.ndarray) -> np.ndarray:
    """Return the inner products of all pairs of rows."""
    return rows @ rows.T
