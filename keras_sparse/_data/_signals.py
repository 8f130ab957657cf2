"""Signals of unequal lengths."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_sparse._backend import Shape
from keras_sparse._data import _batches
from keras_sparse._data._arrays import ArrayRows

# The signals that are sorted by length together, and the most steps in one call.
BLOCK_ROWS, CALL_STEPS = 2048, 2**15


class Signals(ArrayRows):
    """Rows `(steps, channels)` of any lengths. Their blocks are arrays of objects."""

    def __init__(self, signals: Sequence[Any]) -> None:
        self.x, self.count = np.empty(len(signals), object), len(signals)
        for index, signal in enumerate(map(_batches.numeric, signals)):
            if signal.ndim not in (1, 2) or not signal.size:
                raise ValueError(
                    "Each signal must be (steps, channels) or (steps,), and not empty. "
                    f"Signal {index} has shape {signal.shape}."
                )
            self.x[index] = signal.reshape(len(signal), -1)
            if self.x[index].shape[1] != self.x[0].shape[1]:
                raise ValueError(
                    "All signals must have the same channels, on their last axis. "
                    f"Signal 0 has shape {self.x[0].shape}, and signal {index} "
                    f"{signal.shape}. If the steps are last, transpose each."
                )
            _batches.locate_gaps(self.x[index][None], [index])
        names = {tuple(_batches.column_names(signal) or ()) for signal in signals}
        if len(names) > 1:
            raise ValueError(f"The signals' columns differ. Received: {sorted(names)}")
        self.columns = list(names.pop()) or None
        self.shape = (int(np.median([*map(len, self.x)])), self.x[0].shape[1])
        self.block_rows, self.target, self.weights = BLOCK_ROWS, None, None
        self._places = None

    def pieces(self, length: int | None = None) -> ArrayRows:
        """Return rows of one length, by default the median, that cover all signals."""
        rows = ArrayRows(_cut(self.take(slice(None)), length or self.shape[0]))
        rows.columns = self.columns
        return rows

    def sample(self, count: int) -> np.ndarray:
        some = np.concatenate(list(self.sample_blocks(count)))
        return _batches.finite(_cut(some, self.shape[0]))


def signals(x: Any) -> Signals | None:
    """Return `x` as signals if it is a list of them, or an array of such objects."""
    if isinstance(x, Signals):
        return x
    is_list = isinstance(x, list) or (isinstance(x, np.ndarray) and x.dtype == object)
    return Signals(x) if is_list and len(x) and np.ndim(x[0]) in (1, 2) else None


def _cut(rows: np.ndarray, length: int) -> np.ndarray:
    """Mirror the short rows up to `length`, and cut the long ones into parts of it."""
    found = []
    for row in rows:
        if len(row) < length:
            row = np.pad(row, [(0, length - len(row)), (0, 0)], "symmetric")
        starts = np.linspace(0, len(row) - length, round(len(row) / length), dtype=int)
        found += [row[start : start + length] for start in starts]
    return np.stack(found)


def padded(rows: Any, length: int | None = None) -> np.ndarray:
    """Return the signals in one float32 array, with NaN after the end of each."""
    shape = (len(rows), length or max(map(len, rows)), rows[0].shape[1])
    block = np.full(shape, np.nan, "float32")
    for out, row in zip(block, rows, strict=True):
        out[: len(row)] = row
    return block


def map_padded(function_for: Callable[[Shape], Callable], rows: Any) -> np.ndarray:
    """Return what a function of `padded` rows makes of each signal, in their order."""
    # Sizes are powers of two, so that few shapes have to be compiled.
    lengths = np.array([_power_of_two(len(row)) for row in rows])
    results = []
    for length in np.unique(lengths).tolist():
        function, group = (
            function_for((length, rows[0].shape[1])),
            rows[lengths == length],
        )
        most = max(1, CALL_STEPS // length)
        for start in range(0, len(group), most):
            part = group[start : start + most]
            filled = part[np.arange(_power_of_two(len(part))) % len(part)]
            results.append(function(padded(filled, length))[: len(part)])
    return np.concatenate(results)[np.argsort(np.argsort(lengths, kind="stable"))]


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
