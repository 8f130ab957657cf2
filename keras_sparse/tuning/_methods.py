"""The three ways to choose the next trial.

Each is a function of the seed and the finished trials, so a resumed search needs
no other state. KerasTuner's oracles are only asked for proposals: their own files
do not survive every kill, and their tuners save a model for every trial.
"""

import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

import keras_tuner
import numpy as np
import scipy.stats
from keras_tuner.engine.trial import Trial as TunerTrial

from keras_sparse.tuning._hypermodel import CoderHyperModel
from keras_sparse.tuning._space import Options, Token
from keras_sparse.tuning._trial import Trial

Tokens: TypeAlias = dict[str, Token]
# Settings, and the epochs of both phases.
Proposal: TypeAlias = tuple[Tokens, tuple[int, int]]

# The template's own settings and three random ones come before the first guided one.
INITIAL_TRIALS = 4
# Hyperband's shortest trials get one part in this many of the epochs.
PARTS = 9
OBJECTIVE = keras_tuner.Objective("score", "min")


def hyperparameters(
    hypermodel: CoderHyperModel, tokens: Tokens | None = None
) -> keras_tuner.HyperParameters:
    """Return the declared space, set to `tokens` or else to the template's values."""
    hp = keras_tuner.HyperParameters()
    hypermodel.settings(hp)
    hp.values.update(tokens or {})
    return hp


def find(trials: list[Trial], proposal: Proposal) -> Trial | None:
    """Return the trial that has already tried a proposal, if any has."""
    same = (t for t in trials if (t.tokens, (t.epochs, t.fine_tune_epochs)) == proposal)
    return next(same, None)


def _tell(oracle: Any, hp: keras_tuner.HyperParameters, score: Any) -> None:
    name = str(len(oracle.trials))
    oracle.trials[name] = TunerTrial(hp, name, status="COMPLETED")
    oracle.trials[name].score = score


def _tidy(hypermodel: CoderHyperModel, values: Tokens) -> Tokens:
    return {name: d.tidy(values[name]) for name, d in hypermodel.space.items()}


def _oracle_seed(*seeds: int) -> int:
    # KerasTuner reads a seed of 0 as no seed.
    return int(np.random.default_rng(seeds).integers(1, 2**30))


def _combinations(hypermodel: CoderHyperModel) -> Iterator[Tokens]:
    lists = (dimension.tokens for dimension in hypermodel.space.values())
    for tokens in itertools.product(*lists):
        yield dict(zip(hypermodel.space, tokens, strict=True))


def grid(hypermodel: CoderHyperModel, trials: list[Trial]) -> Iterator[Proposal]:
    """Return every combination of the listed values."""
    for name, dimension in hypermodel.space.items():
        if not isinstance(dimension, Options):
            raise ValueError(
                f"A grid needs a list of values for {name!r}, not a range."
            )
    return ((tokens, hypermodel.budget(1)) for tokens in _combinations(hypermodel))


def _candidates(hypermodel: CoderHyperModel, trials: list[Trial]) -> Iterator[Tokens]:
    """Yield the oracle's choice, and then others in case that one has been tried."""
    hp, seed = hyperparameters(hypermodel), _oracle_seed(hypermodel.seed, len(trials))
    # A short search cannot afford the default's taste for unexplored corners.
    oracle = keras_tuner.oracles.BayesianOptimizationOracle(
        OBJECTIVE,
        num_initial_points=INITIAL_TRIALS,
        alpha=0.01,
        beta=1.0,
        seed=seed,
        hyperparameters=hp,
    )
    yield dict(hp.values)
    if len(trials) >= INITIAL_TRIALS:
        # A length scale fitted to so few points collapses, and choices turn random.
        oracle.gpr.set_params(optimizer=None, kernel__length_scale=0.7)
        # Ranks steer away from divergence without flattening the other differences.
        ranks = scipy.stats.rankdata([trial.rank()[0] for trial in trials])
        for trial, rank in zip(trials, ranks, strict=True):
            _tell(oracle, hyperparameters(hypermodel, trial.tokens), rank)
        yield _tidy(hypermodel, oracle.populate_space("next")["values"])
    for chances in np.random.default_rng(seed).random((100, len(hp.space))):
        pairs = zip(hp.space, chances, strict=True)
        yield _tidy(hypermodel, {p.name: p.prob_to_value(at) for p, at in pairs})
    yield from _combinations(hypermodel)


def bayesian(hypermodel: CoderHyperModel, trials: list[Trial]) -> Iterator[Proposal]:
    """Yield new settings, guided by `trials` as it grows, until none are left."""
    while True:
        proposals = ((t, hypermodel.budget(1)) for t in _candidates(hypermodel, trials))
        new = next((p for p in proposals if find(trials, p) is None), None)
        if new is None:
            return
        yield new


def hyperband(hypermodel: CoderHyperModel, trials: list[Trial]) -> Iterator[Proposal]:
    """Yield many short trials, and the best of them again with more epochs."""
    parts = min(PARTS, max(hypermodel.budget(1)))
    oracle = keras_tuner.oracles.HyperbandOracle(
        OBJECTIVE,
        max_epochs=parts,
        seed=_oracle_seed(hypermodel.seed),
        hyperparameters=hyperparameters(hypermodel),
    )
    while values := oracle.populate_space(str(len(oracle.trials))).get("values"):
        tokens = _tidy(hypermodel, values)
        proposal = tokens, hypermodel.budget(values["tuner/epochs"] / parts)
        yield proposal
        trial = find(trials, proposal)
        assert trial is not None
        # Told of a failure, the oracle would promote too few of the other trials.
        _tell(oracle, hyperparameters(hypermodel, tokens), trial.rank())


METHODS = {"bayesian": bayesian, "hyperband": hyperband, "grid": grid}
