"""What the benchmarks share: arguments, digits, clocks and tables."""

import argparse
import gc
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_sparse as ks

sys.path.append(str(Path(__file__).parents[1]))
from papers.experiment import Results, error, parser, print_table, spread

__all__ = [
    "Results",
    "digits",
    "error",
    "medians",
    "parser",
    "peak_flops",
    "print_table",
    "probe_error",
    "seconds",
    "spread",
]


def digits(args: argparse.Namespace) -> Any:
    """Return MNIST, or in a quick run the sample."""
    return ks.datasets.load("mnist_sample" if args.quick else args.mnist)


def seconds(job: Callable[[], Any]) -> float:
    """Return how long a call takes."""
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def medians(
    jobs: dict[str, Callable[[], float]], rounds: int
) -> dict[str, list[float]]:
    """Warm each job up, then run all in turn; return each one's median and range."""
    for job in jobs.values():
        job()
    # A full collection takes a quarter of a second, in whichever job it falls.
    gc.freeze()
    results = [{name: job() for name, job in jobs.items()} for _ in range(rounds)]
    runs = {name: [result[name] for result in results] for name in jobs}
    return {name: [statistics.median(v), min(v), max(v)] for name, v in runs.items()}


def peak_flops(side: int = 2048) -> float:
    """Return the float32 matrix-product rate of NumPy or the backend, if higher."""
    matrix = np.ones((side, side), "float32")
    tensor = keras.ops.convert_to_tensor(matrix)
    products = [
        lambda: matrix @ matrix,
        lambda: keras.ops.convert_to_numpy(keras.ops.matmul(tensor, tensor)[0, 0]),
    ]
    best = min(seconds(product) for product in products for _ in range(2))
    # OpenBLAS's threads go on spinning for a moment, and would slow the next job.
    time.sleep(0.2)
    return 2 * side**3 / best


def probe_error(
    train: np.ndarray, y: np.ndarray, test: np.ndarray, answers: np.ndarray
) -> float:
    """Return a logistic regression's error in %, its penalty chosen on a fifth."""
    from sklearn.linear_model import LogisticRegression

    warnings.filterwarnings("ignore", module="sklearn")
    mean = train.mean(axis=0)
    size = np.sqrt(np.sum(train.var(axis=0)))
    train, test, cut = (train - mean) / size, (test - mean) / size, len(y) * 4 // 5

    def fitted(c: float, rows: int) -> Any:
        return LogisticRegression(C=c).fit(train[:rows], y[:rows])

    best = max((3, 30, 300), key=lambda c: fitted(c, cut).score(train[cut:], y[cut:]))
    return 100 * (1 - fitted(best, len(y)).score(test, answers))
