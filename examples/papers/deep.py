"""Beyond one layer on the MNIST variants: dense stacks, and a convolutional coder."""

import argparse
import functools
from typing import Any

import experiment
import keras
import numpy as np

import keras_sparse as ks

SAA, Stack = ks.models.SparseAutoAssociator, ks.models.Stack
BATCH_SIZE = 125
# What the searches of auto_associator.py choose for one stage on bg-rand.
FIRST = {"learning_rate": 1.5e-2, "sparsity_rate": 1.0, "weight_decay": 0.532}
# Each dense model, given a way to make its first stage and the width of the others.
DENSE = {
    "One stage": lambda first, width: first,
    "Three stages, default": lambda first, width: Stack(
        [first, SAA(width), SAA(width)]
    ),
    "Three stages, equal sparsity rates": lambda first, width: Stack(
        [first, SAA(width), SAA(width)], upper_sparsity=1
    ),
    "Pruned, plain, pruned": lambda first, width: Stack(
        [first, SAA(width, None), SAA(width)], prune=True
    ),
}
# The (learning rate, encoder_rate) pairs that each model chooses from on validation.
DENSE_RATES = [(2e-3, 0.1), (2e-3, 0.5), (5e-3, 1.0)]
CONV_RATES = [(1e-3, 3.0), (1e-3, 8.0)]


class Study:
    """The runs on one variant of MNIST."""

    def __init__(self, name: str, digits: Any, args: argparse.Namespace) -> None:
        self.name, self.args = name, args
        self.data = ks.datasets.mnist_variant(
            name,
            digits,
            backgrounds=args.photographs if name == "bg-img" else None,
            sizes=(250, 125, 125) if args.quick else (10_000, 2_000, 50_000),
        )
        self.results = experiment.Results(args, "deep", variant=name, dtype=args.dtype)

    def _run(self, model: str, rates: list, seed: int, final: bool) -> dict[str, Any]:
        data, quick = self.data, self.args.quick
        x, y, held_out = data.x_train, data.y_train, (data.x_val, data.y_val)
        if final:
            x, y = np.concatenate([x, data.x_val]), np.concatenate([y, data.y_val])
            held_out = (data.x_test, data.y_test)
        keras.utils.set_random_seed(seed)
        keras.config.set_dtype_policy(self.args.dtype)
        result, batch_size, epochs = {}, BATCH_SIZE, 1 if quick else 15
        if model in DENSE:
            coder = DENSE[model](
                SAA(64 if quick else 784, **FIRST), 32 if quick else 400
            )
            logs = coder.fit(x, epochs=epochs, verbose=0).history
            last = slice(epochs - 1, None, epochs)
            result["active"] = [100 * share for share in logs["active_fraction"][last]]
            result["dead"] = logs["dead_units"][last]
        else:
            coder = ks.models.ConvAutoAssociator((32, 128))
            batch_size, epochs = 64, 1 if quick else 12
            coder.adapt(x)
            if model == "pretrained":
                coder.fit(x, epochs=1 if quick else 6, verbose=0)
        steps = epochs * -(-len(x) // batch_size)
        decay = keras.optimizers.schedules.CosineDecay(rates[0], steps)
        net = ks.transfer.classifier(
            coder, 10, learning_rate=decay, encoder_rate=rates[1]
        )
        net.fit(x, y, batch_size, epochs, verbose=0)
        return result | {"error": experiment.error(net, *held_out)}

    def best_rates(self, model: str) -> Any:
        """Return the rates that give `model` its lowest validation error."""
        options = DENSE_RATES if model in DENSE else CONV_RATES
        run = functools.partial(self.results.get, self._run, model=model, final=False)
        if self.args.quick:
            return options[0]
        return min(options, key=lambda rates: run(rates=rates, seed=0)["error"])

    def runs(self, model: str, rates: Any) -> dict[str, np.ndarray]:
        """Train on the training and validation digits; list each test measure."""
        runs = [
            self.results.get(self._run, model=model, rates=rates, seed=seed, final=True)
            for seed in range(self.args.runs)
        ]
        return {name: np.array([run[name] for run in runs]) for name in runs[0]}


def dense_table(study: Study) -> None:
    """Print how each way of stacking does."""
    rows = []
    for model in DENSE:
        runs = study.runs(model, study.best_rates(model))
        active = ", ".join(f"{share:.0f}" for share in runs["active"].mean(axis=0))
        dead = ", ".join(f"{count:.0f}" for count in runs["dead"].max(axis=0))
        rows.append([model, experiment.spread(runs["error"]), active, dead])
    header = ["Error, %", "Active by stage, %", "Most dead units, by stage"]
    experiment.print_table([study.name, *header], rows)


def convolutional_table(studies: list[Study]) -> None:
    """Print the convolutional classifier's errors, from both starts.

    Each start's rates are chosen on bg-rand, and used on all variants.
    """
    rows = []
    for start in ("pretrained", "from scratch"):
        rates = studies[1].best_rates(start)
        errors = (study.runs(start, rates)["error"] for study in studies)
        rows.append([start, *map(experiment.spread, errors)])
    experiment.print_table(["Error, %", *(study.name for study in studies)], rows)


def main() -> None:
    parser = experiment.parser(__doc__)
    parser.add_argument("table", choices=["dense", "convolutional"])
    parser.add_argument("--photographs", help="a folder of backgrounds for bg-img")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--dtype", default="float32", help="a Keras dtype policy")
    args = parser.parse_args()
    digits = ks.datasets.load("mnist_sample" if args.quick else args.mnist)
    if args.table == "dense":
        dense_table(Study("bg-rand", digits, args))
    else:
        names = ["basic", "bg-rand", "bg-img"][: 3 if args.photographs else 2]
        convolutional_table([Study(name, digits, args) for name in names])


if __name__ == "__main__":
    main()
