"""Closed-form solves on NumPy rows, which coders and heads share."""

from collections.abc import Callable, Iterator

import numpy as np

BLOCK_VALUES, STRONG_AXES = 2**23, 128


def blocks(count: int, width: int) -> Iterator[slice]:
    """Cut `count` rows into parts that stay small at `width` values a row."""
    size = max(1, BLOCK_VALUES // width)
    return (slice(start, start + size) for start in range(0, count, size))


def unit(rows: np.ndarray) -> np.ndarray:
    """Return the rows at unit length. One of zeros stays as it is."""
    return rows / np.sqrt(np.maximum(np.vecdot(rows, rows), 1e-24))[..., None]


def principal_axes(
    rows: np.ndarray, count: int, random: np.random.Generator, rounds: int = 3
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' `(features, count)` leading axes, and their mean squares."""
    # Subspace iteration: its time is linear in the width, where `eigh`'s is cubic.
    features = rows.shape[1]
    basis = random.standard_normal((features, min(count + 32, features)), "float32")
    for _ in range(rounds):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    projected = (rows @ basis).astype("float64")
    variances, rotation = np.linalg.eigh(projected.T @ projected / len(rows))
    return (basis @ rotation)[:, ::-1][:, :count], variances[::-1][:count]


def real_axes(
    rows: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """As `principal_axes`, with zeros of variance 1 for axes of mere rounding."""
    axes, variances = principal_axes(rows, count, random)
    is_real = variances > 1e-6 * variances[0]
    return axes * is_real, np.where(is_real, variances, 1)


def evening(
    rows: np.ndarray, power: float, random: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that shortens vectors along the rows' strong axes, to length 1.

    An axis keeps `(1 + its variance over the mean one) ** -power` of its part.
    """
    axes, variances = principal_axes(rows, STRONG_AXES, random)
    kept = (1 + np.maximum(variances, 0) / (np.mean(rows**2) or 1)) ** -power
    axes = (axes * np.sqrt(1 - kept)).astype("float32")
    return lambda vectors: unit(vectors - vectors @ axes @ axes.T)


def leading_span(
    rows: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Return about the span of the rows' `count` leading axes, as orthonormal columns.

    Where thousands are wanted of very wide rows, this is faster than `principal_axes`.
    """
    if rows.shape[1] <= count:
        return np.eye(rows.shape[1], dtype="float32")
    gram, mixes = rows @ rows.T, np.eye(len(rows), dtype="float32")
    if len(rows) > count:
        mixes = random.standard_normal((len(rows), count), "float32")
        for _ in range(2):
            mixes = np.linalg.qr(gram @ mixes)[0]
    squares, rotation = np.linalg.eigh((mixes.T @ gram @ mixes).astype("float64"))
    real = squares >= 1e-6 * squares[-1]
    rotation = rotation[:, real] / np.sqrt(np.maximum(squares[real], 1e-30))
    return rows.T @ (mixes @ rotation.astype("float32"))


def ridge_regression(x: np.ndarray, y: np.ndarray, ridge: float) -> np.ndarray:
    """Return the `w` that minimises `|x w - y|^2 + ridge |w|^2`."""
    is_wide = x.shape[1] > len(x)
    gram = (x @ x.T if is_wide else x.T @ x).astype("float64")
    gram[np.diag_indices_from(gram)] += ridge
    return x.T @ np.linalg.solve(gram, y) if is_wide else np.linalg.solve(gram, x.T @ y)


def nearest(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the index of the centre with the largest product, for each row."""
    parts = blocks(len(rows), len(centres))
    return np.concatenate([(rows[part] @ centres.T).argmax(axis=1) for part in parts])


def spherical_k_means(rows: np.ndarray, centres: np.ndarray, rounds: int) -> np.ndarray:
    """Move each of the unit `centres` to the direction of the rows nearest to it."""
    from scipy.sparse import csr_array

    for _ in range(rounds):
        members = nearest(rows, centres), np.arange(len(rows))
        ones = np.ones(len(rows), "float32")
        sums = csr_array((ones, members), (len(centres), len(rows))) @ rows
        # A centre without rows stays where it is.
        centres = unit(sums + 1e-3 * centres)
    return centres
