"""Compiles a coder's steps and its functions of rows, each once."""

from collections.abc import Callable
from typing import Any

from keras import ops

from keras_sparse import _backend
from keras_sparse._backend import Batch, Shape
from keras_sparse._training._plan import Phase


class Functions:
    """A coder's compiled functions, where Keras neither tracks nor saves them."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.loops: dict[tuple, _backend.StepLoop] = {}
        self._compiled: dict[tuple, _backend.Compiled] = {}

    def of_rows(
        self, function: Callable, shape: Shape, *settings: Any
    ) -> _backend.Compiled:
        """Return `function(rows, *settings)`, from NumPy to float32 NumPy."""
        key = (function, shape, settings)
        if key not in self._compiled:
            self._compiled[key] = _backend.Compiled(
                lambda x: ops.cast(function(x, *settings), "float32"), self.model, shape
            )
        return self._compiled[key]

    def loop(self, phase: Phase, training: bool) -> _backend.StepLoop:
        """Return a phase's training or test step, to run on groups of batches."""
        model, coder, view = self.model, phase.coder, phase.view

        def step(batch: Batch) -> None:
            model.check_target(batch.target is not batch.x)
            if training:
                batch = Batch(
                    model.tamed(batch.x), model.tamed(batch.target), batch.weights
                )
            batch = view(batch, training) if view else batch
            (coder.train_batch if training else coder.test_batch)(batch)

        optimizer = coder.optimizer if training else None
        learned = tuple(map(id, coder.learned()))
        key = (id(coder), optimizer, learned, model.run_eagerly, model.jit_compile)
        if key not in self.loops:
            variables = model.variables + (optimizer.variables if optimizer else [])
            self.loops[key] = _backend.StepLoop(step, model, variables, coder.metrics)
        return self.loops[key]
