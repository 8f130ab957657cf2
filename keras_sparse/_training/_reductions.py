"""Summaries of codes that are computed block by block, in flat memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from keras_sparse import _validation


def active_entries(blocks: Iterable[np.ndarray], active: Callable) -> Any:
    """Return a CSR matrix of the active entries, with each row's codes flattened."""
    import scipy.sparse

    def compress(codes: np.ndarray) -> Any:
        rows, width = len(codes), codes[0].size
        entries = np.flatnonzero(active(codes))
        starts = np.searchsorted(entries, width * np.arange(rows + 1))
        parts = (codes.ravel()[entries], entries % width, starts)
        return scipy.sparse.csr_matrix(parts, (rows, width))

    return scipy.sparse.vstack(list(map(compress, blocks)), "csr")


def filled(codes: Any, rest: Any, shape: tuple) -> Iterator[np.ndarray]:
    """Undo `active_entries`, a block at a time, for silent units that are at `rest`."""
    codes, size = codes.tocsr(), max(1, 2**20 // codes.shape[1])
    for start in range(0, codes.shape[0], size):
        block = codes[start : start + size].tocoo()
        dense = np.full(block.shape, rest, "float32")
        dense[block.row, block.col] = block.data
        yield dense.reshape(-1, *shape) if block.shape[1] == np.prod(shape) else dense


def top_rows(blocks: Iterable[np.ndarray], n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `(units, n)` rows with each unit's highest codes, and those codes."""
    seen = 0
    for codes in blocks:
        peaks = codes.reshape(len(codes), -1, codes.shape[-1]).max(axis=1)
        if not seen:
            best = np.full((peaks.shape[1], n), -np.inf, "float32")
            indices = np.zeros(best.shape, "int64")
        # After the first blocks, few units meet a row that beats their weakest.
        units = np.flatnonzero(peaks.max(axis=0) > best.min(axis=1))
        new = np.broadcast_to(seen + np.arange(len(codes)), (len(units), len(codes)))
        values = np.hstack([best[units], peaks[:, units].T])
        kept = np.argpartition(-values, n - 1)[:, :n]
        best[units] = np.take_along_axis(values, kept, 1)
        indices[units] = np.take_along_axis(np.hstack([indices[units], new]), kept, 1)
        seen += len(codes)
    if n > seen:
        raise _validation.refuse("n", f"at most the {seen} rows of `x`", n)
    order = np.lexsort((indices, -best))
    return np.take_along_axis(indices, order, 1), np.take_along_axis(best, order, 1)
