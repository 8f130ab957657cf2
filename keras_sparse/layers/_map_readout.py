"""The linear decoders of the convolutional auto-associator."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _algebra, _backend, _validation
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

    def _window(self) -> Shape:
        """Return how many blocks of one stride an atom has along each side."""
        return tuple((-(np.negative(self.atom_size) // self.stride)).tolist())

    def _atoms(self) -> Tensor:
        """Return each atom flat, block by block."""
        sides = np.multiply(self._window(), self.stride).tolist()
        whole = _windows.cropped(
            ops.convert_to_tensor(self.kernel), (0,) * len(sides), sides
        )
        return ops.reshape(
            _windows.to_blocks(whole, self._window(), self.stride),
            (self.kernel.shape[0], -1),
        )

    def _added(
        self, strokes: Tensor, position: tuple, count: Tensor, maps: Shape, sides: Shape
    ) -> Tensor:
        """Return `count` images of `sides`, from flat strokes at places in `maps`."""
        # Whole blocks always stay together, and adding them as one is much faster.
        window, depth = self._window(), self.image_shape[-1]
        canvas = _windows.covered(maps, window, (1,) * len(maps))
        entries = _windows.each_plus(
            _windows.flat(position[0], position[1], canvas),
            _windows.grid(window, canvas),
        )
        blocks = ops.reshape(strokes, (-1, math.prod(self.stride) * depth))
        sums = _backend.scatter_sum(
            blocks, ops.ravel(entries), count * math.prod(canvas)
        )
        images = _windows.from_blocks(sums, canvas, self.stride, depth)
        return (
            _windows.cropped(images, self.margin, sides or self.image_shape[:-1])
            + self.bias
        )

    def call(self, inputs: Tensor) -> Tensor:
        return self.spread(inputs - self.rest)

    def spread(self, maps: Tensor, sides: Shape = ()) -> Tensor:
        """Return what maps of any size, less their rest, paint on images of `sides`."""
        count, places = ops.shape(maps)[0], tuple(maps.shape[1:-1])
        strokes = ops.matmul(ops.reshape(maps, (-1, maps.shape[-1])), self._atoms())
        position = _windows.unflat(
            ops.arange(count * math.prod(places), dtype="int32"), places
        )
        return self._added(strokes, position, count, places, sides)

    def paint(self, values: Tensor, position: tuple, count: Tensor) -> Tensor:
        """As `call`, for `count` maps that are at rest but for a few values.

        Args:
            values: Each unit's values, `(units, winners)`.
            position: Their rows and places, as `Tiling.position` gives them.
            count: The number of rows.
        """
        strokes = values[..., None] * self._atoms()[:, None]
        return self._added(strokes, position, count, tuple(self.rest.shape[:-1]), ())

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
