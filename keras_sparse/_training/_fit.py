"""Runs a plan, with Keras's callbacks. Whatever belongs to one fit lives here."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
from keras import callbacks as stock

from keras_sparse import _backend, _data
from keras_sparse._training._guard import Guard
from keras_sparse._training._logs import Progress
from keras_sparse._training._plan import Phase, Plan

# These compare epochs, and each stage's loss is another quantity.
PER_STAGE = (stock.EarlyStopping, stock.ReduceLROnPlateau, stock.ModelCheckpoint)
# A larger copy of the weights, kept against divergence, goes to disk.
SNAPSHOT_BYTES = 2**28


def _sees_batches(callback: stock.Callback, mode: str) -> bool:
    if type(callback) in (stock.ModelCheckpoint, stock.BackupAndRestore):
        return mode == "train" and callback.save_freq != "epoch"
    prefixes = [f"on_{mode}_batch"] + ["on_batch"] * (mode == "train")
    return any(
        getattr(getattr(callback, hook), "__func__", None)
        is not getattr(stock.Callback, hook)
        for hook in (f"{p}_{edge}" for p in prefixes for edge in ("begin", "end"))
    )


class Run:
    """One call of `fit`, `evaluate` or `predict`, and its callbacks."""

    def __init__(self, model: Any, callbacks: Any, verbose: Any) -> None:
        self.model, self.given = model, keras.tree.flatten(callbacks or [])
        has_bar = any(isinstance(c, stock.ProgbarLogger) for c in self.given)
        self.verbose, self.shown = verbose, 0 if has_bar else verbose

    def _listen(self, callbacks: list, **params: Any) -> None:
        self.callbacks = stock.CallbackList(
            callbacks, model=self.model, verbose=self.verbose, **params
        )

    def _most(self, mode: str) -> int | None:
        """Return the most steps to run in one call, or None for any number."""
        if _backend.replicas(self.model) > 1:
            return 1
        is_watched = any(_sees_batches(callback, mode) for callback in self.given)
        # On JAX, a loop of stock convolutions, as in a lower stage, runs on one core.
        is_slow = _backend.BACKEND == "jax" and not self.model.prefers_xla
        is_slow &= mode != "train" or self.model.can("stages")
        chosen = self.model.compile_options.get("steps_per_execution")
        return chosen or (1 if is_watched or is_slow else None)

    def _pass(
        self, mode: str, groups: Iterable, work: Callable, bar: Progress
    ) -> tuple[int, Any]:
        """Give `work` each group, between the hooks; return the steps and last logs."""
        is_watched = any(_sees_batches(callback, mode) for callback in self.given)
        stop = {"train": "training", "test": "evaluating", "predict": "predicting"}[
            mode
        ]
        done, logs = 0, {}
        for group in groups:
            if is_watched:
                getattr(self.callbacks, f"on_{mode}_batch_begin")(done)
            logs, done = work(group), done + group.steps
            if is_watched:
                getattr(self.callbacks, f"on_{mode}_batch_end")(done - 1, logs)
            bar.show(done, {} if mode == "predict" else logs)
            if getattr(self.model, f"stop_{stop}"):
                break
        return done, logs

    def _measure(self, phase: Phase, feed: _data.Feed, verbose: Any = 0) -> dict:
        bar, self.model.stop_evaluating = Progress(feed.steps, verbose), False
        self.callbacks.on_test_begin()
        phase.coder.reset_metrics()
        loop = self.model.functions.loop(phase, training=False)
        done, logs = self._pass("test", feed.groups(most=self._most("test")), loop, bar)
        self.callbacks.on_test_end(logs)
        bar.show(done, logs, final=True)
        return logs

    def evaluate(self, feed: _data.Feed) -> dict[str, float]:
        """Return the whole model's logs on a feed."""
        self._listen(self.given, epochs=1, steps=feed.steps)
        return self._measure(Phase(self.model, feed.rows), feed, self.shown)

    def predict(self, feed: _data.Feed, function: Callable) -> list:
        """Return what `function` makes of each batch."""
        outputs = []

        def work(group: _backend.Group) -> dict:
            outputs.append(function(group.arrays[0][0]).copy())
            return {"outputs": outputs[-1]}

        self._listen(self.given, epochs=1, steps=feed.steps)
        bar, self.model.stop_predicting = Progress(feed.steps, self.shown), False
        self.callbacks.on_predict_begin()
        done, _ = self._pass("predict", feed.groups(most=1), work, bar)
        self.callbacks.on_predict_end()
        bar.show(done, {}, final=True)
        return outputs


