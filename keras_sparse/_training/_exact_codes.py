"""Takes a coder's input, and any mask on it, to the exact solvers."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from keras_sparse import _data, _pursuit, _validation
from keras_sparse._backend import to_numpy
from keras_sparse._training import _inputs

# The values in a block of rows, or of their codes, and the blocks held at once.
BLOCK_VALUES, BLOCKS = 2**18, 32


def _masked(coder: Any, rows: _data.Rows, mask: Any, fill: np.ndarray) -> tuple:
    """Return the rows with `fill` where they are not known, and the flat mask."""
    if not isinstance(rows, _data.ArrayRows):
        raise ValueError("A `mask` goes with an array of rows, not with a stream.")
    coder.shape_for(rows.shape)
    known, shape = np.asarray(mask), (rows.count, fill.size)
    is_each = len(known.shape) > 1 and len(known) == rows.count
    is_each = is_each and _data.same_layout(known.shape[1:], rows.shape)
    if not (is_each or _data.same_layout(known.shape, rows.shape)):
        raise _validation.refuse("mask", "of the shape of `x`, or of one row", known)
    if known.dtype != bool and not np.isin(known, (0, 1)).all():
        raise _validation.refuse(
            "mask", "true where an entry is known, else false", known
        )
    known = np.broadcast_to(known.reshape(-1, fill.size).astype(bool), shape)
    filled = _data.read(np.where(known, rows.take(slice(None)).reshape(shape), fill))
    filled.columns = rows.columns
    return filled, known


def solve_rows(coder: Any, x: Any, mask: Any, solve: Callable) -> Iterator[Any]:
    """Yield `solve(rows, known)` for each block of `x`, scaled as the atoms are."""
    rows, known = _inputs.read(coder, x), None
    offset, scale = (np.ravel(v) for v in coder.scaling_step()[:2])
    offset = offset + scale * to_numpy(coder.readout.bias)
    if mask is not None:
        rows, known = _masked(coder, rows, mask, offset)
    _inputs.checked(coder, rows)
    rows.check_passes(1, None, "steps")
    rows.block_rows = max(64, BLOCK_VALUES // max(coder.units, offset.size))

    def jobs() -> Iterator[tuple]:
        end = 0
        for block in rows.raw_blocks():
            start, end = end, end + len(block)
            # A generator may fill one buffer again and again.
            block = block if isinstance(rows, _data.ArrayRows) else block.copy()
            yield block, None if known is None else known[start:end]

    def work(job: tuple) -> Any:
        scaled = _data.finite(job[0]).reshape(-1, offset.size) - offset
        return solve(np.divide(scaled, scale, out=scaled), job[1])

    waiting = jobs()
    while some := list(itertools.islice(waiting, BLOCKS)):
        yield from _pursuit.on_all_cores(work, some)
