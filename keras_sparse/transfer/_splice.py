"""Puts a coder's reconstruction in the place of a layer's output."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _graphs, _validation
from keras_sparse._backend import Shape, Tensor, to_numpy
from keras_sparse.models import Coder

ROWS_AT_ONCE = 32


@keras.saving.register_keras_serializable("keras_sparse")
class Splice(keras.layers.Layer):
    """Encodes its input, scales the codes by `factors`, and decodes them."""

    def __init__(
        self, encoder: Any, decoder: Any, keep_error: bool, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32", "autocast": False})
        self.encoder, self.decoder = (
            keras.saving.deserialize_keras_object(half)
            if isinstance(half, dict)
            else half
            for half in (encoder, decoder)
        )
        self.keep_error, self.supports_masking = keep_error, True
        units = self.encoder.output_shape[-1:]
        self.factors = self.add_weight(units, "ones", trainable=False, name="factors")
        self.rest = self.add_weight((), "zeros", trainable=False, name="rest")
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        rows = ops.reshape(
            ops.cast(inputs, "float32"), (-1, *self.decoder.output_shape[1:])
        )
        codes = ops.cast(self.encoder(rows, training=False), "float32")
        output = self.decoder((codes - self.rest) * self.factors + self.rest)
        if self.keep_error:
            output = rows + (output - self.decoder(codes))
        return ops.cast(ops.reshape(output, ops.shape(inputs)), inputs.dtype)

    def compute_output_spec(self, inputs: Any) -> Any:
        return keras.KerasTensor(inputs.shape, inputs.dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        halves = {"encoder": self.encoder, "decoder": self.decoder}
        halves = {k: keras.saving.serialize_keras_object(v) for k, v in halves.items()}
        return {**super().get_config(), **halves, "keep_error": self.keep_error}


def splice(
    model: keras.Model,
    layer: Any,
    coder: Coder,
    *,
    scale: Mapping[int, float] | None = None,
    keep_error: bool = False,
    x: Any = None,
) -> keras.Model:
    """Return the model with one layer's output replaced by its reconstruction.

    The new model shares its weights with `model` and `coder`, and changes neither.

    Args:
        model: Any Keras model.
        layer: One of its layers, or a name. It may be inside a nested model.
        coder: A coder that was fitted on that layer's vectors.
        scale: The factor on chosen units' codes, by unit. 0 silences one.
        keep_error: Whether to add back what the coder misses, so that `scale` is the
            only change to the model.
        x: A sample of the input, needed only by a subclassed model.

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(8, name="a")])
    >>> coder = ks.models.SparseAutoencoder(32, ks.rules.TopK(4))
    >>> history = coder.fit(ks.datasets.activations(model, "a", x), verbose=0)
    >>> ks.transfer.splice(model, "a", coder, scale={3: 0.0}).output_shape
    (None, 8)
    """
    layer = _graphs.find(model, layer)
    if not isinstance(coder, Coder):
        raise _validation.refuse("coder", "a coder from keras_sparse.models", coder)
    coder.require()
    factors = np.ones(coder.units)
    for unit, factor in (scale or {}).items():
        if _validation.integer("scale", unit, 0) >= coder.units:
            raise _validation.refuse("scale", f"for units below {coder.units}", scale)
        factors[unit] = _validation.number("scale", factor)
    spliced = Splice(coder.encoder, coder.decoder, bool(keep_error))
    spliced.factors.assign(factors)
    spliced.rest.assign(0.0 if np.ndim(coder.rest()) else coder.rest())

    def change(output: Tensor) -> Tensor:
        if tuple(output.shape[-len(coder.row_shape) :]) != coder.row_shape:
            raise ValueError(
                f"The coder takes rows of shape {coder.row_shape}, and the layer "
                f"{layer.name!r} gives {tuple(output.shape)}."
            )
        return spliced(output)

    sample = None if x is None else _graphs.arrays(x)
    return _graphs.rewired(model, layer, change, sample, stop=False)


def loss_recovered(
    model: keras.Model,
    layer: Any,
    coder: Coder,
    x: Any,
    y: Any,
    *,
    loss: Any = None,
    sample_weight: Any = None,
) -> float:
    """Return the share of a layer's worth to the loss that its reconstruction keeps.

    It is `(zeroed - spliced) / (zeroed - own)`, of the model's losses with the layer's
    output set to zero, replaced as in `splice`, and left alone: 1 is perfect.

    Args:
        model: A Keras model with one output.
        layer: As in `splice`.
        coder: As in `splice`.
        x: The model's input: an array, or a dict or list of arrays.
        y: Its targets.
        loss: A Keras loss or its name. By default the compiled one.
        sample_weight: As in Keras. Give padded positions 0.

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(8, name="a")])
    >>> coder = ks.models.SparseAutoencoder(32, ks.rules.TopK(4))
    >>> history = coder.fit(ks.datasets.activations(model, "a", x), verbose=0)
    >>> ks.transfer.loss_recovered(model, "a", coder, x, model(x), loss="mse") > 0.5
    True
    """
    layer, x, y = _graphs.find(model, layer), _graphs.arrays(x), np.asarray(y)
    if (loss := loss or getattr(model, "loss", None)) is None:
        raise _validation.refuse("loss", "given, since the model has none", loss)
    loss = keras.losses.get(loss)

    def total(variant: keras.Model) -> float:
        found = 0.0
        for rows, batch in _graphs.batches(x, ROWS_AT_ONCE):
            pair = map(
                ops.convert_to_tensor, (y[rows], variant.predict_on_batch(batch))
            )
            # A loss object's `call` gives each position's loss, as a function does.
            each = to_numpy(getattr(loss, "call", loss)(*pair)).astype("float64")
            weights = 1 if sample_weight is None else np.asarray(sample_weight)[rows].T
            found += np.sum(each.T * weights)
        return found

    changes = [keras.layers.Identity(), keras.layers.Rescaling(0.0)]
    changes[1].supports_masking = True
    own, zeroed = (
        total(_graphs.rewired(model, layer, c, x, stop=False)) for c in changes
    )
    if not zeroed > own:
        raise ValueError(
            "Zeroing the layer does not raise the loss: none is to recover."
        )
    return float((zeroed - total(splice(model, layer, coder, x=x))) / (zeroed - own))
