"""Learns atoms by turns: exact codes for a batch, then the atoms that suit them."""

import numpy as np

from keras_sparse import _algebra
from keras_sparse._pursuit._dictionary import Dictionary, on_all_cores

ROUNDS, BATCH = 32, 2048
# The share of the earlier batches' sums that each round keeps, at first and at last.
MEMORY = (0.0, 0.8)
# An atom restarts if it has this cosine with a busier one, or this share of the use.
TWINS, IDLE = 0.95, 0.1


def _sums(dictionary: Dictionary, x: np.ndarray, l1: float) -> list[np.ndarray]:
    """Return `z.T @ z`, `z.T @ x` and the sum of `|z|`, for the rows' lasso codes."""

    def work(rows: np.ndarray) -> tuple:
        z = dictionary.lasso(rows, l1)
        uses = np.bincount(z.indices, abs(z.data), z.shape[1]).astype("float32")
        return (z.T @ z).toarray(), z.T @ rows, uses

    return [*map(sum, zip(*on_all_cores(work, np.array_split(x, 2)), strict=True))]


def _restart_spare(
    atoms: np.ndarray, uses: np.ndarray, x: np.ndarray, l1: float, signed: bool
) -> None:
    """Turn the atoms that add little towards the largest residuals of some rows."""
    cosines = abs(atoms @ atoms.T) if signed else atoms @ atoms.T
    is_twin = np.any((cosines > TWINS) & (uses[:, None] < uses), axis=1)
    if len(
        spare := np.flatnonzero(is_twin | (uses <= IDLE * np.median(uses)))[: len(x)]
    ):
        misses = x - Dictionary(atoms, signed).lasso(x, l1) @ atoms
        worst = misses[np.argsort(-np.vecdot(misses, misses))[: len(spare)]]
        atoms[spare] = _algebra.unit(worst + 1e-3 * atoms[spare])


def learn_atoms(
    x: np.ndarray, units: int, l1: float, signed: bool, random: np.random.Generator
) -> np.ndarray:
    """Return `(units, features)` unit atoms that lower the rows' lasso objective.

    It is Mairal et al.'s online method (2009), with one solve for all atoms.
    """
    from scipy import linalg

    noise = _algebra.unit(random.standard_normal((units, x.shape[1]), "float32"))
    rows = x[random.choice(len(x), units, units > len(x))]
    atoms, sums = _algebra.unit(_algebra.unit(rows) + 0.3 * noise), [0, 0, 0]
    for index, memory in enumerate(np.linspace(*MEMORY, ROUNDS).tolist()):
        batch = x[random.choice(len(x), min(BATCH, len(x)), False)]
        new = _sums(Dictionary(atoms, signed), batch, l1)
        gram, overlaps, uses = sums = [
            memory * a + b for a, b in zip(sums, new, strict=True)
        ]
        # At the optimum, `l1 * uses` are the multipliers that hold the lengths at 1.
        inertia = 1e-3 * np.diag(gram).mean() + 1e-9
        system = gram + np.diag(l1 * uses + inertia)
        atoms = _algebra.unit(
            linalg.solve(system, overlaps + inertia * atoms, assume_a="pos")
        )
        if index < 0.75 * ROUNDS and index % 2:
            _restart_spare(atoms, uses, batch[:256], l1, signed)
    return atoms
