"""What every coder can do once it has an encoder and a decoder."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _backend, _data, _validation, metrics
from keras_sparse._backend import Shape, Tensor
from keras_sparse.layers._scaling import InputScaling, OutputScaling
from keras_sparse.models._trainer import Trainer


class _Cache:
    """Holds compiled functions where Keras does not track or save them."""

    def __init__(self) -> None:
        self.functions: dict[Any, _backend.Compiled] = {}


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
        self._active_fraction = metrics.ActiveFraction(firing_level)
        self._dead_units = metrics.DeadUnits(firing_level)
        self._dead_units.build(self.units)
        self._cache = _Cache()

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
        output = self.decoder(self.encoder(rows, training=training))
        return ops.reshape(output, (-1, *inputs.shape[1:]))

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
            self.build((None, *rows.shape))
        self._fed_shape(rows.shape)
        first_time = not self._is_adapted()
        self._scaler.adapt(rows, self._output.bounds)
        self._output.follow(self._scaler)
        self.feature_names = rows.columns
        if first_time:
            self._start_from(rows.sample(1024).reshape(-1, *self.row_shape))

    def _start_from(self, sample: np.ndarray) -> None:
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
        if rows.columns and self.feature_names and rows.columns != self.feature_names:
            raise ValueError(
                f"The columns must be {list(self.feature_names)}, in that order, as in "
                f"training. Received: {rows.columns}"
            )
        if mismatch := self._scaler.mismatch(rows.sample(256)):
            # A wrong scale would ruin the weights; at inference it may be an outlier.
            if training:
                raise ValueError(mismatch)
            warnings.warn(mismatch, stacklevel=4)
        return shape

    def check_scale(self, x: Any) -> None:
        """Raise `ValueError` if `x` is on another scale than the training data."""
        self._require_built()
        if mismatch := self._scaler.mismatch(_data.read(x).sample(256)):
            raise ValueError(mismatch)

    def _track_codes(self, codes: Tensor, weights: Tensor) -> None:
        self._active_fraction.update_state(None, codes, weights)
        self._dead_units.update_state(None, codes, weights)

    def _read(self, x: Any) -> _data.Rows:
        return _data.read(x, width=self.units)

    def _map(self, function: Callable, x: Any, *settings: Any) -> Iterator[np.ndarray]:
        """Yield `function(block, *settings)`, compiled, for each block of `x`."""
        rows = self._read(x)
        shape = self._prepare(rows, training=False)
        return map(self._compiled(function, shape, *settings), rows.blocks(shape))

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

    def _encode(self, x: Tensor) -> Tensor:
        return self.encoder(x, training=False)

    def _decode(self, codes: Tensor) -> Tensor:
        return self.decoder(codes, training=False)

    def _squared_error(self, x: Tensor) -> Tensor:
        misses = x - self._decode(self._encode(x))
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
        import scipy.sparse

        def compress(codes: np.ndarray) -> Any:
            codes = codes.reshape(len(codes), -1)
            where = np.nonzero(self.active(codes))
            return scipy.sparse.csr_matrix((codes[where], where), codes.shape)

        return scipy.sparse.vstack(list(map(compress, self.encode_batches(x))), "csr")

    def decode(self, codes: Any) -> np.ndarray:
        """Return what dense `codes` stand for, in the input's own units and shape."""
        self._require_built()
        if hasattr(codes, "tocsr"):
            raise ValueError("`decode` needs dense codes, as from `encode(x)`.")
        rows = _data.read(codes, width=math.prod(self.row_shape))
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
        rows.check_finite()
        batches = rows.feed(self._prepare(rows, training=False), batch_size or 1024)
        output = super().predict(batches, None, verbose, steps, callbacks)
        return output.reshape(-1, *rows.shape)

    def reconstruction_error(self, x: Any) -> np.ndarray:
        """Return each row's mean squared error, `(rows,)`, in the input's units."""
        return self._collect(self._squared_error, x)

    def active(self, codes: Any) -> np.ndarray:
        """Return which entries of `codes` count as firing, as booleans."""
        return _data.numeric(codes) > np.float32(self._firing_level)

    def silent_units(self) -> np.ndarray:
        """Return the indices of the units that `dead_units` is counting right now."""
        return np.flatnonzero(_backend.to_numpy(self._dead_units.firings) == 0)

    def top_rows(self, x: Any, n: int = 9) -> np.ndarray:
        """Return the indices of the `n` rows of `x` that excite each unit most.

        The result is `(units, n)`, strongest first. Memory does not grow with `x`.
        """
        n, seen = _validation.integer("n", n), 0
        best = np.empty((self.units, 0), "float32")
        indices = np.empty((self.units, 0), "int64")
        for codes in self.encode_batches(x):
            peaks = codes.reshape(len(codes), -1, self.units).max(axis=1).T
            new = np.broadcast_to(seen + np.arange(len(codes)), peaks.shape)
            best, indices = np.hstack([best, peaks]), np.hstack([indices, new])
            kept = np.argpartition(-best, min(n, best.shape[1]) - 1)[:, :n]
            best, indices = (np.take_along_axis(a, kept, 1) for a in (best, indices))
            seen += len(codes)
        if n > seen:
            raise _validation.refuse("n", f"at most the {seen} rows of `x`", n)
        return np.take_along_axis(indices, np.lexsort((indices, -best)), 1)

    def get_build_config(self) -> dict[str, Any] | None:
        if not self.built:
            return None
        names = self.feature_names and list(self.feature_names)
        return {"row_shape": list(self.row_shape), "feature_names": names}

    def build_from_config(self, config: dict[str, Any]) -> None:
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
