"""The lasso and orthogonal matching pursuit, a row at a time, compiled by Numba.

Each row takes a few steps on a few atoms of its own, where whole-batch products would
work on all. Both solvers keep an orthonormal `basis` of the chosen atoms. A vector in
it is stored as its products with all `units` atoms, and then its weights on the chosen
ones, so that every update is one loop. Arrays are indexed whole, since views cost more
than these loops do.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

F32, U64 = np.float32, np.uint64
# An atom with less than this share of its squared length left adds nothing new.
SPANNED = 1e-5
# The weights come in runs of this many, which fill a vector register.
RUN = 16
# Rounding could make a lasso's path go round for ever.
MOST_TURNS = 8

OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}
inlined = numba.njit(**OPTIONS, forceinline=True)


def compiled(function: Callable) -> Callable:
    """Compile a function, and keep the result on disk: it takes some seconds."""
    try:
        return numba.njit(function, **OPTIONS, cache=True)
    except RuntimeError:
        # No folder can be written to.
        return numba.njit(function, **OPTIONS)


class Problem(NamedTuple):
    """Some rows to solve for, in the dictionary `atoms_t`, `(features, units)`."""

    products: np.ndarray
    squares: np.ndarray
    # One over each atom's length, or 0 to bar it: for all rows, or for each.
    reaches: np.ndarray
    # Under a mask, each column is computed anew before it is used.
    gram: np.ndarray
    atoms_t: np.ndarray
    # The mask, or no rows of one.
    known: np.ndarray
    signed: bool
    most: int


@inlined
def _key(value: float, place: Any) -> Any:
    """Return an integer that sorts by a float from 0 up, and ends in its place."""
    return (np.int64(F32(value).view(np.int32)) << 32) | np.int64(place)


@inlined
def _unpacked(key: int) -> tuple:
    return np.int32(key >> 32).view(F32), key & 0xFFFFFFFF


@compiled
def _mask_column(problem: Problem, row: int, unit: int) -> None:
    """Set one atom's products with all, over a row's known entries."""
    gram, atoms_t = problem.gram, problem.atoms_t
    gram[unit] = 0
    for i in range(len(atoms_t)):
        if problem.known[row, i]:
            own = atoms_t[i, unit]
            for j in range(len(gram)):
                gram[unit, j] += own * atoms_t[i, j]


@inlined
def _add(basis: np.ndarray, count: int, gram: np.ndarray, unit: int) -> bool:
    """Extend a basis of `count` vectors by an atom, unless it is spanned already."""
    units = len(gram)
    width, left = units + (count // RUN + 1) * RUN, gram[unit, unit]
    for i in range(count):
        left -= basis[i, unit] * basis[i, unit]
    if left <= SPANNED * gram[unit, unit]:
        return False
    shrink = F32(1) / np.sqrt(left)
    for j in range(units):
        basis[count, j] = shrink * gram[unit, j]
    for j in range(basis.shape[1] - units):
        basis[count, U64(units + j)] = shrink * F32(j == count)
    for i in range(count % 2):
        a = shrink * basis[i, unit]
        for j in range(width):
            basis[count, j] -= a * basis[i, j]
    for i in range(count % 2, count, 2):
        a, b = shrink * basis[i, unit], shrink * basis[i + 1, unit]
        for j in range(width):
            basis[count, j] -= a * basis[i, j] + b * basis[i + 1, j]
    return True


@compiled
def _turn_out(basis: np.ndarray, count: int, column: int) -> None:
    """Rotate the basis until only its last vector has a weight in `column`."""
    last = count - 1
    for i in range(last):
        if basis[i, column]:
            length = np.hypot(basis[i, column], basis[last, column])
            sine, cosine = basis[i, column] / length, basis[last, column] / length
            for j in range(basis.shape[1]):
                a, b = basis[i, j], basis[last, j]
                basis[i, j], basis[last, j] = (
                    cosine * a - sine * b,
                    sine * a + cosine * b,
                )


@inlined
def _move_last(vectors: np.ndarray, count: int, last: int, column: int) -> None:
    """Give a dropped atom's column to the last one."""
    for i in range(count):
        vectors[i, column] = vectors[i, last]
        vectors[i, last] = 0


