"""The competition between units in a LISTA encoder."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _steps
from keras_sparse._backend import Shape, Tensor, to_numpy


@keras.saving.register_keras_serializable("keras_sparse")
class Competition(keras.layers.Layer):
    """From `z = shrink(b)`, takes some steps `z <- shrink(b + z S)`, for drives `b`.

    Args:
        steps: How many. Each has its own `S`, thresholds and gain on `b`.
        signed: Whether codes may be negative.
    """

    def __init__(self, steps: int, signed: bool, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.steps, self.signed = steps, signed

    def build(self, input_shape: Shape) -> None:
        def weights(name: str, count: int, *shape: int) -> list[keras.Variable]:
            return [
                self.add_weight(shape, "zeros", name=f"{name}_{i}")
                for i in range(count)
            ]

        units = input_shape[-1]
        self.laterals = weights("lateral", self.steps, units, units)
        self.gains = weights("gain", self.steps + 1, units)
        self.thresholds = weights("threshold", self.steps + 1, units)

    def start_as_ista(self, gram: np.ndarray, l1: float, size: float) -> None:
        """Take gradient steps of this `size`, if `b` is the products with the atoms."""
        for lateral in self.laterals:
            lateral.assign(np.eye(len(gram)) - size * gram)
        for gain, threshold in zip(self.gains, self.thresholds, strict=True):
            gain.assign(np.full(len(gram), size))
            threshold.assign(np.full(len(gram), size * l1))

    def call(self, inputs: Tensor) -> Tensor:
        codes = None
        for index, (gain, threshold) in enumerate(
            zip(self.gains, self.thresholds, strict=True)
        ):
            drives = inputs * gain
            if index:
                drives += ops.matmul(codes, self.laterals[index - 1])
            codes = _steps.shrink(drives, ops.abs(threshold), self.signed)
        return codes

    def extend_steps(self, steps: list) -> None:
        parts = (self.laterals, self.gains, self.thresholds)
        laterals, gains, thresholds = (np.array([*map(to_numpy, p)]) for p in parts)
        steps.append(_steps.Compete(laterals, gains, abs(thresholds), self.signed))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "steps": self.steps, "signed": self.signed}
