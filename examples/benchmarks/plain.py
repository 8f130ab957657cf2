"""The algorithms of 0.1.0 as a Keras user would write them, to compare speeds with.

They take scaled rows, and their `train_step`s need the TensorFlow backend.
"""

import math
from collections import UserList
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

normal = keras.initializers.RandomNormal


class Plain(keras.Model):
    """A model whose cosine decay can be set anew without compiling again."""

    # The default rate of 0.1.0, and whether XLA speeds the model up.
    RATE, XLA = 4e-3, True

    def __init__(self) -> None:
        super().__init__()
        self.plan = self.add_weight((2,), "ones", "float32", trainable=False)

    def adam(self, factor: float = 1.0, decay: float = 0.0) -> keras.Optimizer:
        def rate() -> Any:
            steps = self.updates[-1][0].iterations if hasattr(self, "updates") else 0
            done = ops.minimum(ops.cast(steps, "float32") / self.plan[1], 1)
            return factor * self.plan[0] * (1 + ops.cos(math.pi * done)) / 2

        optimizer = keras.optimizers.AdamW(rate, decay)
        optimizer.exclude_from_weight_decay(var_names=["bias"])
        return optimizer

    def tune(self, x: np.ndarray) -> None:
        """Build it, with Keras's options for speed."""
        self(x[:2])
        # Keras would take the variables in a plain list for new ones.
        self.updates = UserList(self.make_updates())
        for optimizer, variables in self.updates:
            optimizer.build(variables)
        self.compile(
            self.updates[0][0],
            jit_compile=self.XLA,
            steps_per_execution=16,
            auto_scale_loss=False,
        )

    def step(self, tape: Any, loss: Any, *indices: int) -> dict[str, Any]:
        chosen = [self.updates[index] for index in indices]
        slopes = tape.gradient(loss, [list(variables) for _, variables in chosen])
        for (optimizer, variables), own in zip(chosen, slopes, strict=True):
            optimizer.apply(own, variables)
        return {"error": loss}


def squared(misses: Any) -> Any:
    return ops.sum(ops.square(ops.cast(misses, "float32"))) / ops.cast(
        ops.shape(misses)[0], "float32"
    )


class SparseAutoAssociator(Plain):
    """Two updates of each batch."""

    def __init__(self, features: int, units: int) -> None:
        super().__init__()
        low = keras.initializers.Constant(-1)
        self.encoder = layers.Dense(units, "tanh", True, normal(0, 0.05, 0), low)
        limit = keras.constraints.MaxNorm(7 / units**0.5, axis=1)
        start = normal(0, 0.1 * units**-0.5, 1)
        self.decoder = layers.Dense(
            features, kernel_initializer=start, kernel_constraint=limit
        )

    def make_updates(self) -> list:
        return [
            (self.adam(decay=1.0), self.trainable_weights),
            (self.adam(0.1), self.encoder.weights),
        ]

    def call(self, x: Any) -> tuple:
        codes = self.encoder(x)
        return self.decoder(codes + 1), codes > 0

    def train_step(self, x: Any) -> dict[str, Any]:
        with tf.GradientTape() as first:
            loss = squared(self(x)[0] - x)
        self.step(first, loss, 0)
        with tf.GradientTape() as second:
            codes = self.encoder(x)
            gap = squared(codes - ops.stop_gradient(ops.where(codes < 0, -1.0, codes)))
        return self.step(second, gap, 1)


class EnergyBasedCoder(Plain):
    """The recurrence as a scan over the rows, and two steps of the code search."""

    ETA, CAP = 0.02, math.log(1e6)

    def __init__(self, features: int, units: int) -> None:
        super().__init__()
        penalty = {"kernel_regularizer": keras.regularizers.L1L2(1e-4, 3e-4)}
        self.encoder = layers.Dense(units, None, False, normal(0, 0.6, 0), **penalty)
        self.decoder = layers.Dense(
            features, None, True, normal(0, 0.1 * units**-0.5, 1), **penalty
        )
        self.zeta, self.usual = (
            self.add_weight((units,), "zeros", trainable=False) for _ in range(2)
        )

    def make_updates(self) -> list:
        return [
            (self.adam(5), self.encoder.weights),
            (self.adam(), self.decoder.weights),
        ]

    def logistic(self, z: Any, zetas: Any) -> Any:
        return ops.sigmoid(z - zetas - math.log(1 / self.ETA - 1))

    def call(self, x: Any) -> tuple:
        codes = self.logistic(self.encoder(x), self.usual)
        return self.decoder(codes), codes > 0.1

    def zetas(self, z: Any) -> tuple:
        def step(zeta: Any, row: Any) -> tuple:
            new = ops.logaddexp(row + math.log(self.ETA), zeta + math.log1p(-self.ETA))
            return ops.minimum(new, self.CAP), zeta

        return ops.scan(step, ops.convert_to_tensor(self.zeta), z)

    def search(self, x: Any, start: Any, zetas: Any) -> tuple:
        atoms, x = ops.convert_to_tensor(self.decoder.kernel), x - self.decoder.bias
        gram, overlap = (ops.einsum("rf,uf->ru", rows, atoms) for rows in (atoms, x))

        def at(z: Any) -> tuple:
            codes = self.logistic(z, zetas)
            slope = codes @ gram - overlap
            return (
                z,
                codes,
                slope,
                ops.sum(codes * (slope - overlap) + (z - start) ** 2, 1, True),
            )

        point, size = at(start), 0.7
        for _ in range(2):
            z, codes, slope, energy = point
            bend = codes * (1 - codes)
            move = (z - start + bend * slope) / (1 + bend**2 * ops.sum(atoms**2, 1))
            trial = at(z - size * ops.clip(move, -3, 3))
            is_better = trial[3] < energy
            point = [
                ops.where(is_better, *pair) for pair in zip(trial, point, strict=True)
            ]
            size = ops.where(is_better, size * 1.25, size / 2)
        return point[:2]

    def train_step(self, x: Any) -> dict[str, Any]:
        with tf.GradientTape() as recorded:
            start = self.encoder(x)
            with recorded.stop_recording():
                z, codes = self.search(x, start, self.zetas(start)[1])
            loss = (squared(z - start) + squared(self.decoder(codes) - x)) / 2 + sum(
                self.losses
            )
        last, zetas = self.zetas(z)
        self.zeta.assign(last)
        self.usual.assign_add(0.1 * (ops.mean(zetas, axis=0) - self.usual))
        return self.step(recorded, loss, 0, 1)


