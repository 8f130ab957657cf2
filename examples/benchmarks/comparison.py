"""Every coder side by side on MNIST, and the papers' open questions.

All have 196 units. Dense coders get five epochs, and those with maps one. The probe
is a logistic regression on 10,000 labels. The time to fit includes compiling.
"""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import timing

from keras_sparse import models, rules

SAA, EBC, SAE = (
    models.SparseAutoAssociator,
    models.EnergyBasedCoder,
    models.SparseAutoencoder,
)
parser = timing.parser(__doc__)
parser.add_argument("--runs", type=int, default=2)
parser.add_argument("--tables", nargs="+", default=["coders", "questions"])
args = parser.parse_args()
UNITS, EPOCHS, KEPT = (24, 1, 200) if args.quick else (196, 5, None)
data, results = timing.digits(args), timing.Results(args, "comparison")
x, y, tests = data.x_train[:KEPT], data.y_train[:KEPT][:10_000], data.x_test[:KEPT]


def deeper(kind: Any) -> Callable:
    def make(units: int, seed: int) -> models.Coder:
        start = keras.initializers.GlorotUniform(seed)
        network = keras.Sequential(
            [keras.layers.Dense(512, "relu", kernel_initializer=start)]
        )
        return kind(units, decoder_network=network, seed=seed)

    return make


def made(kind: Any, *arguments: Any, **options: Any) -> Callable:
    return lambda units, seed: kind(units, *arguments, seed=seed, **options)


CODERS = {
    "SparseAutoAssociator": SAA,
    "EnergyBasedCoder": EBC,
    "SparseAutoencoder, TopK(20)": made(SAE, rules.TopK(20)),
    "DictionaryCoder": models.DictionaryCoder,
    "DictionaryCoder, non-negative": made(models.DictionaryCoder, nonnegative=True),
    "SparseRBM": models.SparseRBM,
    "ProductOfExperts": models.ProductOfExperts,
    "PrototypeCoder": models.PrototypeCoder,
    "ConvAutoAssociator": lambda units, seed: models.ConvAutoAssociator(
        (16, units), seed=seed
    ),
    "PatchCoder": models.PatchCoder,
}
RULES = {
    "No rule": (SAA, None),
    "Threshold": (SAA, "threshold"),
    "Stochastic": (SAA, "stochastic"),
    "TopK(20) as the target": (SAA, rules.TopK(20)),
    "SparseAutoencoder, TopK(20)": (SAE, rules.TopK(20)),
}
QUESTIONS = {
    f"{name}, dropout {rate}": made(*how, dropout=rate)
    for name, how in RULES.items()
    for rate in (0.0, 0.2)
} | {f"{kind.__name__}, a deeper decoder": deeper(kind) for kind in (SAA, EBC)}


def measure(name: str, seed: int) -> dict[str, float]:
    coder = (CODERS | QUESTIONS)[name](UNITS, seed=seed)
    epochs = 1 if coder.can("any_size") else EPOCHS
    seconds = timing.seconds(lambda: coder.fit(x, epochs=epochs, verbose=0))
    codes = [coder.encode(rows) for rows in (x[: len(y)], tests)]
    # Maps are averaged over a 2x2 grid, to keep the probe's width near the others'.
    halves = (np.array_split(np.arange(side), 2) for side in codes[0].shape[1:-1])
    flat = codes
    for axis, parts in enumerate(halves, 1):
        flat = [
            np.stack([c.take(p, axis).mean(axis) for p in parts], axis) for c in flat
        ]
    train, test = (c.reshape(len(c), math.prod(c.shape[1:])) for c in flat)
    return {
        "unexplained": coder.reconstruction_error(tests).mean()
        / tests.var(axis=0).mean(),
        "active": UNITS * coder.active(codes[1]).mean(),
        "probe": timing.probe_error(train, y, test, data.y_test[:KEPT]),
        "fit": seconds,
        "encode": len(tests) / 1000 / timing.seconds(lambda: coder.encode(tests)),
    }


COLUMNS = {
    "unexplained": ("Unexplained variance", 3),
    "active": ("Active units", 1),
    "probe": ("Probe error, %", 2),
    "fit": ("Seconds to fit", 1),
    "encode": ("Thousand rows/s encoded", 0),
}
TABLES = {
    "coders": (CODERS, list(COLUMNS)),
    "questions": (QUESTIONS, list(COLUMNS)[:3]),
}
for names, keys in map(TABLES.get, args.tables):
    table = []
    for name in list(names)[-2 if args.quick else 0 :]:
        runs = [
            results.get(
                lambda **o: {k: float(v) for k, v in measure(**o).items()},
                name=name,
                seed=seed,
            )
            for seed in range(1 if args.quick else args.runs)
        ]
        table.append(
            [name, *(timing.spread([r[k] for r in runs], COLUMNS[k][1]) for k in keys)]
        )
    timing.print_table(["", *(COLUMNS[key][0] for key in keys)], table)
