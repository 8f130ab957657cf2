"""The energy-based coder on photographs and on digits, with its pictures."""

import argparse
import itertools
import time
from collections.abc import Callable
from typing import Any

import experiment
import numpy as np

import keras_sparse as ks

# The paper's L2 penalty and cap, which make the filters of photographs smooth.
FOR_PHOTOGRAPHS: dict[str, Any] = {"l2": 1e-3, "saturation": 1e9}


def unit_rows(filters: np.ndarray) -> np.ndarray:
    """Flatten filters and scale each to length 1."""
    rows = filters.reshape(len(filters), -1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def fit_on_photographs(
    args: argparse.Namespace, coder: ks.models.EnergyBasedCoder
) -> dict[str, float]:
    """Fit on 12x12 grey patches, and measure on others."""
    if args.photographs is None:
        raise SystemExit("This experiment needs --photographs.")
    count = 1000 if args.quick else 100_000
    patches = ks.datasets.sample_patches(
        args.photographs,
        12,
        count * 11 // 10,
        remove_mean=True,
        color_mode="grayscale",
        seed=coder.seed,
    )
    start = time.perf_counter()
    coder.fit(patches[:count], epochs=3, verbose=0)
    seconds = time.perf_counter() - start
    logs = coder.evaluate(patches[count:], verbose=0, return_dict=True)
    pairs = unit_rows(coder.get_filters()) * unit_rows(coder.get_filters(decoder=True))
    cosine = float(np.median(pairs.sum(axis=1)))
    return {**logs, "median_cosine": cosine, "fit_seconds": seconds}


def gabors(args: argparse.Namespace, seed: int) -> dict[str, float]:
    """200 units on patches of photographs."""
    coder = ks.models.EnergyBasedCoder(200, seed=seed, **FOR_PHOTOGRAPHS)
    measures = fit_on_photographs(args, coder)
    if seed == 0:
        ks.plots.filters(coder).savefig(args.output / "gabors.png")
        ks.plots.filter_pairs(coder).savefig(args.output / "filter_pairs.png")
    return measures


def topographic(args: argparse.Namespace, seed: int) -> dict[str, float]:
    """400 units on a torus; compares the decoder's filters, which no kernel blurs."""
    coder = ks.models.EnergyBasedCoder(
        400, topography=(20, 20), seed=seed, **FOR_PHOTOGRAPHS
    )
    measures = fit_on_photographs(args, coder)
    filters = unit_rows(coder.get_filters(decoder=True))
    likeness = np.abs(filters @ filters.T)
    places = np.indices((20, 20)).reshape(2, -1)
    gaps = np.abs(places[:, :, None] - places[:, None, :])
    distance = np.minimum(gaps, 20 - gaps).max(axis=0)
    measures["neighbours_abs_cosine"] = float(likeness[distance == 1].mean())
    measures["distant_abs_cosine"] = float(likeness[distance >= 5].mean())
    if seed == 0:
        ks.plots.filters(coder, decoder=True).savefig(args.output / "topographic.png")
    return measures


def median_seconds(jobs: dict[str, Callable]) -> dict[str, float]:
    """Time warm jobs in turn, five times each."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _, (name, job) in itertools.product(range(6), jobs.items()):
        start = time.perf_counter()
        job()
        times[name].append(time.perf_counter() - start)
    return {name: float(np.median(seconds[1:])) for name, seconds in times.items()}


def digits(args: argparse.Namespace, seed: int) -> dict[str, float]:
    """196 units on whole digits; compares the encoder with both code searches."""
    data = ks.datasets.load("mnist_sample" if args.quick else args.mnist)
    x, held_out = (
        part[: 256 if args.quick else None] for part in (data.x_train, data.x_test)
    )
    # The paper's eta and cap, and more L1 than the default, for crisper strokes.
    coder = ks.models.EnergyBasedCoder(
        196, 0.01, saturation=1e9, l1=3e-4, l2=1e-4, seed=seed
    )
    coder.fit(x, epochs=5, verbose=0)

    def unexplained(codes: np.ndarray) -> float:
        misses = np.sum((coder.decode(codes) - held_out) ** 2, dtype="float64")
        return float(misses / np.sum((held_out - held_out.mean(axis=0)) ** 2))

    solvers = {
        "fast": lambda: coder.energy(held_out, steps=5),
        "paper": lambda: coder.energy(held_out, solver="gradient_descent"),
    }
    before, after = coder.energy(held_out, search=False), coder.energy(held_out)
    seconds = median_seconds(solvers)
    if seed == 0:
        pictures = {
            "strokes": ks.plots.filters(coder, decoder=True),
            "parts": ks.plots.parts(coder, held_out[0]),
            "activity": ks.plots.activity(coder, held_out),
            "samples": ks.plots.samples(coder, held_out),
            "spike_trains": ks.plots.spike_trains(),
        }
        for name, figure in pictures.items():
            figure.savefig(args.output / f"{name}.png")
    return {
        "active_units": float(coder.active(coder.encode(held_out)).sum(axis=1).mean()),
        "unexplained_by_encoder": unexplained(coder.encode(held_out)),
        "unexplained_by_search": unexplained(coder.infer_codes(held_out)),
        "rows_raised_by_search": int(np.sum(after > before)),
        "energy_of_encoder": float(before.mean()),
        "energy_of_search": float(after.mean()),
        **{f"energy_{name}": float(job().mean()) for name, job in solvers.items()},
        **{f"seconds_{name}": value for name, value in seconds.items()},
        "speed_up": seconds["paper"] / seconds["fast"],
    }


def main() -> None:
    jobs = {job.__name__: job for job in (gabors, topographic, digits)}
    parser = experiment.parser(__doc__)
    parser.add_argument("name", choices=jobs)
    parser.add_argument(
        "--photographs", help="a folder, such as BSDS500's training set"
    )
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    results = experiment.Results(args, args.name)
    runs = [
        results.get(lambda seed: jobs[args.name](args, seed), seed=seed)
        for seed in range(args.runs)
    ]
    rows = (
        [name, experiment.spread([run[name] for run in runs], 3)] for name in runs[0]
    )
    experiment.print_table(["Measure", f"{args.runs} runs"], rows)


if __name__ == "__main__":
    main()
