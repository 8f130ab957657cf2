"""The three ways to choose the next trial, as KerasTuner oracles.

Each choice follows from the seed and the finished trials, so a resumed search needs
no other state: KerasTuner's own files do not survive every kill.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import keras_tuner
import numpy as np
import scipy.stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from keras_sparse.tuning import _space
from keras_sparse.tuning._hypermodel import CoderHyperModel
from keras_sparse.tuning._trial import Trial

# The template's own settings and three random ones come before the first guided one.
INITIAL_TRIALS = 4
# Hyperband's shortest trials get one part in this many of the epochs.
PARTS = 9
# Beside the settings, a trial's values may hold its share of the epochs.
SHARE = "search/share"
STOP = {"status": "STOPPED", "values": None}


def check_lists(space: _space.Space) -> None:
    """Refuse a space that is not a grid."""
    for name, dimension in space.items():
        if not isinstance(dimension, _space.Options):
            raise ValueError(
                f"A grid needs a list of values for {name!r}, not a range."
            )


def _oracle_seed(*seeds: int) -> int:
    # KerasTuner reads a seed of 0 as no seed.
    return int(np.random.default_rng(seeds).integers(1, 2**30))


class _Oracle(keras_tuner.Oracle):
    """Stops when `finished`, which the tuner adds to, holds `limit` trials."""

    def __init__(
        self, made: CoderHyperModel, finished: list[Trial], limit: Any, **kwargs: Any
    ) -> None:
        hp, seed = _space.hyperparameters(made.space), _oracle_seed(made.seed)
        objective = keras_tuner.Objective("score", "min")
        super().__init__(objective, hyperparameters=hp, seed=seed, **kwargs)
        self.space, self.search_seed = made.space, made.seed
        self.finished, self.limit = finished, limit

    def tidy(self, values: dict[str, Any]) -> dict[str, _space.Token]:
        return {name: d.tidy(values[name]) for name, d in self.space.items()}


class Grid(_Oracle):
    """Proposes every combination of the listed values."""

    def candidates(self) -> Iterator[dict[str, _space.Token]]:
        for tokens in itertools.product(*(d.tokens for d in self.space.values())):
            yield dict(zip(self.space, tokens, strict=True))

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        tried = [trial.tokens for trial in self.finished]
        if len(tried) != self.limit:
            for values in self.candidates():
                if values not in tried:
                    return {"status": "RUNNING", "values": values}
        return STOP


class Bayesian(Grid):
    """Proposes new settings, guided by the finished trials, until none are left.

    KerasTuner's own fits a length scale, which collapses on so few points, and its
    choices turn random.
    """

    def candidates(self) -> Iterator[dict[str, _space.Token]]:
        if not self.finished:
            yield {name: dimension.first for name, dimension in self.space.items()}
        axes = self.get_space().space
        seed = _oracle_seed(self.search_seed, len(self.finished))
        points = np.random.default_rng(seed).random((4096, len(axes)))
        if len(self.finished) >= INITIAL_TRIALS and axes:
            # The best is often at the end of a range, where no random point falls.
            points = np.clip(1.2 * points - 0.1, 0, 1 - 1e-9)
            points = points[np.argsort(self._hopes(axes, points))]
        for point in points:
            pairs = zip(axes, point.tolist(), strict=True)
            yield self.tidy({axis.name: axis.prob_to_value(at) for axis, at in pairs})
        yield from super().candidates()

    def _hopes(self, axes: list, points: np.ndarray) -> np.ndarray:
        """Return the rank that each point might reach, by a Gaussian process."""

        def place(axis: Any, token: _space.Token) -> float:
            # A word in a range, such as "auto", counts as the range's default.
            word = isinstance(token, str) and _space.is_number(axis.default)
            return axis.value_to_prob(axis.default if word else token)

        tried = [[place(a, t.tokens[a.name]) for a in axes] for t in self.finished]
        # Ranks steer away from divergence without flattening the other differences.
        ranks = scipy.stats.rankdata([trial.rank()[0] for trial in self.finished])
        kernel = kernels.Matern(0.7, "fixed", nu=2.5)
        process = GaussianProcessRegressor(kernel, alpha=0.01, normalize_y=True)
        # A fixed setting has no direction to explore.
        free = [len(dimension.tokens) > 1 for dimension in self.space.values()]
        process.fit(np.multiply(tried, free), ranks)
        mean, deviation = process.predict(points * free, return_std=True)
        # A short search cannot afford more of a taste for unexplored corners.
        return mean - deviation


class Hyperband(_Oracle, keras_tuner.oracles.HyperbandOracle):
    """Proposes many short trials, and the best of them again with more epochs.

    After a resume it starts over, and the tuner answers from the finished trials.
    """

    def __init__(self, made: CoderHyperModel, *arguments: Any) -> None:
        super().__init__(made, *arguments, max_epochs=min(PARTS, max(made.budget(1))))

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        full = len(self.finished) == self.limit
        if full or not (values := super().populate_space(trial_id).get("values")):
            return STOP
        # The extra key also keeps KerasTuner from seeing repeats. It would stop once a
        # small space is used up, before any trial has had all its epochs.
        share = {SHARE: values["tuner/epochs"] / self.max_epochs}
        return {"status": "RUNNING", "values": values | self.tidy(values) | share}


METHODS = {"bayesian": Bayesian, "hyperband": Hyperband, "grid": Grid}
