"""Reads and checks codes, and takes them through a coder's decoder."""

import math
from typing import Any

import keras
import numpy as np

from keras_sparse import _data, _validation
from keras_sparse._backend import Shape, to_numpy
from keras_sparse._training import _inputs, _reductions


def _dense(coder: Any, codes: Any, shape: Shape) -> Any:
    if not hasattr(codes, "tocsr"):
        return codes
    if np.ndim(coder.rest()) or np.any(to_numpy(coder.firing_level()) != coder.rest()):
        raise ValueError(
            "This coder's inactive units have codes that matter, so `decode` "
            "needs dense ones, as from `encode(x)`."
        )
    return _reductions.filled(codes, coder.rest(), shape)


def _sides(coder: Any, codes: Shape, size: Any) -> Shape:
    """Return the sides of the images to decode to, having checked them."""
    sides = (
        coder.sides_for(codes)
        if size is None
        else _validation.sizes("size", size, coder.rank)
    )
    shape = coder.shape_for((*sides, coder.row_shape[-1]), True)
    expected = coder.run_encoder(keras.Input(shape), None).shape
    if expected[1:] != codes:
        rule = f"of shape {expected}, for images of the `size` {sides}"
        raise _validation.refuse("codes", rule, (None, *codes))
    return sides


def decode(coder: Any, codes: Any, size: Any) -> np.ndarray:
    """As `Coder.decode`."""
    shape = coder.decoder.input_shape[1:]
    growth = max(coder.growth(), 1) * math.prod(coder.row_shape) / math.prod(shape)
    rows = _data.read(_dense(coder, codes, shape), growth=growth)
    if coder.can("tokens") and len(rows.shape) > 1 == len(coder.row_shape):
        rows = _data.read(rows.vectors(), growth=growth)
    sides = coder.row_shape[:-1]
    is_map = coder.can("any_size") and len(rows.shape) == len(shape)
    if is_map and (size is not None or rows.shape != shape):
        sides = _sides(coder, rows.shape, size)
    if sides != coder.row_shape[:-1]:
        function = coder.functions.of_rows(coder.paint, rows.shape, sides)
    elif rows.shape == shape:
        function = coder.functions.of_rows(coder.decoder, shape)
    else:
        rule = f"of shape {coder.decoder.input_shape}"
        raise _validation.refuse("codes", rule, (None, *rows.shape))
    return _inputs.like(coder, codes, rows.join(rows.map(function, rows.shape)))
