"""Codes that say which whole patterns a row resembles."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _algebra, _backend, _data, _steps, _validation
from keras_sparse._backend import Batch, Tensor, to_numpy
from keras_sparse._training import Coder
from keras_sparse.layers._readout import Readout

# The most rows, and values, that the principal components are found from.
SAMPLE_ROWS, SAMPLE_VALUES = 10_000, 2**25
# A threshold's step, in learning rates times the spread of the responses.
THRESHOLD_STEP = 20.0


@keras.saving.register_keras_serializable("keras_sparse")
class PrototypeCoder(Coder):
    """Learns prototypes of its rows, and codes a row by those that it is close to.

    The rows are partly whitened, and each pulls its nearest prototype towards it:
    spherical k-means, which is the tied auto-associator with `TopK(1)`. A code is the
    amount by which a prototype's response exceeds a threshold of its own. Rows of one
    cluster then share units, so that a label on one speaks for the others. That makes
    it the stage to put on top of a `ConvAutoAssociator`. It maps `(rows, ...)` to
    codes `(rows, units)`; see `Coder` for its methods.

    Args:
        units: The number of prototypes.
        rate: The share of the rows on which each unit fires.
        components: The most principal components to keep. `adapt` finds them.
        whitening: From 0, which keeps their variances, to 1, which makes them equal.
        scaling: `"global"` centres each feature and divides all by one scale,
            `"feature"` gives each its own, and None leaves the input as it is.
        learning_rate: The rate of the default optimizer.
        seed: Makes the initial weights and the order of rows repeatable.

    Example:

    >>> x = ks.datasets.load("mnist_sample").x_train[:256]
    >>> coder = ks.models.PrototypeCoder(32, seed=0)
    >>> history = coder.fit(x, verbose=0)
    >>> coder.encode(x).shape
    (256, 32)
    """

    remedy = "Raise `units`, `components` or `rate`."

    def __init__(
        self,
        units: int,
        *,
        rate: float = 0.03,
        components: int = 200,
        whitening: float = 0.75,
        scaling: str | None = "global",
        learning_rate: float = 4e-3,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            units, scaling=scaling, learning_rate=learning_rate, seed=seed, **kwargs
        )
        self.rate = _validation.number("rate", rate, "(0, 1)")
        self.components = _validation.integer("components", components)
        self.whitening = _validation.number("whitening", whitening, "[0, 1]")

    def make_layers(self) -> tuple[list, list]:
        features = math.prod(self.row_shape)
        width = min(self.components, features)
        start = keras.initializers.GlorotUniform(self.base_seed)
        options = {"kernel_initializer": start, "dtype": "float32"}
        fixed = {"use_bias": False, "trainable": False, **options}
        self._whiten = keras.layers.Dense(width, name="whiten", **fixed)
        self._colour = keras.layers.Dense(features, name="colour", **fixed)
        self._prototypes = keras.layers.Dense(
            self.units,
            "relu",
            kernel_constraint=keras.constraints.UnitNorm(),
            name="prototypes",
            **options,
        )
        self._readout = Readout(width, dtype="float32", name="readout")
        encoder = [_steps.flatten(), self._whiten, self._prototypes]
        return encoder, [self._readout, self._colour]

    def start_from(self, rows: _data.Rows) -> None:
        features, width = self._whiten.kernel.shape
        count = min(SAMPLE_ROWS, max(512, SAMPLE_VALUES // features))
        sample = to_numpy(self.targets(self.sample(rows, count)))
        random = np.random.default_rng(self.base_seed)
        axes, variances = _algebra.real_axes(sample, width, random)
        gains = variances ** (-self.whitening / 2)
        # A total variance of 1 gives the responses one size on any data.
        gains /= math.sqrt(np.sum(axes.any(axis=0) * gains**2 * variances)) or 1
        self._whiten.kernel.assign(axes * gains)
        self._colour.kernel.assign((axes / gains).T)

        points = sample @ (axes * gains).astype("float32")
        chosen = random.choice(len(points), self.units, self.units > len(points))
        # The noise parts the copies of a row, if there are fewer rows than units.
        starts = points[chosen].T + 0.1 * width**-0.5 * random.normal(
            size=(width, self.units)
        )
        starts = (starts / np.linalg.norm(starts, axis=0)).astype("float32")
        thresholds = np.quantile(points[:2048] @ starts, 1 - self.rate, axis=0)
        self._prototypes.set_weights([starts, -thresholds])

    def follow(self, rows: _data.Rows) -> None:
        # New axes leave the old prototypes, and their decoder, without a meaning.
        super().follow(rows)
        self.start_from(rows)
        self._readout.set_weights([0 * w for w in self._readout.get_weights()])

    def _objective(self, batch: Batch) -> tuple[Tensor, Tensor]:
        points = self.run_encoder(batch.x, until=self._prototypes)
        kernel, weights = self._prototypes.kernel, batch.weights
        responses = ops.matmul(points, kernel / ops.norm(kernel, axis=0))
        closeness = ops.mean(ops.max(responses, axis=-1) * weights)
        # The decoder only reads the codes: a say in them would turn wholes into parts.
        codes = ops.stop_gradient(ops.relu(responses + self._prototypes.bias))
        guess = self._readout(codes)
        misses = ops.mean(ops.sum(ops.square(points - guess), axis=-1) * weights)
        self.track(batch, self._output(self._colour(guess)), codes)
        return misses - closeness, responses

    def learned(self) -> list[keras.Variable]:
        # Named, since `trainable = True` would also thaw the principal axes.
        named = [self._prototypes.kernel, *self._readout.weights]
        return [variable for variable in named if variable.trainable]

    def train_batch(self, batch: Batch) -> None:
        responses = self.descend(lambda: self._objective(batch), batch)
        responses, bias = _backend.whole_batch(responses), self._prototypes.bias
        # Each threshold follows its unit's quantile, as fast as the weights learn.
        firing = ops.mean(ops.cast(responses + bias > 0, "float32"), axis=0)
        step = self.optimizer.step_size() * ops.std(responses) * THRESHOLD_STEP
        if bias.trainable:
            bias.assign_add(step * ops.clip(1 - firing / self.rate, -10, 1))

    def get_filters(self, *, decoder: bool = False) -> np.ndarray:
        """Return the encoder's filters, or the prototypes, as `(units, *row_shape)`."""
        self.require()
        back = to_numpy(
            self._colour.kernel if decoder else ops.transpose(self._whiten.kernel)
        )
        filters = to_numpy(self._prototypes.kernel).T @ back
        return filters.reshape(self.units, *self.row_shape)

    def transfer_rate(self) -> float:
        # Whitening magnifies the smallest change in the layers below it.
        return 0.05

    def search_space(self) -> dict[str, Any]:
        return super().search_space() | {"rate": (0.01, 0.15), "whitening": (0.4, 1.0)}

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "rate": self.rate,
            "components": self.components,
            "whitening": self.whitening,
        }
