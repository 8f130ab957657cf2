"""What a model knows of its training input, and the checks of later input by it."""

from typing import Any, NamedTuple

import numpy as np

from keras_sparse._data._rows import Rows

# How many times larger or smaller than the training rows a new row must be to
# count as being on another scale: well short of 255, well past ordinary variation.
TOLERANCE = 8.0
# Fewer rows than this may all be outliers, so they need stronger evidence.
MANY_ROWS = 16


def peaks_of(rows: np.ndarray) -> np.ndarray:
    """Return the rows' largest magnitudes, but for blank rows, which fit any scale."""
    peaks = np.abs(rows).reshape(len(rows), -1).max(axis=1)
    return peaks[peaks > 0]


def _outside(rows: np.ndarray, low: Any, high: Any, ranges: float) -> np.ndarray:
    """Tell which values lie this many times the range, if there is one, beyond it."""
    margin = np.where(high > low, ranges * (high - low), np.inf)
    return (rows < low - margin) | (rows > high + margin)


class Profile(NamedTuple):
    """The scale and the columns of some training rows.

    Attributes:
        low: The least value: one for all, or one for each feature in a unit of its own.
        high: The greatest value, likewise.
        peaks: The range in which nearly all rows have their largest magnitude.
        columns: The names of a data frame's columns, or None.
    """

    low: Any
    high: Any
    peaks: Any
    columns: list[str] | None = None

    def mismatch(self, rows: Rows) -> str | None:
        """Say how the scale of `rows` differs, if so. Other columns are refused."""
        if rows.columns and self.columns and rows.columns != list(self.columns):
            raise ValueError(
                f"The columns must be {list(self.columns)}, in that order, as in "
                f"training. Received: {rows.columns}"
            )
        # The start of a sorted stream is not typical, so a doubt is checked on it all.
        return self.compare(rows.glance(256)) and self.compare(rows.sample(256))

    def compare(self, rows: np.ndarray) -> str | None:
        """Say how the scale of an array of rows differs, if it does."""
        rows = rows.reshape(len(rows), -1)
        rows = rows[rows.any(axis=1)]
        if not self.peaks[1] or not len(rows):
            return None
        low, high, what = np.ravel(self.low), np.ravel(self.high), "This input"
        if self._fits(rows, low.min(), high.max()):
            if len(rows) < MANY_ROWS or not 1 < low.size == rows.shape[1]:
                return None
            shares = _outside(rows, low, high, TOLERANCE).mean(axis=0)
            if shares[worst := shares.argmax()] <= 0.5:
                return None
            rows, low, high = rows[:, worst], low[worst], high[worst]
            what = f"Feature {worst} of this input"
        return (
            f"{what} is on another scale, from {rows.min():.4g} to {rows.max():.4g}, "
            f"than the training data, from {low.min():.4g} to {high.max():.4g}."
        )

    def _fits(self, rows: np.ndarray, low: float, high: float) -> bool:
        (least, most), many = self.peaks, len(rows) >= MANY_ROWS
        typical = np.sort(peaks_of(rows))[len(rows) // 2]
        outside = _outside(rows, low, high, 0.25)
        if typical < least / TOLERANCE:
            # Dark images are small too, but keep the whole numbers of their scale.
            if low >= 0 and high > 1 and typical > 1 and not (rows % 1).any():
                return True
            if many or (typical < most / 200 and len(np.unique(rows)) > 3):
                return False
        if typical > most * TOLERANCE:
            # One wild value makes an outlier, and a wrong scale moves most of them.
            return not many and outside[rows != 0].mean() < 0.5
        # The same size, but shifted: [-1, 1] for [0, 1].
        return outside.mean() < 0.25 or (not many and rows.size < 256)
