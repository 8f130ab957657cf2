"""Dictionary learning, with the LISTA encoder of Gregor and LeCun (2010)."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _algebra, _data, _pursuit, _steps, _validation
from keras_sparse._backend import Batch, Tensor, to_numpy
from keras_sparse._training import Coder, Phase
from keras_sparse._training._code_search import fista
from keras_sparse._training._exact_codes import solve_rows
from keras_sparse.layers._competition import Competition
from keras_sparse.layers._readout import Readout

# The most rows, and values, of a stream that the first atoms are learned from.
START_ROWS, START_VALUES = 32_768, 2**24
# The most epochs that add rounds to that.
MOST_EPOCHS = 10
# The steps of FISTA from the encoder's guess, in training.
SEARCH_STEPS = 10
# Multiples of the learning rate. The atoms start nearly right, and the rest far off.
RATES = {"atoms": 0.03, "kernel": 0.3, "lateral": 1.0, "gain": 3.0, "threshold": 10.0}


@keras.saving.register_keras_serializable("keras_sparse")
class DictionaryCoder(Coder):
    """Minimises `|x - z D|^2 / 2 + l1 |z|_1` over codes `z` and unit-length atoms `D`.

    `infer_codes` finds the best codes, and `encode` those of a LISTA network that
    learns to imitate it in a few steps. Both map `(rows, ...)` to `(rows, units)`, with
    exact zeros. `adapt` learns first atoms from a sample, and each batch refines them
    and the encoder. See `Coder` for its other methods.

    Args:
        units: The number of atoms.
        l1: The factor on the codes' absolute sum. Higher is sparser. A scaled row is
            about 10 long.
        nonnegative: Whether codes must be 0 or more.
        steps: The encoder's rounds of competition between units.
        scaling: `"global"` centres each feature and divides all by one scale,
            `"feature"` gives each its own, and None leaves the input as it is.
        learning_rate: The rate of the default optimizer.
        seed: Makes the atoms and the order of rows repeatable.

    Example:

    >>> x = np.random.default_rng(0).normal(size=(64, 6))
    >>> coder = ks.models.DictionaryCoder(12, seed=0)
    >>> history = coder.fit(x, verbose=0)
    >>> int(np.count_nonzero(coder.infer_codes(x, k=2)))
    128
    """

    abilities = frozenset({"energy", "patches"})
    remedy = "Lower `l1` or the learning rate."

    def __init__(
        self,
        units: int,
        *,
        l1: float = 1.0,
        nonnegative: bool = False,
        steps: int = 3,
        scaling: str | None = "global",
        learning_rate: float = 4e-3,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            units, scaling=scaling, learning_rate=learning_rate, seed=seed, **kwargs
        )
        self.l1 = _validation.number("l1", l1, "(0, inf)")
        self.nonnegative = bool(nonnegative)
        self.steps = _validation.integer("steps", steps, 0)

    def make_layers(self) -> tuple[list, list]:
        options: Any = {"kernel_initializer": "zeros", "dtype": "float32"}
        self.projection = keras.layers.Dense(
            self.units, use_bias=False, name="projection", **options
        )
        self.competition = Competition(
            self.steps, not self.nonnegative, name="competition"
        )
        self.readout = Readout(math.prod(self.row_shape), name="readout", **options)
        return [_steps.flatten(), self.projection, self.competition], [self.readout]

    def plan(self, rows: _data.Rows, epochs: int) -> list[Phase]:
        # Exact codes teach the atoms faster than steps do, so a long fit has more.
        def adapt(rows: _data.Rows) -> None:
            if not self.adapted:
                self.adapt(
                    rows, rounds=_pursuit.ROUNDS * min(max(epochs, 1), MOST_EPOCHS)
                )

        return [Phase(self, rows, solve=adapt), Phase(self, rows, epochs)]

    def _scaled(self, rows: Tensor) -> Tensor:
        return self.targets(self.tamed(rows))

    def start_from(self, rows: _data.Rows, rounds: int = _pursuit.ROUNDS) -> None:
        count = min(START_ROWS, max(256, START_VALUES // math.prod(self.row_shape)))
        x = (
            rows
            if isinstance(rows, _data.ArrayRows)
            else _data.ArrayRows(rows.sample(count))
        )
        random = np.random.default_rng(self.base_seed)
        scaled = self.functions.of_rows(self._scaled, self.row_shape)

        def draw(count: int) -> np.ndarray:
            some = x.take(random.choice(x.count, min(count, x.count), False))
            return scaled(_data.finite(some).reshape(-1, *self.row_shape))

        atoms = _pursuit.learn_atoms(
            draw, self.units, self.l1, not self.nonnegative, rounds
        )
        self.readout.kernel.assign(atoms)
        self.projection.kernel.assign(atoms.T)
        gram = atoms @ atoms.T
        largest = _algebra.principal_axes(atoms, 1, random)[1][0] * self.units
        self.competition.start_as_ista(gram, self.l1, 1 / largest)

    def _objective(self, batch: Batch) -> tuple[Tensor, tuple]:
        """Return the atoms' and the encoder's loss, and the arguments of `log`."""
        x, guess = self.targets(batch.x) - self.readout.bias, self.encoder(batch.x)
        atoms = self.readout.atoms()
        start, fixed = ops.stop_gradient(guess), ops.stop_gradient(atoms)
        best = fista(
            ops.stop_gradient(x),
            start,
            fixed,
            self.l1,
            not self.nonnegative,
            SEARCH_STEPS,
        )
        misses = ops.sum(ops.square(x - ops.matmul(best, atoms)), axis=-1) / 2
        energy = ops.mean(
            (misses + self.l1 * ops.sum(ops.abs(best), -1)) * batch.weights
        )
        gap = ops.mean(ops.sum(ops.square(guess - best), axis=-1) * batch.weights) / 2
        # The loss is the objective found; the rest describes what `encode` will give.
        errors = ops.sum(ops.square(x - ops.matmul(guess, atoms)), axis=-1)
        return energy + gap, (energy, errors, guess)

    def train_batch(self, batch: Batch) -> None:
        def rate(variable: keras.Variable, _: Any) -> float:
            return RATES[
                "atoms"
                if variable is self.readout.kernel
                else variable.name.split("_")[0]
            ]

        self.log(batch, *self.descend(lambda: self._objective(batch), batch, rate))
        if (atoms := self.readout.kernel).trainable:
            atoms.assign(ops.normalize(atoms))

    def test_batch(self, batch: Batch) -> None:
        self.log(batch, *self._objective(batch)[1])

    def learned(self) -> list[keras.Variable]:
        # A learned bias would be one more atom, with no penalty.
        return [v for v in self.trainable_weights if v is not self.readout.bias]

    def _dictionary(self) -> _pursuit.Dictionary:
        self.require()
        return _pursuit.Dictionary(to_numpy(self.readout.kernel), not self.nonnegative)

    def infer_codes(
        self,
        x: Any,
        *,
        k: int | None = None,
        tolerance: float | None = None,
        mask: Any = None,
        sparse: bool = False,
    ) -> Any:
        """Return the lasso's exact codes, `(rows, units)`, or those of a pursuit.

        Args:
            x: The rows.
            k: For orthogonal matching pursuit (OMP): the most atoms in a row.
            tolerance: For OMP: the sum of a row's squared errors at which to stop, in
                the units of `reconstruction_error`.
            mask: True where an entry is known, shaped like `x` or like one row. The
                other entries are ignored, and may be NaN.
            sparse: Whether to return a SciPy CSR matrix.
        """
        from scipy.sparse import vstack

        dictionary = self._dictionary()
        k = k if k is None else _validation.integer("k", k)
        most = (
            0.0
            if tolerance is None
            else _validation.number("tolerance", tolerance, "[0, inf)")
        )
        scale = self.scaling_step()
        most *= (
            scale.variance if self.scaling == "feature" else scale.scale.max() ** -2.0
        )

        def solve(rows: np.ndarray, known: Any) -> Any:
            if k is None and tolerance is None:
                return dictionary.lasso(rows, self.l1, known)
            return dictionary.pursuit(rows, k, most, known)

        codes = vstack(list(solve_rows(self, x, mask, solve)), "csr")
        return codes if sparse else codes.toarray()

    def energy(self, x: Any) -> np.ndarray:
        """Return each row's least objective, `(rows,)`, on the scaled input."""
        dictionary = self._dictionary()

        def solve(rows: np.ndarray, _: Any) -> np.ndarray:
            codes = dictionary.lasso(rows, self.l1)
            misses = rows - codes @ dictionary.atoms
            return np.vecdot(misses, misses) / 2 + self.l1 * abs(codes).sum(axis=1).A1

        return np.concatenate(list(solve_rows(self, x, None, solve)))

    def strengths(self, codes: Any) -> Any:
        return abs(codes)

    def search_space(self) -> dict[str, Any]:
        return super().search_space() | {"l1": (0.3, 3.0)}

    def get_config(self) -> dict[str, Any]:
        names = ("units", "l1", "nonnegative", "steps")
        return super().get_config() | {name: getattr(self, name) for name in names}
