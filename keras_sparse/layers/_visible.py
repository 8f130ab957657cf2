"""The visible units of a restricted Boltzmann machine."""

import keras
import numpy as np
from keras import ops

from keras_sparse import _backend
from keras_sparse._backend import Shape, Tensor
from keras_sparse.layers._seeded import SeededLayer


@keras.saving.register_keras_serializable("keras_sparse")
class Visible(SeededLayer):
    """Maps fields `a` to the means of units `x` whose energy is `-a x`.

    A binary unit is `low` or `low + span`. A Gaussian one has the further energy
    `x^2 / (2 variance)`. Which kind they are is a weight, since the data decides it.
    """

    def build(self, input_shape: Shape) -> None:
        def fixed(name: str, start: str, shape: Shape) -> keras.Variable:
            return self.add_weight(shape, start, trainable=False, name=name)

        self.low = fixed("low", "zeros", input_shape[-1:])
        self.span = fixed("span", "ones", input_shape[-1:])
        self.variance = fixed("variance", "ones", ())
        self.binary = fixed("binary", "zeros", ())

    def _either(self, binary: Tensor, gaussian: Tensor) -> Tensor:
        return ops.where(self.binary > 0, binary, gaussian)

    def call(self, inputs: Tensor) -> Tensor:
        chances = ops.sigmoid(inputs * self.span)
        return self._either(self.low + chances * self.span, inputs * self.variance)

    def uniform_like(self, rows: Tensor) -> Tensor:
        """Return noise in [0, 1), independent within a row and within a column.

        That gives gradients the same mean and variance as a draw for each entry,
        which would take longer than the rest of a step.
        """
        across = keras.random.uniform(
            rows.shape[1:], dtype="float32", seed=self.seed_generator
        )
        sums = _backend.uniform_like(rows, self.seed_generator, (1,)) + across
        return sums - ops.floor(sums)

    def draw(self, means: Tensor) -> Tensor:
        """Return samples of binary units with these means, or Gaussian ones' means."""
        is_high = self.uniform_like(means) * self.span < means - self.low
        return self._either(self.low + ops.cast(is_high, "float32") * self.span, means)

    def own_energy(self, x: Tensor) -> Tensor:
        """Return the energy of rows that does not depend on the fields."""
        return self._either(0.0, ops.sum(x * x, axis=-1) / (2 * self.variance))

    def fields_for(self, means: np.ndarray) -> Tensor:
        """Return the fields under which the units have these means."""
        span = ops.where(self.span > 0, self.span.value, 1.0)
        chances = ops.clip(ops.subtract(means, self.low) / span, 1e-4, 1 - 1e-4)
        return self._either(
            ops.log(chances / (1 - chances)) / span, ops.divide(means, self.variance)
        )
