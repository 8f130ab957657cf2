"""The fixed local average that turns a coder into a topographic map."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse._backend import Shape, Tensor

WEIGHTS = np.array([[0.08, 0.12, 0.08], [0.12, 0.23, 0.12], [0.08, 0.12, 0.08]])


@keras.saving.register_keras_serializable("keras_sparse")
class Neighbourhood(keras.layers.Layer):
    """Averages each unit with its eight neighbours on a torus of shape `grid`."""

    def __init__(self, grid: tuple[int, ...], **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.grid = tuple(grid)
        units = np.arange(np.prod(grid)).reshape(grid)
        self.matrix = np.zeros((units.size, units.size), "float32")
        for (down, across), weight in np.ndenumerate(WEIGHTS):
            self.matrix[units, np.roll(units, (down - 1, across - 1), (0, 1))] = weight

    def call(self, inputs: Tensor) -> Tensor:
        return ops.matmul(inputs, self.matrix)

    def extend_steps(self, steps: list) -> None:
        kernel, bias = (values @ self.matrix for values in steps[-1][:2])
        steps[-1] = steps[-1]._replace(kernel=kernel, bias=bias)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "grid": self.grid}
