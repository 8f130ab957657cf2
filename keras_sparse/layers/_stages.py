"""The layers that join a coder's encoder and decoder into a stack."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _backend, _validation
from keras_sparse._backend import Batch, Shape, Tensor
from keras_sparse.layers import _windows
from keras_sparse.layers._seeded import SeededLayer
from keras_sparse.layers._windows import overlap_add, places_in

# A step trains on one patch for this many places of each image, and on at least 4.
PLACES_PER_PATCH = 64


def _pooled(pool: Callable, maps: Tensor, size: Shape) -> Tensor:
    return pool(maps, size, size, data_format="channels_last")


@keras.saving.register_keras_serializable("keras_sparse")
class StageEncoder(SeededLayer):
    """Applies an encoder to whole rows, or to every patch and then max-pools.

    Attributes:
        masked: 1 for each unit whose code is held at `fill`, `(units,)`.
    """

    def __init__(
        self, encoder: keras.Model, patch_size: Any, pool_size: Any, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.encoder, self.patch_size, self.pool_size = encoder, patch_size, pool_size
        if patch_size:
            self.patch_size = tuple(encoder.input_shape[1:-1])
            self.pool_size = _validation.sizes(
                "pool_size", pool_size, len(self.patch_size)
            )

    def build(self, input_shape: Shape) -> None:
        shape = self.encoder.output_shape[-1:]
        self.masked = self.add_weight(shape, "zeros", trainable=False, name="masked")
        self.fill = self.add_weight(shape, "zeros", trainable=False, name="fill")

    def rows_per_row(self, shape: Shape) -> int:
        """Return how many rows the coder gets from each of maps of `shape`."""
        if not self.patch_size:
            return 1
        return max(4, math.prod(places_in(shape, self.patch_size)) // PLACES_PER_PATCH)

    def training_rows(self, inputs: Tensor, weights: Tensor, training: bool) -> Batch:
        """Return what the coder learns from: the rows, or random patches of them."""
        if not self.patch_size:
            return Batch(inputs, inputs, weights)
        count = self.rows_per_row(inputs.shape)
        seed = self.seed_generator if training else 0
        patches = _windows.random_windows(inputs, self.patch_size, count, seed)
        return Batch(patches, patches, ops.repeat(weights, count))

    def unpooled(self, inputs: Tensor) -> Tensor:
        """Return the codes of every patch, `(rows, *places, units)`."""
        places = places_in(inputs.shape, self.patch_size)
        corners = _windows.grid(places, inputs.shape[1:-1])
        patches = _windows.row_windows(inputs, corners, self.patch_size)
        codes = ops.cast(self.encoder(patches, training=False), "float32")
        return ops.reshape(codes, (-1, *places, codes.shape[-1]))

    def call(self, inputs: Tensor) -> Tensor:
        if self.patch_size:
            codes = self.unpooled(inputs)
            codes = _pooled(ops.max_pool, codes, self.pool_size)
        else:
            codes = ops.cast(self.encoder(inputs, training=False), "float32")
        return ops.where(self.masked > 0, self.fill.value, codes)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if not self.patch_size:
            return self.encoder.compute_output_shape(input_shape)
        size = np.floor_divide(
            places_in(input_shape, self.patch_size), self.pool_size
        ).tolist()
        return (input_shape[0], *size, self.encoder.output_shape[-1])

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "encoder": keras.saving.serialize_keras_object(self.encoder),
            "patch_size": self.patch_size,
            "pool_size": self.pool_size,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "StageEncoder":
        encoder = keras.saving.deserialize_keras_object(config["encoder"])
        return cls(**{**config, "encoder": encoder})


@keras.saving.register_keras_serializable("keras_sparse")
class PatchDecoder(keras.layers.Layer):
    """Decodes pooled codes to patches, and averages those where they overlap.

    A window's maximum overstates most of its places, so each unit's code is first
    mapped, by a fitted `slope` and `intercept`, to the mean that goes with it.
    """

    def __init__(
        self, decoder: keras.Model, image_shape: Shape, pool_size: Any, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.decoder, self.image_shape = decoder, tuple(image_shape)
        self.pool_size = _validation.sizes("pool_size", pool_size, len(image_shape) - 1)

    def build(self, input_shape: Shape) -> None:
        shape = input_shape[-1:]
        self.slope = self.add_weight(shape, "ones", trainable=False, name="slope")
        self.intercept = self.add_weight(
            shape, "zeros", trainable=False, name="intercept"
        )

    def calibrate(self, unpooled: Tensor) -> None:
        """Fit the slope and the intercept to a sample of codes before pooling."""
        peaks, means = (
            _backend.to_numpy(_pooled(pool, unpooled, self.pool_size))
            for pool in (ops.max_pool, ops.average_pool)
        )
        peaks, means = (v.reshape(-1, v.shape[-1]) for v in (peaks, means))
        spread = peaks - peaks.mean(axis=0)
        slope = np.mean(spread * means, axis=0) / np.maximum(spread.var(axis=0), 1e-12)
        slope = np.clip(slope, 0, 1)
        self.slope.assign(slope)
        self.intercept.assign(means.mean(axis=0) - slope * peaks.mean(axis=0))

    def unpool(self, codes: Tensor) -> Tensor:
        """Return the mean codes of the windows whose maxima are `codes`."""
        return self.slope * ops.cast(codes, "float32") + self.intercept

    def call(self, inputs: Tensor) -> Tensor:
        codes = self.unpool(inputs)
        patches = self.decoder(ops.reshape(codes, (-1, inputs.shape[-1])))
        window, ones = patches.shape[1:], (1,) * len(self.pool_size)
        patches = ops.reshape(patches, (-1, *inputs.shape[1:-1], *window))
        for axis, pool in enumerate(self.pool_size):
            # Each place takes the pooling window that holds it, or the nearest one.
            places = np.arange(self.image_shape[axis] - window[axis] + 1)
            nearest = np.minimum(places // pool, inputs.shape[axis + 1] - 1)
            patches = ops.take(patches, nearest, axis=axis + 1)
        counts = overlap_add(ops.ones_like(patches[:1]), ones)
        return overlap_add(patches, ones) / counts

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *self.image_shape)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "decoder": keras.saving.serialize_keras_object(self.decoder),
            "image_shape": self.image_shape,
            "pool_size": self.pool_size,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "PatchDecoder":
        decoder = keras.saving.deserialize_keras_object(config["decoder"])
        return cls(**{**config, "decoder": decoder})
