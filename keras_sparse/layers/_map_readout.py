"""The linear decoders of the convolutional auto-associator."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _algebra, _validation
from keras_sparse._backend import Shape, Tensor, to_numpy
from keras_sparse.layers import _windows


@keras.saving.register_keras_serializable("keras_sparse")
class MapReadout(keras.layers.Layer):
    """Paints an image with each unit's atom, at each place of the unit's map.

    Args:
        image_shape: `(*sides, channels)` of the output.
        atom_size: The sides of an atom: what one place of a map sees of the image.
        stride: The pixels between two places of a map.
        margin: The pixels by which the first atom overhangs the image.
        kernel_initializer: How the atoms start.

    Attributes:
        rest: The maps that paint nothing but the bias, `(*sides, units)`.
    """

    def __init__(
        self,
        image_shape: Shape,
        atom_size: Any,
        stride: Any,
        margin: Any,
        kernel_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.image_shape = tuple(image_shape)
        self.atom_size, self.stride, self.margin = (
            _validation.sizes("sizes", sizes, len(image_shape) - 1, 0)
            for sizes in (atom_size, stride, margin)
        )
        self.kernel_initializer = keras.initializers.get(kernel_initializer)

    def build(self, input_shape: Shape) -> None:
        units, channels = input_shape[-1], self.image_shape[-1]
        shape = (units, *self.atom_size, channels)
        self.kernel = self.add_weight(shape, self.kernel_initializer, name="kernel")
        self.bias = self.add_weight((channels,), "zeros", name="bias")
        self.rest = self.add_weight(
            input_shape[1:], "zeros", trainable=False, name="rest"
        )

    def _finished(self, canvas: Tensor, sides: Shape = ()) -> Tensor:
        sides = sides or self.image_shape[:-1]
        return _windows.cropped(canvas, self.margin, sides) + self.bias

    def call(self, inputs: Tensor) -> Tensor:
        return self.spread(inputs - self.rest)

    def spread(self, maps: Tensor, sides: Shape = ()) -> Tensor:
        """Return what maps of any size, less their rest, paint on images of `sides`."""
        units, *atom = self.kernel.shape
        windows = ops.matmul(
            ops.reshape(maps, (-1, units)), ops.reshape(self.kernel, (units, -1))
        )
        windows = ops.reshape(windows, (-1, *maps.shape[1:-1], *atom))
        return self._finished(_windows.overlap_add(windows, self.stride), sides)

    def paint(self, values: Tensor, position: tuple, count: Tensor) -> Tensor:
        """As `call`, for `count` maps that are at rest but for a few values.

        Args:
            values: Each unit's values, `(units, winners)`.
            position: Their rows and places, as `Tiling.position` gives them.
            count: The number of rows.
        """
        units, *atom, depth = self.kernel.shape
        sides = _windows.covered(self.rest.shape[:-1], self.atom_size, self.stride)
        place = [at * step for at, step in zip(position[1], self.stride, strict=True)]
        corners = _windows.flat(position[0], place, sides)
        # Runs of points that always stay together are added as one.
        run = math.gcd(atom[-1], self.stride[-1])
        window = _windows.grid(atom, sides)[::run] // run
        entries = ops.reshape(_windows.each_plus(corners // run, window), (-1,))
        strokes = values[..., None] * ops.reshape(self.kernel, (units, 1, -1))
        strokes = ops.reshape(strokes, (-1, run * depth))
        canvas = ops.segment_sum(strokes, entries, count * (math.prod(sides) // run))
        return self._finished(ops.reshape(canvas, (-1, *sides, depth)))

    def solve(self, codes: np.ndarray, images: np.ndarray, ridge: float) -> None:
        """Set the weights by ridge regression, if the atoms tile the image."""
        corners = _windows.grid(codes.shape[1:-1], images.shape[1:-1], self.stride)
        bias = images.reshape(-1, images.shape[-1]).mean(axis=0)
        tiles = to_numpy(_windows.row_windows(images - bias, corners, self.atom_size))
        rest = np.broadcast_to(
            codes.reshape(-1, codes.shape[-1]).mean(axis=0), codes.shape[1:]
        )
        spread = (codes - rest).reshape(len(tiles), -1)
        ridge = ridge * np.sum(spread**2) / spread.shape[1] or 1
        kernel = _algebra.ridge_regression(spread, tiles.reshape(len(tiles), -1), ridge)
        for weight, value in [
            (self.kernel, kernel),
            (self.bias, bias),
            (self.rest, rest),
        ]:
            weight.assign(value.reshape(weight.shape))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *self.image_shape)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "image_shape": self.image_shape,
            "atom_size": self.atom_size,
            "stride": self.stride,
            "margin": self.margin,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
        }
