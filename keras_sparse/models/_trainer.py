"""`fit` and `evaluate` for models that learn from their input alone."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import keras

from keras_sparse import _backend, _data, _validation
from keras_sparse._backend import Shape
from keras_sparse.models._stepper import Stepper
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


class Trainer(Stepper):
    """The training loop of a coder: Keras's own, with defaults and checked input.

    Attributes:
        training_stage: During a fit, for callbacks: the `coder` that is learning, its
            `index` in a stack, its range of `epochs` and a `sample` of its rows.
    """

    training_stage: Any = None
    steps_per_execution: int
    _validation_steps_per_call = 1
    # What to try after a collapse.
    _remedy = "Lower the learning rate."

    def _prepare(self, rows: _data.Rows, training: bool) -> Shape:
        """Check `rows`, build and adapt if training; return the row shape to feed."""
        raise NotImplementedError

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
            if self.steps_per_execution not in (1, self._validation_steps_per_call):
                # Keras compiles this number into the validation loop.
                self._validation_steps_per_call = self.steps_per_execution
                self.test_function = None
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
