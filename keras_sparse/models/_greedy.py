"""Runs the stages of a stack one after another, inside one Keras `fit`.

One `fit` gives callbacks one history, one log file and one backup. Between two
epochs, the stack swaps in the next stage's step, optimizer and metrics.
"""

from typing import Any

import keras
import numpy as np

from keras_sparse import _data
from keras_sparse._backend import Tensor, to_numpy
from keras_sparse.models._coder import Coder
from keras_sparse.models._optimizer import CoderOptimizer
from keras_sparse.models._sparse_auto_associator import SparseAutoAssociator
from keras_sparse.models._supervisor import Supervisor

# A stage with fewer units needs most of them, and would lose them to the full factor.
NARROW_STAGE = 100


class GreedyTraining(Coder):
    """The training of a stack. Stage `len(coders)` is the end-to-end one."""

    coders: Any = ()
    end_to_end_epochs: int
    upper_sparsity: float

    def _stage_rows(
        self, index: int, x: Tensor, weights: Tensor, training: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the rows, and their weights, that a stage makes of a batch."""
        raise NotImplementedError

    def _prepare_stage(self, index: int, rows: _data.Rows) -> _data.Rows:
        """Get a stage ready for the stages below it, and return its own rows."""
        raise NotImplementedError

    def _after_epoch(self, index: int, rows: _data.Rows) -> None:
        """Bring up to date whatever follows from a stage's weights."""
        raise NotImplementedError

    def _train_together(self, x: Tensor, weights: Tensor) -> None:
        raise NotImplementedError

    def _build_progress(self) -> None:
        # A weight, so that a fit resumed after an early stop finds its stage.
        self.epochs_cut = self.add_weight(
            (len(self.coders) + 1,),
            "zeros",
            "float32",
            trainable=False,
            name="epochs_cut",
        )

    def sparsity_factor(self, index: int) -> float:
        """Return the factor that the stack puts on a stage's `sparsity_rate`."""
        if not index:
            return 1.0
        share = min(1.0, self.coders[index].units / NARROW_STAGE)
        return max(share * self.upper_sparsity, min(1.0, self.upper_sparsity))

    def _lengths(self, epochs: int) -> list[int]:
        lengths = [epochs if coder.trainable else 0 for coder in self.coders]
        return [*lengths, self.end_to_end_epochs]

    def _passes(self, epochs: int) -> int:
        return sum(self._lengths(epochs))

    def _learner(self) -> Any:
        """Return the stage that is learning on its own, if there is one."""
        stage = self.training_stage
        return None if stage is None or stage.coder is self else stage.coder

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        learner = self._learner()
        return super().metrics if learner is None else learner.metrics

    def _train_batch(self, x: Tensor, weights: Tensor) -> None:
        if (learner := self._learner()) is None:
            self._train_together(x, weights)
        else:
            index = self.training_stage.index
            learner._train_batch(*self._stage_rows(index, x, weights, training=True))

    def _test_batch(self, x: Tensor, weights: Tensor) -> None:
        if (learner := self._learner()) is None:
            super()._test_batch(x, weights)
        else:
            index = self.training_stage.index
            learner._test_batch(*self._stage_rows(index, x, weights, training=False))

    def _set_learning_rate(self, value: Any) -> None:
        super()._set_learning_rate(value)
        for coder in self.coders:
            coder.learning_rate = value

    def _adopt(self, optimizer: CoderOptimizer, given: bool) -> None:
        for coder in self.coders:
            if given:
                first = optimizer.first
                coder.compile(type(first).from_config(first.get_config()))
            elif not coder.compiled:
                coder.compile()
        self.joint_optimizer = optimizer
        self._joint_rate = float(to_numpy(optimizer.learning_rate))

    def _compiled_with(self) -> CoderOptimizer:
        return self.joint_optimizer

    def _build_optimizer(self) -> None:
        for coder in self.coders:
            coder._build_optimizer()
        self.joint_optimizer.build(self._learned(), self._updated_twice())

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        stages = [coder.get_compile_config() for coder in self.coders]
        return config and {**config, "stages": stages}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        own = dict(config)
        for coder, stage in zip(self.coders, own.pop("stages"), strict=True):
            coder.compile_from_config(stage)
        super().compile_from_config(own)

    def _begin_fit(
        self, rows: _data.Rows, callbacks: list, epochs: int
    ) -> tuple[list, int]:
        if not any(coder.trainable for coder in self.coders):
            raise ValueError("No stage of the stack is trainable.")
        rate = float(to_numpy(self.optimizer.learning_rate))
        if rate != self._joint_rate and not self.optimizer.is_scheduled():
            # A rate that was set on the stack's optimizer is meant for every stage.
            self.learning_rate = self._joint_rate = rate
        for index, coder in enumerate(self.coders):
            if isinstance(coder, SparseAutoAssociator):
                coder.scale_sparsity(self.sparsity_factor(index))
        turns = _Turns(rows, self._lengths(epochs))
        # A backup is made last, once it is settled whether the stage goes on.
        backups = [
            c for c in callbacks if isinstance(c, keras.callbacks.BackupAndRestore)
        ]
        others = [c for c in callbacks if c not in backups]
        ordered = [turns, Supervisor(rows), *others, _Handover(turns, others), *backups]
        return ordered, self._passes(epochs)

    def _enter(self, index: int, epochs: range, rows: _data.Rows) -> None:
        for below, coder in enumerate(self.coders[:index]):
            if not (coder.trainable and coder._is_adapted()):
                self._prepare_stage(below, rows)
                self._after_epoch(below, rows)
        learner = self
        if index < len(self.coders):
            learner, rows = self.coders[index], self._prepare_stage(index, rows)
        self.training_stage = learner._as_stage(rows, index, epochs)
        self.optimizer = learner._compiled_with()
        self.reset_metrics()
        self.make_train_function(force=True)
        self.make_test_function(force=True)

    def _end_fit(self) -> None:
        super()._end_fit()
        for coder in self.coders:
            coder._end_fit()
        self.optimizer = self.joint_optimizer
        self._joint_rate = float(to_numpy(self.optimizer.learning_rate))
        self.test_function = None


class _Turns(keras.callbacks.Callback):
    """Before all other callbacks: gives each epoch to its stage, and logs which."""

    def __init__(self, rows: _data.Rows, lengths: list[int]) -> None:
        super().__init__()
        self.rows, self.lengths = rows, np.array(lengths)

    def ends(self) -> np.ndarray:
        """Return the epoch at which each stage is over."""
        cut = to_numpy(self.model.epochs_cut).astype(int)
        return np.cumsum(np.maximum(self.lengths - cut, 0))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        stack = self.model
        if epoch == 0 or epoch >= self.ends()[-1]:
            stack.epochs_cut.assign(np.zeros(len(self.lengths)))
        ends = self.ends()
        index = int(np.searchsorted(ends, epoch, side="right"))
        if stack.training_stage is None or stack.training_stage.index != index:
            start = int(ends[index - 1]) if index else 0
            stack._enter(index, range(start, start + self.lengths[index]), self.rows)
            if self.params["verbose"]:
                coder = stack.training_stage.coder
                name = "all stages together" if coder is stack else coder.name
                print(f"Stage {index + 1}: {name}", flush=True)
        self.index = index

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        logs["stage"] = self.index + 1

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs["stage"] = self.index + 1
        self.model._after_epoch(self.index, self.rows)


class _Handover(keras.callbacks.Callback):
    """After all other callbacks: ends a stage, and has them start afresh."""

    def __init__(self, turns: _Turns, others: list) -> None:
        super().__init__()
        self.turns, self.others = turns, others

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        stack, stage = self.model, self.model.training_stage
        stoppers = [
            c for c in self.others if isinstance(c, keras.callbacks.EarlyStopping)
        ]
        early = any(stopper.stopped_epoch for stopper in stoppers)
        if not early and epoch < stage.epochs[-1]:
            return
        cut = to_numpy(stack.epochs_cut)
        cut[stage.index] = stage.epochs[-1] - epoch
        stack.epochs_cut.assign(cut)
        if epoch + 1 == self.turns.ends()[-1]:
            stack.stop_training = True
            return
        stack.stop_training &= not early
        stack.optimizer.finalize_variable_values([])
        for stopper in stoppers:
            # This is where it restores the best weights, and the count among them.
            stopper.on_train_end(logs)
            stack.epochs_cut.assign(cut)
        # The next stage's loss is another quantity, with a best value of its own.
        for callback in self.others:
            if callback in stoppers or isinstance(
                callback, keras.callbacks.ReduceLROnPlateau
            ):
                callback.on_train_begin()
            if hasattr(callback, "best"):
                callback.best = None
