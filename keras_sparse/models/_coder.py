"""What every coder can do once it has an encoder and a decoder."""

import math
import warnings
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_sparse import _backend, _data, _validation, metrics
from keras_sparse._backend import Shape, Tensor
from keras_sparse.layers._scaling import InputScaling, OutputScaling
from keras_sparse.models import _reductions
from keras_sparse.models._encoder_weights import EncoderWeights
from keras_sparse.models._trainer import Trainer


class Coder(Trainer):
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

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> coder = ks.models.SparseAutoAssociator(8, seed=0)
    >>> history = coder.fit(x, verbose=0)
    >>> coder.decode(coder.encode(x)).shape
    (64, 6)
    """

    encoder: keras.Model
    decoder: keras.Model
    row_shape: Shape
    _scaler: InputScaling
    _output: OutputScaling

    def __init__(
        self, units: int, firing_level: float, scaling: str | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.units = _validation.integer("units", units)
        self.scaling = _validation.one_of(
            "scaling", scaling, ("global", "feature", None)
        )
        self.feature_names: list[str] | None = None
        self._firing_level = firing_level
        self._unexplained = metrics.UnexplainedVariance()
        self._active_fraction = metrics.ActiveFraction()
        self._dead_units = metrics.DeadUnits()
        self._dead_units.build(self.units)
        # Boxed, so that Keras does not track or save the compiled functions.
        self._cache = SimpleNamespace(functions={})

    @property
    def layers(self) -> list[keras.Layer]:
        # Their parts are attributes too, and `summary` would list each one twice.
        return [self.encoder, self.decoder] if hasattr(self, "decoder") else []

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return [
            self._loss_mean,
            self._unexplained,
            self._active_fraction,
            self._dead_units,
        ]

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        rows = ops.reshape(ops.cast(inputs, "float32"), (-1, *self.row_shape))
        return ops.reshape(self._autoencode(rows, training), (-1, *inputs.shape[1:]))

    def _autoencode(self, x: Tensor, training: bool = False) -> Tensor:
        return self.decoder(self.encoder(x, training=training))

    def adapt(self, x: Any) -> None:
        """Set the input scaling from `x`. The first `fit` does this by itself.

        It reads all of `x`, or the first 10,000 rows of a stream of unknown length.
        """
        rows = _data.read(x)
        if rows.one_shot and rows is not x:
            raise ValueError("`adapt` would use up this generator. Pass it to `fit`.")
        if not self.built:
            # Look before building, so that bad input leaves the coder unbuilt.
            rows.check_finite()
            with _backend.scope(self):
                self.build((None, *rows.shape))
        self._fed_shape(rows.shape)
        first_time = not self._is_adapted()
        self._set_scaling(rows)
        self.feature_names = rows.columns
        if first_time:
            self._start_from(rows)

    def _set_scaling(self, rows: _data.Rows) -> None:
        self._scaler.adapt(rows, self._output.bounds)
        self._output.follow(self._scaler)

    def _start_from(self, rows: _data.Rows) -> None:
        """Set whichever initial weights depend on the data."""

    def _is_adapted(self) -> bool:
        return self.built and bool(_backend.to_numpy(self._scaler.adapted))

    def _require_built(self) -> None:
        if not self.built:
            raise ValueError("The coder has seen no data yet: call `fit` first.")

    def _fed_shape(self, shape: Shape) -> Shape:
        """Return the shape in which the encoder takes rows of `shape`."""
        self._require_built()
        if not _data.same_layout(shape, self.row_shape):
            raise ValueError(
                f"The coder takes rows of shape {self.row_shape}, or of width "
                f"{math.prod(self.row_shape)}. Received rows of shape {shape}."
            )
        return self.row_shape

    def _prepare(self, rows: _data.Rows, training: bool) -> Shape:
        if training and not self._is_adapted():
            self.adapt(rows)
            return self._fed_shape(rows.shape)
        if training:
            rows.check_finite()
        shape = self._fed_shape(rows.shape)
        self._check_like_training(rows, training)
        return shape

    def _check_like_training(self, rows: _data.Rows, training: bool = False) -> None:
        if rows.columns and self.feature_names and rows.columns != self.feature_names:
            raise ValueError(
                f"The columns must be {list(self.feature_names)}, in that order, as in "
                f"training. Received: {rows.columns}"
            )
        if mismatch := self._scaler.mismatch(rows.sample(256)):
            # A wrong scale would ruin the weights; at inference it may be an outlier.
            if training:
                raise ValueError(mismatch)
            warnings.warn(mismatch, stacklevel=5)

    def check_scale(self, x: Any) -> None:
        """Raise `ValueError` if `x` is on another scale than the training data."""
        self._require_built()
        if mismatch := self._scaler.mismatch(_data.read(x).sample(256)):
            raise ValueError(mismatch)

    def _level(self) -> Any:
        """Return the code above which a unit is firing: one for all, or one each."""
        return self._firing_level

    def _growth(self) -> float:
        """Return about how many times its size a row takes while it is encoded."""
        return self.units / math.prod(self.row_shape)

    def _read(self, x: Any) -> _data.Rows:
        self._require_built()
        return _data.read(x, growth=self._growth())

    def _map(self, function: Callable, x: Any, *settings: Any) -> Iterator[np.ndarray]:
        """Yield `function(block, *settings)`, compiled, for each block of `x`."""
        rows = self._read(x)
        shape_for = self._encoded_shape if function == self._encode else self._fed_shape
        shape = shape_for(rows.shape)
        self._check_like_training(rows)
        return map(self._compiled(function, shape, *settings), rows.blocks(shape))

    def _encoded_shape(self, shape: Shape) -> Shape:
        """As `_fed_shape`, for `encode`, which some coders allow on other sizes."""
        return self._fed_shape(shape)

    def _compiled(self, function: Callable, shape: Shape, *settings: Any) -> Callable:
        key = (function.__name__, shape, settings)
        if key not in self._cache.functions:
            self._cache.functions[key] = _backend.Compiled(
                lambda x: ops.cast(function(x, *settings), "float32"), self, shape
            )
        return self._cache.functions[key]

    def _collect(self, function: Callable, x: Any, *settings: Any) -> np.ndarray:
        rows = self._read(x)
        return rows.join(self._map(function, rows, *settings))

    def _test_batch(self, x: Tensor, weights: Tensor) -> None:
        self._track_output(x, self._autoencode(x), self._encode(x), weights)

    def _track_output(
        self, x: Tensor, output: Tensor, codes: Tensor, weights: Tensor
    ) -> Tensor:
        """Update the metrics, and return the loss: the scaled squared error."""
        targets = self._output.targets(x)
        errors = ops.sum(ops.square(targets - self._output.targets(output)), axis=-1)
        loss = ops.mean(errors * weights)
        self._track(weights, *map(ops.stop_gradient, (loss, targets, errors, codes)))
        return loss

    def _track(
        self,
        weights: Tensor,
        loss: Tensor,
        targets: Tensor,
        errors: Tensor,
        codes: Tensor,
    ) -> None:
        (loss,) = _backend.batch_mean([loss], weights)
        weights, targets, errors, codes = map(
            _backend.whole_batch, (weights, targets, errors, codes)
        )
        self._track_loss(loss, weights)
        self._unexplained.add_errors(targets, errors, weights)
        margins = ops.cast(codes, "float32") - self._level()
        self._active_fraction.update_state(None, margins, weights)
        self._dead_units.update_state(None, margins, weights)

    def _encode(self, x: Tensor) -> Tensor:
        return self.encoder(x, training=False)

    def _decode(self, codes: Tensor) -> Tensor:
        return self.decoder(codes, training=False)

    def _squared_error(self, x: Tensor) -> Tensor:
        misses = x - self._autoencode(x)
        return ops.mean(misses * misses, axis=tuple(range(1, len(x.shape))))

    def encode_batches(self, x: Any) -> Iterator[np.ndarray]:
        """Yield the codes of `x` a few thousand rows at a time, in flat memory."""
        return self._map(self._encode, x)

    def encode(self, x: Any, *, sparse: bool = False) -> Any:
        """Return the float32 codes of `x`, `(rows, units)`.

        With `sparse=True`, return a SciPy CSR matrix that holds the codes of the
        active units only, without ever holding the dense codes.
        """
        if not sparse:
            return self._collect(self._encode, x)
        return _reductions.active_entries(self.encode_batches(x), self.active)

    def decode(self, codes: Any) -> np.ndarray:
        """Return what dense `codes` stand for, in the input's own units and shape."""
        self._require_built()
        if hasattr(codes, "tocsr"):
            raise ValueError("`decode` needs dense codes, as from `encode(x)`.")
        code_size = math.prod(self.decoder.input_shape[1:])
        spread = max(self._growth(), 1) * math.prod(self.row_shape)
        rows = _data.read(codes, growth=spread / code_size)
        if rows.shape != self.decoder.input_shape[1:]:
            rule = f"of shape {self.decoder.input_shape}"
            raise _validation.refuse("codes", rule, (None, *rows.shape))
        decode = self._compiled(self._decode, rows.shape)
        return rows.join(map(decode, rows.blocks(rows.shape)))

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
        rows = self._read(x)
        rows.check_passes(1, steps, "steps")
        if _backend.data_shards()[0] > 1 or not self._is_alone():
            # Keras would refuse a last batch that does not divide among the devices.
            return self._collect(self._autoencode, rows).reshape(-1, *rows.shape)
        rows.check_finite()
        values = max(self._growth(), 1) * math.prod(self.row_shape)
        size = batch_size or int(np.clip(2**22 / values, 1, 1024))
        batches = rows.feed(self._prepare(rows, training=False), size)
        output = super().predict(batches, None, verbose, steps, callbacks)
        return output.reshape(-1, *rows.shape)

    def reconstruction_error(self, x: Any) -> np.ndarray:
        """Return each row's mean squared error, `(rows,)`, in the input's units."""
        return self._collect(self._squared_error, x)

    def active(self, codes: Any) -> np.ndarray:
        """Return which entries of `codes` count as firing, as booleans."""
        return _data.numeric(codes) > np.asarray(self._level(), "float32")

    def silent_units(self) -> np.ndarray:
        """Return the indices of the units that `dead_units` is counting right now."""
        return np.flatnonzero(_backend.to_numpy(self._dead_units.firings) == 0)

    def top_rows(self, x: Any, n: int = 9) -> np.ndarray:
        """Return the indices of the `n` rows of `x` that excite each unit most.

        The result is `(units, n)`, strongest first. Memory does not grow with `x`.
        """
        return _reductions.top_rows(self.encode_batches(x), _validation.integer("n", n))

    def export_stages(self) -> list[EncoderWeights]:
        """Return the encoder's layers of filters as plain arrays, lowest first."""
        raise NotImplementedError

    def get_filters(self, *, decoder: bool = False) -> np.ndarray:
        """Return the filters that face the input: the encoder's, or the decoder's."""
        raise NotImplementedError

    def _copy(
        self, config: Any = None, values: Any = None, row_shape: Shape | None = None
    ) -> Self:
        """Return a new coder with these weights, but for `values`: new ones by id."""
        copy = type(self).from_config(config or self.get_config())
        copy.build((None, *(row_shape or self.row_shape)))
        copy.feature_names = None if row_shape else self.feature_names
        values = values or {}
        copy.set_weights(
            [values.get(id(v), _backend.to_numpy(v)) for v in self.weights]
        )
        return copy

    def get_build_config(self) -> dict[str, Any] | None:
        if not self.built:
            return None
        names = self.feature_names and list(self.feature_names)
        return {"row_shape": list(self.row_shape), "feature_names": names}

    def build_from_config(self, config: Any) -> None:
        self.build((None, *config["row_shape"]))
        self.feature_names = config["feature_names"]

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
            "scaling": self.scaling,
            "learning_rate": self.learning_rate,
            "seed": self.seed,
        }
