"""Rows per second of `fit` and `encode`, beside their peers and the hardware's limit.

Within each table, all jobs are warmed up and then take turns. Ours are timed around
the whole call, with default settings. Keras peers are timed from their first batch, on
input that is already scaled, so their start-up is free. SPAMS needs the `benchmark`
extra, and the plain auto-associators the TensorFlow backend.
"""

import functools
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import plain
import timing

import keras_sparse as ks

SAA, EBC = ks.models.SparseAutoAssociator, ks.models.EnergyBasedCoder
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
Jobs = dict[str, Callable[[], float]]


class Clock(keras.callbacks.Callback):
    """Times an epoch from the end of its first call."""

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not hasattr(self, "start"):
            self.start, self.first = time.perf_counter(), batch
        self.rate = 128 * (batch - self.first) / (time.perf_counter() - self.start)


def rate(job: Callable[[np.ndarray], Any], x: np.ndarray) -> Callable[[], float]:
    return lambda: len(x) / timing.seconds(lambda: job(x))


def ours(coder: ks.models.Coder, x: np.ndarray) -> Callable[[], float]:
    return rate(lambda rows: coder.fit(rows, batch_size=128, verbose=0), x)


def keras_peer(
    model: keras.Model, x: np.ndarray, **options: Any
) -> Callable[[], float]:
    model.compile("adam", "mse", **options)
    x = x[: len(x) // 128 * 128] - x.mean()

    def run() -> float:
        clock = Clock()
        model.fit(x, x, 128, verbose=0, callbacks=[clock])
        return clock.rate

    return run


def limit(multiplications: int) -> Callable[[], float]:
    return lambda: timing.peak_flops() / (2 * multiplications)


def peers(make: Callable[[], keras.Model], x: np.ndarray, xla: bool = True) -> Jobs:
    """Return a plain model with Keras's defaults, and with its options for speed."""
    options = {"jit_compile": xla, "steps_per_execution": 16}
    return {
        "plain Keras": keras_peer(make(), x),
        "plain Keras, tuned": keras_peer(make(), x, **options),
    }


def auto_associator(x: np.ndarray, units: int) -> Jobs:
    features = x.shape[1]
    jobs = {"ours": ours(SAA(units), x), "limit": limit(7 * features * units)}
    if ON_TENSORFLOW:
        jobs |= peers(lambda: plain.SparseAutoAssociator(features, units), x)
    return jobs


def bfloat16(x: np.ndarray) -> Jobs:
    jobs = {"ours": ours(SAA(784, dtype="mixed_bfloat16"), x)}
    for dtype in ("float32", "mixed_bfloat16") if ON_TENSORFLOW else ():
        model = plain.SparseAutoAssociator(784, 784, dtype)
        jobs[f"plain Keras, {dtype}"] = keras_peer(model, x)
    return jobs


def energy_based(x: np.ndarray, units: int) -> Jobs:
    features = x.shape[1]
    # Five products with a kernel; the Gram matrix; three products with that.
    products = 5 * features * units + units**2 * (features // 128 + 3)
    jobs = {"ours": ours(EBC(units), x), "limit": limit(products)}
    return jobs | peers(lambda: plain.l1_autoencoder(features, units), x)


def convolutional(x: np.ndarray) -> Jobs:
    # The first convolution and its gradient, and the second's forward pass.
    products = 2 * 784 * 25 * 32 + 100 * 800 * 128
    # The plain peer does not whiten either.
    coder = ks.models.ConvAutoAssociator(whiten=False)
    jobs = {"ours": ours(coder, x), "limit": limit(products)}
    if not ON_TENSORFLOW:
        # Its dense backward pass would take XLA many minutes on a CPU.
        return jobs
    return jobs | peers(plain.conv_autoencoder, x[: len(x) // 2], xla=False)


def encode(x: np.ndarray, units: int) -> Jobs:
    import spams
    from sklearn.decomposition import sparse_encode

    coder = EBC(units) if units < 500 else SAA(units)
    coder.fit(x[:12_800], verbose=0)
    columns = np.asfortranarray(x.T)
    options = {"lambda1": 1.0, "numThreads": -1, "verbose": False}
    atoms = spams.trainDL(
        columns[:, :10_000], K=units, iter=30, posAlpha=True, **options
    )

    def lasso(rows: np.ndarray) -> None:
        spams.lasso(columns[:, : len(rows)], D=atoms, pos=True, **options)

    descent = functools.partial(
        sparse_encode,
        dictionary=atoms.T,
        algorithm="lasso_cd",
        alpha=1.0,
        positive=True,
    )
    return {
        "ours": rate(coder.encode, x),
        "SPAMS lasso": rate(lasso, x[: len(x) // 6]),
        "scikit-learn lasso_cd": rate(descent, x[: len(x) // 200]),
        "limit": limit(784 * units),
    }


def one_row(x: np.ndarray) -> Jobs:
    coder = EBC(196)
    coder.fit(x[:1280], verbose=0)

    def each(method: Callable) -> Callable:
        return lambda rows: [method(row[None]) for row in rows]

    x = x.reshape(-1, *coder.row_shape)
    predict = functools.partial(coder.encoder.predict, verbose=0)
    return {
        "ours": rate(each(coder.encode), x[:200]),
        "stock predict": rate(each(predict), x[:10]),
    }


def import_seconds() -> float:
    """Return what `import keras_sparse` adds to `import keras`, in a new process."""
    code = (
        "import keras, time; start = time.perf_counter(); import keras_sparse; "
        "print(time.perf_counter() - start)"
    )
    return float(
        subprocess.run([sys.executable, "-c", code], capture_output=True).stdout
    )


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="a pattern for the jobs to run")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Objective did not converge")
    images = timing.digits(args).x_train[: 4608 if args.quick else None]
    x = images.reshape(len(images), -1)
    patches = ks.datasets.sample_patches(images, 5, len(x) * 2).reshape(-1, 25)
    tables: dict[str, Callable[[], Jobs]] = {
        "SparseAutoAssociator(784).fit": lambda: auto_associator(x, 784),
        "SparseAutoAssociator(784).fit, mixed_bfloat16": lambda: bfloat16(x),
        "EnergyBasedCoder(196).fit": lambda: energy_based(x, 196),
        "ConvAutoAssociator((32, 128)).fit": lambda: convolutional(images[:10_240]),
        "SparseAutoAssociator(50).fit, 25 inputs": lambda: auto_associator(patches, 50),
        "EnergyBasedCoder(50).fit, 25 inputs": lambda: energy_based(patches, 50),
        "encode, 196 units": lambda: encode(x, 196),
        "encode, 784 units": lambda: encode(x, 784),
        "encode, one row": lambda: one_row(x),
    }
    print("| Job | Who | Rows/s: median (range) | Ours / this |\n|---|---|---|---|")
    for job, make in tables.items():
        if not re.search(args.only, job):
            continue
        found = timing.medians(make(), 1 if args.quick else args.rounds)
        for who, (median, low, high) in found.items():
            first = job if who == "ours" else ""
            speed = f"{median:,.0f} ({low:,.0f} to {high:,.0f})"
            ratio = "" if first else f"{found['ours'][0] / median:.2f}"
            print(f"| {first} | {who} | {speed} | {ratio} |", flush=True)
    if not args.only:
        added = timing.medians({"": import_seconds}, 1 if args.quick else 3)[""][0]
        print(f"\n`import keras_sparse` adds {added:.2f} s to `import keras`.")


if __name__ == "__main__":
    main()
