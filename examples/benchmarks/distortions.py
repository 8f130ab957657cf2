"""The share of LeNet's training time that elastic distortions take."""

import time

import keras
import numpy as np
import timing

import keras_sparse as ks

quick = timing.parser(__doc__).parse_args().quick
data, rows = ks.datasets.load("mnist_sample"), 256 if quick else 6400
x, y = data.x_train[:rows], data.y_train[:rows]


def seconds_per_row(model: keras.Model) -> float:
    """Time the steps alone: `tf.data` can idle for a second at the end of a fit."""
    times = []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: times.append(time.perf_counter())
    )
    model.fit(x, y, batch_size=128, callbacks=[clock], verbose=0)
    return np.diff(times).mean() / 128


for policy in ("float32", "mixed_bfloat16")[: 1 if quick else 2]:
    keras.config.set_dtype_policy(policy)
    models = []
    for first in ([], [ks.layers.RandomElasticDistortion(34, 4)]):
        net = ks.models.LeNet((28, 28, 1), 10, batch_normalization=True, dropout=0.15)
        models.append(keras.Sequential([keras.Input((28, 28, 1)), *first, net]))
        models[-1].compile("adamw", "sparse_categorical_crossentropy")

    # The two take turns, and the first round only warms them up.
    seconds = np.zeros((2 if quick else 8, 2))
    for turn, which in np.ndindex(seconds.shape):
        seconds[turn, which] = seconds_per_row(models[which])
    plain, distorted = seconds[1:].T
    shares = 1 - plain / distorted
    print(
        f"{policy}: {1 / np.median(plain):,.0f} rows/s plain, "
        f"{1 / np.median(distorted):,.0f} distorted; distortions take "
        f"{np.median(shares):.1%} (from {shares.min():.1%} to {shares.max():.1%})"
    )