@inlined
def _room(problem: Problem) -> tuple:
    """Return a basis, the chosen atoms, and the arrays of a CSR matrix."""
    (rows, units), most = problem.products.shape, problem.most
    basis = np.zeros((most + 1, units + (most // RUN + 1) * RUN), F32)
    codes = np.empty(rows * most, F32), np.empty(rows * most, np.int32)
    return basis, np.zeros(most + 1, np.int32), *codes, np.zeros(rows + 1, np.int32)


@compiled
def lasso(problem: Problem, l1: float) -> tuple:
    """Minimise `|x - z D|^2 / 2 + l1 |z|_1`, by following `z` as the penalty falls."""
    products, _, reaches, gram, _, known, signed, most = problem
    basis, chosen, values, places, starts = _room(problem)
    units, both = len(gram), F32(signed)
    # The residual's products and minus the codes; then how fast these fall.
    state = np.empty((2, basis.shape[1]), F32)
    free, signs = np.empty(units, F32), np.empty(most + 1, F32)
    for row in range(len(products)):
        state[:] = 0
        count, key, own = 0, 0, row % len(reaches)
        for j in range(units):
            state[0, j], free[j] = products[row, j], reaches[own, j] > 0
            key = max(key, _key(max(state[0, j], -both * state[0, j]), j))
        level, unit = _unpacked(key)
        slot, tiny = -1, F32(1e-7) * level
        for _ in range(MOST_TURNS * most * (level > l1)):
            if slot < 0:
                if len(known):
                    _mask_column(problem, row, unit)
                vector, chosen[count], signs[count] = (
                    count,
                    unit,
                    np.sign(state[0, unit]),
                )
                change = int(count < most and _add(basis, count, gram, unit))
                free[unit] = 0
            else:
                _turn_out(basis, count, units + slot)
                vector, change, free[chosen[slot]] = count - 1, -1, 1
            along = F32(0)
            for i in range((vector + 1) * abs(change)):
                along += F32(change) * signs[i] * basis[vector, U64(units + i)]
            for j in range(units + (vector // RUN + 1) * RUN):
                state[1, j] += along * basis[vector, j]
            count += change
            if change < 0:
                _move_last(basis, count, units + count, units + slot)
                _move_last(state, 2, units + count, units + slot)
                chosen[slot], signs[slot] = chosen[count], signs[count]

            # Go on until another atom reaches the level, or a code reaches zero.
            key = 0
            for j in range(units):
                up = (F32(1) - state[1, j]) / max(level - state[0, j], tiny)
                down = (F32(1) + state[1, j]) / max(level + state[0, j], tiny)
                key = max(key, _key(max(up, both * down) * free[j], j))
            for i in range(count):
                at = U64(units + i)
                rate = -signs[i] * state[1, at] / max(-signs[i] * state[0, at], tiny)
                key = max(key, _key(rate, at))
            rate, unit = _unpacked(key)
            is_last = rate * (level - F32(l1)) <= 1
            step = level - F32(l1) if is_last else F32(1) / rate
            for j in range(units + (count // RUN + 1) * RUN):
                state[0, j] -= step * state[1, j]
            level, slot = level - step, unit - units
            if is_last:
                break
        starts[row + 1] = starts[row] + count
        for i in range(count):
            values[starts[row] + i], places[starts[row] + i] = (
                -state[0, units + i],
                chosen[i],
            )
    return values[: starts[-1]].copy(), places[: starts[-1]].copy(), starts


@compiled
def pursuit(problem: Problem, tolerances: np.ndarray) -> tuple:
    """Add the atom most like the residual, until its squared length is tolerated.

    If a code turns negative and may not, its atom is barred and the row starts again.
    """
    products, squares, reaches, gram, _, known, signed, most = problem
    basis, chosen, values, places, starts = _room(problem)
    units, both, row, is_new = len(gram), F32(signed), 0, True
    slopes, free, codes = (
        np.empty(units, F32),
        np.empty(units, F32),
        np.empty(most, F32),
    )
    while row < len(products):
        error, count, key, own = squares[row], 0, 0, row % len(reaches)
        for j in range(units * is_new):
            free[j] = reaches[own, j]
        for j in range(units):
            slopes[j] = products[row, j]
            key = max(key, _key(max(slopes[j], -both * slopes[j]) * free[j], j))
        while count < most and error > tolerances[row]:
            gain, unit = _unpacked(key)
            if len(known):
                _mask_column(problem, row, unit)
            if gain * gain <= 1e-12 * squares[row] or not _add(
                basis, count, gram, unit
            ):
                break
            size, key = slopes[unit] * basis[count, units + count], 0
            for j in range(units):
                slopes[j] -= size * basis[count, j]
                key = max(key, _key(max(slopes[j], -both * slopes[j]) * free[j], j))
            chosen[count], codes[count] = unit, 0
            error, count = error - size * size, count + 1
            for i in range(count):
                codes[i] += size * basis[count - 1, U64(units + i)]

        lowest = 0
        for i in range(count):
            values[starts[row] + i], places[starts[row] + i] = codes[i], chosen[i]
            lowest = i if codes[i] < codes[lowest] else lowest
        if is_new := signed or not count or codes[lowest] >= 0:
            starts[row + 1], row = starts[row] + count, row + 1
        else:
            free[chosen[lowest]] = 0
    return values[: starts[-1]].copy(), places[: starts[-1]].copy(), starts
