"""`compile` and the steps of a model that has its own loss."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import keras
from keras import ops

from keras_sparse import _backend, _data, _validation
from keras_sparse._backend import Logs, Tensor
from keras_sparse.models._optimizer import CoderOptimizer


class Stepper(keras.Model):
    """Makes Keras's training and test steps, on any backend, from two batch methods."""

    # Whether XLA makes the step faster on a CPU.
    _prefers_xla = True

    def __init__(self, learning_rate: float, seed: int | None, **kwargs: Any) -> None:
        # Autocast would round the input before it is centred.
        super().__init__(**{**kwargs, "autocast": False})
        self.learning_rate = learning_rate
        self.seed = None if seed is None else _validation.integer("seed", seed, 0)
        # Without a seed this draws from the stream of `keras.utils.set_random_seed`.
        self._base_seed = int(keras.initializers.RandomNormal(seed=self.seed).seed)
        # The state of a fit that runs steps in groups, where Keras does not track it.
        self._groups = SimpleNamespace(batches=None, steps=None, stock=None)
        self._loss_mean = keras.metrics.Mean(name="loss", dtype="float32")

    @property
    def learning_rate(self) -> float:
        """The default optimizer's rate. Setting it also sets the one in use."""
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self._set_learning_rate(_validation.number("learning_rate", value, "[0, inf)"))

    def _set_learning_rate(self, value: float) -> None:
        self._learning_rate = value
        if self.compiled:
            self.optimizer.learning_rate = value

    def _train_batch(self, x: Tensor, weights: Tensor) -> None:
        """Update the variables and the metrics from one batch."""
        raise NotImplementedError

    def _test_batch(self, x: Tensor, weights: Tensor) -> None:
        """Update the metrics from one batch."""
        raise NotImplementedError

    def _default_optimizer(self) -> keras.optimizers.Optimizer:
        return keras.optimizers.Adam(self.learning_rate)

    def _learned(self) -> list[keras.Variable]:
        """Return the variables that the optimizer updates."""
        return self.trainable_variables

    def _updated_twice(self) -> list[keras.Variable]:
        """Return the variables that each batch updates a second time."""
        return []

    def compile(
        self,
        optimizer: Any = None,
        *,
        run_eagerly: bool = False,
        steps_per_execution: int | None = None,
        jit_compile: bool | str = "auto",
        **kwargs: Any,
    ) -> None:
        """Override the training defaults. `fit` works without this.

        Args:
            optimizer: A Keras optimizer or its name. The default is Adam at
                `learning_rate`, with a cosine decay over each fit. One that is given
                gets no decay.
            run_eagerly: As in Keras.
            steps_per_execution: As in Keras. By default several, unless a callback
                looks at single batches.
            jit_compile: As in Keras. By default on wherever it is faster.
            **kwargs: Refused: a coder has its own loss and metrics.
        """
        for name, value in kwargs.items():
            if value is not None:
                rule = "left out: a coder has its own loss and metrics"
                raise _validation.refuse(name, rule, value)
        with _backend.scope(self):
            optimizer = keras.optimizers.get(optimizer)
            given = optimizer is not None and not isinstance(optimizer, CoderOptimizer)
            if optimizer is None:
                optimizer = CoderOptimizer(self._default_optimizer(), decay=True)
            elif given:
                optimizer = CoderOptimizer(optimizer, decay=False)
            self._adopt(optimizer, given)
        self._groups.steps = self._groups.stock = None
        self._options = (run_eagerly, steps_per_execution, jit_compile)
        if jit_compile == "auto" and _backend.BACKEND == "tensorflow":
            jit_compile = self._prefers_xla and not run_eagerly and self._is_alone()
        super().compile(
            optimizer,
            run_eagerly=run_eagerly,
            steps_per_execution=steps_per_execution or 1,
            jit_compile=jit_compile,
            auto_scale_loss=False,
        )
        if self.built:
            with _backend.scope(self):
                self._build_optimizer()

    def _is_alone(self) -> bool:
        # Under a strategy, TensorFlow has neither XLA nor several steps per call.
        return _backend.replicas(self) == 1

    def _adopt(self, optimizer: CoderOptimizer, given: bool) -> None:
        """Take note of a new optimizer, which is the default unless `given`."""

    def _build_optimizer(self) -> None:
        # A frozen coder's optimizer waits for variables, in case it is thawed.
        if self.trainable:
            self.optimizer.build(self._learned(), self._updated_twice())

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        names = ("run_eagerly", "steps_per_execution", "jit_compile")
        config = dict(zip(names, self._options, strict=True))
        return {
            "optimizer": keras.optimizers.serialize(self._compiled_with()),
            **config,
        }

    def _compiled_with(self) -> CoderOptimizer:
        return self.optimizer

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**config)

    def make_train_function(self, force: bool = False) -> None:
        groups = self._groups
        if force:
            groups.steps = groups.stock = None
        if groups.batches is None:
            self.train_function = groups.stock
            super().make_train_function()
            groups.stock = self.train_function
            return

        def run(iterator: Any) -> Logs:
            # Compiled on first use: a stack has no stage yet when Keras asks for this.
            groups.steps = groups.steps or _backend.GroupedSteps(
                self._train_batch, self, groups.shape
            )
            return groups.steps(groups.batches)

        self.train_function = run

    def train_step(self, *arguments: Any) -> Any:
        return _backend.run_step(self._step(self._train_batch), self, arguments, True)

    def test_step(self, *arguments: Any) -> Any:
        return _backend.run_step(self._step(self._test_batch), self, arguments, False)

    def _step(self, run_batch: Any) -> Any:
        def step(data: Any) -> Logs:
            x, weights = _data.unpack(_backend.unpadded(data))
            x = ops.cast(x, "float32")
            if weights is None:
                weights = ops.ones((ops.shape(x)[0],), "float32")
            run_batch(x, ops.cast(weights, "float32"))
            return self.get_metrics_result()

        return step

    def _descend(
        self,
        objective: Callable[[], tuple[Tensor, Any]],
        weights: Tensor,
        variables: list[keras.Variable],
        rates: Any = 1.0,
        second: bool = False,
    ) -> Any:
        """Step down `objective() -> (mean over rows, extras)`; return the extras."""
        extras, gradients = _backend.value_and_grad(objective, variables, self)
        gradients = _backend.batch_mean(gradients, weights, summed=False)
        self.optimizer.update(gradients, variables, rates, second)
        return extras

    def _track_loss(self, loss: Tensor, weights: Tensor) -> None:
        # Weighted by rows, so that a short last batch counts for no more than it is.
        self._loss_mean.update_state(loss, ops.sum(ops.ones_like(weights)))
