"""The same algorithms as a Keras user would write them, to compare speeds with."""

import math
from typing import Any

import keras
from keras import layers, ops


class SparseAutoAssociator(keras.Model):
    """Two gradient tapes in a `train_step`. It needs the TensorFlow backend."""

    def __init__(self, features: int, units: int, dtype: str = "float32") -> None:
        super().__init__()
        self.encoder = layers.Dense(units, "tanh", dtype=dtype)
        self.decoder = layers.Dense(features, dtype=dtype)
        self.encoder.build((None, features))
        self.decoder.build((None, units))
        self.second = keras.optimizers.Adam(4e-4)
        self.second.build(self.encoder.trainable_variables)

    def call(self, x: Any) -> Any:
        return ops.cast(self.decoder(self.encoder(x) + 1), "float32")

    def train_step(self, data: Any) -> dict[str, Any]:
        import tensorflow as tf

        x = data[0] if isinstance(data, tuple) else data
        with tf.GradientTape() as tape:
            loss = ops.mean(ops.sum(ops.square(self(x) - x), axis=-1))
        variables = self.trainable_variables
        self.optimizer.apply(tape.gradient(loss, variables), variables)
        with tf.GradientTape() as tape:
            codes = ops.cast(self.encoder(x), "float32")
            target = ops.stop_gradient(ops.where(codes < 0, -1.0, codes))
            gap = ops.mean(ops.sum(ops.square(codes - target), axis=-1))
        variables = self.encoder.trainable_variables
        self.second.apply(tape.gradient(gap, variables), variables)
        return {"error": loss}


def l1_autoencoder(features: int, units: int) -> keras.Model:
    """Return the sparse autoencoder of the Keras blog."""
    penalty = keras.regularizers.L1(1e-4)
    hidden = layers.Dense(units, "relu", activity_regularizer=penalty)
    return keras.Sequential([keras.Input((features,)), hidden, layers.Dense(features)])


class Winners(layers.Layer):
    """The winners rule as a dense mask."""

    def call(self, maps: Any) -> Any:
        peaks = ops.max(maps, axis=(1, 2))
        count = math.ceil(0.25 * 128)
        weakest = ops.top_k(ops.transpose(peaks), count)[0][:, -1]
        needed = ops.stop_gradient(ops.maximum(peaks, weakest))
        return ops.where(maps >= needed[:, None, None], maps, 0.0)

    def compute_output_shape(self, shape: tuple) -> tuple:
        return shape


def conv_autoencoder() -> keras.Model:
    """Return `ConvAutoAssociator((32, 128))` for digits, with a dense decoder."""
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(32, 5, padding="same", activation="relu"),
            layers.MaxPooling2D(2),
            layers.Conv2D(128, 5, activation="relu"),
            Winners(),
            layers.Conv2DTranspose(1, 14, strides=2),
            layers.Cropping2D(2),
        ]
    )
