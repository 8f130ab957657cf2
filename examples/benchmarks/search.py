"""The default search beside the paper's grid: a denoising SAA on MNIST-basic."""

import argparse
from pathlib import Path

import numpy as np

import keras_sparse as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--mnist", default="mnist", help="a TFDS name or an IDX folder")
parser.add_argument("--output", type=Path, default=Path("output"))
parser.add_argument("--units", type=int, default=784)
parser.add_argument("--seeds", type=int, default=3, help="of the default search")
args = parser.parse_args()

data = ks.datasets.mnist_variant("basic", args.mnist)
for method, seed in [("grid", 0), *(("bayesian", seed) for seed in range(args.seeds))]:
    found = ks.tuning.search(
        ks.models.SparseAutoAssociator(args.units, corruption=0.2),
        data.x_train,
        data.y_train,
        validation_data=(data.x_val, data.y_val),
        method=method,
        seed=seed,
        directory=args.output / f"{method}_{args.units}_{seed}",
        verbose=0,
    )
    noise = np.sqrt(found.score * (1 - found.score) / len(data.x_val))
    print(
        f"{method}, seed {seed}: validation error {found.score:.2%} (standard error "
        f"{noise:.2%}), {len(found.trials)} trials in "
        f"{sum(trial['seconds'] for trial in found.trials):.0f} s",
        flush=True,
    )
