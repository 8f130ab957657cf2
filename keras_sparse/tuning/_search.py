"""The search in one call."""

import os
from collections.abc import Mapping
from typing import Any

from keras_sparse import _validation
from keras_sparse.models import Coder
from keras_sparse.tuning import _default_spaces, _methods
from keras_sparse.tuning._folder import Folder
from keras_sparse.tuning._hypermodel import EPOCHS, FINE_TUNE_EPOCHS, CoderHyperModel
from keras_sparse.tuning._result import SearchResult, cell
from keras_sparse.tuning._runner import Runner
from keras_sparse.tuning._trial_data import TrialData

BAYESIAN_TRIALS = 8


def _nameless(config: Any) -> Any:
    """Drop what depends on how many other layers the program has made."""
    if isinstance(config, list | tuple):
        return [_nameless(item) for item in config]
    # A name on its own is a dtype's.
    if not isinstance(config, dict) or list(config) == ["name"]:
        return config
    passing = (
        "name",
        "shared_object_id",
        "keras_history",
        "input_layers",
        "output_layers",
    )
    return {k: _nameless(v) for k, v in config.items() if k not in passing}


def _fingerprint(
    hypermodel: CoderHyperModel, data: TrialData, method: str
) -> dict[str, Any]:
    config = _nameless(hypermodel.config)
    space = hypermodel.space.values()
    return {
        "data": data.digest(),
        "template": [type(hypermodel.template).__qualname__, config],
        "space": [[d.name, type(d).__name__, d.tokens] for d in space],
        "hypermodel": type(hypermodel).__qualname__,
        "method": method,
        "epochs": hypermodel.budget(1),
        "max_active_fraction": hypermodel.max_active_fraction,
        "seed": hypermodel.seed,
    }


def _report(row: dict[str, Any]) -> None:
    head = f"Trial {row.pop('trial')} {row.pop('status')}: "
    parts = (f"{name}={cell(value)}" for name, value in row.items() if value != "")
    print(head + ", ".join(parts), flush=True)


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
        coder: The template, whose config fixes what is not searched. It is unchanged.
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
        hypermodel: A subclass of `CoderHyperModel`. By default the coder's own.
        directory: Where to keep the search, so that the same call resumes it.
        overwrite: Whether to discard the search in `directory`. Other files stay.
        seed: Sets the split, the trials and, if it has none, the coder's seed.
        verbose: 1 prints a line per trial, and 0 nothing.

    Raises:
        ValueError: For bad data or settings, or if `directory` holds another search.
        RuntimeError: If every trial diverges or is over the limit.

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> coder = ks.models.SparseAutoAssociator(8)
    >>> result = ks.tuning.search(
    ...     coder, x, x[:, 0] > 0.5, max_trials=1, epochs=1, verbose=0
    ... )
    >>> result.model.predict(x, verbose=0).shape
    (64, 2)
    """
    propose = _methods.METHODS[_validation.one_of("method", method, _methods.METHODS)]
    if max_trials is not None:
        _validation.integer("max_trials", max_trials)
    elif method == "bayesian":
        max_trials = BAYESIAN_TRIALS
    seed = _validation.integer("seed", seed, 0)
    data = TrialData(x, y, validation_data, validation_split, unlabelled, seed)
    if method == "grid" and not space:
        space = _default_spaces.paper_grid(coder, y is not None)
    made = (hypermodel or _default_spaces.hypermodel_for(coder))(
        coder,
        data.num_classes,
        space=space,
        use_default_space=method != "grid",
        epochs=epochs,
        fine_tune_epochs=fine_tune_epochs,
        max_active_fraction=max_active_fraction,
        seed=seed,
    )
    # Ask for a first proposal now, so that no error comes after an overwrite.
    next(propose(made, []), None)

    folder = None
    if directory is not None:
        folder = Folder(directory, _fingerprint(made, data, method), overwrite)
    runner = Runner(made, data, folder)
    trials = runner.trials
    if max_trials and len(trials) > max_trials:
        rule = f"at least the {len(trials)} trials already in {directory}"
        raise _validation.refuse("max_trials", rule, max_trials)
    if verbose and trials:
        print(f"Resuming the search in {directory} after {len(trials)} trials.")
    proposals = propose(made, trials)
    while len(trials) != max_trials and (proposal := next(proposals, None)):
        if _methods.find(trials, proposal) is None:
            runner.run(*proposal)
            if verbose:
                _report(runner.row(len(trials) - 1))
    return runner.result()
