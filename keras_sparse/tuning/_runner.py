"""Runs trials one by one, and holds on to the best."""

import time
from typing import Any

import keras

from keras_sparse import transfer
from keras_sparse.models import Coder
from keras_sparse.tuning import _fine_tuning, _methods, _space, _trial
from keras_sparse.tuning._folder import Folder
from keras_sparse.tuning._hypermodel import CoderHyperModel
from keras_sparse.tuning._result import SearchResult, Table
from keras_sparse.tuning._trial import COMPLETED, DIVERGED, OVER_LIMIT, Trial
from keras_sparse.tuning._trial_data import TrialData


class Runner:
    """The state of a search: its finished trials, and the best one's models."""

    def __init__(
        self, hypermodel: CoderHyperModel, data: TrialData, folder: Folder | None
    ) -> None:
        self.hypermodel, self.data, self.folder = hypermodel, data, folder
        self.trials: list[Trial] = list(folder.trials) if folder else []
        self.models: tuple[Coder, keras.Model] | None = None
        if folder and (best := self.best()) is not None:
            self.models = self._restore(folder, best)

    def best(self) -> int | None:
        """Return the index of the best completed trial, if there is one."""
        completed = [i for i, t in enumerate(self.trials) if t.status == COMPLETED]
        return min(completed, key=lambda i: self.trials[i].rank(), default=None)

    def _hp(self, number: int) -> Any:
        return _methods.hyperparameters(self.hypermodel, self.trials[number].tokens)

    def _settings(self, number: int) -> dict[str, Any]:
        return self.hypermodel.settings(self._hp(number))

    def _restore(self, folder: Folder, number: int) -> tuple[Coder, keras.Model]:
        coder = self.hypermodel.build(self._hp(number))
        weights = folder.load(number, coder)
        if not self.hypermodel.num_classes:
            return coder, coder
        model = transfer.classifier(coder, self.hypermodel.num_classes)
        model.set_weights(weights)
        rate = self._settings(number)["fine_tune_rate"]
        return coder, _fine_tuning.restarted(model, rate)

    def run(self, tokens: _methods.Tokens, budget: tuple[int, int]) -> None:
        """Run and record one trial. Any error but divergence ends the search."""
        start = time.perf_counter()
        notes: list[str] = []
        hp = _methods.hyperparameters(self.hypermodel, tokens)
        coder = self.hypermodel.build(hp)
        try:
            with _trial.noting_collapse(notes):
                model, measures = self.hypermodel.train(hp, coder, self.data, budget)
            status = _trial.status_of(measures, self.hypermodel.max_active_fraction)
        except FloatingPointError as error:
            status, measures = DIVERGED, {}
            notes.append(str(error))
        # The first sentence says what happened; the rest is advice for a single fit.
        note = "; ".join(text.split(". ")[0].rstrip(".") for text in notes)
        seconds = time.perf_counter() - start
        self.trials.append(Trial(tokens, *budget, status, measures, seconds, note))

        best = self.best()
        if best == len(self.trials) - 1:
            self.models = coder, model
            if self.folder:
                self.folder.save(best, coder, model)
        if self.folder:
            self.folder.commit(self.trials, best)

    def row(self, number: int) -> dict[str, Any]:
        """Return a trial's row of the table."""
        trial, settings = self.trials[number], self._settings(number)
        row = {"trial": number, "status": trial.status}
        row["score"] = trial.measures.get("score")
        if self.hypermodel.num_classes:
            row["loss"] = trial.measures.get("loss")
        if self.hypermodel.max_active_fraction:
            row["active_fraction"] = trial.measures.get("active_fraction")
        row |= {name: _space.plain(value) for name, value in settings.items()}
        row["epochs"] = trial.epochs
        if self.hypermodel.num_classes:
            row["fine_tune_epochs"] = trial.fine_tune_epochs
        return row | {"seconds": trial.seconds, "note": trial.note}

    def result(self) -> SearchResult:
        """Return the best trial, or raise if no trial can be the best."""
        table, best = Table(map(self.row, range(len(self.trials)))), self.best()
        if best is not None and self.models:
            coder, model = self.models
            score = self.trials[best].measures["score"]
            return SearchResult(model, coder, self._settings(best), score, best, table)
        over = [t for t in self.trials if t.status == OVER_LIMIT]
        if not over:
            raise RuntimeError(f"Every trial diverged. Search lower rates.\n{table}")
        raise RuntimeError(
            "No trial is within max_active_fraction="
            f"{self.hypermodel.max_active_fraction}: the sparsest has "
            f"{min(t.measures['active_fraction'] for t in over):.3g}. Raise the limit, "
            f"train for more epochs, or search sparser settings.\n{table}"
        )
