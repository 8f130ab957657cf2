"""The seconds of each job's calls, on so many rows and on ten times as many.

Each size gets new models, so the times include compiling, as a user's would.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import timing

import keras_sparse as ks

# A job makes one call after another, and yields the name of each when it is done.
Job = Callable[[np.ndarray, np.ndarray], Iterator[str]]


def few_labels(x: np.ndarray, y: np.ndarray) -> Iterator[str]:
    coder = ks.models.PatchCoder()
    coder.fit(x, verbose=0)
    yield "PatchCoder.fit"
    rows = ks.transfer.rows_to_label(coder, x, 100)
    yield "rows_to_label"
    net = ks.transfer.fit_classifier(coder, x[rows], y[rows], x, verbose=0)
    yield "fit_classifier"
    net.predict(x, verbose=0)
    yield "Its predict"
    ks.transfer.to_stock(net)
    yield "to_stock"
    ks.sklearn.SparseClusters(10).fit(x)
    yield "SparseClusters.fit"


def signals(x: np.ndarray, y: np.ndarray) -> Iterator[str]:
    # Each line of a digit is a step, and the last few are cut off.
    rows = [digit[: 20 + index % 9, :, 0] for index, digit in enumerate(x)]
    coder = ks.models.PatchCoder(rank=1)
    coder.fit(rows, verbose=0)
    yield "PatchCoder(rank=1).fit, unequal lengths"
    ks.transfer.fit_classifier(coder, rows[:100], y[:100], rows, verbose=0)
    yield "fit_classifier, on those"


def embeddings(x: np.ndarray, y: np.ndarray) -> Iterator[str]:
    hidden = keras.layers.Dense(256, "relu", name="hidden")
    parts = [keras.layers.Flatten(), hidden, keras.layers.Dense(10, "softmax")]
    model = keras.Sequential([keras.Input(x.shape[1:]), *parts])
    model.compile(loss="sparse_categorical_crossentropy")
    vectors = ks.datasets.activations(model, "hidden", x)
    yield "activations"
    coder = ks.models.SparseAutoencoder(2048)
    coder.fit(vectors, verbose=0)
    yield "SparseAutoencoder(2048).fit"
    coder.encode(vectors.vectors, sparse=True)
    yield "Its encode(sparse=True)"
    ks.transfer.loss_recovered(
        model, "hidden", coder, x, model.predict(x, 1000, 0).argmax(1)
    )
    yield "loss_recovered"
    with tempfile.TemporaryDirectory() as folder:
        ks.plots.report(coder, vectors, Path(folder) / "units.html", images=x)
        yield "plots.report"
        ks.interop.save_sae(coder, Path(folder) / "sae")
        ks.interop.load_sae(Path(folder) / "sae")
        yield "save_sae and load_sae"


def dictionary(x: np.ndarray, y: np.ndarray) -> Iterator[str]:
    coder = ks.models.DictionaryCoder(196)
    coder.fit(x, verbose=0)
    yield "DictionaryCoder(196).fit"
    coder.encode(x)
    yield "Its encode"
    coder.infer_codes(x)
    yield "Its infer_codes"
    coder.infer_codes(x, k=10, mask=np.random.default_rng(0).random(x.shape) < 0.5)
    yield "Its infer_codes(k=10, mask=)"


def densities(x: np.ndarray, y: np.ndarray) -> Iterator[str]:
    for kind in (ks.models.SparseRBM, ks.models.ProductOfExperts):
        coder = kind(196)
        coder.fit(x, verbose=0)
        yield f"{kind.__name__}(196).fit"
        coder.energy(x)
        yield f"{kind.__name__}.energy"


def seconds(job: Job, *data: Any) -> dict[str, float]:
    found, start = {}, time.perf_counter()
    for name in job(*data):
        found[name], start = time.perf_counter() - start, time.perf_counter()
    return found


def table(data: Any, jobs: list[Job], sizes: list[int]) -> Iterator[list[str]]:
    for job in jobs:
        times = [seconds(job, data.x_train[:n], data.y_train[:n]) for n in sizes]
        for name in times[0]:
            yield [name, *(f"{each[name]:.2f}" for each in times)]


def main() -> None:
    args = timing.parser(__doc__).parse_args()
    jobs = [few_labels, signals, embeddings, dictionary, densities]
    jobs, sizes = (jobs[-1:], [256]) if args.quick else (jobs, [2000, 20_000])
    header = ["Seconds", *(f"{size:,} rows" for size in sizes)]
    timing.print_table(header, table(timing.digits(args), jobs, sizes))


if __name__ == "__main__":
    main()
