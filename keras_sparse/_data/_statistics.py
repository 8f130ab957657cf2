"""The statistics of an input, gathered so that a few wild values do not decide them."""

import math
from collections.abc import Iterable

import numpy as np

from keras_sparse._data._batches import finite
from keras_sparse._data._profile import peaks_of
from keras_sparse._data._rows import Rows

# A value is wild if it is this many times further from its column's median than all
# but a twentieth of the rows get. Normal noise never is, an exponential tail hardly.
WILD, USUAL_SHARE = 10.0, 0.95
SAMPLE_ROWS, SAMPLE_VALUES = 2048, 2**21


class Statistics:
    """The mean, variance and range of each column, without its wild values.

    Args:
        rows: What to read: once, and again if there are wild values.
        width: The number of columns. A row may hold several values of each.
        mode: `"feature"` if each column has a unit of its own, `"global"` if all share
            one, and None to take every value as it is.

    Attributes:
        usual_peaks: The range in which nearly all rows have their largest magnitude.
        exact_in_float32: Whether the rows' own dtype holds no more than float32 does.
    """

    def __init__(self, rows: Rows, width: int, mode: str | None) -> None:
        self._gather(rows.survey(), width)
        count = np.clip(SAMPLE_VALUES // math.prod(rows.shape), 64, SAMPLE_ROWS)
        sample = rows.sample(int(count))
        peaks = peaks_of(sample)
        self.usual_peaks = np.quantile(peaks, [0.01, 0.99]) if len(peaks) else [0, 0]

        columns = np.sort(sample.reshape(-1, width).T)
        middle = columns[:, columns.shape[1] // 2]
        distances = np.abs(sample.reshape(len(sample), -1, width) - middle).max(axis=1)
        apart = mode == "feature"
        reach = WILD * _usual(distances if apart else distances.max(1, keepdims=True))
        if mode and np.any(np.maximum(self.high - middle, middle - self.low) > reach):
            blocks = (block.reshape(-1, width) for block in rows.survey())
            tame = (np.where(abs(b - middle) > reach, middle, b) for b in blocks)
            self._gather(tame, width)

        constant = self._is_rounding(columns) | (self.high == self.low)
        self.variance[constant] = 0
        self.low[constant] = self.high[constant] = self.mean[constant]

    def _gather(self, blocks: Iterable[np.ndarray], width: int) -> None:
        count, self.exact_in_float32 = 0, True
        self.mean, spread = np.zeros(width), np.zeros(width)
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)
        for block in blocks:
            self.exact_in_float32 &= np.can_cast(block.dtype, "float32")
            block = block.reshape(-1, width)
            self.low = np.minimum(self.low, block.min(axis=0))
            self.high = np.maximum(self.high, block.max(axis=0))
            finite(np.stack([self.low, self.high]))
            mean = block.mean(axis=0, dtype="float64")
            centred, shift = block - mean, mean - self.mean
            share = len(block) / (count + len(block))
            spread += np.einsum("ij,ij->j", centred, centred) + shift**2 * count * share
            self.mean += shift * share
            count += len(block)
        self.variance = spread / count

    def _is_rounding(self, columns: np.ndarray) -> np.ndarray:
        """Tell which columns are one fraction, rounded in several ways."""
        spread, size = np.sqrt(self.variance), np.abs(self.mean)
        # Rounding leaves a value or two for each power of two that it went through.
        distinct = 1 + np.count_nonzero(np.diff(columns), axis=1)
        few = distinct <= min(32, columns.shape[1] // 2)
        fractional = (self.low % 1 != 0) | (self.high % 1 != 0)
        # Far from zero, float32 itself leaves few values of a column that does vary.
        coarse = np.spacing(size.astype("float32")) * distinct > 1e-3
        rounded = few & fractional & ~coarse & (spread < 1e-4 * size)
        # With the fraction taken away again, only a few binary digits are left.
        tiny = few & (np.maximum(self.high, -self.low) < 1e-6)
        rounded[tiny] |= ~np.any(np.frexp(columns[tiny])[0] * 2**14 % 1, axis=1)
        return rounded | (spread < 1e-13 * size)


def _usual(distances: np.ndarray) -> np.ndarray:
    """Return each column's high quantile of the distances that are not zero."""
    ranked, moved = np.sort(distances.T), np.count_nonzero(distances, axis=0)
    places = len(distances) - 1 - np.ceil((1 - USUAL_SHARE) * (moved - 1)).astype(int)
    return np.where(moved > 0, ranked[np.arange(len(ranked)), places], np.inf)
