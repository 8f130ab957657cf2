"""Chooses the patch coder's banks from the rows' shape, and how each one whitens."""

import math
from typing import Any

import numpy as np

from keras_sparse import _algebra
from keras_sparse.layers._patch_codes import PatchBank

# A bank codes about this many patches of a row, however large the row is.
PLACES = 1024
# For patches up to each side: the share of the mean variance that whitening adds to
# each, and the share of the mean squared length at which a patch is half faint. Small
# patches are for texture, which is in weak components, and large ones for shape alone.
FLOORS = {3: (0.003, 0.3), 6: (0.05, 0.3), math.inf: (0.05, 0.05)}
# Signals have so many banks. Their windows grow from the shortest to a whole row, and
# are shrunk to at most a number of taps that grows with the rows' length.
SIGNAL_BANKS, SHORTEST, TAPS, STEPS_PER_TAP = 6, 6, (12, 47), 64
SIGNAL_FLOORS = (0.03, 0.1)


def _signal_layout(units: int, patch_size: Any, steps: int) -> list[tuple]:
    """As `layout`, for signals."""
    if patch_size:
        return [(units, patch_size, [1], [1])]
    count = min(SIGNAL_BANKS, units)
    taps = np.clip(steps // STEPS_PER_TAP, *TAPS)
    windows = np.geomspace(SHORTEST, max(SHORTEST, steps), count)
    return [
        ((units + index) // count, [round(window / by)], [by], [1])
        for index, window in enumerate(windows)
        for by in [math.ceil(window / taps)]
    ]


def layout(units: int, patch_size: Any, sides: np.ndarray) -> list[tuple]:
    """Return each bank's units, its patch's sides, shrinking and strides."""
    if len(sides) == 1:
        return _signal_layout(units, patch_size, sides[0])
    ones = np.ones(len(sides), int)
    step = np.clip(
        round((sides.prod() / PLACES) ** (1 / len(sides))),
        1,
        np.maximum(sides // 12, 1),
    )
    if patch_size:
        return [(units, patch_size, ones, step)]
    # The last bank sees the detail that shrinking loses, or else larger shapes.
    fine, quarter = np.maximum(step // 4, 1), units // 4
    banks = [(quarter, 3, step), (units - 2 * quarter, 6, step)]
    banks.append((quarter, 6 if step.max() > 1 else 9, fine))
    return [
        (own, np.minimum(side, -(-(sides // by) // 2)), by, step // by)
        for own, side, by in banks
        if own
    ]


def whitening(
    patches: np.ndarray, bank: PatchBank, sees_level: bool, random: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return the kernel and the bias of a bank's `whiten`, for flat patches."""
    noise, faint = next(v for side, v in FLOORS.items() if max(bank.size) <= side)
    # An image's channels share one level, and each of a signal's has its own.
    places = patches.shape[1]
    if len(bank.size) == 1:
        (noise, faint), (places,) = SIGNAL_FLOORS, bank.size

    def shapes(rows: np.ndarray) -> np.ndarray:
        if sees_level or places == 1:
            return rows
        parts = rows.reshape(len(rows), places, -1)
        return (parts - parts.mean(axis=1, keepdims=True)).reshape(rows.shape)

    mean = patches.mean(axis=0, dtype="float64").astype("float32")
    spread = shapes(patches - mean)
    axes, variances = _algebra.principal_axes(spread, bank.width, random)
    axes = shapes(axes.T).T
    gains = (np.maximum(variances, 0) + (noise * np.mean(spread**2) or 1)) ** -0.5
    constant = math.sqrt(faint * max(np.sum(variances * gains**2), 1e-6))
    kernel = np.pad(axes * gains, [(0, 0), (0, 1)])
    return kernel, np.append(-mean @ kernel[:, :-1], constant)
