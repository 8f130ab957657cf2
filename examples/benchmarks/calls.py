"""The seconds that every other public call takes, on little data and on much."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import timing

import keras_sparse as ks

SAA, EBC = ks.models.SparseAutoAssociator, ks.models.EnergyBasedCoder


def on_rows(coder: Any) -> dict[str, Callable[[Any], Any]]:
    """Return the calls whose time grows with the number of rows."""
    return {
        "fit": lambda x: coder.fit(x, batch_size=128, verbose=0),
        "encode(sparse=True)": lambda x: coder.encode(x, sparse=True),
        "infer_codes": coder.infer_codes,
        "reconstruction_error": coder.reconstruction_error,
        "top_rows": coder.top_rows,
        "prune": lambda x: ks.pruning.prune(coder, x),
        "plots.activity": lambda x: ks.plots.activity(coder, x),
    }


def on_model(coder: Any, x: np.ndarray, folder: Path) -> dict[str, Callable[[], Any]]:
    """Return the calls whose time depends on the number of units alone."""
    path, fresh = folder / "coder.keras", SAA(coder.units)
    net = keras.Sequential([keras.Input((784,)), keras.layers.Dense(coder.units)])
    return {
        "first step, with compiling": lambda: fresh.fit(x[:16], verbose=0),
        "save": lambda: coder.save(path),
        "load": lambda: keras.models.load_model(path),
        "transfer.to_dense": lambda: ks.transfer.to_dense(coder),
        "transfer.initialize": lambda: ks.transfer.initialize(net, coder),
        "transfer.classifier": lambda: ks.transfer.classifier(coder, 10),
        "plots.filters": lambda: ks.plots.filters(coder).savefig(folder / "a.png"),
        "plots.parts": lambda: ks.plots.parts(coder, x[0]).savefig(folder / "a.png"),
    }


def timed(job: Callable, *arguments: Any) -> str:
    return f"{timing.seconds(functools.partial(job, *arguments)):.2f}"


def main() -> None:
    args = timing.parser(__doc__).parse_args()
    data = timing.digits(args)
    small, large, wide = (256, 512, 64) if args.quick else (6016, 600_064, 4096)
    x = np.resize(np.uint8(255 * data.x_train), (large, 28, 28, 1))
    coders = [EBC(196, seed=0), EBC(wide, seed=0)]

    def stream(rows: np.ndarray) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensor_slices(rows).batch(128)

    columns = {
        f"{small:,} rows": (coders[0], x[:small]),
        f"{large:,} rows": (coders[0], x),
        f"{large:,} rows, tf.data": (coders[0], stream(x)),
        f"{small:,} rows, {wide:,} units": (coders[1], x[:small]),
    }
    for coder, warm_up in [
        *((c, x[:256]) for c in coders),
        (coders[0], stream(x[:256])),
    ]:
        for job in on_rows(coder).values():
            job(warm_up)
    timing.print_table(
        ["Seconds", *columns],
        (
            [name, *(timed(on_rows(c)[name], rows) for c, rows in columns.values())]
            for name in on_rows(coders[0])
        ),
    )
    with tempfile.TemporaryDirectory() as folder:
        jobs = [on_model(coder, x, Path(folder)) for coder in coders]
        timing.print_table(
            ["Seconds", "196 units", f"{wide:,} units"],
            ([name, *(timed(each[name]) for each in jobs)] for name in jobs[0]),
        )
    counts = (100, 1000) if args.quick else (100_000, 1_000_000)
    patches = (timed(ks.datasets.sample_patches, data.x_train, 12, n) for n in counts)
    variant = functools.partial(ks.datasets.mnist_variant, "bg-rand", data)
    sizes = [
        (100, 20, 500),
        (1000, 200, 5000) if args.quick else (10_000, 2000, 50_000),
    ]
    variants = (timed(functools.partial(variant, sizes=size)) for size in sizes)
    timing.print_table(
        ["Seconds", "Small", "Large"],
        [
            [f"sample_patches, {counts[0]:,} and {counts[1]:,}", *patches],
            [f"mnist_variant, {sum(sizes[0]):,} and {sum(sizes[1]):,}", *variants],
        ],
    )


if __name__ == "__main__":
    main()
