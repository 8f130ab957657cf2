"""Rows per second of `fit` and `encode`, beside their peers and the hardware's limit.

Within each table, all jobs are warmed up and then take turns. Ours are timed around
the whole call, with default settings. On TensorFlow the peers get scaled rows in a
ready data set. Elsewhere the only one is the L1 autoencoder, which gets an array.
"""

import contextlib
import functools
import io
import re
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import timing
from sklearn.datasets import load_sample_images

import keras_sparse as ks

SAA, EBC = ks.models.SparseAutoAssociator, ks.models.EnergyBasedCoder
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
Jobs = dict[str, Callable[[], float]]
if ON_TENSORFLOW:
    import plain


def rate(job: Callable[[np.ndarray], Any], x: np.ndarray) -> Callable[[], float]:
    return lambda: len(x) / timing.seconds(lambda: job(x))


def ours(coder: ks.models.Coder, x: np.ndarray) -> Callable[[], float]:
    return rate(lambda rows: coder.fit(rows, batch_size=128, verbose=0), x)


def l1_autoencoder(features: int, units: int) -> keras.Model:
    """Return the sparse autoencoder of the Keras blog, with options for speed."""
    penalty = keras.regularizers.L1(1e-4)
    hidden = keras.layers.Dense(units, "relu", activity_regularizer=penalty)
    model = keras.Sequential(
        [keras.Input((features,)), hidden, keras.layers.Dense(features)]
    )
    model.compile("adam", "mse", jit_compile=True, steps_per_execution=16)
    return model


def tuned(model: keras.Model, x: np.ndarray) -> Callable[[], float]:
    if not ON_TENSORFLOW:
        return rate(lambda rows: model.fit(rows, rows, 128, verbose=0), x)
    x, is_own = plain.scaled(x), isinstance(model, plain.Plain)
    if is_own:
        model.tune(x)
        model.plan.assign([model.RATE, 1e9])
    data, steps = plain.batches(x, 128, not is_own), len(x) // 2048 * 16
    return lambda: (
        128
        * steps
        / timing.seconds(
            lambda: model.fit(data, steps_per_epoch=steps, verbose=0, shuffle=False)
        )
    )


def limit(multiplications: int) -> Callable[[], float]:
    return lambda: timing.peak_flops() / (2 * multiplications)


def peer(x: np.ndarray, make: Callable[[], keras.Model]) -> Jobs:
    return {"tuned plain Keras": tuned(make(), x)} if ON_TENSORFLOW else {}


def auto_associator(x: np.ndarray, units: int) -> Jobs:
    sizes = x.shape[1], units
    jobs = {"ours": ours(SAA(units), x), "limit": limit(7 * x.shape[1] * units)}
    return jobs | peer(x, lambda: plain.SparseAutoAssociator(*sizes))


def energy_based(x: np.ndarray, units: int) -> Jobs:
    features = x.shape[1]
    # Five products with a kernel; the Gram matrix; three products with that.
    products = 5 * features * units + units**2 * (features // 128 + 3)
    jobs = {"ours": ours(EBC(units), x), "limit": limit(products)}
    jobs["tuned L1 autoencoder"] = tuned(l1_autoencoder(features, units), x)
    return jobs | peer(x, lambda: plain.EnergyBasedCoder(features, units))


def convolutional(x: np.ndarray) -> Jobs:
    # The first convolution and its gradient, and the second's forward pass.
    side, channels = x.shape[2:]
    products = 2 * side**2 * channels * 25 * 32 + (side // 2 - 4) ** 2 * 800 * 128
    jobs = {"ours": ours(ks.models.ConvAutoAssociator(), x), "limit": limit(products)}
    return jobs | peer(x[:2048], lambda: plain.ConvAutoAssociator(side, channels))


def cliffs(coder: ks.models.Coder, x: np.ndarray) -> Jobs:
    import tensorflow as tf

    def fit(rows: Any = x, **options: Any) -> Callable[[], float]:
        def run(_: Any) -> None:
            with contextlib.redirect_stdout(io.StringIO()):
                coder.fit(rows, batch_size=128, **{"verbose": 0, **options})

        return rate(run, x)

    hook = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: None)
    return {
        "ours": fit(),
        "with the bar": fit(verbose=1),
        "with a batch hook": fit(callbacks=[hook]),
        "from tf.data": fit(tf.data.Dataset.from_tensor_slices(x).batch(128)),
    }


def encode(x: np.ndarray, units: int) -> Jobs:
    coder = EBC(units) if units < 500 else SAA(units)
    coder.adapt(x[:1280])
    return {"ours": rate(coder.encode, x), "limit": limit(x.shape[1] * units)}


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
    if args.quick:
        args.only = "25 inputs|ways to fit Energy|196 units|one row"
    images = timing.digits(args).x_train[: 4608 if args.quick else None]
    x = images.reshape(len(images), -1)
    patches = ks.datasets.sample_patches(images, 5, len(x) * 2).reshape(-1, 25)
    colour = ks.datasets.sample_patches(load_sample_images().images, 32, 2560)
    tables: dict[str, Callable[[], Jobs]] = {
        "SparseAutoAssociator(784).fit": lambda: auto_associator(x[:20_480], 784),
        "SparseAutoAssociator(50).fit, 25 inputs": lambda: auto_associator(patches, 50),
        "EnergyBasedCoder(196).fit": lambda: energy_based(x, 196),
        "EnergyBasedCoder(50).fit, 25 inputs": lambda: energy_based(patches, 50),
        "ConvAutoAssociator().fit": lambda: convolutional(images[:5120]),
        "ConvAutoAssociator().fit, 32x32 colour": lambda: convolutional(colour),
        "Other ways to fit SparseAutoAssociator(784)": lambda: cliffs(
            SAA(784), x[:12_800]
        ),
        "Other ways to fit EnergyBasedCoder(196)": lambda: cliffs(EBC(196), x[:25_600]),
        "encode, 196 units": lambda: encode(x, 196),
        "encode, 784 units": lambda: encode(x, 784),
        "encode, 4,096 units": lambda: encode(x[:20_000], 4096),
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
