"""The energy-based coder of Ranzato, Poultney, Chopra and LeCun (2006)."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _data, _steps, _training, _validation
from keras_sparse._backend import Batch, Tensor
from keras_sparse._training import TOTAL_VARIANCE, Coder
from keras_sparse._training._code_search import CodeSearch, Point
from keras_sparse.layers import SparsifyingLogistic
from keras_sparse.layers._neighbourhood import Neighbourhood
from keras_sparse.layers._readout import Readout

FIRING_LEVEL = 0.1
# Each solver's number of steps in training, and at inference.
STEPS = {"gram": (2, 10), "gradient_descent": (100, 100)}


@keras.saving.register_keras_serializable("keras_sparse")
class EnergyBasedCoder(Coder):
    """Minimises `|z - encoder(x)|^2 / 2 + |x - decoder(s(z))|^2 / 2`.

    Here `s` is the Sparsifying Logistic. For each batch it searches for the best
    codes `z`, from the encoder's guess, and then steps the weights with `z` fixed.
    After training the encoder alone gives sparse codes, `(rows, units)`, in (0, 1);
    a unit above 0.1 is active. See `Coder` for its other methods.

    Args:
        units: The number of units.
        eta: The logistic's rate: lower is sparser.
        beta: The logistic's gain.
        saturation: The cap on the logistic's zeta, or None. Lower is denser.
        l1: The factor on the sum of both kernels' absolute values.
        l2: The factor on the sum of both kernels' squares.
        solver: `"gram"`, or the paper's slower `"gradient_descent"`.
        search_steps: The solver's steps in training: by default 2, or 100.
        encoder_rate: The learning rate of the units' filters, relative to the rest's.
        topography: `(height, width)`, to lay the units on a torus where neighbours
            learn similar filters.
        encoder_network: A Keras model, such as a convnet, that takes the scaled rows
            to the features that the units read. It is trained with them, in place.
        decoder_network: Likewise, one between the codes and the decoder's last layer.
            The code search goes through it.
        scaling: `"global"` centres each feature and divides all by one scale,
            `"feature"` gives each its own, and None leaves the input as it is.
        learning_rate: The rate of the default optimizer.
        seed: Makes the initial weights and the order of rows repeatable.

    Example:

    >>> x = ks.datasets.load("mnist_sample").x_train[:256]
    >>> coder = ks.models.EnergyBasedCoder(32, seed=0)
    >>> history = coder.fit(x, epochs=2, verbose=0)
    >>> bool(coder.energy(x).mean() < coder.energy(x, search=False).mean())
    True
    """

    remedy = "Lower `l1`, `l2` or the learning rate."

    def __init__(
        self,
        units: int,
        eta: float = 0.02,
        beta: float = 1.0,
        *,
        saturation: float | None = 1e6,
        l1: float = 1e-4,
        l2: float = 3e-4,
        solver: str = "gram",
        search_steps: int | None = None,
        encoder_rate: float = 5.0,
        topography: tuple[int, int] | None = None,
        encoder_network: keras.Model | None = None,
        decoder_network: keras.Model | None = None,
        scaling: str | None = "global",
        learning_rate: float = 1.5e-2,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            units, scaling=scaling, learning_rate=learning_rate, seed=seed, **kwargs
        )
        self.encoder_network = _steps.network_from(encoder_network, "encoder_network")
        self.decoder_network = _steps.network_from(decoder_network, "decoder_network")
        self.abilities = _training.dense_abilities(self) | {"energy"}
        self.logistic = SparsifyingLogistic(
            eta, beta, saturation, dtype="float32", name="logistic"
        )
        self.l1 = _validation.number("l1", l1, "[0, inf)")
        self.l2 = _validation.number("l2", l2, "[0, inf)")
        self.solver = _validation.one_of("solver", solver, STEPS)
        steps = STEPS[solver][0] if search_steps is None else search_steps
        self.search_steps = _validation.integer("search_steps", steps)
        self._chosen_steps = search_steps and self.search_steps
        self.encoder_rate = _validation.number("encoder_rate", encoder_rate, "(0, inf)")
        self.topography, self._neighbourhood = None, None
        if topography is not None:
            if np.shape(topography) != (2,) or math.prod(topography) != self.units:
                rule = f"a (height, width) that holds the {self.units} units"
                raise _validation.refuse("topography", rule, topography)
            self.topography = _validation.sizes("topography", tuple(topography), 2, 3)
            self._neighbourhood = Neighbourhood(self.topography, name="neighbourhood")

    def make_layers(self) -> tuple[list, list]:
        # Parts are learned only once zeta nears its cap, which takes a strong encoder.
        stddev = 6 * TOTAL_VARIANCE**-0.5 / self.logistic.beta
        normal = keras.initializers.RandomNormal
        self.projection = keras.layers.Dense(
            self.units,
            # A bias would, in a long fit, climb past the cap and make the codes dense.
            use_bias=False,
            kernel_initializer=normal(0, stddev, self.base_seed),
            dtype="float32",
            name="projection",
        )
        self.readout = Readout(
            math.prod(self.row_shape),
            kernel_initializer=normal(0, 0.1 * self.units**-0.5, self.base_seed + 1),
            dtype="float32",
            name="readout",
        )
        mixing = [self._neighbourhood] if self._neighbourhood else []
        return [_steps.flatten(), self.projection, *mixing, self.logistic], [
            self.readout
        ]

    def start_from(self, rows: _data.Rows) -> None:
        _training.scale_filters_to_network(self, rows)

    def _mix(self, z: Tensor) -> Tensor:
        return self._neighbourhood(z) if self._neighbourhood else z

    def _guess(self, x: Tensor, training: bool = False) -> Tensor:
        return self.projection(self.run_encoder(x, training, until=self.projection))

    def _search(
        self, target: Tensor, start: Tensor, thresholds: Tensor, solver: str, steps: int
    ) -> tuple[Point, Point]:
        """Return the encoder's point and the best one found, without gradients."""
        search = CodeSearch(
            ops.stop_gradient(self.targets(target) - self.readout.bias),
            ops.stop_gradient(start),
            ops.stop_gradient(self.readout.atoms()),
            thresholds,
            self.logistic.beta,
            self._neighbourhood and ops.convert_to_tensor(self._neighbourhood.matrix),
            self.decoder_network and self.before_readout,
        )
        found = (search.fast if solver == "gram" else search.gradient_descent)(steps)
        return keras.tree.map_structure(ops.stop_gradient, found)

    def _infer(self, x: Tensor, target: Tensor, *settings: Any) -> tuple[Point, Point]:
        thresholds = self.logistic.fixed_thresholds()
        return self._search(target, self._guess(x), thresholds, *settings)

    def _objective(self, batch: Batch) -> tuple[Tensor, Any]:
        start, settings = self._guess(batch.x, True), (self.solver, self.search_steps)
        thresholds = self.logistic.running_thresholds(self._mix(start))
        first, best = self._search(batch.target, start, thresholds, *settings)
        misses = self.targets(batch.target) - self.readout(
            self.before_readout(best.codes, True)
        )
        energies = ops.sum(ops.square(best.z - start), -1) + ops.sum(
            misses * misses, -1
        )
        loss = ops.mean(energies * batch.weights) / 2
        penalty = keras.regularizers.L1L2(self.l1, self.l2)
        loss += penalty(self.projection.kernel) + penalty(self.readout.kernel)
        loss += _training.penalties(self.encoder_network, self.decoder_network)
        return loss, (first, best)

    def _report(self, batch: Batch, first: Point, best: Point) -> None:
        # The loss is the energy found; the rest describes what `encode` will give.
        loss = ops.mean(best.energy[:, 0] * batch.weights)
        self.log(batch, loss, first.error, first.codes)

    def train_batch(self, batch: Batch) -> None:
        first, best = self.descend(
            lambda: self._objective(batch),
            batch,
            lambda v, _: self.encoder_rate if v is self.projection.kernel else 1.0,
        )
        if self.logistic.trainable:
            self.logistic.advance(self._mix(best.z))
        self._report(batch, first, best)

    def test_batch(self, batch: Batch) -> None:
        self._report(batch, *self._infer(*batch[:2], self.solver, self.search_steps))

    def _best_codes(self, x: Tensor, *settings: Any) -> Tensor:
        return self._infer(x, x, *settings)[1].codes

    def _best_energy(self, x: Tensor, *settings: Any) -> Tensor:
        return self._infer(x, x, *settings)[1].energy[:, 0]

    def _settings(self, solver: str | None, steps: int | None) -> tuple[str, int]:
        solver = _validation.one_of("solver", solver or self.solver, STEPS)
        steps = STEPS[solver][1] if steps is None else steps
        return solver, _validation.integer("steps", steps, 0)

    def infer_codes(
        self, x: Any, *, solver: str | None = None, steps: int | None = None
    ) -> np.ndarray:
        """Return the sparse codes, `(rows, units)`, that the code search finds.

        Args:
            x: The rows.
            solver: By default the coder's own.
            steps: By default 10 for `"gram"` and 100 for `"gradient_descent"`.
        """
        return self.collect(self._best_codes, x, *self._settings(solver, steps))

    def energy(
        self,
        x: Any,
        search: bool = True,
        *,
        solver: str | None = None,
        steps: int | None = None,
    ) -> np.ndarray:
        """Return each row's energy, `(rows,)`, in the units of the scaled input.

        Args:
            x: The rows.
            search: Whether to search for the codes, or take the encoder's.
            solver: As in `infer_codes`.
            steps: As in `infer_codes`.
        """
        settings = self._settings(solver, steps if search else 0)
        return self.collect(self._best_energy, x, *settings)

    def default_optimizer(self, rate: float) -> keras.optimizers.Optimizer:
        # A shorter memory of the squares would let the penalties kill quiet units.
        return keras.optimizers.Adam(rate, beta_1=0.7)

    def firing_level(self) -> float:
        return FIRING_LEVEL

    def unit_state(self) -> list[keras.Variable]:
        return [self.logistic.log_zeta, self.logistic.mean_log_zeta]

    def shifted(self, change: np.ndarray) -> list[tuple]:
        """Return what to add to which variables, to move the pre-activations."""
        # With no bias to take it, the change lowers the thresholds.
        return [(zeta, -self.logistic.beta * change) for zeta in self.unit_state()]

    def settings_for(self, kept: np.ndarray) -> dict[str, Any]:
        # A map with holes is no map, and the encoder's steps have its kernel folded in.
        return {"units": len(kept), "topography": None}

    def search_space(self) -> dict[str, Any]:
        space = {"saturation": (1e3, 1e9), "l1": (1e-5, 5e-4), "l2": (5e-5, 2e-3)}
        return {"learning_rate": (3e-3, 3e-2)} | space

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "eta": self.logistic.eta,
            "beta": self.logistic.beta,
            "saturation": self.logistic.saturation,
            "l1": self.l1,
            "l2": self.l2,
            "solver": self.solver,
            "search_steps": self._chosen_steps,
            "encoder_rate": self.encoder_rate,
            "topography": self.topography,
        }
