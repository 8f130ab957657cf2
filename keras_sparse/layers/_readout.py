"""The linear decoder of the dense coders."""

from typing import Any

import keras
from keras import ops

from keras_sparse import _backend
from keras_sparse._backend import Shape, Tensor


class _RowLimit(keras.constraints.Constraint):
    """As `MaxNorm`, which would also change the last bits of rows within the limit."""

    def __init__(self, limit: float) -> None:
        self.limit = limit

    def __call__(self, w: Tensor) -> Tensor:
        norms = ops.sqrt(ops.sum(w * w, axis=1, keepdims=True))
        return w * ops.where(norms > 1.0001 * self.limit, self.limit / norms, 1.0)


@keras.saving.register_keras_serializable("keras_sparse")
class Readout(keras.layers.Layer):
    """Computes `(codes - rest) @ kernel + bias`.

    Args:
        features: The width of the output.
        rest: The code that contributes nothing. Measuring from a cancelled unit's
            value keeps the many silent units from all acting as one large bias.
        max_norm: The limit on each row of an untied kernel, or None.
        tied: Whether the kernel is laid out as an encoder's, `(features, units)`.
        kernel_initializer: How a kernel of its own starts.
        source: The `Dense` layer whose kernel a tied one shares.
    """

    def __init__(
        self,
        features: int,
        rest: float = 0.0,
        max_norm: float | None = None,
        tied: bool = False,
        kernel_initializer: Any = "zeros",
        source: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.features, self.rest, self.max_norm = features, rest, max_norm
        self.tied = tied
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        if isinstance(source, dict):
            source = keras.saving.deserialize_keras_object(source)
        # Out of Keras's sight, or the source's bias would be a weight of this layer.
        self._source = lambda: source

    def build(self, input_shape: Shape) -> None:
        if source := self._source():
            self.kernel = source.kernel
        else:
            shape = (input_shape[-1], self.features)
            limit = _RowLimit(self.max_norm) if self.max_norm else None
            self.kernel = self.add_weight(
                shape[::-1] if self.tied else shape,
                self.kernel_initializer,
                constraint=limit,
                name="kernel",
            )
        self.bias = self.add_weight((self.features,), "zeros", name="bias")

    def atoms(self) -> Tensor:
        """Return what each unit adds to the output: `(units, features)`."""
        kernel = ops.convert_to_tensor(self.kernel)
        return ops.transpose(kernel) if self.tied else kernel

    def call(self, inputs: Tensor) -> Tensor:
        return ops.matmul(inputs - self.rest, self.atoms()) + self.bias

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.features)

    def get_config(self) -> dict[str, Any]:
        source = self._source()
        return {
            **super().get_config(),
            "features": self.features,
            "rest": self.rest,
            "max_norm": self.max_norm,
            "tied": self.tied,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "source": source and _backend.undocumented.serialize_shared(source),
        }
