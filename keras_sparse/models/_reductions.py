"""Summaries of codes that are computed block by block, in flat memory."""

from collections.abc import Callable, Iterable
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


def top_rows(blocks: Iterable[np.ndarray], n: int) -> np.ndarray:
    """Return the `(units, n)` rows with each unit's highest codes, highest first."""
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
    return np.take_along_axis(indices, np.lexsort((indices, -best)), 1)
