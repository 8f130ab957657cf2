"""A convolution that learns on whitened patches."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _algebra, _backend, _steps
from keras_sparse._backend import Shape, Tensor, to_numpy

# The most principal components that are shortened. The others are weak already.
COMPONENTS = 64
# The share of the mean variance that is added to each, so that noise stays small.
FLOOR = 0.1


@keras.saving.register_keras_serializable("keras_sparse")
class WhitenedFilters(keras.layers.Layer):
    """A padded convolution whose filters read ZCA-whitened patches.

    The whitening folds into `kernel`, so it costs nothing at each place, and a stock
    convolution can take the filters over.
    """

    padding = "same"

    def __init__(
        self, filters: int, kernel_size: Shape, kernel_initializer: Any, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.kernel_size = filters, tuple(kernel_size)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)

    def build(self, input_shape: Shape) -> None:
        def weight(name: str, shape: Shape, start: Any, learns: bool) -> Any:
            options = {"trainable": learns, "autocast": False, "name": name}
            return self.add_weight(shape, start, "float32", **options)

        self.window = (*self.kernel_size, input_shape[-1])
        size = math.prod(self.window)
        self.own = weight(
            "kernel", (*self.window, self.filters), self.kernel_initializer, True
        )
        self.bias = weight("bias", (self.filters,), "zeros", True)
        self.axes = weight("axes", (size, min(size, COMPONENTS)), "zeros", False)
        self.gain = weight("gain", (), "ones", False)

    def adapt(self, patches: np.ndarray) -> None:
        """Whiten flat patches like these, and keep their mean square."""
        random, mean_square = np.random.default_rng(0), float(np.mean(patches**2))
        axes, variances = _algebra.principal_axes(patches, self.axes.shape[1], random)
        gains = (1 + np.maximum(variances, 0) / (FLOOR * mean_square or 1)) ** -0.5
        lost = np.sum(variances * (1 - gains**2)) / len(axes)
        self.axes.assign(axes * np.sqrt(1 - gains))
        self.gain.assign(math.sqrt(mean_square / (mean_square - lost)) if lost else 1.0)

    def _whitened(self, columns: Tensor) -> Tensor:
        strong = ops.matmul(self.axes, ops.matmul(ops.transpose(self.axes), columns))
        return ops.reshape(
            self.gain * ops.subtract(columns, strong), (*self.window, -1)
        )

    @property
    def kernel(self) -> Tensor:
        """The filters on the input as it is."""
        return self._whitened(ops.reshape(self.own, (-1, self.filters)))

    def whiten(self, x: Tensor) -> Tensor:
        """Return the middle of each whitened patch, in the shape of `x`."""
        size, depth = math.prod(self.window), self.window[-1]
        middle = np.eye(size, depth, (depth - size) // 2, "float32")
        for axis, side in enumerate(self.kernel_size, 1):
            # Zeros around an image would be its strongest edges.
            places = np.arange(-(side // 2), x.shape[axis] + side // 2)
            x = ops.take(x, np.clip(places, 0, x.shape[axis] - 1), axis)
        return _backend.convolve(x, self._whitened(middle), "valid")

    def call(self, inputs: Tensor) -> Tensor:
        kernel, bias = (ops.cast(w, inputs.dtype) for w in (self.kernel, self.bias))
        return ops.add(ops.conv(inputs, kernel, padding="same", **_steps.LAST), bias)

    def load_own_variables(self, store: Any) -> None:
        # Weights of 0.1.0 are a plain convolution's: filters with nothing to whiten.
        for index, unset in enumerate([None, None, np.zeros(self.axes.shape), 1.0]):
            is_saved = unset is None or str(index) in store.keys()  # noqa: SIM118
            self.weights[index].assign(store[str(index)][...] if is_saved else unset)

    def extend_steps(self, steps: list) -> None:
        steps.append(_steps.Affine(to_numpy(self.kernel), to_numpy(self.bias), "same"))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.filters)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "filters": self.filters,
            "kernel_size": self.kernel_size,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
        }


# A weights file finds a layer by the name of its class, and 0.1.0 had this one here.
WhitenedFilters.__name__ = "Conv2D"
