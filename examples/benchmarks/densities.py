"""`SparseRBM` beside scikit-learn's `BernoulliRBM`, and `ProductOfExperts` on patches.

The machines have 196 units, and learn binarised digits. Each one's batch and rate are
the best of four after a short fit, by the pseudo-likelihood of further training digits.
Times include compiling.
"""

import functools
import time
from typing import Any

import numpy as np
import timing
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import BernoulliRBM

import keras_sparse as ks

parser = timing.parser(__doc__)
parser.add_argument("--photographs", help="a folder to cut 12x12 patches from")
parser.add_argument("--runs", type=int, default=3)
args = parser.parse_args()
data, kept = timing.digits(args), slice(300 if args.quick else None)
x, tests = (
    np.float32(v[kept] > 0.5).reshape(-1, 784) for v in (data.x_train, data.x_test)
)
runs = range(1 if args.quick else args.runs)


def pseudo_likelihood(energy: Any, rows: np.ndarray) -> float:
    """Return scikit-learn's estimate, from ten flipped pixels a row."""
    rows = np.repeat(rows, 10, axis=0)
    flips = np.eye(784, dtype=bool)[
        np.random.default_rng(0).integers(784, size=len(rows))
    ]
    return (
        -784 * np.logaddexp(0, energy(rows) - energy(np.float32(rows != flips))).mean()
    )


def theirs(rows: np.ndarray, epochs: int, seed: int, batch: int, rate: float) -> tuple:
    options = {"learning_rate": rate, "batch_size": batch, "random_state": seed}
    rbm = BernoulliRBM(196, n_iter=epochs, **options).fit(rows)
    weights, hidden, visible = (
        rbm.components_.T,
        rbm.intercept_hidden_,
        rbm.intercept_visible_,
    )
    return (
        lambda v: -v @ visible - np.logaddexp(0, v @ weights + hidden).sum(1),
        rbm.transform,
    )


def ours(rows: np.ndarray, epochs: int, seed: int, **options: Any) -> tuple:
    coder = ks.models.SparseRBM(196, seed=seed, **options)
    coder.fit(rows, epochs=epochs, verbose=0)
    return coder.energy, coder.encode


def measure(fit: Any, epochs: int, seed: int) -> list[float]:
    start = time.perf_counter()
    energy, encode = fit(x, 1 if args.quick else epochs, seed)
    seconds, codes = time.perf_counter() - start, encode(x[:10_000])
    error = timing.probe_error(
        codes, data.y_train[: len(codes)], encode(tests), data.y_test[kept]
    )
    return [
        seconds,
        pseudo_likelihood(energy, tests),
        error,
        *np.quantile(100 * codes.mean(0), [0, 1]),
    ]


settings = [(10, 0.01), (10, 0.03), (32, 0.05), (100, 0.1)][: 1 if args.quick else None]
batch, rate = max(
    settings,
    key=lambda s: pseudo_likelihood(
        theirs(x[:-2000] if len(x) > 2000 else x, 2, 0, *s)[0], x[-2000:]
    ),
)
machines = {
    f"BernoulliRBM, batch {batch}, rate {rate}": (
        functools.partial(theirs, batch=batch, rate=rate),
        10,
    ),
    "SparseRBM": (ours, 4),
    'SparseRBM, `sparsity="targets"`': (functools.partial(ours, sparsity="targets"), 4),
}
timing.print_table(
    [
        "",
        "Epochs",
        "Seconds",
        "Pseudo-likelihood",
        "Probe error, %",
        "Least mean code, %",
        "Greatest",
    ],
    [
        [
            name,
            epochs,
            *(
                timing.spread(c, 1)
                for c in zip(*(measure(fit, epochs, s) for s in runs), strict=True)
            ),
        ]
        for name, (fit, epochs) in list(machines.items())[: 2 if args.quick else None]
    ],
)

if args.photographs:
    options = {"remove_mean": True, "color_mode": "grayscale"}
    patches, held_out = np.split(
        ks.datasets.sample_patches(args.photographs, 12, 70_000, **options), [60_000]
    )
    flat = patches.reshape(len(patches), -1)
    fakes = np.random.default_rng(0).multivariate_normal(
        flat.mean(0), np.cov(flat.T), 10_000
    )
    # Without this, contrast alone would tell most of them apart.
    white = np.linalg.pinv(np.cov(flat.T), 1e-6)
    real, fake = (
        np.sqrt(np.vecdot(v @ white, v)) for v in (held_out.reshape(-1, 144), fakes)
    )
    table = []
    for units in (64, 128):
        found = []
        for seed in runs:
            coder = ks.models.ProductOfExperts(units, seed=seed)
            coder.fit(patches, epochs=3, verbose=0)
            own, plain, matched = map(
                coder.energy, (held_out, fakes, fakes * (real / fake)[:, None])
            )
            area = roc_auc_score(np.repeat([0, 1], len(own)), np.append(own, plain))
            found.append(
                [
                    np.median(own),
                    np.median(plain),
                    100 * area,
                    100 * np.mean(own < matched),
                ]
            )
        table.append(
            [units, *(timing.spread(column, 1) for column in zip(*found, strict=True))]
        )
    header = [
        "Experts",
        "Median energy: patches",
        "Gaussian",
        "Area under ROC, %",
        "Lower than a Gaussian one of equal contrast, %",
    ]
    timing.print_table(header, table)
    args.output.mkdir(parents=True, exist_ok=True)
    ks.plots.filters(coder).savefig(args.output / "experts.png", dpi=70)
