"""`compile`, `fit` and `evaluate` for models that learn from their input alone."""

import contextlib
import math
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import keras
from keras import ops

from keras_sparse import _backend, _data, _validation
from keras_sparse._backend import Logs, Shape, Tensor
from keras_sparse.models._optimizer import CoderOptimizer
from keras_sparse.models._supervisor import Stage, Supervisor

BATCH_SIZE = 128
SAMPLE_ROWS = 1024


def _sees_batches(callback: keras.callbacks.Callback) -> bool:
    hooks = ("batch_begin", "batch_end", "train_batch_begin", "train_batch_end")
    return any(
        getattr(getattr(callback, f"on_{hook}"), "__func__", None)
        is not getattr(keras.callbacks.Callback, f"on_{hook}")
        for hook in hooks
    )


@contextlib.contextmanager
def _plain_input_errors() -> Iterator[None]:
    """Unwrap our own error from the pages that `tf.data` wraps it in."""
    try:
        yield
    except Exception as error:
        if _data.NOT_FINITE in str(error):
            raise ValueError(_data.NOT_FINITE) from None
        raise


class Trainer(keras.Model):
    """The training loop of a coder: Keras's own, with defaults and checked input.

    Attributes:
        training_stage: During a fit, for callbacks: the `coder` that is learning, its
            `index` in a stack, its range of `epochs` and a `sample` of its rows.
    """

    _remedy = "Lower the learning rate."
    # Whether XLA makes the step faster on a CPU.
    _prefers_xla = True

    def __init__(self, learning_rate: float, seed: int | None, **kwargs: Any) -> None:
        # Autocast would round the input before it is centred.
        super().__init__(**{**kwargs, "autocast": False})
        self.learning_rate = learning_rate
        self.seed = None if seed is None else _validation.integer("seed", seed, 0)
        self.training_stage: Any = None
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

    def _prepare(self, rows: _data.Rows, training: bool) -> Shape:
        """Check `rows`, build and adapt if training; return the row shape to feed."""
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

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: Any = 1,
    ) -> keras.callbacks.History:
        """Learn from `x` alone, and return the history, as `keras.Model.fit` does.

        `x` and `validation_data` are rows, `(rows, ...)`, in an array, memory map or
        data frame, or batches from `tf.data`, a `PyDataset` or a generator. Labels
        are ignored. The first fit calls `adapt`. `batch_size` defaults to 128, or
        less for a small array. The other arguments are Keras's own.

        Raises:
            ValueError: If the input is not finite, or not like that of earlier fits.
            FloatingPointError: If training diverges. Finite weights are put back.
        """
        if class_weight is not None:
            raise _validation.refuse(
                "class_weight", "None without labels", class_weight
            )
        _validation.integer("epochs", epochs, 0)
        rows, held_out = _data.read(x, sample_weight), None
        if validation_data is not None:
            pair = isinstance(validation_data, tuple)
            held_out = _data.read(
                *(_data.unpack(validation_data) if pair else [validation_data])
            )
        elif validation_split:
            rows, held_out = rows.split(validation_split)
        if batch_size is None:
            batch_size = rows.batch_size(BATCH_SIZE)
        _validation.integer("batch_size", batch_size)
        passes = self._passes(epochs) - initial_epoch
        rows.check_passes(passes, steps_per_epoch, "steps_per_epoch")
        if held_out:
            held_out.check_passes(passes, validation_steps, "validation_steps")
            held_out.check_finite()
        shape = self._prepare(rows, training=True)
        if held_out:
            size = validation_batch_size or BATCH_SIZE
            validation_data = self._feed(held_out, self._prepare(held_out, False), size)

        if not self.compiled:
            self.compile()
        with _backend.scope(self):
            self._build_optimizer()
        callbacks = keras.tree.flatten(callbacks or [])
        whole_epochs = not (steps_per_epoch or validation_steps)
        unwatched = whole_epochs and not any(map(_sees_batches, callbacks))
        try:
            batches = self._training_feed(rows, shape, batch_size, shuffle, unwatched)
            callbacks, epochs = self._begin_fit(rows, callbacks, epochs)
            with _plain_input_errors():
                return super().fit(
                    batches,
                    epochs=epochs,
                    verbose=verbose,
                    callbacks=callbacks,
                    validation_data=validation_data,
                    shuffle=shuffle and isinstance(x, keras.utils.PyDataset),
                    initial_epoch=initial_epoch,
                    steps_per_epoch=steps_per_epoch,
                    validation_steps=validation_steps,
                    validation_freq=validation_freq,
                )
        finally:
            self._end_fit()
            self._groups.batches = None
            self.steps_per_execution = self._options[1] or 1

    def _feed(
        self, rows: _data.Rows, shape: Shape, batch_size: int, shuffle: bool = False
    ) -> Any:
        batches = rows.feed(shape, batch_size, self._base_seed if shuffle else None)
        return _backend.evenly(batches, shape, _backend.replicas(self))

    def _begin_fit(
        self, rows: _data.Rows, callbacks: list, epochs: int
    ) -> tuple[list, int]:
        """Return the callbacks and the number of epochs to give to Keras."""
        self.training_stage = self._as_stage(rows, 0, range(epochs))
        return [Supervisor(rows), *callbacks], epochs

    def _end_fit(self) -> None:
        self.training_stage = None

    def _as_stage(self, rows: _data.Rows, index: int, epochs: range) -> Stage:
        sample = rows.sample(max(1, min(SAMPLE_ROWS, 2**22 // math.prod(rows.shape))))
        return Stage(self, index, epochs, sample, self._remedy)

    def _passes(self, epochs: int) -> int:
        """Return the number of times that a fit of `epochs` reads the data."""
        return epochs

    def _training_feed(
        self, rows: Any, shape: Shape, batch_size: int, shuffle: bool, unwatched: bool
    ) -> Any:
        """Return the batches for Keras, and choose how many steps a call makes."""
        steps = rows.steps(batch_size)
        free = unwatched and steps and not self._options[1] and self._is_alone()
        if not (free and _backend.STEPS_PER_CALL > 1) or self.run_eagerly:
            return self._feed(rows, shape, batch_size, shuffle)
        if not isinstance(rows, _data.ArrayRows):
            self.steps_per_execution = _backend.STEPS_PER_CALL
            return self._feed(rows, shape, batch_size, shuffle)
        count = _backend.group_size(batch_size * math.prod(shape))
        seed = self._base_seed if shuffle else None
        self.steps_per_execution = count
        self._groups.batches = rows.groups(shape, batch_size, count, seed)
        self._groups.shape = shape
        return _backend.empty_steps(steps)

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

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Return what `fit` logs, measured on `x` at inference. Nothing changes.

        The arguments are those of `keras.Model.evaluate`, and `y` is ignored.
        """
        # Keras's `fit` comes here, with extra keywords, for data prepared already.
        if not kwargs:
            rows = _data.read(x, sample_weight)
            rows.check_passes(1, steps, "steps")
            rows.check_finite()
            x = self._feed(rows, self._prepare(rows, False), batch_size or BATCH_SIZE)
        if not self.compiled:
            self.compile()
        options = {"steps": steps, "callbacks": callbacks, "return_dict": return_dict}
        with _plain_input_errors():
            return super().evaluate(x, verbose=verbose, **options, **kwargs)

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