class ConvAutoAssociator(Plain):
    """`ConvAutoAssociator((32, 128))`, with the winners as a dense mask."""

    RATE, XLA = 2e-3, False

    def __init__(self, side: int, channels: int) -> None:
        super().__init__()
        starts = (keras.initializers.LecunNormal(seed) for seed in range(2))
        first, second = (
            layers.Conv2D(count, 5, padding=padding, kernel_initializer=start)
            for count, padding, start in zip(
                (32, 128), ("same", "valid"), starts, strict=True
            )
        )
        self.encoder = keras.Sequential(
            [first, layers.MaxPooling2D(2), layers.ReLU(), second]
        )
        self.painter = layers.Conv2DTranspose(
            channels, 14, 2, kernel_initializer=normal(0, 1e-3, 2)
        )
        # As a `Conv2DTranspose` of side 20 and stride 4, which is many times slower.
        blocks = layers.Conv2D(
            16 * channels, 5, kernel_initializer="zeros", use_bias=False
        )
        self.readout = keras.Sequential([layers.ZeroPadding2D(4), blocks])
        places = (side // 2 - 8) // 2 + 1
        self.rest = self.add_weight((places, places, 128), "zeros", trainable=False)
        self.weakest = self.add_weight((128,), "zeros", trainable=False)
        self.mean = self.add_weight((side, side, channels), "zeros", trainable=False)

    def tune(self, x: np.ndarray) -> None:
        self.mean.assign(x.mean(axis=0))
        self.painter(maps := self.encoder(x[:64]))
        self.rest.assign(ops.mean(self.read(maps)[1], axis=0))
        super().tune(x)

    def make_updates(self) -> list:
        own = self.encoder.weights + self.painter.weights
        return [(self.adam(1, 0.7), own), (self.adam(0.25, 0.7), self.readout.weights)]

    def read(self, maps: Any) -> tuple:
        codes = ops.relu(ops.max_pool(ops.stop_gradient(maps), 4, 2))
        output = tf.nn.depth_to_space(self.readout(codes - self.rest), 4)
        return output[:, 2:-2, 2:-2] + self.mean, codes

    def call(self, x: Any) -> tuple:
        output, codes = self.read(self.encoder(x))
        return output, codes > self.weakest

    def train_step(self, x: Any) -> dict[str, Any]:
        with tf.GradientTape() as recorded:
            maps = self.encoder(x)
            peaks = ops.max(ops.stop_gradient(maps), axis=(1, 2))
            weakest = ops.relu(
                ops.top_k(ops.transpose(peaks), x.shape[0] // 4)[0][:, -1]
            )
            winners = ops.where(
                maps >= ops.maximum(peaks, weakest)[:, None, None], maps, 0.0
            )
            output, codes = self.read(maps)
            loss = squared(self.painter(winners)[:, 2:-2, 2:-2] - x) + squared(
                output - x
            )
        for running, value in [
            (self.weakest, weakest),
            (self.rest, ops.mean(codes, 0)),
        ]:
            running.assign_add(0.1 * (value - running))
        return self.step(recorded, loss, 0, 1)


def scaled(x: np.ndarray) -> np.ndarray:
    """Return rows as a coder scales them: flat ones by feature, images by channel."""
    x = x - x.reshape(-1, x.shape[-1]).mean(axis=0, dtype="float64")
    return np.float32(x / x.std() * (10 / x.shape[1] ** 0.5 if x.ndim == 2 else 1))


def batches(x: np.ndarray, size: int, paired: bool = False) -> Any:
    """Return an endless data set of shuffled batches, made in the fastest way."""
    rows, random = tf.constant(x), np.random.default_rng(0)
    order = np.concatenate([random.permutation(len(x)) for _ in range(8)])
    order = order[: len(order) // size * size].reshape(-1, size)
    data = (
        tf.data.Dataset.from_tensor_slices(order)
        .repeat()
        .map(lambda i: tf.gather(rows, i))
    )
    data = data.map(lambda batch: (batch, batch)) if paired else data
    # The end of a fit can wait seconds for the autotuner's thread to wake up.
    options = tf.data.Options()
    options.autotune.enabled = False
    return data.prefetch(2).with_options(options)
