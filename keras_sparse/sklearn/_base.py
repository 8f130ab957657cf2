"""What makes a coder's settings into scikit-learn's nested parameters."""

import json
import math
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import validate_data

from keras_sparse import _data, _validation, models, rules

# By default a fit makes enough passes for this many steps, within these limits.
STEPS = 2000
MIN_EPOCHS, MAX_EPOCHS = 5, 200


def _default_coder() -> models.Coder:
    # A table's columns seldom share a unit.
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
    bare = coder.clone()
    return type(coder), json.dumps(
        _nameless([bare.get_config(), bare.get_compile_config()])
    )


def _nameless(part: Any) -> Any:
    """Return a config without the names that Keras numbers as it goes."""
    if isinstance(part, list):
        return [*map(_nameless, part)]
    if not isinstance(part, dict):
        return part
    kept = ("dtype", "encoder_network", "decoder_network")
    return {k: v if k in kept else _nameless(v) for k, v in part.items() if k != "name"}


class CoderEstimator(BaseEstimator):
    """An estimator that trains a copy of its `coder`."""

    coder: models.Coder | None
    epochs: int | None
    random_state: Any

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

    def _new_coder(self, template: models.Coder | None = None) -> models.Coder:
        state = self.random_state
        random = None if state is None else check_random_state(state)
        return _remake(template or self._template(), {}, random)

    def _epochs(self, coder: models.Coder, X: Any, size: int | None = None) -> int:
        if self.epochs is not None:
            return _validation.integer("epochs", self.epochs)
        if coder.can("one_pass"):
            return 1
        rows = _data.ArrayRows(X)
        steps = rows.steps(size or rows.batch_size(coder.usual_batch))
        return min(max(math.ceil(STEPS / steps), MIN_EPOCHS), MAX_EPOCHS)

    def _validate(self, X: Any, reset: bool) -> Any:
        # The dtype stays, so that uint8 images and memory maps are not copied.
        return validate_data(self, X, reset=reset, accept_sparse="csr", allow_nd=True)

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
        bare.__dict__.update(vars(self), coder=None)
        clone = super(CoderEstimator, bare).__sklearn_clone__()
        clone.coder = _remake(self.coder, {})
        return clone

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags
