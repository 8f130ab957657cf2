"""A scikit-learn transformer around any coder."""

import json
import math
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from keras_sparse import _data, _validation, models, rules
from keras_sparse._training._coder import BATCH_SIZE

__all__ = ["SparseFeatures"]

# By default a fit makes enough passes for this many steps, within these limits.
STEPS = 2000
MIN_EPOCHS, MAX_EPOCHS = 5, 200


def _default_coder() -> models.Coder:
    # A table's columns seldom share a unit, and at the usual sparsity rate, which
    # suits images, nearly half of the units would be active.
    return models.SparseAutoAssociator(64, sparsity_rate=1.0, scaling="feature")


def _settings(part: Any) -> dict[str, Any]:
    """Return the settings of a coder, a rule or a list of stages; else nothing."""
    if isinstance(part, list | tuple) and any(
        isinstance(item, models.Coder) for item in part
    ):
        return {str(index): item for index, item in enumerate(part)}
    if not isinstance(part, models.Coder | rules.Rule):
        return {}
    settings = dict(part.get_config())
    # It records a pruning, and says nothing true of a coder trained afresh.
    settings.pop("kept_units", None)
    for name in settings:
        value = getattr(part, name, None)
        if isinstance(value, rules.Rule) or _settings(value):
            settings[name] = value
    if isinstance(part, models.Coder):
        settings["learning_rate"] = part.learning_rate
    return settings


def _nested_settings(part: Any, prefix: str) -> dict[str, Any]:
    found = {}
    for name, value in _settings(part).items():
        found[f"{prefix}__{name}"] = value
        found |= _nested_settings(value, f"{prefix}__{name}")
    return found


def _remake(part: Any, changes: dict[str, Any], random: Any = None) -> Any:
    """Return an untrained copy of `part`, changed, and seeded from any `random`."""
    settings = _settings(part)
    if not settings and not changes:
        return part
    nested: dict[str, dict[str, Any]] = {name: {} for name in settings}
    for path, value in changes.items():
        name, _, rest = path.partition("__")
        if name not in settings:
            raise ValueError(
                f"Invalid parameter {name!r} for {type(part).__name__}. "
                f"Valid parameters are: {sorted(settings)}."
            )
        if rest:
            nested[name][rest] = value
        else:
            settings[name] = value
    made = {k: _remake(v, nested[k], random) for k, v in settings.items()}
    if isinstance(part, list | tuple):
        return list(made.values())
    if random is not None and "seed" in made:
        made["seed"] = int(random.randint(2**30))
    if isinstance(part, rules.Rule):
        return type(part).from_config(made)
    if "learning_rate" not in changes:
        del made["learning_rate"]
    return part.clone(**made)


def _recipe(coder: models.Coder) -> tuple:
    """Return what makes a template anew: the same for all that have equal settings."""

    def nameless(config: dict) -> dict:
        stages = [
            {**s, "config": nameless(s["config"])} for s in config.get("coders", [])
        ]
        return {**config, "name": None} | ({"coders": stages} if stages else {})

    bare = coder.clone()
    return type(coder), json.dumps(
        [nameless(bare.get_config()), bare.get_compile_config()]
    )


class SparseFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Learns sparse features with a coder, as a scikit-learn transformer.

    It maps rows `(rows, ...)`, in an array, a data frame or a SciPy sparse matrix,
    to float32 features `(rows, features)`: the coder's codes, flattened.

    Args:
        coder: A template, which is never changed: `fit` trains a new coder with its
            settings and compile options, and without its weights. The settings are
            nested parameters, such as `coder__units` or `coder__rule__k`. None
            stands for `SparseAutoAssociator(64, sparsity_rate=1, scaling="feature")`.
        epochs: The passes that `fit` makes. By default enough for 2,000 steps, but
            from 5 to 200.
        batch_size: The rows in a step. By default 128, or less for a small table.
        sparse_output: Whether `transform` gives a CSR matrix of the active units
            alone, and so 0 for the others, whatever their codes.
        random_state: An integer or a `RandomState` that replaces the coder's `seed`.
        verbose: As in `keras.Model.fit`.

    Attributes:
        coder_: The trained coder.
        code_shape_: The shape of one row's codes, before they are flattened.
        history_: What the last `fit` or `partial_fit` logged: a list for each name.
        n_iter_: The number of passes so far; for a stack, of each stage.
        n_features_in_: The length of the input's second axis.
        feature_names_in_: The input's column names, if it had any.

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> coder = ks.models.SparseAutoAssociator(8)
    >>> features = ks.sklearn.SparseFeatures(coder, epochs=2, random_state=0)
    >>> features.set_params(coder__units=12).fit_transform(x).shape
    (64, 12)
    >>> features.inverse_transform(features.transform(x)).shape
    (64, 6)
    """

    def __init__(
        self,
        coder: models.Coder | None = None,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        sparse_output: bool = False,
        random_state: int | np.random.RandomState | None = None,
        verbose: int | str = 0,
    ) -> None:
        self.coder = coder
        self.epochs = epochs
        self.batch_size = batch_size
        self.sparse_output = sparse_output
        self.random_state = random_state
        self.verbose = verbose

    def _template(self) -> models.Coder:
        if self.coder is None:
            return _default_coder()
        if not isinstance(self.coder, models.Coder):
            raise _validation.refuse(
                "coder",
                "a coder or None. For the default with other units, use "
                "`set_params(coder__units=...)`",
                self.coder,
            )
        return self.coder

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; with `deep`, the coder's too, as `coder__name`."""
        params = super().get_params(deep=False)
        return params | _nested_settings(self.coder, "coder") if deep else params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Any `coder__name` replaces `coder` with a changed copy."""
        nested = [name for name in params if name.startswith("coder__")]
        changes = {name.removeprefix("coder__"): params.pop(name) for name in nested}
        super().set_params(**params)
        if changes:
            self.coder = _remake(self._template(), changes)
        return self

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train a new coder on `X`, `(rows, ...)`, and ignore `y`.

        `sample_weight`, `(rows,)`, weighs each row's loss.
        """
        # A fit that fails must not leave the old coder beside the new column names.
        if self.__sklearn_is_fitted__():
            del self.coder_
        return self._train(X, sample_weight, partial=False)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Go on training for one pass over `X`, with no decay of the learning rate.

        The first call sets the input scaling, so its rows should be typical.
        """
        return self._train(X, sample_weight, partial=True)

    def _train(self, X: Any, sample_weight: Any, partial: bool) -> Self:
        first = not self.__sklearn_is_fitted__()
        _validation.one_of("sparse_output", self.sparse_output, (False, True))
        X = self._validate(X, reset=first)
        if sample_weight is not None:
            sample_weight = np.asarray(sample_weight)
            if not sample_weight.any():
                raise ValueError("Every `sample_weight` is zero: no row would count.")
        rows = _data.ArrayRows(X)
        size = self.batch_size
        size = rows.batch_size(BATCH_SIZE) if size is None else size
        steps = rows.steps(_validation.integer("batch_size", size))
        enough = min(max(math.ceil(STEPS / steps), MIN_EPOCHS), MAX_EPOCHS)
        epochs = enough if self.epochs is None else self.epochs
        epochs = 1 if partial else _validation.integer("epochs", epochs)

        coder = self._new_coder() if first else self.coder_
        history = coder.fit(
            X,
            batch_size=size,
            epochs=epochs,
            verbose=self.verbose,
            partial=partial,
            sample_weight=sample_weight,
        )
        if hasattr(self, "feature_names_in_"):
            coder.feature_names = list(self.feature_names_in_)
        codes = coder.encode(rows.sample(256))
        silent = ~coder.active(codes)
        # Sparse output drops these codes, which are not 0 for every activation.
        self._silent_codes = np.ravel(
            (codes * silent).sum(axis=0) / np.maximum(silent.sum(axis=0), 1)
        ).astype("float32")
        self.code_shape_ = codes.shape[1:]
        self._n_features_out = math.prod(self.code_shape_)
        self.n_iter_: int = epochs if first else self.n_iter_ + epochs
        self.history_ = history.history
        self.coder_: models.Coder = coder
        return self

    def _new_coder(self) -> models.Coder:
        state = self.random_state
        random = None if state is None else check_random_state(state)
        return _remake(self._template(), {}, random)

    def _validate(self, X: Any, reset: bool) -> Any:
        # The dtype stays, so that uint8 images and memory maps are not copied.
        return validate_data(self, X, reset=reset, accept_sparse="csr", allow_nd=True)

    def transform(self, X: Any) -> Any:
        """Return the float32 features of `X`, `(rows, features)`."""
        check_is_fitted(self)
        X = self._validate(X, reset=False)
        if self.sparse_output:
            return self.coder_.encode(X, sparse=True)
        return self.coder_.encode(X).reshape(X.shape[0], -1)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Return the rows, `(rows, ...)`, that features `(rows, features)` stand for.

        With `sparse_output`, a 0 stands for that unit's mean code when inactive.
        """
        check_is_fitted(self)
        names = _data.column_names(X) or []
        X = check_array(X, accept_sparse="csr", dtype="float32")
        if X.shape[1] != self._n_features_out:
            rule = f"of shape (rows, {self._n_features_out}), as from `transform`"
            raise _validation.refuse("X", rule, X.shape)
        expected = list(self.get_feature_names_out()) if names else []
        if names != expected and set(names) == set(expected):
            raise ValueError("The columns must be in the order that `transform` gives.")
        codes = X.toarray() if scipy.sparse.issparse(X) else X
        if self.sparse_output:
            codes = np.where(codes == 0, self._silent_codes, codes)
        return self.coder_.decode(codes.reshape(-1, *self.code_shape_))

    def score_samples(self, X: Any) -> np.ndarray:
        """Return how usual each row is, `(rows,)`: the higher, the more so.

        It is minus the coder's `energy` if it has one, and else its squared error.
        """
        check_is_fitted(self)
        X, coder = self._validate(X, reset=False), self.coder_
        return -(coder.energy if coder.can("energy") else coder.reconstruction_error)(X)

    def __getstate__(self) -> dict[str, Any]:
        # A pickled Keras model holds the time, and would never match a cached one.
        state = dict(super().__getstate__())
        if isinstance(self.coder, models.Coder):
            state["coder"], state["_recipe"] = None, _recipe(self.coder)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if recipe := state.pop("_recipe", None):
            config, options = json.loads(recipe[1])
            state["coder"] = recipe[0].from_config(config)
            if options:
                state["coder"].compile_from_config(options)
        super().__setstate__(state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coder_")

    def __sklearn_clone__(self) -> Self:
        # The stock clone would save and load the template, weights and all.
        bare = object.__new__(type(self))
        vars(bare).update(vars(self), coder=None)
        clone = super(SparseFeatures, bare).__sklearn_clone__()
        clone.coder = _remake(self.coder, {})
        return clone

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
