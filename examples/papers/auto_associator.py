"""Tables 2, 3 and 4 of the sparse auto-associator's paper, and other sparsities."""

import argparse
import itertools
from typing import Any

import experiment
import keras
import numpy as np
import scipy.stats

import keras_sparse as ks

VARIANTS = ["basic", "bg-rand", "bg-img"]
# Every search's first trial: the middle of the range of `sparsity_rate`.
START: dict[str, Any] = {"name": "coder", "sparsity_rate": 0.3}
NOISE = {"corruption": [0.1, 0.2, 0.4]}
L1 = [keras.regularizers.L1(weight) for weight in (0.03, 0.01, 0.1, 0.3)]
SELECTIVITY = [
    ks.regularizers.Selectivity(rate, weight=weight)
    for rate, weight in itertools.product((0.05, 0.15), (1.0, 0.3))
]
# Each model's fixed arguments, and what is searched beside the default space.
MODELS: dict[str, tuple[dict, dict]] = {
    "AA": ({"rule": None}, {}),
    "DAA": ({"rule": None, "corruption": 0.2}, NOISE),
    "SAA": ({}, {}),
    "SDAA": ({"corruption": 0.2}, NOISE),
}
OTHERS: dict[str, tuple[dict, dict]] = {
    "SAA, size rule": ({}, {"rule": [ks.rules.TopK(k) for k in (50, 25, 100)]}),
    "SAA, stochastic rule": ({"rule": "stochastic"}, {}),
    "ReLU, L1": ({"rule": None, "activation": "relu"}, {"activity_regularizer": L1}),
    "sigmoid, Selectivity": (
        {"rule": None, "activation": "sigmoid"},
        {"activity_regularizer": SELECTIVITY},
    ),
}
PUBLISHED = {
    "basic": [4.49, 3.87, 3.98, 3.98],
    "bg-rand": [22.4, 19.5, 19.5, 19.5],
    "bg-img": [25.6, 23.6, 23.4, 23.0],
}
PRUNING_COLUMNS = ["Units", "Error before, %", "Error after, %", "p"]
BATCH_SIZE = 125
# The share of its units that the SAA of Table 4 loses.
REMOVED = 0.3


class Study:
    """The searches and runs on one variant of MNIST."""

    def __init__(self, name: str, digits: Any, args: argparse.Namespace) -> None:
        self.name, self.args = name, args
        self.epochs, self.units = (1, 100) if args.quick else (15, 784)
        sizes = (250, 125, 125) if args.quick else (10_000, 2_000, 50_000)
        backgrounds = args.photographs if name == "bg-img" else None
        self.data = ks.datasets.mnist_variant(
            name, digits, backgrounds=backgrounds, sizes=sizes
        )
        # Pruning's cost is too small to see on 2,000 digits, so it is measured on 8,000
        # more: those that the split leaves out.
        larger = (*sizes[:2], sizes[2] + 4 * sizes[1])
        spare = ks.datasets.mnist_variant(
            name, digits, backgrounds=backgrounds, sizes=larger
        )
        x = np.concatenate([self.data.x_val, spare.x_test[sizes[2] :]])
        y = np.concatenate([self.data.y_val, spare.y_test[sizes[2] :]])
        self.held_out = {
            "validation": (x, y),
            "test": (self.data.x_test, self.data.y_test),
        }
        self.results = experiment.Results(args, "auto_associator", variant=name)

    def _search(self, model: str, trials: int) -> dict[str, Any]:
        arguments, space = (MODELS | OTHERS)[model]
        found = ks.tuning.search(
            ks.models.SparseAutoAssociator(self.units, **START, **arguments),
            self.data.x_train,
            self.data.y_train,
            validation_data=(self.data.x_val, self.data.y_val),
            space=space,
            max_trials=trials,
            epochs=self.epochs,
            fine_tune_epochs=self.epochs,
            directory=self.args.output / f"search_{self.units}" / self.name / model,
        )
        rate = found.hyperparameters["fine_tune_rate"]
        return {"config": found.coder.get_config(), "fine_tune_rate": rate}

    def settings(self, model: str) -> dict[str, Any]:
        """Return the settings that gave `model` its lowest validation error."""
        found = self.results.get(self._search, model=model, trials=self.args.trials)
        return found["config"] | {"fine_tune_rate": found["fine_tune_rate"]}

    def _run(self, settings: dict[str, Any], on: str) -> dict[str, float]:
        data, config = self.data, dict(settings)
        x, y = data.x_train, data.y_train
        if on == "test":
            x, y = np.concatenate([x, data.x_val]), np.concatenate([y, data.y_val])
        steps = self.epochs * len(x) // BATCH_SIZE
        rate = keras.optimizers.schedules.CosineDecay(
            config.pop("fine_tune_rate"), steps
        )

        def error(coder: ks.models.Coder) -> float:
            keras.utils.set_random_seed(config["seed"])
            net = ks.transfer.classifier(coder, 10, learning_rate=rate)
            net.fit(x, y, BATCH_SIZE, self.epochs, verbose=0)
            return experiment.error(net, *self.held_out[on])

        removed = config.pop("removed", None)
        coder = ks.models.SparseAutoAssociator.from_config(config)
        # At the default batch, as in the search that chose these rates.
        logs = coder.fit(x, epochs=self.epochs, verbose=0).history
        result = {"error": error(coder), "active": 100 * logs["active_fraction"][-1]}
        if coder.rule is None:
            return result
        peaks = coder.encode(x).max(axis=0)
        threshold = 0.0
        if removed:
            # Saturated units tie at the top, and must not all go.
            top = np.nextafter(peaks.max(), -1, dtype=peaks.dtype)
            threshold = float(min(np.quantile(peaks, removed), top))
        if peaks.max() <= threshold:
            # Codes that all stay under the threshold can still classify well.
            return result | {"pruned_error": np.nan, "units": 0}
        small = ks.pruning.prune(coder, x, threshold=threshold)
        after = result["error"] if small.units == coder.units else error(small)
        return result | {"pruned_error": after, "units": small.units}

    def runs(self, settings: dict[str, Any], on: str = "test") -> dict[str, list]:
        """Train with each seed, and list each measure `on` some held-out digits."""
        runs = [
            self.results.get(self._run, settings=settings | {"seed": seed}, on=on)
            for seed in range(self.args.runs)
        ]
        return {name: [run[name] for run in runs] for name in runs[0]}


