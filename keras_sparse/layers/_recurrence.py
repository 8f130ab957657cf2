"""The recurrence of the Sparsifying Logistic, exact and in logarithms."""

from keras import ops

from keras_sparse import _backend
from keras_sparse._backend import Tensor

# Rows in a block: a batch takes BLOCK + rows / BLOCK sequential steps, not `rows`.
BLOCK = 16


def _log_add(a: Tensor, b: Tensor) -> Tensor:
    return ops.maximum(a, b) + ops.log(1 + ops.exp(-ops.abs(a - b)))


@_backend.fused
def log_zetas(start: Tensor, drives: Tensor, decay: Tensor, cap: Tensor) -> Tensor:
    """Return log zeta after each row of `drives`, shaped like it: `(rows, units)`.

    All arguments are logarithms, in `zeta = min(cap, drive + decay * zeta)`. Any
    run of such steps is again one such step, with its own drive and cap. So the runs
    within all blocks are found side by side, and then the blocks are chained.
    """
    rows, units = ops.shape(drives)[0], drives.shape[1]
    padded = ops.pad(drives, [[0, -rows % BLOCK], [0, 0]])
    by_position = ops.transpose(ops.reshape(padded, (-1, BLOCK, units)), (1, 0, 2))

    def step(zeta: Tensor, drive: Tensor, cap: Tensor, length: Tensor = 1) -> Tensor:
        return ops.minimum(cap, _log_add(drive, zeta + length * decay))

    def extend(run: Tensor, drive: Tensor) -> tuple[Tensor, Tensor]:
        run = step(run, drive, cap)
        return run, run

    # A run's drive is where it takes a zeta of 0, and its cap an unbounded zeta.
    unbounded = ops.full_like(by_position[0], 1e30)
    _, runs = ops.scan(extend, ops.stack([-unbounded, unbounded]), by_position)
    run_drives, run_caps = runs[:, 0], runs[:, 1]

    def chain(zeta: Tensor, run: Tensor) -> tuple[Tensor, Tensor]:
        return step(zeta, run[0], run[1], BLOCK), zeta

    _, starts = ops.scan(chain, start, ops.transpose(runs[-1], (1, 0, 2)))
    lengths = ops.arange(1, BLOCK + 1, dtype="float32")[:, None, None]
    zetas = step(starts, run_drives, run_caps, lengths)
    return ops.reshape(ops.transpose(zetas, (1, 0, 2)), (-1, units))[:rows]


@_backend.fused
def pooled_log_zetas(
    start: Tensor, drives: Tensor, shares: Tensor, decay: Tensor, cap: Tensor
) -> Tensor:
    """Return log zeta after each row of maps `(rows, places, units)`: `(rows, units)`.

    A row leaves the geometric mean of the zetas that its places would, weighted by
    `shares`, `(rows, places, 1)`. The plain mean would follow the one strongest place.
    """

    def step(zeta: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
        moves = row[:, -1:] * _log_add(row[:, :-1] - zeta, decay)
        zeta = ops.minimum(cap, zeta + ops.sum(moves, axis=0))
        return zeta, zeta

    # TensorFlow cannot scan two tensors of unknown length.
    return ops.scan(step, start, ops.concatenate([drives, shares], -1))[1]
