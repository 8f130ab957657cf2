"""A coder or any Keras model, as a source of codes."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np

from keras_sparse import _algebra, _backend, _data, _steps, _validation
from keras_sparse._training import Coder

# A backbone's maps are taken to be about this many times the size of its input.
BACKBONE_GROWTH = 2


def takes_lists(source: Any) -> bool:
    """Tell whether an encoder takes signals of unequal lengths."""
    return isinstance(source, Coder) and source.can("unequal_lengths")


class Encoder:
    """Encodes blocks of rows, and describes itself as steps.

    Args:
        source: A fitted coder, or a Keras model with one output.
        given: All rows that will be encoded. They are checked here.

    Attributes:
        shape: The shape of a row, with None for the steps if their number varies.
        code_shape: The shape of a row's codes.
        groups: The numbers of units that come from each of its branches.
        image_shape: `(height, width, channels)` if the rows are images, or else None.
        is_signal: Whether the rows are signals.
    """

    def __init__(self, source: Any, given: list[_data.Rows]) -> None:
        self.is_signal = getattr(source, "rank", None) == 1
        if isinstance(source, Coder):
            self.steps, self.profile = source.encoder_steps(), source.input_profile()
            self.shape, growth = source.shape_for(given[0].shape, True), source.growth()
            self._function_for: Callable = functools.partial(
                source.functions.of_rows, source.run_encoder
            )
            self.rest = 0.0 if np.ndim(source.rest()) else source.rest()
        else:
            self._wrap(source, given)
            growth, self.rest = BACKBONE_GROWTH, 0.0
        is_unequal = takes_lists(source) and any(
            isinstance(rows, _data.Signals) or rows.shape != given[0].shape
            for rows in given
        )
        for rows in given:
            if is_unequal:
                source.shape_for(rows.shape, True)
            elif not _data.same_layout(rows.shape, self.shape):
                raise ValueError(
                    f"The encoder takes rows of shape {self.shape}. "
                    f"Received rows of shape {rows.shape}."
                )
            rows.check_finite()
            if mismatch := self.profile.mismatch(rows):
                raise ValueError(f"{mismatch} Rescale the input.")
        self._part = max(1, int(2**20 / max(growth, 1) / math.prod(self.shape)))
        self.code_shape = self(given[0].sample(1).reshape(-1, *self.shape)).shape[1:]
        self.groups = [self.code_shape[-1]]
        if isinstance(last := self.steps[-1], _steps.Branches):
            self.groups = [_steps.width(branch) for branch in last.branches]
        is_other = getattr(source, "rank", None) not in (None, 2)
        self.image_shape = None if is_other else _data.image_shape(self.shape)
        if is_unequal:
            # No stock layer pools up to each row's own end.
            self.shape, self.steps = (
                (None, self.shape[1]),
                [_steps.Network(source.encoder)],
            )

    def _wrap(self, model: Any, given: list[_data.Rows]) -> None:
        if not isinstance(model, keras.Layer):
            raise _validation.refuse("coder", "a fitted coder or a Keras model", model)
        wanted = getattr(model, "input_shape", None) if model.built else None
        if isinstance(wanted, list | dict):
            raise _validation.refuse("coder", "a model with one input", model)
        self.shape = given[0].shape if not wanted or None in wanted[1:] else wanted[1:]
        if keras.tree.is_nested(model(keras.Input(self.shape))):
            raise _validation.refuse("coder", "a model with one output", model)
        self.steps = [_steps.Network(model)]
        data = _data.Statistics(given[-1], 1, "global")
        self.profile = _data.Profile(
            data.low, data.high, data.usual_peaks, given[0].columns
        )
        function = _backend.Compiled(
            lambda x: keras.ops.cast(model(x, training=False), "float32"),
            model,
            self.shape,
        )
        self._function_for = lambda shape: function

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Return the codes of a block of float32 rows."""
        if rows.dtype == object:
            codes = _data.map_padded(self._function_for, rows)
        else:
            function, most = self._function_for(rows.shape[1:]), self._part
            parts = (rows[start : start + most] for start in range(0, len(rows), most))
            codes = np.concatenate([*function.each(parts)])
        if not np.isfinite(codes.sum(dtype="float32")):
            raise ValueError("The encoder gives NaN or infinite codes for these rows.")
        return codes

    def cut(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield raw blocks as float32 rows, in parts whose codes stay small."""
        for block in blocks:
            for part in _algebra.blocks(len(block), math.prod(self.code_shape)):
                rows, shape = block[part], [side or -1 for side in self.shape]
                is_list = rows.dtype == object
                yield rows if is_list else _data.finite(rows).reshape(len(rows), *shape)


def runner(steps: list, shape: tuple) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that takes rows of `shape` through `steps`, to flat rows."""
    inputs = keras.Input(shape, dtype="float32")
    with _steps.in_float32():
        model = keras.Model(inputs, keras.layers.Identity()(_steps.run(steps, inputs)))
    width = max(
        math.prod(shape), *(len(s.bias) for s in steps if hasattr(s, "bias")), 1
    )
    function = _backend.briefly(model, model, shape)

    def apply(rows: np.ndarray) -> np.ndarray:
        output = np.empty((len(rows), math.prod(model.output_shape[1:])), "float32")
        for part in _algebra.blocks(len(rows), width):
            result = function(rows[part])
            output[part] = result.reshape(len(result), -1)
        return output

    return apply