def welch(first: list[float], second: list[float]) -> str:
    """Format the two-sided p-value of Welch's test."""
    if len(first) < 2 or first == second:
        return "-"
    return f"{scipy.stats.ttest_ind(first, second, equal_var=False).pvalue:.1g}"


def table_2(studies: list[Study]) -> None:
    """Print every model's test error, and its p-value against the AA."""
    rows = []
    for study in studies:
        plain = study.runs(study.settings("AA"))["error"]
        names = [*MODELS, *(OTHERS if study.name == "basic" else [])]
        for model, published in itertools.zip_longest(names, PUBLISHED[study.name]):
            runs = study.runs(study.settings(model))
            error, active = experiment.spread(runs["error"]), np.mean(runs["active"])
            cells = [error, published or "-", welch(runs["error"], plain)]
            rows.append([study.name, model, *cells, f"{active:.0f}"])
    header = ["Error, %", "Published", "p against AA", "Active, %"]
    experiment.print_table(["Data", "Model", *header], rows)


def pruning_cells(runs: dict[str, list[float]]) -> list[str]:
    """Format the units that are left, and the errors before and after."""
    errors = runs["error"], runs["pruned_error"]
    units = experiment.spread(runs["units"], 0)
    return [units, *map(experiment.spread, errors), welch(*errors)]


def table_3(studies: list[Study]) -> None:
    """Print what it costs to prune the units that never fire."""
    rows = (
        [study.name, model, *pruning_cells(study.runs(study.settings(model)))]
        for study in studies
        for model in ("SDAA", "SAA")
    )
    experiment.print_table(["Data", "Model", *PRUNING_COLUMNS], rows)


def table_4(study: Study) -> None:
    """Print an SAA without its quietest units, and the AA and DAA with as few."""
    runs = study.runs(study.settings("SAA") | {"removed": REMOVED}, "validation")
    rows = [["SAA", *pruning_cells(runs)]]
    units = round(np.mean(runs["units"]))
    for model in ("AA", "DAA"):
        settings = study.settings(model) | {"units": units}
        errors = study.runs(settings, "validation")["error"]
        p = welch(errors, runs["pruned_error"])
        rows.append([model, units, "-", experiment.spread(errors), p])
    experiment.print_table([study.name, *PRUNING_COLUMNS], rows)


def main() -> None:
    parser = experiment.parser(__doc__)
    parser.add_argument("--photographs", required=True, help="a folder of backgrounds")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--trials", type=int, default=6, help="of each model's search")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    args = parser.parse_args()
    digits = ks.datasets.load("mnist_sample" if args.quick else args.mnist)
    studies = [Study(name, digits, args) for name in args.variants]
    table_2(studies)
    table_3(studies)
    table_4(studies[-1])


if __name__ == "__main__":
    main()
