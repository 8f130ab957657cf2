"""The four image sets of the few-label benchmarks, and their label draws."""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import timing

import keras_sparse as ks


def parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the arguments that say where the images are."""
    result = timing.parser(description)
    result.add_argument("--cifar", help="a folder of CIFAR-10's train and test images")
    result.add_argument("--eurosat", help="likewise, of EuroSAT")
    result.add_argument("--photographs", help="a folder of backgrounds for bg-img")
    result.add_argument("--data", nargs="+", help="by default, all that are given")
    result.add_argument("--draws", type=int, default=3)
    return result


def data_sets(args: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    """Load each set in turn, and yield it with its name."""
    sources = {
        "CIFAR-10": args.cifar,
        "EuroSAT": args.eurosat,
        "bg-img": args.photographs,
        "MNIST": args.mnist,
    }
    for name in args.data or filter(sources.get, sources):
        if name == "bg-img":
            options = {"backgrounds": sources[name], "sizes": (50_000, 2000, 10_000)}
            yield name, ks.datasets.mnist_variant(name, timing.digits(args), **options)
        elif name == "MNIST":
            yield name, timing.digits(args)
        else:
            yield name, ks.datasets.load(sources[name])


def drawn(y: np.ndarray, labels: int, draw: int) -> np.ndarray:
    """Return the indices of so many rows, equally many of each class."""
    random, classes = np.random.default_rng([labels, draw, 1]), np.unique(y)
    members = (np.flatnonzero(y == label) for label in classes)
    each = labels // len(classes)
    return np.concatenate([random.choice(rows, each, False) for rows in members])
