"""All that leans on behaviour which Keras does not document. Each part has a test."""

import functools
from typing import Any

import keras


def take_resumed_epoch(model: keras.Model) -> int | None:
    """Return, and forget, the epoch that `BackupAndRestore` has left on a model."""
    epoch, model._initial_epoch = model._initial_epoch, None
    return epoch


def serialize_shared(layer: keras.Layer) -> dict[str, Any]:
    """Serialize a layer so that it loads as one object from every later mention too.

    Keras marks an object as shared at its second mention, and the mark misses a first
    one inside another functional model, whose config has been copied by then.
    """
    keras.saving.serialize_keras_object(layer)
    return keras.saving.serialize_keras_object(layer)


class OptimizerWrapper(keras.optimizers.Optimizer):
    """An optimizer in which `SwapEMAWeights` finds the averages of `first`."""

    first: keras.optimizers.Optimizer

    @property
    def inner_optimizer(self) -> keras.optimizers.Optimizer:
        return self.first


@functools.cache
def averages_activity() -> bool:
    """Tell whether Keras divides an `activity_regularizer` by the batch size."""
    probe = keras.layers.Identity(activity_regularizer=keras.ops.sum, dtype="float32")
    probe(keras.ops.ones((2, 1), "float32"))
    return bool(keras.ops.convert_to_numpy(probe.losses[0]) == 1)
