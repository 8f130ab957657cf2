"""Trains and scores the classifier of one trial."""

import math
from typing import Any

import keras
import numpy as np

from keras_sparse import _backend, transfer
from keras_sparse.tuning._trial_data import Subset

BATCH_SIZE = 128
# With few labels, batches shrink so that an epoch still has this many steps.
FEWEST_STEPS = 16
DIVERGED = "Fine-tuning diverged: the classifier's output is no longer finite."


class _Watch(keras.callbacks.Callback):
    """Tells the rows the epoch, and stops a fit that has diverged."""

    def __init__(self, rows: Subset) -> None:
        super().__init__()
        self.rows = rows

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.rows.epoch = epoch

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            raise FloatingPointError(DIVERGED)


def fine_tune(
    coder: Any, rows: Subset, num_classes: int, rate: float, epochs: int, seed: int
) -> keras.Model:
    """Return the coder's classifier, trained at a rate that decays to nothing."""
    batch_size = min(BATCH_SIZE, max(16, rows.count // FEWEST_STEPS))
    steps = epochs * rows.steps(batch_size)
    decay = keras.optimizers.schedules.CosineDecay(rate, steps)
    model = transfer.classifier(coder, num_classes, learning_rate=decay)
    model.steps_per_execution = _backend.STEPS_PER_CALL
    model.fit(
        rows.feed_with(
            (rows.labels.astype("float32"),), coder.row_shape, batch_size, seed
        ),
        epochs=epochs,
        shuffle=False,
        callbacks=[_Watch(rows)],
        verbose=0,
    )
    return restarted(model, rate)


def restarted(model: keras.Model, rate: float) -> keras.Model:
    """Compile at a constant rate: past its end, the decay would freeze a later fit."""
    model.compile(keras.optimizers.Adam(rate), model.loss, metrics=["accuracy"])
    # A model saved with an unbuilt optimizer warns when it is loaded.
    model.optimizer.build(model.trainable_variables)
    return model


def measure(model: keras.Model, rows: Subset) -> dict[str, float]:
    """Return the error rate, as `score`, and the cross-entropy, as `loss`."""
    # Direct calls: `evaluate` would spend longer compiling than computing.
    blocks = rows.blocks(model.input_shape[1:])
    chances = rows.join(_backend.to_numpy(model(x, training=False)) for x in blocks)
    if not np.isfinite(chances).all():
        raise FloatingPointError(DIVERGED)
    right = chances[np.arange(rows.count), rows.labels]
    return {
        "score": float(np.mean(chances.argmax(axis=1) != rows.labels)),
        "loss": float(-np.mean(np.log(np.maximum(right, 1e-7)))),
    }
