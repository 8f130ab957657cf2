"""The layers that join a coder's encoder and decoder into a stack."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _backend
from keras_sparse._backend import Shape, Tensor
from keras_sparse.layers._seeded import SeededLayer
from keras_sparse.layers._windows import grid, overlap_add, windows_at

# A step trains on one patch for this many places of each image, and on at least 4.
PLACES_PER_PATCH = 64


def _pooled(pool: Callable, maps: Tensor, size: int) -> Tensor:
    return pool(maps, size, size, data_format="channels_last")


@keras.saving.register_keras_serializable("keras_sparse")
class StageEncoder(SeededLayer):
    """Applies an encoder to whole rows, or to every patch and then max-pools.

    Attributes:
        masked: 1 for each unit whose code is held at `fill`, `(units,)`.
    """

    def __init__(
        self,
        encoder: keras.Model,
        patch_size: int | None,
        pool_size: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.encoder, self.patch_size, self.pool_size = encoder, patch_size, pool_size

    def build(self, input_shape: Shape) -> None:
        shape = self.encoder.output_shape[-1:]
        self.masked = self.add_weight(shape, "zeros", trainable=False, name="masked")
        self.fill = self.add_weight(shape, "zeros", trainable=False, name="fill")

    def _patches(self, maps: Tensor, corners: Tensor) -> Tensor:
        """Return the patches that start at these flat positions of the batch."""
        side = self.encoder.input_shape[1]
        patches = windows_at(maps, corners, side)
        return ops.reshape(patches, (-1, side, side, maps.shape[-1]))

    def training_rows(
        self, inputs: Tensor, weights: Tensor, training: bool
    ) -> tuple[Tensor, Tensor]:
        """Return what the coder learns from: the rows, or random patches of them."""
        if not self.patch_size:
            return inputs, weights
        rows, (height, width) = ops.shape(inputs)[0], inputs.shape[1:3]
        places = grid(height - self.patch_size + 1, width - self.patch_size + 1, width)
        count = max(4, len(places) // PLACES_PER_PATCH)
        seed = self.seed_generator if training else 0
        drawn = _backend.uniform_like(inputs, seed, (count,)) * len(places)
        drawn = ops.minimum(ops.cast(drawn, "int32"), len(places) - 1)
        corners = _backend.gather(ops.convert_to_tensor(places), drawn)
        corners += ops.arange(rows, dtype="int32")[:, None] * (height * width)
        return self._patches(inputs, corners), ops.repeat(weights, count)

    def unpooled(self, inputs: Tensor) -> Tensor:
        """Return the codes of every patch, `(rows, height, width, units)`."""
        height, width = inputs.shape[1:3]
        down, across = (side - self.patch_size + 1 for side in (height, width))
        images = ops.arange(ops.shape(inputs)[0], dtype="int32") * (height * width)
        patches = self._patches(
            inputs, ops.add(images[:, None], grid(down, across, width))
        )
        codes = ops.cast(self.encoder(patches, training=False), "float32")
        return ops.reshape(codes, (-1, down, across, codes.shape[-1]))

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
        size = [(n - self.patch_size + 1) // self.pool_size for n in input_shape[1:3]]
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
        self, decoder: keras.Model, image_shape: Shape, pool_size: int, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.decoder, self.pool_size = decoder, pool_size
        self.image_shape = tuple(image_shape)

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
        patches = ops.reshape(patches, (-1, *inputs.shape[1:3], *patches.shape[1:]))
        for axis in (1, 2):
            # Each place takes the pooling window that holds it, or the nearest one.
            places = np.arange(self.image_shape[axis - 1] - patches.shape[3] + 1)
            nearest = np.minimum(places // self.pool_size, inputs.shape[axis] - 1)
            patches = ops.take(patches, nearest, axis=axis)
        return overlap_add(patches, 1) / overlap_add(ops.ones_like(patches[:1]), 1)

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
