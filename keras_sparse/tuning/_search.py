"""The search in one call."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

from keras_sparse import _validation
from keras_sparse.models import Coder
from keras_sparse.tuning import _folder, _oracles, _resume
from keras_sparse.tuning._hypermodel import EPOCHS, FINE_TUNE_EPOCHS, CoderHyperModel
from keras_sparse.tuning._result import SearchResult
from keras_sparse.tuning._trial_data import TrialData
from keras_sparse.tuning._tuner import SearchTuner

BAYESIAN_TRIALS = 8
CORRUPTIONS = [0.0, 0.1, 0.2, 0.4]
PAPER_RATES = [1e-4, 5e-4, 1e-3, 5e-3, 0.01, 0.05, 0.1, 0.5]


def _paper_grid(coder: Coder, labelled: bool) -> dict[str, Any]:
    """Return the grid of the sparse auto-associator's paper."""
    space: dict[str, Any] = {"learning_rate": PAPER_RATES}
    if getattr(coder, "corruption", 0):
        space["corruption"] = CORRUPTIONS
    return space | ({"fine_tune_rate": None} if labelled else {})


def search(
    coder: Coder,
    x: Any,
    y: Any = None,
    *,
    validation_data: Any = None,
    validation_split: float = 0.2,
    unlabelled: Any = None,
    method: str = "bayesian",
    max_trials: int | None = None,
    epochs: int = EPOCHS,
    fine_tune_epochs: int = FINE_TUNE_EPOCHS,
    max_active_fraction: float | None = None,
    space: Mapping[str, Any] | None = None,
    hypermodel: type[CoderHyperModel] | None = None,
    directory: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    seed: int = 0,
    verbose: int = 1,
) -> SearchResult:
    """Find the settings with the lowest validation error, and return their model.

    Each trial pretrains a new coder and, given labels, fine-tunes its classifier.
    Without labels the score is the unexplained variance, under a limit on the active
    fraction. A trial that diverges is recorded, and the search goes on.

    Args:
        coder: The template, whose config and optimizer fix what is not searched. It
            is unchanged.
        x: Rows, `(rows, ...)`. Without labels it can be a finite stream of batches.
        y: Integer labels from 0, `(rows,)`, or None.
        validation_data: `(x, y)`, or rows alone if there are no labels.
        validation_split: Failing that, the random share of each class to hold out.
        unlabelled: Rows to pretrain on in place of `x`, in an array or finite stream.
        method: `"bayesian"`, which starts from the template's settings; `"hyperband"`;
            or `"grid"`, over the lists in `space` or else over the paper's grid.
        max_trials: By default 8 for `"bayesian"`, and no limit for the others.
        epochs: The epochs of pretraining in a full trial.
        fine_tune_epochs: The epochs of fine-tuning in a full trial.
        max_active_fraction: The limit on the coder's validation active fraction. By
            default 0.2 without labels, and none with them.
        space: Settings by name, which replace or add to the default space: a list
            of values, a tuple `(low, high)` for a log range, or one fixed value.
            A name is an argument of the coder, or `"fine_tune_rate"`.
        hypermodel: A subclass of `CoderHyperModel`. By default that class itself.
        directory: Where to keep the search, so that the same call resumes it.
        overwrite: Whether to discard the search in `directory`. Other files stay.
        seed: Sets the split, the trials and, if it has none, the coder's seed.
        verbose: 1 prints a line per trial, and 0 nothing.

    Raises:
        ValueError: For bad data or settings, or if `directory` holds another search
            or is in use.
        RuntimeError: If every trial diverges, is over the limit or is silent.

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> coder = ks.models.SparseAutoAssociator(8)
    >>> result = ks.tuning.search(
    ...     coder, x, x[:, 0] > 0.5, max_trials=1, epochs=1, verbose=0
    ... )
    >>> result.model.predict(x, verbose=0).shape
    (64, 2)
    """
    options: dict[str, Any] = {
        "method": method,
        "max_trials": max_trials,
        "validation_split": validation_split,
        "epochs": epochs,
        "fine_tune_epochs": fine_tune_epochs,
        "max_active_fraction": max_active_fraction,
        "seed": seed,
    }
    usual = inspect.signature(search).parameters
    left = {name for name, value in options.items() if value == usual[name].default}
    with _folder.held(directory, overwrite) as folder:
        if folder:
            coder = _resume.adopt(folder, coder, options, left)
        method = _validation.one_of("method", options["method"], _oracles.METHODS)
        if options["max_trials"] is not None:
            _validation.integer("max_trials", options["max_trials"])
        elif method == "bayesian":
            options["max_trials"] = BAYESIAN_TRIALS
        seed = _validation.integer("seed", options["seed"], 0)
        split = options["validation_split"]
        data = TrialData(x, y, validation_data, split, unlabelled, seed)
        paper = method == "grid" and not space
        made = (hypermodel or CoderHyperModel)(
            coder,
            data.num_classes,
            space=_paper_grid(coder, y is not None) if paper else space,
            use_default_space=method != "grid",
            **{name: options[name] for name in _resume.OF_HYPERMODEL},
        )
        if method == "grid":
            _oracles.check_lists(made.space)
        # Only now that every mistake has been raised is the folder written to.
        if folder:
            _resume.settle(folder, made, data, options, space or {})
        tuner = SearchTuner(made, method, options["max_trials"], folder, verbose)
        return tuner.search(data)
