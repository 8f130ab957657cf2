"""The base class of all coders."""

import functools
import math
from collections import UserList
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_sparse import _backend, _data, _steps, _validation
from keras_sparse._backend import Batch, Shape, Tensor, to_numpy
from keras_sparse._entries import Entries
from keras_sparse._training import _decoding, _inputs, _reductions, _saving, _units
from keras_sparse._training._fit import Fit, Run
from keras_sparse._training._functions import Functions
from keras_sparse._training._logs import Tracker
from keras_sparse._training._optimizer import CoderOptimizer
from keras_sparse._training._plan import Phase, Plan
from keras_sparse.layers._scaling import InputScaling, OutputScaling

# The variance of the scaled input, summed over features. Holding the sum fixed, and
# not each feature's share, lets one set of defaults serve every input width.
TOTAL_VARIANCE = 100.0


class Coder(keras.Model):
    """The base of all coders: a Keras model that learns sparse codes with `fit(x)`.

    Every method takes rows, `(rows, ...)`, of any numeric type, flat or shaped, in
    an array, a memory map, a data frame or a stream of batches. At inference a
    row's result never depends on the other rows.

    Attributes:
        units: The number of units.
        encoder: A Keras model from raw input to codes, usable as a layer.
        decoder: A Keras model from codes to input, usable as a layer.
        row_shape: The shape of one input row.
        feature_names: The columns of the data frame it was adapted to, or None.
        kept_units: After pruning, each unit's index in the coder first trained.
        training_stage: During a fit, for callbacks: the `coder` that is learning, its
            `index` in a stack, its range of `epochs` and a `sample` of its rows.

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> coder = ks.models.SparseAutoAssociator(8, seed=0)
    >>> history = coder.fit(x, verbose=0)
    >>> coder.decode(coder.encode(x)).shape
    (64, 6)
    """

    # What a model says of itself. "Adding a model" in the manual explains each.
    abilities: frozenset[str] = frozenset()
    trainable: bool
    remedy = "Lower the learning rate."
    prefers_xla = True
    usual_batch = 128
    rank: int | None = None
    rule: Any
    output_activation = "linear"
    epochs_cut: Any = None

    def __init__(
        self,
        units: int,
        *,
        scaling: str | None = "global",
        learning_rate: float = 4e-3,
        seed: int | None = None,
        kept_units: Any = None,
        **kwargs: Any,
    ) -> None:
        # Autocast would round the input before it is centred.
        super().__init__(**{**kwargs, "autocast": False})
        if (policy := self.dtype_policy.name) in ("float16", "bfloat16"):
            rule = (
                f"'mixed_{policy}' for 16 bits, as small updates need float32 weights"
            )
            raise _validation.refuse("dtype", rule, policy)
        self.units = _validation.integer("units", units)
        self.scaling = _validation.one_of(
            "scaling", scaling, ("global", "feature", None)
        )
        self.seed = None if seed is None else _validation.integer("seed", seed, 0)
        # Without a seed this draws from the stream of `keras.utils.set_random_seed`.
        self.base_seed = int(keras.initializers.RandomNormal(seed=self.seed).seed)
        self.kept_units = None if kept_units is None else np.asarray(kept_units)
        self.feature_names: list[str] | None = None
        # On PyTorch, a default in the class would hide the model that is set here.
        self.encoder_network: Any = None
        self.decoder_network: Any = None
        self.training_stage: Any = None
        self.compile_options: dict[str, Any] = {}
        self.functions = Functions(self)
        # What a default optimizer starts from. Once there is one, the rate is its own.
        self._first_rate = _validation.number(
            "learning_rate", learning_rate, "[0, inf)"
        )

    # What a model defines.

    def make_layers(self) -> tuple[list, list]:
        """Return the layers from scaled rows to codes, and from codes to flat rows."""
        raise NotImplementedError

    def train_batch(self, batch: Batch) -> None:
        """Update the weights and the logs from one batch."""
        raise NotImplementedError

    def test_batch(self, batch: Batch) -> None:
        """Update the logs from one batch, at inference."""
        codes = self.encoder(batch.x, training=False)
        self.track(batch, self.decoder(codes, training=False), codes)

    def start_from(self, rows: _data.Rows) -> None:
        """Set whichever initial weights depend on the data."""

    def follow(self, rows: _data.Rows) -> None:
        """Bring the statistics up to date, after the stages below have learned more."""
        self.set_scaling(rows)

    def plan(self, rows: _data.Rows, epochs: int) -> list[Phase]:
        """Return the phases of a fit."""
        return [Phase(self, rows, solve=self.adapt_once), Phase(self, rows, epochs)]

    def default_optimizer(self, rate: float) -> keras.optimizers.Optimizer:
        """Return the optimizer to use unless `compile` is given one."""
        return keras.optimizers.Adam(rate)

    def learned(self) -> list[keras.Variable]:
        """Return the variables that the optimizer updates."""
        return self.trainable_weights

    def updated_twice(self) -> list[keras.Variable]:
        """Return the variables that each batch updates a second time."""
        return []

    def firing_level(self) -> Any:
        """Return the code above which a unit is active: one for all, or one each."""
        return 0.0

    def strengths(self, codes: Any) -> Any:
        """Return what must exceed that level: the codes, or if signed their sizes."""
        return codes

    def rest(self) -> Any:
        """Return the codes that say nothing: a silent unit's, or dense maps' mean."""
        return 0.0

    def growth(self) -> float:
        """Return about how many times its size a row takes while it is encoded."""
        return self.units / math.prod(self.row_shape)

    def shape_for(self, shape: Shape, any_size: bool = False) -> Shape:
        """Return the shape in which the coder takes rows of `shape`, or refuse them."""
        if not self.built:
            return _data.map_shape(shape, self.rank) if self.rank else shape
        if not _data.same_layout(shape, self.row_shape):
            is_swapped = self.rank == 1 and shape[:-1] == self.row_shape[-1:]
            raise ValueError(
                f"The coder takes rows of shape {self.row_shape}, or of width "
                f"{math.prod(self.row_shape)}. Received rows of shape {shape}."
                + " If their steps are last, pass `x.swapaxes(1, 2)`." * is_swapped
                + " For one row, pass `x[None]`." * (shape == self.row_shape[1:])
            )
        return self.row_shape

    def transfer_rate(self) -> float:
        """Return how fast a copy of the encoder should learn, beside a new head."""
        return 1.0 if self.can("patches") else 0.1

    def settings_for(self, kept: np.ndarray) -> dict[str, Any]:
        """Return the settings that differ in a coder with only these units."""
        return {"units": len(kept)}

    def unit_state(self) -> list[keras.Variable]:
        """Return the variables, beside filters and atoms, with an entry per unit."""
        return []

    def search_space(self) -> dict[str, Any]:
        """Return the ranges and lists that tuning searches, by argument name."""
        return {"learning_rate": (1e-3, 1e-2)}

    # What a model builds on.

    def build(self, input_shape: Shape) -> None:
        self.row_shape = shape = self.shape_for(tuple(input_shape[1:]))
        # A filter that slides needs one scale for each channel, not for each place.
        variance, each = (
            (shape[-1], shape[-1:]) if self.rank else (TOTAL_VARIANCE, shape)
        )
        self._scaler = InputScaling(self.scaling, variance, name="scaling")
        self._scaler.build((None, *each))
        encoder, decoder = self.make_layers()
        self._output = OutputScaling(shape, self.output_activation, name="output")
        network = [_steps.Network(self.encoder_network)] if self.encoder_network else []
        first = []
        if self.decoder_network:
            # Measured from a silent unit's value, most of its inputs are zero.
            shift = keras.layers.Rescaling(1.0, -self.rest(), dtype="float32")
            first = [shift, _steps.Network(self.decoder_network), _steps.flatten()]
        self.assemble(
            [self._scaler, *network, *encoder], [*first, *decoder, self._output]
        )

    def assemble(self, encoder: list, decoder: list, width: int = 0) -> None:
        """Make `encoder` and `decoder` from their layers, scaling included.

        `width` is that of the `targets`, if they are not whole rows.
        """
        # A function, or Keras would track and save each layer once more.
        chain, back = tuple(encoder), tuple(decoder)
        self._chain, self._back = lambda: chain, lambda: back
        shape = self.row_shape
        rows = keras.Input(shape, dtype="float32")
        output = codes = keras.Input(
            self.run_encoder(rows, None).shape[1:], dtype="float32"
        )
        if self.can("any_size"):
            rows = keras.Input((*[None] * len(shape[1:]), shape[-1]), dtype="float32")
        top = self.run_encoder(rows, None)
        self.encoder = keras.Model(rows, top, name=f"{self.name}_encoder")
        for layer in decoder:
            output = layer(output)
        self.decoder = keras.Model(codes, output, name=f"{self.name}_decoder")
        self._tracker_of_logs = Tracker(self.units, width or math.prod(shape))
        if not self.trainable:
            # Keras passes this on only to the layers that exist when it is set.
            self.trainable = False

    def run_encoder(
        self, x: Tensor, training: Any = False, until: Any = None
    ) -> Tensor:
        """Apply the encoder's layers to raw rows, stopping before the layer `until`."""
        for layer in self._chain():
            if layer is until:
                break
            x = layer(x) if training is None else layer(x, training=training)
        return x

    def before_readout(self, codes: Tensor, training: bool = False) -> Tensor:
        """Return what the last layer reads: the codes, or a network's output."""
        for layer in self._back()[:-2] if self.decoder_network else ():
            codes = layer(codes, training=training)
        return codes

    def targets(self, x: Tensor) -> Tensor:
        """Return what the decoder's layers should give for raw rows, flat."""
        return self._output.targets(x)

    def tamed(self, x: Tensor) -> Tensor:
        """Return raw rows with their wild values clipped, as training sees them."""
        return self._scaler.tamed(x)

    def sample(self, rows: _data.Rows, count: int) -> np.ndarray:
        """Return about `count` random rows, as training sees them."""
        return to_numpy(self.tamed(rows.sample(count).reshape(-1, *self.row_shape)))

    def descend(
        self,
        objective: Callable[[], tuple[Tensor, Any]],
        batch: Batch,
        rate: Callable[[keras.Variable, Any], Any] = lambda variable, extras: 1.0,
        second: bool = False,
    ) -> Any:
        """Step down `objective() -> (mean over rows, extras)`, and return the extras.

        `rate` gives each variable's multiple of the learning rate. The `second` update
        of a batch is for `updated_twice`.
        """
        variables = self.updated_twice() if second else self.learned()
        extras, gradients = _backend.value_and_grad(objective, variables, self)
        gradients = _backend.batch_mean(gradients, batch.weights, summed=False)
        rates = [rate(variable, extras) for variable in variables]
        self.optimizer.update(gradients, variables, rates, second)
        return extras

    def track(self, batch: Batch, output: Tensor, codes: Tensor) -> Tensor:
        """Log a batch's reconstructions, and return its mean scaled squared error."""
        misses = self.targets(batch.target) - self.targets(output)
        errors = ops.sum(misses * misses, axis=-1)
        loss = ops.mean(errors * batch.weights)
        self.log(batch, loss, errors, codes)
        return loss

    def log(self, batch: Batch, loss: Tensor, errors: Tensor, codes: Tensor) -> None:
        """Log a batch by a loss of its own and each row's scaled squared error."""
        targets, firings = (
            self.targets(batch.target),
            self.firings(codes, batch.weights),
        )
        self._tracker_of_logs.update(
            loss, batch.weights, targets, errors, firings[None]
        )

    def firings(self, codes: Any, weights: Tensor) -> Tensor:
        """Return the summed weights of the rows on which each unit fires."""
        if isinstance(codes, Entries):
            return codes.firings(self.units, weights)
        strengths = self.strengths(ops.cast(codes, "float32"))
        fires = ops.cast(strengths > self.firing_level(), "float32")
        # In a map, a unit fires at some share of the places.
        fires = ops.reshape(fires, (-1, math.prod(codes.shape[1:-1]), self.units))
        return ops.sum(ops.mean(fires, axis=1) * weights[:, None], axis=0)

    def epoch_firings(self) -> Tensor:
        """Return how often each unit has fired in the epoch so far."""
        return self._tracker_of_logs.dead.firings.value

    def map_rows(
        self, function: Callable, x: Any, *settings: Any
    ) -> Iterator[np.ndarray]:
        """Check `x`, and yield the compiled `function(block, *settings)` of each."""
        rows = _inputs.read(self, x)
        shape = _inputs.checked(self, rows, any_size=True)
        return rows.map(self.functions.of_rows(function, shape, *settings), shape)

    def collect(self, function: Callable, x: Any, *settings: Any) -> np.ndarray:
        """Return the blocks of `map_rows` as one array."""
        rows = _inputs.read(self, x)
        return rows.join(self.map_rows(function, rows, *settings))

    # What kind of coder it is.

    def can(self, ability: str) -> bool:
        """Tell whether the coder has an ability, such as "select_units" or "energy"."""
        return ability in self.abilities

    def require(self, ability: str | None = None) -> None:
        """Raise `ValueError` unless the coder is built, and has any `ability` named."""
        if ability and not self.can(ability):
            raise ValueError(f"This {type(self).__name__} has no {ability!r}.")
        if not self.built:
            raise ValueError("The coder has seen no data yet: call `fit` first.")

    @property
    def stages(self) -> Sequence["Coder"]:
        """The coders of a stack, lowest first. Any other coder is its only stage."""
        # Keras would save whatever a plain list holds, without end.
        return UserList(self.coders if self.can("stages") else [self])

    @property
    def layers(self) -> list[keras.Layer]:
        # Their parts are attributes too, and `summary` would list each one twice.
        return [self.encoder, self.decoder] if hasattr(self, "decoder") else []

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return self._tracker_of_logs.metrics if self.built else []

    # The statistics of the input.

    @property
    def adapted(self) -> bool:
        """Whether the coder has its input's statistics."""
        return self.built and bool(to_numpy(self._scaler.adapted))

    def adapt(self, x: Any, **options: Any) -> None:
        """Set the input scaling from `x`. The first `fit` does this by itself.

        It reads all of `x`, or the first 10,000 rows of an endless or one-shot stream.
        The first time, it gives any `options` to the model's `start_from`.
        """
        rows = _inputs.training_rows(self, x)
        if rows.one_shot and not isinstance(x, _data.Rows):
            raise ValueError("`adapt` would use up this generator. Pass it to `fit`.")
        self._build_for(rows)
        first_time = not self.adapted
        self.set_scaling(rows)
        self.feature_names = rows.columns
        if first_time:
            self.start_from(rows, **options)

    def adapt_once(self, rows: _data.Rows) -> None:
        """Adapt, unless the coder has its statistics."""
        if not self.adapted:
            self.adapt(rows)

    def set_scaling(self, rows: _data.Rows) -> None:
        """Set the scaling of the input and of the output."""
        self._scaler.adapt(rows, self._output.bounds)
        self._output.follow(self._scaler)

    def _build_for(self, rows: _data.Rows) -> Shape:
        if not self.built:
            # Look before building, so that bad input leaves the coder unbuilt.
            rows.check_finite()
            with _backend.scope(self):
                self.build((None, *rows.shape))
        return self.shape_for(rows.shape)

    def input_profile(self) -> _data.Profile:
        """Return the scale and the columns of the training rows."""
        self.require()
        return self._scaler.profile(self.feature_names and list(self.feature_names))

    def check_scale(self, x: Any) -> None:
        """Raise `ValueError` if `x` is on another scale than the training data."""
        if mismatch := _inputs.mismatch(self, _inputs.vectors(self, _data.read(x))):
            raise ValueError(mismatch)

    def check_target(self, given: bool) -> None:
        """Raise `ValueError` if a target is `given` to a coder that has none."""
        if given and not self.can("target"):
            raise ValueError(
                f"A {type(self).__name__} reconstructs only its own input, and `y` has "
                "the shape of `x`. Leave `y` out, or use a coder that takes a target."
            )

    # Training.

    @property
    def optimizer(self) -> Any:
        """The optimizer in use: while a stage of a stack learns, that stage's."""
        stage = self.training_stage
        return (
            self._optimizer
            if not stage or stage.coder is self
            else stage.coder.optimizer
        )

    @optimizer.setter
    def optimizer(self, optimizer: CoderOptimizer) -> None:
        self._optimizer = optimizer

    @property
    def trainable_variables(self) -> list[keras.Variable]:
        # `SwapEMAWeights` pairs these with the averages of the optimizer in use.
        if self.training_stage:
            return list(self.optimizer.known()[0])
        return super().trainable_variables

    @property
    def learning_rate(self) -> float:
        """The optimizer's rate, before any decay."""
        if not self.compiled:
            return self._first_rate
        # The shortest decimal gives back the number that float32 rounded.
        return float(str(np.float32(to_numpy(self.optimizer.learning_rate))))

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        rate = _validation.number("learning_rate", value, "[0, inf)")
        if self.compiled:
            self._optimizer.learning_rate = rate
            return
        self._first_rate = rate
        for stage in set(self.stages) - {self}:
            stage.learning_rate = rate

    def _default_rate(self) -> float:
        is_default = self.compiled and self._optimizer.decay
        return self.learning_rate if is_default else self._first_rate

    def compile(
        self,
        optimizer: Any = None,
        loss: Any = None,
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
            loss: Refused: a coder has its own loss.
            run_eagerly: As in Keras.
            steps_per_execution: As in Keras. By default several, unless a callback
                looks at single batches.
            jit_compile: As in Keras. By default on wherever it is faster.
            **kwargs: Refused: a coder has its own metrics.
        """
        for name, value in {"loss": loss, **kwargs}.items():
            if value is not None:
                rule = "left out: a coder has its own loss and metrics"
                raise _validation.refuse(name, rule, value)
        self._first_rate = self._default_rate()
        with _backend.scope(self):
            optimizer = keras.optimizers.get(optimizer)
            if optimizer is None:
                optimizer = CoderOptimizer(
                    self.default_optimizer(self._first_rate), True
                )
            elif not isinstance(optimizer, CoderOptimizer):
                optimizer = CoderOptimizer(optimizer, decay=False)
            self.compile_options = options = {
                "run_eagerly": run_eagerly,
                "steps_per_execution": steps_per_execution,
                "jit_compile": jit_compile,
            }
            options = {**options, "steps_per_execution": steps_per_execution or 1}
            if jit_compile == "auto" and _backend.BACKEND == "tensorflow":
                is_alone = _backend.replicas(self) == 1
                options["jit_compile"] = (
                    self.prefers_xla and is_alone and not run_eagerly
                )
            super().compile(optimizer, auto_scale_loss=False, **options)
        self.functions.loops.clear()
        if self.built and not optimizer.built:
            self.build_optimizer()

    def build_optimizer(self) -> None:
        """Have an optimizer for all that is to be learned, such as thawed layers."""
        if not self.compiled:
            self.compile()
        wanted = self.learned(), self.updated_twice()
        with _backend.scope(self):
            if not self._optimizer.covers(*wanted):
                followers, self._optimizer = (
                    self._optimizer.followers,
                    self._optimizer.fresh(),
                )
                self._optimizer.followers = followers
            if wanted[0] and not self._optimizer.built:
                self._optimizer.build(*wanted)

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
        *,
        partial: bool = False,
    ) -> keras.callbacks.History:
        """Learn from `x`, and return the history, as `keras.Model.fit` does.

        `x` and `validation_data` are rows, `(rows, ...)`, in an array, memory map or
        data frame, or batches from `tf.data`, a `PyDataset` or a generator. A `y` of
        `x`'s shape is the reconstruction's target, and labels are ignored. The first
        fit calls `adapt`. `batch_size` defaults to `usual_batch`, or less for few rows.
        `partial` marks one of many fits on parts of the data: its steps do not decay,
        and a stack keeps its statistics. The other arguments are Keras's own.

        Raises:
            ValueError: If the input is not finite, or not like that of earlier fits.
            FloatingPointError: If training diverges. Finite weights are put back.
        """
        if class_weight is not None:
            rule = "None without labels"
            raise _validation.refuse("class_weight", rule, class_weight)
        rows, held_out = _inputs.for_fit(
            self, (x, y, sample_weight), validation_data, validation_split
        )
        size = rows.batch_size(self.usual_batch) if batch_size is None else batch_size
        _validation.integer("batch_size", size)
        _validation.integer("epochs", epochs, 0)
        _backend.check_processes()
        shape = self._build_for(rows)
        if self.adapted:
            self.check_scale(rows)

        phases = [p for p in self.plan(rows, epochs) if not (partial and p.restarts)]
        passes = sum(phase.passes for phase in phases) - initial_epoch
        rows.check_passes(passes, steps_per_epoch, "steps_per_epoch")
        plan = Plan(phases, self.epochs_cut)
        if rows.has_target:
            self.check_scale(rows.targets())
        tests = held_out and _inputs.measured_feed(
            self,
            held_out,
            validation_batch_size,
            validation_steps,
            "validation_steps",
            passes,
        )

        def validation(epoch: int) -> Any:
            if isinstance(validation_freq, int):
                return None if (epoch + 1) % validation_freq else tests
            return tests if epoch + 1 in validation_freq else None

        self.build_optimizer()
        seed = self.base_seed if shuffle else None
        feed = _data.Feed(rows, shape, size, steps_per_epoch, seed)
        options = {"model": self, "callbacks": callbacks, "verbose": verbose}
        return Fit(plan, feed, validation, not partial, **options).run(initial_epoch)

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
    ) -> Any:
        """Return what `fit` logs, measured on `x` at inference. Nothing changes.

        The arguments are those of `keras.Model.evaluate`, with `y` as in `fit`.
        """
        feed = _inputs.measured_feed(
            self, _inputs.training_rows(self, x, y, sample_weight), batch_size, steps
        )
        if not self.compiled:
            self.compile()
        logs = Run(self, callbacks, verbose).evaluate(feed)
        return logs if return_dict else list(logs.values())

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Take one step at `learning_rate`, and return its logs, as in Keras."""
        if self.can("stages"):
            raise ValueError("A stack's stages learn in turn: use `fit` for it.")
        rows = _data.read(x, y, sample_weight)
        size = getattr(rows, "count", None)
        options = {"verbose": 0, "shuffle": False, "class_weight": class_weight}
        history = self.fit(rows, None, size, **options, partial=True).history
        logs = {metric.name: history[metric.name][0] for metric in self.metrics}
        return logs if return_dict else list(logs.values())

    def test_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Return the logs of one batch, as in Keras."""
        return self.evaluate(x, y, len(x), 0, sample_weight, return_dict=return_dict)

    # Inference.

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        shape = tuple(inputs.shape[1:])
        shape = (
            self.shape_for(shape, True)
            if self.can("any_size") and None not in shape
            else self.row_shape
        )
        rows = ops.reshape(ops.cast(inputs, "float32"), (-1, *shape))
        codes = self.encoder(rows, training=training)
        output = (
            self.decoder(codes)
            if shape == self.row_shape
            else self.paint(codes, shape[:-1])
        )
        return ops.reshape(output, (-1, *ops.shape(inputs)[1:]))

    def encode_batches(self, x: Any) -> Iterator[np.ndarray]:
        """Yield the codes of `x` a few thousand rows at a time, in flat memory."""
        if (signals := _inputs.signals(self, x)) is None:
            return self.map_rows(self.run_encoder, x)
        self.require()
        _inputs.checked(self, signals, any_size=True)
        encoder_for = functools.partial(self.functions.of_rows, self.run_encoder)
        return (_data.map_padded(encoder_for, block) for block in signals.raw_blocks())

    def encode(self, x: Any, *, sparse: bool = False) -> Any:
        """Return the float32 codes of `x`, `(rows, units)`.

        With `sparse=True`, return a SciPy CSR matrix that holds the codes of the
        active units only, without ever holding the dense codes.
        """
        rows = _inputs.signals(self, x) or _inputs.read(self, x)
        if not sparse:
            return _inputs.like(self, x, rows.join(self.encode_batches(rows)))
        return _reductions.active_entries(self.encode_batches(rows), self.active)

    def decode(self, codes: Any, *, size: Any = None) -> np.ndarray:
        """Return what `codes` stand for, in the input's own units and shape.

        They may be sparse, as from `encode`, if the inactive units all have one value.
        A convolutional coder takes the codes of images of any size. Pooling hides the
        exact sides, so give those as `size` if they matter.
        """
        self.require(None if size is None else "any_size")
        return _decoding.decode(self, codes, size)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> np.ndarray:
        """Return the reconstructions of `x`, in its own units and shape.

        The arguments are those of `keras.Model.predict`.
        """
        rows = _inputs.read(self, x)
        rows.check_passes(1, steps, "steps")
        rows.check_finite()
        shape = _inputs.checked(self, rows, any_size=True)
        feed = _data.Feed(rows, shape, batch_size or rows.block_rows, steps)
        function = self.functions.of_rows(self.call, feed.shape)
        outputs = Run(self, callbacks, verbose).predict(feed, function)
        return _inputs.like(self, x, np.concatenate(outputs).reshape(-1, *rows.shape))

    def reconstruction_error(self, x: Any) -> np.ndarray:
        """Return each row's mean squared error, `(rows,)`, in the input's units.

        With `scaling="feature"`, each feature's unit is its standard deviation.
        """
        return _inputs.like(self, x, self.collect(self._squared_error, x))

    def _squared_error(self, x: Tensor) -> Tensor:
        misses = (x - self.call(x)) / self._scaler.deviations()
        return ops.mean(misses * misses, axis=tuple(range(1, len(x.shape))))

    def active(self, codes: Any) -> np.ndarray:
        """Return which entries of `codes` count as firing, as booleans."""
        level = to_numpy(self.firing_level()).astype("float32")
        return self.strengths(_data.numeric(codes)) > level

    def silent_units(self) -> np.ndarray:
        """Return the indices of the units that `dead_units` is counting right now."""
        return np.flatnonzero(to_numpy(self.epoch_firings()) == 0)

    def top_rows(self, x: Any, n: int = 9, *, return_codes: bool = False) -> Any:
        """Return the indices of the `n` rows of `x` that excite each unit most.

        The result is `(units, n)`, strongest first, and -1 past the last row on which
        a unit is active. With `return_codes`, their codes follow in a second such
        array, with NaN for none. Memory does not grow with `x`.
        """
        blocks = map(self.strengths, self.encode_batches(x))
        rows, codes = _reductions.top_rows(blocks, _validation.integer("n", n))
        silent = ~self.active(codes.T).T
        rows[silent], codes[silent] = -1, np.nan
        return (rows, codes) if return_codes else rows

    # Weights.

    def encoder_steps(self) -> list[Any]:
        """Return what the encoder does, as a list of small steps with plain arrays."""
        self.require()
        return _steps.describe(self._chain())

    def scaling_step(self) -> _steps.Scale:
        """Return the offset and the scale of the input."""
        self.require()
        return _steps.describe([self._scaler])[0]

    def get_filters(self, *, decoder: bool = False) -> np.ndarray:
        """Return the filters that face the scaled input, one for each unit of theirs.

        With an `encoder_network`, a filter is the slope of the unit's pre-activation
        around the mean row. With `decoder=True`, return what each unit paints.
        """
        self.require()
        if not decoder:
            return _units.input_filters(self)
        return _units.output_filters(self).reshape(self.units, *self.row_shape)

    def select_units(
        self, units: Any, mean_codes: Any = None, codes: Any = None
    ) -> Self:
        """Return a new coder with only these units, in this order.

        Args:
            units: Their indices.
            mean_codes: All units' mean codes, `(units,)`. If given, what the other
                units add on average is folded into the decoder's bias.
            codes: All units' codes on some rows. If given, the decoder is refitted on
                those to make up for the other units, and untied if that matters.
        """
        self.require("select_units")
        return _units.select_units(self, units, mean_codes, codes)

    def select_inputs(self, inputs: Any, means: np.ndarray) -> Self:
        """Return a new coder for only these entries of the last axis.

        Args:
            inputs: Their indices.
            means: All entries' means. The others are folded into the biases at those.
        """
        self.require("select_inputs")
        return _units.select_inputs(self, inputs, means)

    def reset_units(self, units: Any, x: Any) -> None:
        """Restart these units, in place, on rows of `x` that are reconstructed badly.

        Each is tuned to one such row, and set to respond as the living units do.

        Args:
            units: Their indices.
            x: A sample of the training rows; about 1,000 of them are used.
        """
        self.require("reset_units")
        _units.reset_units(self, units, x)

    # Copies and files.

    def clone(self, **overrides: Any) -> Self:
        """Return a new, untrained coder with these settings and `compile` options.

        Args:
            **overrides: Other values for any of the constructor's arguments.
        """
        config = {**self.get_config(), **overrides}
        config.pop("kept_units", None)
        copy = type(self).from_config(config)
        if self.compiled:
            # A default optimizer follows from the settings, so it is made anew.
            own = None if self._optimizer.decay else self._optimizer.fresh()
            copy.compile(own, **self.compile_options)
            if "learning_rate" in overrides:
                copy.learning_rate = overrides["learning_rate"]
        return copy

    def get_build_config(self) -> dict[str, Any] | None:
        return _saving.build_config(self) if self.built else None

    def build_from_config(self, config: Any) -> None:
        _saving.build_from(self, config)

    def get_compile_config(self) -> dict[str, Any]:
        return _saving.compile_config(self, self._optimizer) if self.compiled else {}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        _saving.compile_from(self, config)

    def get_config(self) -> dict[str, Any]:
        config = {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
            "scaling": self.scaling,
            "learning_rate": self._default_rate(),
            "seed": self.seed,
        }
        if self.kept_units is not None:
            config["kept_units"] = self.kept_units.tolist()
        for name in ("encoder_network", "decoder_network"):
            if (network := getattr(self, name)) is not None:
                config[name] = keras.saving.serialize_keras_object(network)
        return config
