"""The tuner behind `search`: it runs trials one by one, and holds on to the best."""

import tempfile
import time
from typing import Any

import keras
import keras_tuner

from keras_sparse.models import Coder
from keras_sparse.tuning import _fine_tuning, _oracles, _space, _trial
from keras_sparse.tuning._folder import Folder
from keras_sparse.tuning._hypermodel import CoderHyperModel
from keras_sparse.tuning._result import SearchResult, Table, cell
from keras_sparse.tuning._trial import Trial
from keras_sparse.tuning._trial_data import TrialData


class SearchTuner(keras_tuner.Tuner):
    """Keeps the finished trials and the best one's models, also in `folder` if any."""

    def __init__(
        self,
        hypermodel: CoderHyperModel,
        method: str,
        max_trials: int | None,
        folder: Folder | None,
        verbose: int,
    ) -> None:
        self.folder, self.verbose = folder, verbose
        self.finished: list[Trial] = folder.trials if folder else []
        self.models: tuple[Coder, keras.Model] | None = None
        # KerasTuner always writes files. Nothing reads them.
        self.scratch = tempfile.TemporaryDirectory(prefix="keras_sparse_")
        oracle = _oracles.METHODS[method](hypermodel, self.finished, max_trials)
        super().__init__(oracle, hypermodel, directory=self.scratch.name)

    def search(self, data: TrialData) -> SearchResult:
        """Run the trials that are left. Any error but divergence ends the search."""
        with self.scratch:
            try:
                super().search(data, verbose=0)
            except keras_tuner.errors.FatalError as error:
                cause = error.__cause__ or error
            else:
                return self._result()
        raise cause

    def on_search_begin(self) -> None:
        if self.folder and (best := _trial.best(self.finished)) is not None:
            model = coder = self.hypermodel.build(self._hp(self.finished[best].tokens))
            weights = self.folder.load(coder)
            if classes := self.hypermodel.num_classes:
                rate = self._settings(best)["fine_tune_rate"]
                model = _fine_tuning.classifier(coder, classes, rate, weights)
                filters = (x for x in model.layers if x.name.startswith("filters"))
                for weight in (weight for layer in filters for weight in layer.weights):
                    weight.assign(weight * self.folder.filters_unit)
            self.models = coder, model
        if self.verbose and self.folder and (done := len(self.finished)):
            print(f"Resuming the search in {self.folder.path} after {done} trials.")

    def run_trial(self, trial: Any, data: TrialData, **kwargs: Any) -> dict[str, float]:
        hp = trial.hyperparameters
        tokens = {name: hp.values[name] for name in self.hypermodel.space}
        budget = self.hypermodel.budget(hp.values.get(_oracles.SHARE, 1))
        same = (t for t in self.finished if t[:3] == (tokens, *budget))
        try:
            score, loss = (next(same, None) or self._run(tokens, budget, data)).rank()
        except Exception as error:
            # KerasTuner would count any other exception as one failed trial.
            raise keras_tuner.errors.FatalError from error
        # A trial that diverged has a bad score. Told of failures, KerasTuner would
        # give up after three, and Hyperband would promote too few of the others.
        return {"score": score + 1e-9 * loss}

    def _run(self, tokens: dict, budget: tuple[int, int], data: TrialData) -> Trial:
        start = time.perf_counter()
        notes: list[str] = []
        coder = self.hypermodel.build(hp := self._hp(tokens))
        try:
            with _trial.noting_collapse(notes):
                model, measures = self.hypermodel.train(hp, coder, data, budget)
            limit, labelled = self.hypermodel.max_active_fraction, bool(budget[1])
            status = _trial.status_of(measures, limit, labelled)
        except FloatingPointError as error:
            status, measures = _trial.DIVERGED, {}
            notes.append(str(error))
        # The first sentence says what happened; the rest is advice for a single fit.
        note = "; ".join(text.split(". ")[0].rstrip(".") for text in notes)
        seconds, number = time.perf_counter() - start, len(self.finished)
        self.finished.append(Trial(tokens, *budget, status, measures, seconds, note))

        if _trial.best(self.finished) == number:
            self.models = coder, model
            if self.folder:
                self.folder.save(coder, model)
        if self.folder:
            self.folder.commit()
        if self.verbose:
            row = list(self._row(number).items())[2:]
            cells = (f"{name}={cell(value)}" for name, value in row if value != "")
            print(f"Trial {number} {status}: {', '.join(cells)}", flush=True)
        return self.finished[number]

    def _hp(self, tokens: dict) -> keras_tuner.HyperParameters:
        return _space.hyperparameters(self.hypermodel.space, tokens)

    def _settings(self, number: int) -> dict[str, Any]:
        return self.hypermodel.settings(self._hp(self.finished[number].tokens))

    def _row(self, number: int) -> dict[str, Any]:
        """Return a trial's row of the table."""
        trial = self.finished[number]
        row = {"trial": number, "status": trial.status}
        row |= {n: trial.measures.get(n) for n in ("score", "loss", "active_fraction")}
        row |= {name: _space.plain(v) for name, v in self._settings(number).items()}
        row |= {"epochs": trial.epochs, "fine_tune_epochs": trial.fine_tune_epochs}
        if not self.hypermodel.num_classes:
            del row["loss"], row["fine_tune_epochs"]
        return row | {"seconds": trial.seconds, "note": trial.note}

    def _result(self) -> SearchResult:
        """Return the best trial, or raise if no trial can be the best."""
        trials = self.finished
        table, best = Table(map(self._row, range(len(trials)))), _trial.best(trials)
        if best is not None and self.models:
            coder, model = self.models
            score = trials[best].measures["score"]
            return SearchResult(model, coder, self._settings(best), score, best, table)
        problem = "Every trial diverged. Search lower rates."
        if over := [t.measures for t in trials if t.status == _trial.OVER_LIMIT]:
            problem = (
                "No trial is within max_active_fraction="
                f"{self.hypermodel.max_active_fraction}: the sparsest has "
                f"{min(m['active_fraction'] for m in over):.3g}. Raise the limit, "
                "train for more epochs, or search sparser settings."
            )
        elif any(t.status == _trial.SILENT for t in trials):
            problem = (
                "No trial's coder has an active unit. Search less sparse settings."
            )
        raise RuntimeError(f"{problem}\n{table}")
