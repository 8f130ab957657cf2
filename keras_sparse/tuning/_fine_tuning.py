"""Trains and scores the classifier of one trial."""

import math
from typing import Any

import keras
import numpy as np

from keras_sparse import _data, transfer

BATCH_SIZE = 128
# With few labels, batches shrink so that an epoch still has this many steps.
FEWEST_STEPS = 16
DIVERGED = "Fine-tuning diverged: the classifier's output is no longer finite."


class _Batches(keras.utils.PyDataset):
    """Labelled batches in a seeded order, read only as they are needed."""

    def __init__(self, rows: Any, labels: np.ndarray, shape: tuple, seed: int) -> None:
        super().__init__()
        self.rows, self.labels, self.row_shape = rows, labels.astype("int32"), shape
        self.size = min(BATCH_SIZE, max(16, rows.count // FEWEST_STEPS))
        self.random = np.random.default_rng(seed)
        self.on_epoch_end()

    def __len__(self) -> int:
        return math.ceil(self.rows.count / self.size)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        chosen = self.order[index * self.size :][: self.size]
        x = self.rows.take(chosen).astype("float32", copy=False)
        return x.reshape(-1, *self.row_shape), self.labels[chosen]

    def on_epoch_end(self) -> None:
        self.order = self.random.permutation(self.rows.count)


class _StopDiverged(keras.callbacks.Callback):
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            raise FloatingPointError(DIVERGED)


def fine_tune(
    coder: Any, labelled: tuple, num_classes: int, rate: float, epochs: int, seed: int
) -> keras.Model:
    """Return the coder's classifier, trained at a rate that decays to nothing."""
    batches = _Batches(labelled[0], labelled[1], coder.row_shape, seed)
    decay = keras.optimizers.schedules.CosineDecay(rate, epochs * len(batches))
    net = transfer.classifier(coder, num_classes, learning_rate=decay)
    net.fit(batches, epochs=epochs, shuffle=False, callbacks=_StopDiverged(), verbose=0)
    return classifier(coder, num_classes, rate, net.get_weights())


def classifier(coder: Any, num_classes: int, rate: float, weights: list) -> keras.Model:
    """Return one at a constant rate: past its end, a decay would freeze a later fit."""
    model = transfer.classifier(coder, num_classes, learning_rate=rate)
    model.set_weights(weights)
    return model


def measure(model: keras.Model, rows: _data.Rows, labels: Any) -> dict[str, float]:
    """Return the error rate, as `score`, and the cross-entropy, as `loss`."""
    chances = model.probabilities(rows)
    if not np.isfinite(chances).all():
        raise FloatingPointError(DIVERGED)
    right = chances[np.arange(len(labels)), labels]
    return {
        "score": float(np.mean(chances.argmax(axis=1) != labels)),
        "loss": float(-np.mean(np.log(np.maximum(right, 1e-7)))),
    }
