"""The layers of the patch coder."""

import math
from typing import Any

import keras
from keras import layers, ops

from keras_sparse import _steps
from keras_sparse._backend import Shape, Tensor
from keras_sparse.layers._seeded import SeededLayer
from keras_sparse.layers._windows import random_windows

# The most principal components of a patch that are kept. One more makes a round 48.
COMPONENTS = 47


@keras.saving.register_keras_serializable("keras_sparse")
class PatchBank(SeededLayer):
    """Codes every patch of one size by its cosines with some atoms, and averages those.

    Args:
        units: The number of atoms.
        size: The sides of a patch.
        shrink: The sides of the blocks of pixels that are first averaged into one.
        strides: The distance between patches, after that.
        cells: The number of cells along each side.

    Attributes:
        whiten: Gives a patch's whitened components, and then one constant. At unit
            length, that makes a faint patch short.
        atoms: Gives the amounts by which the cosines exceed a threshold.
    """

    def __init__(
        self,
        units: int,
        size: Shape,
        shrink: Shape,
        strides: Shape,
        cells: Shape,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.units, self.size, self.shrink = units, tuple(size), tuple(shrink)
        self.strides, self.cells = tuple(strides), tuple(cells)

    def build(self, input_shape: Shape) -> None:
        convolution, channels = _steps.CONVOLUTIONS[len(self.size)], input_shape[-1]
        options = {"kernel_initializer": "zeros", "dtype": "float32", **_steps.LAST}
        self.width = min(COMPONENTS, math.prod(self.size) * channels)
        self.whiten = convolution(
            self.width + 1, self.size, self.strides, trainable=False, **options
        )
        limit = keras.constraints.UnitNorm(axis=-2)
        self.atoms = convolution(
            self.units, 1, activation="relu", kernel_constraint=limit, **options
        )
        self.unit_length = layers.UnitNormalization(dtype="float32")
        for layer, depth in [(self.whiten, channels), (self.atoms, self.width + 1)]:
            layer.build((*[None] * len(input_shape[:-1]), depth))

    def _edges(self) -> list[_steps.Edges]:
        """Return the padding that gives a signal of any length a patch at each step."""
        extra = self.size[0] * self.shrink[0] - 1
        return [_steps.Edges(extra // 2, extra - extra // 2)] * (len(self.size) == 1)

    def _shrunk(self, x: Tensor) -> Tensor:
        for edges in self._edges():
            x = edges(x)
        if max(self.shrink) == 1:
            return x
        return ops.average_pool(x, self.shrink, self.shrink, **_steps.LAST)

    def patches(self, x: Tensor, count: int, seed: Any) -> Tensor:
        """Return `count` random patches of each row, flat."""
        windows = random_windows(self._shrunk(x), self.size, count, seed)
        return ops.reshape(windows, (-1, math.prod(windows.shape[1:])))

    def points(self, patches: Tensor) -> Tensor:
        """Return flat patches as the atoms see them, `(patches, width)`."""
        kernel = ops.reshape(self.whiten.kernel, (-1, self.width + 1))
        return self.unit_length(ops.matmul(patches, kernel) + self.whiten.bias)[:, :-1]

    def directions(self) -> Tensor:
        """Return the atoms, `(width, units)`."""
        return ops.reshape(self.atoms.kernel, (-1, self.units))[:-1]

    def call(self, inputs: Tensor, lengths: Tensor = None) -> Tensor:
        codes = self.atoms(self.unit_length(self.whiten(self._shrunk(inputs))))
        if lengths is not None:
            lengths = (lengths - 1) // (self.shrink[0] * self.strides[0]) + 1
        return _steps.Cells(self.cells)(codes, lengths)

    def extend_steps(self, steps: list) -> None:
        steps += self._edges()
        if max(self.shrink) > 1:
            steps.append(_steps.Pool(self.shrink, self.shrink, mean=True))
        steps += _steps.describe([self.whiten, self.unit_length, self.atoms])
        steps.append(_steps.Cells(self.cells))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *self.cells, self.units)

    def get_config(self) -> dict[str, Any]:
        names = ("units", "size", "shrink", "strides", "cells")
        return super().get_config() | {name: getattr(self, name) for name in names}


@keras.saving.register_keras_serializable("keras_sparse")
class PatchCodes(keras.layers.Layer):
    """Joins the codes of several banks. A signal ends where only NaN follow."""

    def __init__(self, banks: list, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.banks = [
            keras.saving.deserialize_keras_object(b) if isinstance(b, dict) else b
            for b in banks
        ]

    def build(self, input_shape: Shape) -> None:
        for bank in self.banks:
            if not bank.built:
                bank.build(input_shape)

    def call(self, inputs: Tensor) -> Tensor:
        lengths = None
        if len(inputs.shape) == 3:
            counts = ops.arange(1, ops.shape(inputs)[1] + 1, dtype="int32")
            lengths = ops.max(ops.where(ops.isnan(inputs[..., 0]), 1, counts), axis=1)
            # Its last step goes on, as it would in a bank's own padding.
            last = ops.take_along_axis(inputs, lengths[:, None, None] - 1, axis=1)
            inputs = ops.where((counts > lengths[:, None])[..., None], last, inputs)
        codes = [bank(inputs, lengths=lengths) for bank in self.banks]
        return ops.concatenate(codes, axis=-1)

    def extend_steps(self, steps: list) -> None:
        steps.append(_steps.Branches([_steps.describe([bank]) for bank in self.banks]))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *self.banks[0].cells, sum(b.units for b in self.banks))

    def get_config(self) -> dict[str, Any]:
        banks = [keras.saving.serialize_keras_object(bank) for bank in self.banks]
        return {**super().get_config(), "banks": banks}


@keras.saving.register_keras_serializable("keras_sparse")
class Enlarge(keras.layers.Layer):
    """Interpolates a small picture to `sides`, and returns it to the input's units."""

    def __init__(self, sides: Shape, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.sides = tuple(sides)

    def build(self, input_shape: Shape) -> None:
        self.origin = self.add_weight(input_shape[-1:], "zeros", trainable=False)
        self.unit = self.add_weight(input_shape[-1:], "ones", trainable=False)

    def call(self, inputs: Tensor) -> Tensor:
        return _steps.Cells(self.sides)(inputs * self.unit + self.origin)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *self.sides, input_shape[-1])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "sides": self.sides}
