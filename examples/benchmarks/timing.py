"""What the benchmarks share: arguments, digits, clocks and tables."""

import argparse
import statistics
import sys
import time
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
    results = [{name: job() for name, job in jobs.items()} for _ in range(rounds + 1)]
    runs = {name: [result[name] for result in results[1:]] for name in jobs}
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
