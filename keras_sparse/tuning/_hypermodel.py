"""Turns a template coder into a KerasTuner hypermodel."""

import math
from collections.abc import Mapping
from typing import Any

import keras
import keras_tuner
from keras_tuner import HyperParameters

from keras_sparse import _validation
from keras_sparse.models import Coder
from keras_sparse.tuning import _fine_tuning, _space, _template, _trial
from keras_sparse.tuning._trial_data import TrialData, read_labelled

EPOCHS, FINE_TUNE_EPOCHS = 10, 20
FINE_TUNE_RATE = 2e-3
MAX_ACTIVE_FRACTION = 0.2


class CoderHyperModel(keras_tuner.HyperModel):
    """Makes and trains variants of a template coder, for any KerasTuner tuner.

    Give the tuner `keras_tuner.Objective("score", "min")`. The models that it saves
    are the pretrained coders; `fine_tune` makes a classifier from one. It searches the
    coder's `search_space()`, unless a subclass overrides `default_space`.

    Args:
        coder: The template. Its config and its optimizer fix what is not searched;
            its weights, if any, are not used.
        num_classes: The number of classes, or None to search without labels.
        space: Settings by name, which replace or add to the default space: a list
            of values, a tuple `(low, high)` for a log range, or one fixed value.
            A name is an argument of the coder, or `"fine_tune_rate"`.
        use_default_space: If False, only `space` is searched.
        epochs: The epochs of pretraining.
        fine_tune_epochs: The epochs of fine-tuning.
        max_active_fraction: The limit on the coder's validation active fraction. By
            default 0.2 without labels, and none with them.
        seed: Sets the split, the order of rows and, if it has none, the coder's seed.

    Example:

    >>> import keras_tuner
    >>> coder = ks.models.EnergyBasedCoder(8)
    >>> hypermodel = ks.tuning.CoderHyperModel(coder, space={"units": [16, 32]})
    >>> hypermodel.build(keras_tuner.HyperParameters()).units
    16
    """

    def __init__(
        self,
        coder: Coder,
        num_classes: int | None = None,
        *,
        space: Mapping[str, Any] | None = None,
        use_default_space: bool = True,
        epochs: int = EPOCHS,
        fine_tune_epochs: int = FINE_TUNE_EPOCHS,
        max_active_fraction: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.num_classes, self.seed = num_classes, _validation.integer("seed", seed, 0)
        self.epochs = _validation.integer("epochs", epochs)
        self.fine_tune_epochs = _validation.integer(
            "fine_tune_epochs", fine_tune_epochs
        )
        if max_active_fraction is not None:
            _validation.number("max_active_fraction", max_active_fraction, "(0, 1]")
        usual = 1.0 if num_classes else MAX_ACTIVE_FRACTION
        self.max_active_fraction = float(max_active_fraction or usual)
        # With one seed, trials differ by their settings alone.
        unseeded = _template.parts(coder)[""].seed is None
        self.template = coder.clone(seed=self.seed) if unseeded else coder.clone()
        self._execution = 0

        own = self.own_settings()
        defaults = self.default_space() if use_default_space else {}
        # What the template turns off, with 0 or None, stays off.
        self.space = {
            name: _space.holding(name, values, own[name])
            for name, values in defaults.items()
            if own[name] and not _template.is_scheduled(self.template, name)
        }
        if not isinstance(space or {}, Mapping):
            raise _validation.refuse("space", "a dict of settings", space)
        if num_classes is not None:
            _validation.integer("num_classes", num_classes, 2)
            own["fine_tune_rate"] = FINE_TUNE_RATE
            rates = (3e-4, 1e-2) if use_default_space else FINE_TUNE_RATE
            space = {"fine_tune_rate": rates, **(space or {})}
        for name, values in (space or {}).items():
            _validation.one_of("space key", name, own)
            self.space[name] = _space.dimension(name, values, own[name])
        self._check_values()

    def own_settings(self) -> dict[str, Any]:
        """Return the template's settings, by the names that a space may use."""
        return _template.settings(self.template)

    def default_space(self) -> dict[str, Any]:
        """Return the ranges and lists to search, by the coder's argument names."""
        return self.template.search_space()

    def _check_values(self) -> None:
        """Let the coder refuse a bad value now, and not hours into the search."""
        first = self.settings(HyperParameters())
        for name, dimension in self.space.items():
            for value in map(dimension.value, dimension.tokens):
                if name != "fine_tune_rate":
                    self._coder({**first, name: value})
                elif value is not None:
                    _validation.number(name, value, "(0, inf)")

    def settings(self, hp: HyperParameters) -> dict[str, Any]:
        """Declare the space in `hp`, and return the values that `hp` picks from it."""
        settings = {name: d.value(d.declare(hp)) for name, d in self.space.items()}
        if self.num_classes and settings["fine_tune_rate"] is None:
            rate = settings.get("learning_rate", self.template.learning_rate)
            settings["fine_tune_rate"] = rate
        return settings

    def _coder(self, settings: dict[str, Any]) -> Coder:
        own = {k: v for k, v in settings.items() if k != "fine_tune_rate"}
        return _template.variant(self.template, own, self._execution)

    def build(self, hp: HyperParameters) -> Coder:
        """Return a new, unfitted coder with the settings in `hp`."""
        return self._coder(self.settings(hp))

    def budget(self, share: float) -> tuple[int, int]:
        """Return `share` of the pretraining and fine-tuning epochs, at least 1 each."""
        fine = max(1, round(self.fine_tune_epochs * share)) if self.num_classes else 0
        return max(1, round(self.epochs * share)), fine

    def fine_tune(
        self, hp: HyperParameters, coder: Coder, x: Any, y: Any
    ) -> keras.Model:
        """Return a classifier trained as in a trial, on `(rows, ...)` and `(rows,)`."""
        labelled = read_labelled("x", x, y)
        self._check_classes(int(labelled[1].max()) + 1)
        return self._fine_tune(hp, coder, labelled, self.fine_tune_epochs)

    def _fine_tune(self, hp: Any, coder: Coder, rows: Any, epochs: int) -> keras.Model:
        assert self.num_classes
        rate = self.settings(hp)["fine_tune_rate"]
        return _fine_tuning.fine_tune(
            coder, rows, self.num_classes, rate, epochs, self.seed
        )

    def _check_classes(self, found: int | None) -> None:
        known = self.num_classes or 0
        if (found or 0) > known or (known and not found):
            rule = f"at least {found} for these labels" if found else "None without `y`"
            raise _validation.refuse("num_classes", rule, self.num_classes)

    def train(
        self,
        hp: HyperParameters,
        coder: Coder,
        data: TrialData,
        budget: tuple[int, int],
        **kwargs: Any,
    ) -> tuple[keras.Model, dict[str, float]]:
        """Run one trial; return its model and its measures on the validation rows.

        `budget` holds both phases' epochs, and `kwargs` go to the coder's `fit`.

        Raises:
            FloatingPointError: If either phase diverges.
        """
        # Adapting first shows a wrong scale before any time goes into training.
        coder.adapt(data.pretraining)
        for rows in (data.training, data.validation):
            coder.check_scale(rows.sample(256).reshape(-1, *coder.row_shape))
        coder.fit(data.pretraining, epochs=budget[0], **{"verbose": 0, **kwargs})
        logs = coder.evaluate(data.validation, verbose=0, return_dict=True)
        model, measures = coder, {"score": float(logs["unexplained_variance"])}
        measures["active_fraction"] = float(logs["active_fraction"])
        if self.num_classes:
            labelled = data.training, data.training_labels
            model = self._fine_tune(hp, coder, labelled, budget[1])
            labels = data.validation_labels
            measures |= _fine_tuning.measure(model, data.validation, labels)
        if not all(map(math.isfinite, measures.values())):
            raise FloatingPointError("The validation score is not finite.")
        return model, measures

    def fit(
        self,
        hp: HyperParameters,
        model: Coder,
        x: Any,
        y: Any = None,
        *,
        validation_data: Any = None,
        validation_split: float = 0.2,
        unlabelled: Any = None,
        epochs: int | None = None,
        **kwargs: Any,
    ) -> dict[str, float]:
        """Run one trial for a tuner, and return `score` with the other measures.

        The data arguments are those of `tuning.search`. `epochs` replaces those of
        pretraining and scales those of fine-tuning. The rest go to the coder's `fit`.
        A trial over the limit scores 100 plus its active fraction, and a silent one
        102.
        """
        execution, self._execution = self._execution, 0
        held_out = validation_data, validation_split
        try:
            data = TrialData(x, y, *held_out, unlabelled, self.seed)
            self._check_classes(data.num_classes)
            budget = self.budget((epochs or self.epochs) / self.epochs)
            with _trial.noting_collapse([]):
                measures = self.train(hp, model, data, budget, **kwargs)[1]
        except FloatingPointError as error:
            raise keras_tuner.errors.FailedTrialError(str(error)) from error
        except (TypeError, ValueError) as error:
            # The tuner would count any other exception as one failed trial.
            raise keras_tuner.errors.FatalValueError(str(error)) from error
        # A tuner repeats a trial with equal arguments, and only its own callback shows
        # how often. `build` gives each repeat the next seed.
        tuners = [c.tuner for c in kwargs.get("callbacks") or () if hasattr(c, "tuner")]
        if tuners:
            self._execution = (execution + 1) % tuners[0].executions_per_trial
        status = _trial.status_of(measures, self.max_active_fraction, y is not None)
        return {**measures, "score": _trial.penalised(status, measures)}
