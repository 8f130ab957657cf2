"""Learns atoms by turns: exact codes for a batch, then the atoms that suit them."""

import functools
from collections.abc import Callable

import numpy as np

from keras_sparse import _algebra
from keras_sparse._pursuit._dictionary import Dictionary, all_cores

ROUNDS, BATCH, PARTS = 32, 2048, 2
# The share of the earlier batches' sums that each round keeps, at first and at last.
MEMORY = (0.0, 0.8)
# An atom restarts if it has this cosine with a busier one, or this share of the use.
TWINS, IDLE = 0.95, 0.1


def _sums(dictionary: Dictionary, l1: float, x: np.ndarray) -> tuple:
    """Return `z.T @ z`, `z.T @ x` and the sum of `|z|`, for the rows' lasso codes."""
    z = dictionary.lasso(x, l1)
    uses = np.bincount(z.indices, abs(z.data), z.shape[1]).astype("float32")
    by_unit = z.T.tocsr()
    return (by_unit @ z).toarray(), by_unit @ x, uses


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
    draw: Callable[[int], np.ndarray],
    units: int,
    l1: float,
    signed: bool = True,
    rounds: int = ROUNDS,
) -> np.ndarray:
    """Return `(units, features)` unit atoms that lower the rows' lasso objective.

    It is Mairal et al.'s online method (2009), with one solve for all atoms. `draw`
    gives up to so many random rows.
    """
    from scipy import linalg

    rows = draw(units)
    noise = np.random.default_rng(0).standard_normal((units, rows.shape[1]), "float32")
    atoms = np.resize(_algebra.unit(rows), noise.shape) + 0.3 * _algebra.unit(noise)
    atoms, batch = _algebra.unit(atoms), draw(BATCH)
    sums: list = [0, 0, 0]
    with all_cores() as workers:
        for index, memory in enumerate(np.linspace(*MEMORY, rounds).tolist()):
            solve = functools.partial(_sums, Dictionary(atoms, signed), l1)
            parts = workers.map(solve, np.array_split(batch, min(PARTS, len(batch))))
            batch, new = draw(BATCH), map(sum, zip(*parts, strict=True))
            gram, overlaps, uses = sums = [
                memory * a + b for a, b in zip(sums, new, strict=True)
            ]
            # At the optimum, `l1 * uses` are the multipliers that hold the lengths.
            inertia = 1e-3 * np.diag(gram).mean() + 1e-9
            factor = linalg.cho_factor(gram + np.diag(l1 * uses + inertia))
            atoms = _algebra.unit(
                np.ascontiguousarray(
                    linalg.cho_solve(factor, overlaps + inertia * atoms)
                )
            )
            if index < 0.75 * rounds and index % 2:
                _restart_spare(atoms, uses, batch[:256], l1, signed)
    return atoms
