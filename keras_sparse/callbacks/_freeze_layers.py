"""Holds layers still at the start of a fit."""

from collections.abc import Sequence

import keras

from keras_sparse import _validation
from keras_sparse._backend import Logs, to_numpy


class FreezeLayers(keras.callbacks.Callback):
    """Keeps the weights of some layers exactly as they are for the first epochs.

    Keras ignores `trainable = False` during a fit, so this puts the weights back
    after each batch. That also stops weight decay, warms the optimizer's moments up
    for the thaw, and leaves nothing frozen if the fit ends early.

    Args:
        layers: A layer or its name, or a list of them.
        epochs: The number of frozen epochs, counted from epoch 0 even if the fit
            starts at a later `initial_epoch`.

    Example:

    >>> net = ks.models.LeNet((16, 16, 1), 2)
    >>> net.compile("adamw", "sparse_categorical_crossentropy")
    >>> freeze = ks.callbacks.FreezeLayers(["conv_1"], epochs=1)
    >>> x, y = np.ones((4, 16, 16, 1)), np.arange(4) % 2
    >>> history = net.fit(x, y, epochs=2, callbacks=[freeze], verbose=0)
    """

    def __init__(
        self, layers: keras.Layer | str | Sequence[keras.Layer | str], epochs: int
    ) -> None:
        super().__init__()
        self.layers = given = keras.tree.flatten(layers)
        if not given or not all(isinstance(x, keras.Layer | str) for x in given):
            raise _validation.refuse("layers", "layers or their names", layers)
        self.epochs = _validation.integer("epochs", epochs, 0)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if (steps := self.model.steps_per_execution) != 1:
            rule = "1 with FreezeLayers, which acts after each batch"
            raise _validation.refuse("steps_per_execution", rule, steps)
        self._frozen = []
        for wanted in self.layers:
            matches = _matching(self.model, wanted)
            if len(matches) != 1 or not (layer := matches.pop()).weights:
                rule = "built layers of the model that have weights, each named once"
                raise _validation.refuse("layers", rule, wanted)
            self._frozen += layer.weights

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        held = self._frozen if epoch < self.epochs else []
        self._held = [(weight, to_numpy(weight)) for weight in held]

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        # Reading `self.model` is what makes JAX hand its state back to the variables.
        if self._held and self.model is not None:
            for weight, value in self._held:
                weight.assign(value)


def _all_layers(model: keras.Layer) -> list[keras.Layer]:
    inner = getattr(model, "layers", [])
    return [model, *(found for layer in inner for found in _all_layers(layer))]


def _matching(model: keras.Layer, wanted: keras.Layer | str | None) -> set[keras.Layer]:
    return {layer for layer in _all_layers(model) if wanted in (layer, layer.name)}
