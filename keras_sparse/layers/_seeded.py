"""The base of the layers that draw random numbers."""

from typing import Any

import keras

from keras_sparse import _backend, _validation


class SeededLayer(keras.layers.Layer):
    """A layer whose random stream is saved, so that a resumed fit continues it."""

    def __init__(self, *, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = None if seed is None else _validation.integer("seed", seed, 0)
        self.seed_generator = keras.random.SeedGenerator(self.seed)

    def compute_output_shape(self, input_shape: _backend.Shape) -> _backend.Shape:
        return input_shape

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store["seed_state"] = _backend.to_numpy(self.seed_generator.state)

    def load_own_variables(self, store: Any) -> None:
        self.seed_generator.state.assign(store["seed_state"][...])
        # Files of 0.1.0 hold the stream alone.
        for index, weight in enumerate(self.weights[: len(store.keys()) - 1]):
            weight.assign(store[str(index)][...])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed}
