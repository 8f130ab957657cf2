"""Operations whose stock form is slow on some backend, with the same results."""

import math

import keras
import numpy as np
from keras import ops

from keras_sparse._backend._tensors import BACKEND, Tensor

FEW_CHANNELS = 8


def gather(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table[indices]`, for indices that are known to be in range."""
    if BACKEND == "tensorflow":
        import tensorflow as tf

        # `ops.take` spends longer wrapping negative indices than gathering.
        return tf.gather(table, indices)
    if BACKEND == "jax":
        return ops.convert_to_tensor(table).at[indices].get(mode="promise_in_bounds")
    return ops.take(table, indices, axis=0)


def _stored(x: Tensor, indices: Tensor) -> Tensor:
    """Make XLA store `x` and its gradient, not compute them anew in a gather."""
    import jax

    # It removes its own barriers before it fuses, but no branch that it cannot foresee.
    return jax.lax.cond(indices.ravel()[0] >= 0, lambda v: v, jax.numpy.cos, x)


def scatter_sum(values: Tensor, indices: Tensor, count: Tensor) -> Tensor:
    """As `ops.segment_sum`, for indices that are known to be in range."""
    if BACKEND == "tensorflow":
        import tensorflow as tf

        @tf.custom_gradient
        def summed(values: Tensor) -> tuple:
            # The stock gradient spends most of its time masking negative indices.
            sums = tf.math.unsorted_segment_sum(values, indices, count)
            return sums, lambda slopes: tf.gather(slopes, indices)

        return summed(values)
    if BACKEND == "jax":
        import jax

        sums = jax.ops.segment_sum(values, indices, count, mode="promise_in_bounds")
        return _stored(sums, indices)
    return ops.segment_sum(values, indices, count)


def _is_xla_on_a_cpu() -> bool:
    if BACKEND != "jax":
        return False
    import jax

    return jax.default_backend() == "cpu"


def convolve(x: Tensor, kernel: Tensor, padding: str) -> Tensor:
    """Return a convolution with strides of 1, of maps with their channels last."""
    if not _is_xla_on_a_cpu():
        return ops.conv(x, kernel, padding=padding, data_format="channels_last")
    # There, products with copies of the windows are several times faster.
    *window, depth, units = kernel.shape
    if padding == "same":
        x = ops.pad(x, [(0, 0), *((side // 2, side // 2) for side in window), (0, 0)])
    sides = np.subtract(x.shape[1:-1], window) + 1
    if depth < FEW_CHANNELS:
        # With the channels first, each copy is of whole lines.
        planes = ops.moveaxis(x, -1, 0)
        cuts = ((..., *map(slice, at, at + sides)) for at in np.ndindex(*window))
        columns = ops.reshape(
            ops.stack([planes[cut] for cut in cuts]), (math.prod(window) * depth, -1)
        )
        filters = ops.reshape(kernel, (-1, units))
        if units < FEW_CHANNELS:
            filters = ops.pad(
                ops.transpose(filters), [(0, FEW_CHANNELS - units), (0, 0)]
            )
            total = ops.transpose(ops.matmul(filters, columns)[:units])
        else:
            total = ops.einsum("kn,ku->nu", columns, filters)
    else:
        # A slab at a time, which bounds the copies.
        offsets = np.indices(window).reshape(len(window), window[0], 1, -1)
        places = np.indices(sides).reshape(len(window), 1, -1, 1) + offsets
        entries = np.ravel_multi_index(tuple(places), x.shape[1:-1]).astype("int32")
        rows, total = ops.reshape(x, (len(x), -1, depth)), 0
        for slab, filters in zip(
            entries, ops.reshape(kernel, (window[0], -1, units)), strict=True
        ):
            windows = rows.at[:, slab].get(mode="promise_in_bounds")
            total += ops.matmul(ops.reshape(windows, (-1, len(filters))), filters)
    return ops.reshape(total, (-1, *sides.tolist(), units))


def apply_in_training(layer: keras.Layer, x: Tensor) -> Tensor:
    """Apply a layer of a convolutional coder: linear filters, a pooling or any other.

    On a CPU, XLA's convolutions and its pooling's gradient are several times slower
    than the products and maxima that they stand for.
    """
    if not _is_xla_on_a_cpu():
        return layer(x)
    if hasattr(layer, "kernel"):
        x, kernel, bias = (
            ops.cast(v, layer.compute_dtype) for v in (x, layer.kernel, layer.bias)
        )
        return convolve(x, kernel, layer.padding) + bias
    if set(getattr(layer, "pool_size", ())) != {2} or set(layer.strides) != {2}:
        return layer(x)
    halves = [side // 2 for side in x.shape[1:-1]]
    x = x[(slice(None), *(slice(2 * half) for half in halves))]
    x = ops.reshape(x, (-1, *(n for half in halves for n in (half, 2)), x.shape[-1]))
    return ops.max(x, axis=tuple(range(2, 2 * len(halves) + 1, 2)))
