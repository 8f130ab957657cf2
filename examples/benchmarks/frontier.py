"""Quality against time, and against sparsity, beside SPAMS and scikit-learn.

The time is that to fit on the training digits and to encode 10,000 of them and the test
digits, compiling included. The probe is a logistic regression on those 10,000, whose
penalty is chosen on a fifth of them. It needs the `benchmark` extra.
"""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import spams
import timing
from matplotlib.figure import Figure
from sklearn.decomposition import MiniBatchDictionaryLearning

import keras_sparse as ks

SAA, EBC = ks.models.SparseAutoAssociator, ks.models.EnergyBasedCoder
# An encoder, a decoder, and which codes count as active.
Fitted = tuple[Callable, Callable, Callable]


def ours(coder: Any, x: np.ndarray, epochs: int) -> Fitted:
    coder.fit(x, epochs=epochs, verbose=0)
    return coder.encode, coder.decode, coder.active


def with_spams(x: np.ndarray, units: int, batches: int, penalty: float = 1.0) -> Fitted:
    options = {"lambda1": penalty, "numThreads": -1, "verbose": False}

    def columns(rows: np.ndarray) -> np.ndarray:
        return rows.reshape(len(rows), -1).T

    atoms = spams.trainDL(columns(x), K=units, iter=batches, posAlpha=True, **options)
    return (
        lambda rows: spams.lasso(
            columns(rows), D=atoms, pos=True, **options
        ).T.toarray(),
        lambda codes: codes @ atoms.T,
        lambda codes: codes > 0,
    )


def with_sklearn(x: np.ndarray, units: int, penalty: float = 1.0) -> Fitted:
    model = MiniBatchDictionaryLearning(
        units,
        alpha=penalty,
        max_iter=1,
        fit_algorithm="cd",
        transform_algorithm="lasso_cd",
        positive_code=True,
        random_state=0,
    ).fit(x.reshape(len(x), -1))
    return (
        lambda rows: model.transform(rows.reshape(len(rows), -1)),
        lambda codes: codes @ model.components_,
        lambda codes: codes > 0,
    )


def with_dictionary(x: np.ndarray, units: int, l1: float = 1.0) -> Fitted:
    # The exact codes need only the atoms, which `adapt` learns.
    coder = ks.models.DictionaryCoder(units, l1=l1, nonnegative=True)
    coder.adapt(x)
    return coder.infer_codes, coder.decode, coder.active


def top_k(k: int) -> ks.models.Coder:
    return SAA(196, ks.rules.TopK(k), activation="relu", sparsify="forward")


METHODS: dict[str, Callable[..., Fitted]] = {
    "SparseAutoAssociator": lambda x, units, epochs: ours(SAA(units), x, epochs),
    "EnergyBasedCoder": lambda x, units, epochs, cap=1e6: ours(
        EBC(units, saturation=cap), x, epochs
    ),
    "SparseAutoAssociator, TopK forward": lambda x, k: ours(top_k(k), x, 3),
    "PrototypeCoder": lambda x, units, epochs: ours(
        ks.models.PrototypeCoder(units), x, epochs
    ),
    "ConvAutoAssociator": lambda x, filters, epochs: ours(
        ks.models.ConvAutoAssociator(filters), x, epochs
    ),
    "DictionaryCoder, lasso": with_dictionary,
    "SPAMS": with_spams,
    "scikit-learn": with_sklearn,
}
AGAINST_TIME = {
    "SparseAutoAssociator": [(196, 1), (784, 2), (1568, 4)],
    "EnergyBasedCoder": [(196, 1), (784, 2), (1568, 3)],
    "PrototypeCoder": [(784, 1), (2048, 2)],
    "ConvAutoAssociator": [((8, 32), 1), ((32, 128), 1)],
    "DictionaryCoder, lasso": [(196,), (784,), (1568,), (3136,)],
    "SPAMS": [(196, 100), (784, 100), (1568, 200)],
    "scikit-learn": [(64,), (196,)],
}
AGAINST_SPARSITY = {
    "SparseAutoAssociator, TopK forward": [(5,), (12,), (30,)],
    "EnergyBasedCoder": [(196, 3, cap) for cap in (1e10, 1e6, 1e4)],
    "DictionaryCoder, lasso": [(196, l1) for l1 in (2.5, 1.0, 0.3)],
    "SPAMS": [(196, 200, penalty) for penalty in (2.5, 1.0, 0.2)],
    "scikit-learn": [(196, 2.5), (196, 1.0)],
}


def main() -> None:
    args = timing.parser(__doc__).parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    data, results = timing.digits(args), timing.Results(args, "frontier")
    kept = slice(256 if args.quick else None)
    x, y, test = data.x_train[kept], data.y_train[kept][:10_000], data.x_test[kept]

    def against_time(method: str, size: Any) -> dict[str, float]:
        start = time.perf_counter()
        encode = METHODS[method](x, *size)[0]
        codes = [encode(rows).reshape(len(rows), -1) for rows in (x[: len(y)], test)]
        seconds = time.perf_counter() - start
        return {
            "x": seconds,
            "y": timing.probe_error(codes[0], y, codes[1], data.y_test[kept]),
        }

    def against_sparsity(method: str, setting: Any) -> dict[str, float]:
        (encode, decode, active), rows = METHODS[method](x, *setting), test[:2000]
        codes = encode(rows)
        misses = decode(codes).reshape(rows.shape) - rows
        unexplained = np.mean(misses**2) / rows.var(axis=0).mean()
        return {"x": float(active(codes).sum(axis=1).mean()), "y": float(unexplained)}

    figure = Figure((11, 4.4), layout="constrained")
    panels = [
        (
            against_time,
            "size",
            AGAINST_TIME,
            "Seconds to fit and encode",
            "Probe's test error, %",
        ),
        (
            against_sparsity,
            "setting",
            AGAINST_SPARSITY,
            "Active units of 196",
            "Unexplained variance",
        ),
    ]
    for axes, (job, key, plan, *labels) in zip(
        figure.subplots(1, 2), panels, strict=True
    ):
        table = []
        for method, options in list(plan.items())[-3 if args.quick else 0 :]:
            options = options[: 1 if args.quick else None]
            points = [results.get(job, method=method, **{key: o}) for o in options]
            xs, ys = ([point[axis] for point in points] for axis in "xy")
            style = "s--" if method in ("SPAMS", "scikit-learn") else "o-"
            axes.plot(
                xs, ys, style, color=f"C{list(METHODS).index(method)}", label=method
            )
            table += [
                [method, *row]
                for row in zip(options, np.round(xs, 1), np.round(ys, 3), strict=True)
            ]
        axes.set(xlabel=labels[0], ylabel=labels[1], ylim=(0, None))
        axes.legend(fontsize=8)
        timing.print_table(["Method", "Settings", *labels], table)
    figure.axes[0].set_xscale("log")
    figure.axes[0].set_xticks(ticks := [2, 5, 10, 20, 50], map(str, ticks))
    figure.axes[0].minorticks_off()
    figure.savefig(args.output / "frontier.png", dpi=100)


if __name__ == "__main__":
    main()
