"""Chooses how to pool, compress and weigh an encoder's codes."""

import functools
from typing import Any

import numpy as np

from keras_sparse import _steps
from keras_sparse._few_labels._encoder import Encoder, runner
from keras_sparse._few_labels._judge import Judge, gram
from keras_sparse._steps import Cells

# The cells along a side, the usual number first.
GRIDS = (3, 1, 2, 4, 5)
# The factors on a branch's share of the variance.
WEIGHTS = (1.0, 0.1, 4.0)
# Standardising adds this share of the mean variance, which spares rare units.
FLOOR = 0.01
# Events in signals move, so by default their cells go this far towards the row's mean.
SIGNAL_BLEND, SIGNAL_FLOOR = 0.5, 1.0


class Features:
    """Pooled codes, and the scale that each is to be given.

    Args:
        encoder: Where the codes come from.
        codes: A sample of them, which starts with the judge's rows.
        judge: Makes the choices.

    Attributes:
        steps: From codes to pooled codes.
        scale: The step that centres and weighs those, once they are flat.
        choices: What was chosen, by name.
    """

    def __init__(self, encoder: Encoder, codes: np.ndarray, judge: Judge) -> None:
        self._encoder, self._codes, self._count = encoder, codes, len(judge.rows)
        self._softness = 1e-3 * float(np.abs(codes[:64] - encoder.rest).mean()) or 1.0
        sides = codes.shape[1:-1]
        grids = [Cells(tuple(min(n, side) for side in sides)) for n in GRIDS]
        grids = [grids[0]._replace(blend=SIGNAL_BLEND)] * encoder.is_signal + grids
        products = functools.cache(self._products)
        grid = judge.choose(
            dict.fromkeys(grids), lambda grid: products(grid, True).sum(0)
        )
        root = judge.choose([True, False], lambda root: products(grid, root).sum(0))

        weights = np.ones(len(encoder.groups))
        for place in np.eye(len(weights)) if len(weights) > 1 else ():
            options = [np.where(place, weight, weights) for weight in WEIGHTS]
            weights = judge.choose(
                options, lambda w: np.tensordot(w, products(grid, root), 1)
            )
        self.steps = self._steps(grid, root)
        rows, mean, spread = self._standard(grid, root)
        shares = np.repeat(weights, encoder.groups)
        size = np.sqrt(np.mean(rows**2, axis=(0, 1)) @ shares * rows.shape[1]) or 1
        self.scale = _steps.Scale(mean.ravel(), np.ravel(size * spread / shares**0.5))
        self.choices: dict[str, Any] = {"cells": list(grid.counts), "square_root": root}
        self.choices["branch_weights"] = weights.tolist()
        del self._codes

    def _steps(self, grid: Cells, root: bool) -> list:
        rest = self._encoder.rest
        steps: list = [_steps.Scale(np.array(rest), np.array(1.0))] if rest else []
        return steps + [grid] * bool(grid.counts) + [_steps.Root(self._softness)] * root

    def _standard(self, grid: Cells, root: bool) -> tuple[np.ndarray, ...]:
        """Return `(rows, cells, units)` at their scale, with its mean and spread."""
        rows = runner(self._steps(grid, root), self._codes.shape[1:])(self._codes)
        rows = rows.reshape(len(rows), -1, self._codes.shape[-1])
        rows -= (mean := rows.mean(axis=0))
        variance = np.einsum("ijk,ijk->jk", rows, rows) / len(rows)
        floor = (SIGNAL_FLOOR if self._encoder.is_signal else FLOOR) * variance.mean()
        spread = np.sqrt(variance + (floor or 1)) if root else 1 + 0 * mean
        rows /= spread
        return rows, mean, spread

    def _products(self, grid: Cells, root: bool) -> np.ndarray:
        """Return each branch's part in the inner products of the judge's rows."""
        rows = self._standard(grid, root)[0][: self._count]
        parts = np.split(rows, np.cumsum(self._encoder.groups)[:-1], axis=-1)
        return np.array([gram(part.reshape(len(rows), -1)) for part in parts])
