"""The linear decoders of the convolutional auto-associator."""

import math
from typing import Any

import keras
from keras import ops

from keras_sparse._backend import Shape, Tensor
from keras_sparse.layers import _windows


@keras.saving.register_keras_serializable("keras_sparse")
class MapReadout(keras.layers.Layer):
    """Paints an image with each unit's atom, at each place of the unit's map.

    Args:
        image_shape: `(height, width, channels)` of the output.
        atom_size: The side of an atom: what one place of a map sees of the image.
        stride: The pixels between two places of a map.
        margin: The pixels by which the first atom overhangs the image.
        kernel_initializer: How the atoms start.

    Attributes:
        rest: The maps that paint nothing but the bias, `(height, width, units)`.
    """

    def __init__(
        self,
        image_shape: Shape,
        atom_size: int,
        stride: int,
        margin: int,
        kernel_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.image_shape = tuple(image_shape)
        self.atom_size, self.stride, self.margin = atom_size, stride, margin
        self.kernel_initializer = keras.initializers.get(kernel_initializer)

    def build(self, input_shape: Shape) -> None:
        units, channels = input_shape[-1], self.image_shape[-1]
        shape = (units, self.atom_size, self.atom_size, channels)
        self.kernel = self.add_weight(shape, self.kernel_initializer, name="kernel")
        self.bias = self.add_weight((channels,), "zeros", name="bias")
        self.rest = self.add_weight(
            input_shape[1:], "zeros", trainable=False, name="rest"
        )

    def _finished(self, canvas: Tensor) -> Tensor:
        return _windows.cropped(canvas, self.margin, *self.image_shape[:2]) + self.bias

    def call(self, inputs: Tensor) -> Tensor:
        units, *atom = self.kernel.shape
        codes = ops.reshape(inputs - self.rest, (-1, units))
        windows = ops.matmul(codes, ops.reshape(self.kernel, (units, -1)))
        windows = ops.reshape(windows, (-1, *inputs.shape[1:3], *atom))
        return self._finished(_windows.overlap_add(windows, self.stride))

    def paint(self, values: Tensor, position: tuple, count: Tensor) -> Tensor:
        """As `call`, for `count` maps that are at rest but for a few values.

        Args:
            values: Each unit's values, `(units, winners)`.
            position: Their images, rows and columns, each of that shape.
            count: The number of images.
        """
        units, side, _, depth = self.kernel.shape
        height, width = ((n - 1) * self.stride + side for n in self.rest.shape[:2])
        image, down, across = position
        corners = (image * height + down * self.stride) * width + across * self.stride
        # Runs of pixels that always stay together are added as one.
        run = math.gcd(side, self.stride)
        window = _windows.grid(side, side // run, width // run)
        entries = ops.reshape(ops.add(corners[..., None] // run, window), (-1,))
        strokes = values[..., None] * ops.reshape(self.kernel, (units, 1, -1))
        strokes = ops.reshape(strokes, (-1, run * depth))
        canvas = ops.segment_sum(strokes, entries, count * height * width // run)
        return self._finished(ops.reshape(canvas, (-1, height, width, depth)))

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
