"""Finds the codes of NumPy rows in a dictionary, on all cores."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np


@functools.cache
def _thread_pools() -> Any:
    # SciPy has a BLAS of its own, which must be loaded to be found.
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def all_cores() -> Iterator[ThreadPoolExecutor]:
    """Give as many threads as NumPy would use, and hold its own to one meanwhile."""
    pools = _thread_pools()
    count = max((pool["num_threads"] for pool in pools.info()), default=1)
    # The spare threads of BLAS would spin on the cores that these need.
    with pools.limit(limits=1), ThreadPoolExecutor(count) as workers:
        yield workers


def on_all_cores(work: Callable, jobs: Iterable) -> list:
    """Return `work(job)` for each job."""
    with all_cores() as workers:
        return list(workers.map(work, jobs))


class Dictionary:
    """Atoms, `(units, features)`, and two ways to write rows as sums of a few.

    Both give a CSR matrix. They take a mask of the rows' `known` entries.
    """

    def __init__(self, atoms: np.ndarray, signed: bool = True) -> None:
        self.atoms, self.signed = atoms.astype("float32"), signed
        # Blank atoms round the loops up to whole vector registers.
        self._atoms_t = np.pad(self.atoms, [(0, -len(atoms) % 16), (0, 0)]).T.copy()
        self._gram = self._atoms_t.T @ self._atoms_t

    def _solve(self, name: str, x: np.ndarray, known: Any, k: Any, goal: Any) -> Any:
        from scipy.sparse import csr_matrix

        from keras_sparse._pursuit import _kernels

        if known is None:
            known, gram = np.empty((0, 0), bool), self._gram
            lengths = np.diag(gram)[None]
        else:
            known, gram = np.array(known, bool, order="C"), np.empty_like(self._gram)
            x, lengths = np.where(known, x, 0), np.float32(known) @ self._atoms_t**2
        x = x.astype("float32", copy=False)
        problem = _kernels.Problem(
            products=x @ self._atoms_t,
            squares=np.vecdot(x, x),
            reaches=(lengths > 1e-6) / np.sqrt(np.maximum(lengths, 1e-6)),
            gram=gram,
            atoms_t=self._atoms_t,
            known=known,
            signed=self.signed,
            most=min(k or len(gram), *self.atoms.shape),
        )
        entries = getattr(_kernels, name)(problem, goal)
        return csr_matrix(entries, (len(x), len(self.atoms)))

    def lasso(self, x: np.ndarray, l1: float, known: Any = None) -> Any:
        """Return the `z` that minimises `|x - z D|^2 / 2 + l1 |z|_1`."""
        return self._solve("lasso", x, known, None, float(l1))

    def pursuit(
        self, x: np.ndarray, k: int | None, tolerance: Any = 0.0, known: Any = None
    ) -> Any:
        """Return codes of `k` atoms, or fewer once the squared error is tolerated."""
        return self._solve(
            "pursuit", x, known, k, np.full(len(x), tolerance, "float32")
        )