class Fit(Run):
    """One call of `fit`.

    Args:
        plan: What to do.
        feed: The training rows.
        held_out: Gives the validation rows after an epoch, if it is to have any.
        decay: Whether a default optimizer's steps shrink over each phase.
        **kwargs: As for any run.
    """

    def __init__(
        self,
        plan: Plan,
        feed: _data.Feed,
        held_out: Callable[[int], _data.Feed | None],
        decay: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.plan, self.feed, self.held_out, self.decay = plan, feed, held_out, decay
        self.stoppers = [c for c in self.given if isinstance(c, stock.EarlyStopping)]
        self.is_stack = self.model.can("stages")
        self.logs: dict[str, Any] = {}
        # A backup is made last, once it is settled whether the phase goes on.
        backups = [c for c in self.given if isinstance(c, stock.BackupAndRestore)]
        others = [c for c in self.given if c not in backups]
        ordered = [*others, stock.LambdaCallback(on_epoch_end=self._settle), *backups]
        self._listen(ordered, add_history=True, epochs=plan.epochs, steps=feed.steps)

    def run(self, first: int) -> stock.History:
        """Train from epoch `first`, or from a backup's."""
        model = self.model
        model.stop_training = False
        try:
            self.callbacks.on_train_begin()
            first = _backend.undocumented.take_resumed_epoch(model) or first
            bests = {c: c.best for c in self.given if isinstance(c, PER_STAGE)}
            for phase, epochs in self.plan.turns(first):
                model.training_stage = phase
                with self._afresh(phase, bests):
                    self._train(phase, epochs)
                if model.stop_training:
                    break
            self.callbacks.on_train_end(self.logs)
        finally:
            model.training_stage = None
            # Also after an interrupt, which a schedule's `on_train_end` would miss.
            for stage in model.stages:
                if stage.can("scale_sparsity"):
                    stage.scale_sparsity(1.0)
        return model.history

    @contextlib.contextmanager
    def _afresh(self, phase: Phase, bests: dict) -> Iterator[None]:
        """Have Keras's callbacks treat a phase as a fit of its own."""
        for callback, best in bests.items() if self.logs else ():
            if not isinstance(callback, stock.ModelCheckpoint):
                callback.on_train_begin()
            callback.best = best
        for stopper in self.stoppers:
            stopper.start_from_epoch += phase.epochs.start
        try:
            yield
        finally:
            for stopper in self.stoppers:
                stopper.start_from_epoch -= phase.epochs.start

    def _train(self, phase: Phase, epochs: range) -> None:
        if self.verbose and self.is_stack:
            name = phase.coder.name if phase.view else "all stages together"
            print(f"Stage {phase.index + 1}: {name}", flush=True)
        with tempfile.SpooledTemporaryFile(SNAPSHOT_BYTES) as snapshot:
            guard, self.is_over = Guard(phase, snapshot), False
            for epoch in epochs:
                self._epoch(phase, guard, epoch)
                if self.is_over:
                    break
        if self.logs:
            guard.judge(self.logs)

    def _epoch(self, phase: Phase, guard: Guard, epoch: int) -> None:
        coder, steps = phase.coder, self.feed.steps
        stage = {"stage": phase.index + 1} if self.is_stack else {}
        place = (epoch - phase.epochs.start, phase.passes, steps)
        coder.optimizer.start_epoch(*(place if self.decay else ()))
        heading = f"Epoch {epoch + 1}/{self.plan.epochs}" * (self.plan.epochs > 1)
        bar = Progress(steps, self.shown, heading)
        self.callbacks.on_epoch_begin(epoch)
        coder.reset_metrics()
        loop = self.model.functions.loop(phase, training=True)

        def work(group: _backend.Group) -> dict:
            logs = loop(group)
            guard.check(logs["loss"], group.steps, epoch)
            return logs | stage

        groups = self.feed.groups(epoch, self._most("train"))
        done, logs = self._pass("train", groups, work, bar)
        if not done:
            self.is_over = self.model.stop_training = True
            return
        guard.check(logs["loss"], 0, epoch)
        for update in phase.after_epoch:
            update()
        if held_out := self.held_out(epoch):
            logs |= {f"val_{k}": v for k, v in self._measure(phase, held_out).items()}
        self.callbacks.on_epoch_end(epoch, logs)
        bar.show(done, self.logs, final=True)

    def _settle(self, epoch: int, logs: dict) -> None:
        """After the user's callbacks: end the phase if it is due or they say so."""
        model, phase, self.logs = self.model, self.model.training_stage, logs
        early = any(stopper.stopped_epoch for stopper in self.stoppers)
        is_done = early or epoch == phase.epochs[-1]
        if is_done or model.stop_training:
            self.is_over = True
            phase.coder.optimizer.finalize_variable_values([])
        if is_done and phase is not self.plan.stepping[-1]:
            model.stop_training &= not early
            for stopper in self.stoppers:
                # This is where it restores the best weights.
                stopper.on_train_end(logs)
        if is_done:
            self.plan.end(phase, epoch)
