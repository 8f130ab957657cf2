"""The energy-based coder of Ranzato, Poultney, Chopra and LeCun (2006)."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _backend, _validation
from keras_sparse._backend import Shape, Tensor
from keras_sparse.layers import SparsifyingLogistic
from keras_sparse.layers._neighbourhood import Neighbourhood
from keras_sparse.layers._readout import Readout
from keras_sparse.models._code_search import CodeSearch, Point
from keras_sparse.models._dense_coder import TOTAL_VARIANCE, DenseCoder

FIRING_LEVEL = 0.1
# Each solver's number of steps in training, and at inference.
STEPS = {"gram": (2, 10), "gradient_descent": (100, 100)}


@keras.saving.register_keras_serializable("keras_sparse")
class EnergyBasedCoder(DenseCoder):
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

    _remedy = "Lower `l1`, `l2` or the learning rate."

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
        scaling: str | None = "global",
        learning_rate: float = 4e-3,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs |= {"learning_rate": learning_rate, "seed": seed}
        super().__init__(units, FIRING_LEVEL, scaling, encoder_network, **kwargs)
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
            height, width = (
                _validation.integer("topography", n, 3) for n in topography
            )
            self.topography = (height, width)
            self._neighbourhood = Neighbourhood(self.topography, name="neighbourhood")

    def build(self, input_shape: Shape) -> None:
        # Parts are learned only once zeta nears its cap, which takes a strong encoder.
        stddev = 6 * TOTAL_VARIANCE**-0.5 / self.logistic.beta
        projection = keras.layers.Dense(
            self.units,
            # A bias would, in a long fit, climb past the cap and make the codes dense.
            use_bias=False,
            kernel_initializer=self._initializer(stddev, 0),
            dtype="float32",
            name="projection",
        )
        readout = Readout(
            math.prod(input_shape[1:]),
            kernel_initializer=self._initializer(0.1 * self.units**-0.5, 1),
            dtype="float32",
            name="readout",
        )
        mixing = [self._neighbourhood] if self._neighbourhood else []
        self._assemble(input_shape, projection, [*mixing, self.logistic], readout)

    def _mix(self, z: Tensor) -> Tensor:
        return self._neighbourhood(z) if self._neighbourhood else z

    def _search(
        self, x: Tensor, start: Tensor, thresholds: Tensor, solver: str, steps: int
    ) -> tuple[Point, Point]:
        """Return the encoder's point and the best one found, without gradients."""
        search = CodeSearch(
            ops.stop_gradient(self._output.targets(x) - self._readout.bias),
            ops.stop_gradient(start),
            ops.stop_gradient(self._readout.atoms()),
            thresholds,
            self.logistic.beta,
            self._neighbourhood and ops.convert_to_tensor(self._neighbourhood.matrix),
        )
        return (search.fast if solver == "gram" else search.gradient_descent)(steps)

    def _infer(self, x: Tensor, solver: str, steps: int) -> tuple[Point, Point]:
        start = self._projection(self._features(x))
        return self._search(x, start, self.logistic.fixed_thresholds(), solver, steps)

    def _objective(self, x: Tensor, weights: Tensor) -> tuple[Tensor, Any]:
        start = self._projection(self._features(x, training=True))
        thresholds = self.logistic.running_thresholds(self._mix(start))
        first, best = self._search(x, start, thresholds, self.solver, self.search_steps)
        misses = self._output.targets(x) - self._readout(best.codes)
        energies = ops.sum(ops.square(best.z - start), -1) + ops.sum(
            misses * misses, -1
        )
        loss = ops.mean(energies * weights) / 2
        penalty = keras.regularizers.L1L2(self.l1, self.l2)
        loss += penalty(self._projection.kernel) + penalty(self._readout.kernel)
        if self.encoder_network is not None:
            loss += sum(self.encoder_network.losses)
        return loss, (first, best)

    def _report(self, x: Tensor, weights: Tensor, first: Point, best: Point) -> None:
        # The loss is the energy found; the rest describes what `encode` will give.
        loss = ops.mean(best.energy[:, 0] * weights)
        self._track(weights, loss, self._output.targets(x), first.error, first.codes)

    def _train_batch(self, x: Tensor, weights: Tensor) -> None:
        variables, kernel = self._learned(), self._projection.kernel
        rates = [self.encoder_rate if v is kernel else 1.0 for v in variables]
        first, best = self._descend(
            lambda: self._objective(x, weights), weights, variables, rates
        )
        if self.logistic.trainable:
            self.logistic.advance(self._mix(best.z))
        self._report(x, weights, first, best)

    def _test_batch(self, x: Tensor, weights: Tensor) -> None:
        self._report(x, weights, *self._infer(x, self.solver, self.search_steps))

    def _best_codes(self, x: Tensor, solver: str, steps: int) -> Tensor:
        return self._infer(x, solver, steps)[1].codes

    def _best_energy(self, x: Tensor, solver: str, steps: int) -> Tensor:
        return self._infer(x, solver, steps)[1].energy[:, 0]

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
        return self._collect(self._best_codes, x, *self._settings(solver, steps))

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
        return self._collect(self._best_energy, x, *settings)

    def _unit_weights(self) -> tuple[np.ndarray, np.ndarray]:
        kernel, bias = super()._unit_weights()
        if not self._neighbourhood:
            return kernel, bias
        return kernel @ self._neighbourhood.matrix, bias @ self._neighbourhood.matrix

    def _activation(self) -> tuple[str, float, np.ndarray]:
        thresholds = _backend.to_numpy(self.logistic.fixed_thresholds())
        return "sigmoid", self.logistic.beta, thresholds

    def _unit_state(self) -> list[keras.Variable]:
        return [
            self._readout.kernel,
            self.logistic.log_zeta,
            self.logistic.mean_log_zeta,
        ]

    def _shifted(self, change: np.ndarray) -> dict[int, np.ndarray]:
        # With no bias to take it, the change lowers the thresholds.
        zetas = (self.logistic.log_zeta, self.logistic.mean_log_zeta)
        return {
            id(v): _backend.to_numpy(v) - self.logistic.beta * change for v in zetas
        }

    def _config_for(self, units: int) -> dict[str, Any]:
        # A map with holes is no map: `_unit_weights` has folded its kernel in.
        return {**super()._config_for(units), "topography": None}

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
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
