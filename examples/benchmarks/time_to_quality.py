"""The time to the held-out quality of 0.1.0's defaults, beside tuned plain Keras.

The goal is the unexplained variance of 0.1.0, at no more active units. For each batch
and rate, a bisection finds the fewest rows of training, or of passes over it, that meet
it, with a cosine decay over those. The fastest of each side is then timed. Compiling is
left out. Ours includes `adapt`, and the plain models get their rows scaled for nothing.
"""

import bisect
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import plain
import timing

import keras_sparse as ks

parser = timing.parser(__doc__)
parser.add_argument("--photographs", help="a folder, for sizes that were not tuned to")
parser.add_argument("--only", default="", help="a part of the names to run")
args = parser.parse_args()
results = timing.Results(args, "time_to_quality")
# Shares of the goal's rows, each about 1.2 times the last.
LADDER = np.geomspace(1 / 8, 1.2, 2 if args.quick else 14)
# For our side and then the plain one: each batch, with factors on the default rate.
# The auto-associator's rate trades error for activity, and so needs fine steps.
GRIDS = {
    plain.SparseAutoAssociator: (
        {128: (0.92, 1, 0.85, 1.1, 1.25)},
        {128: (1, 0.92, 0.75, 1.25), 256: (1, 1.5)},
    ),
    plain.EnergyBasedCoder: (
        {128: (1, 1.3, 0.7), 256: (1, 1.5)},
        {128: (3, 6, 1.5), 256: (6, 3)},
    ),
    plain.ConvAutoAssociator: ({64: (2, 1), 128: (2,)}, {64: (2, 1), 128: (2,)}),
}


def our_side(coder: ks.models.Coder, x: np.ndarray, tests: np.ndarray) -> tuple:
    coder.build(x.shape)
    coder.compile()
    state, usual = coder.variables + coder.optimizer.variables, coder.learning_rate
    blank = [variable.numpy() for variable in state]

    def train(batch: int, factor: float, rows: int) -> None:
        for variable, value in zip(state, blank, strict=True):
            variable.assign(value)
        coder.learning_rate = usual * factor
        if rows <= len(x):
            coder.fit(x[:rows], batch_size=batch, verbose=0)
        else:
            coder.fit(x, batch_size=batch, steps_per_epoch=rows // batch, verbose=0)

    return (
        train,
        lambda: (coder.predict(tests, verbose=0), coder.active(coder.encode(tests))),
        tests,
    )


def plain_side(model: plain.Plain, x: np.ndarray, tests: np.ndarray) -> tuple:
    x, tests = np.split(plain.scaled(np.concatenate([x, tests])), [len(x)])
    model.tune(x)
    state = model.variables + [
        v for optimizer, _ in model.updates for v in optimizer.variables
    ]
    blank, data = (
        [v.numpy() for v in state],
        functools.cache(lambda n: plain.batches(x, n)),
    )
    functions: dict[int, Any] = {}

    def train(batch: int, factor: float, rows: int) -> None:
        for variable, value in zip(state, blank, strict=True):
            variable.assign(value)
        model.plan.assign([model.RATE * factor, rows // batch])
        # One function for all batches would be traced for an unknown size.
        model.train_function = functions.get(batch)
        model.fit(data(batch), steps_per_epoch=rows // batch, verbose=0, shuffle=False)
        functions[batch] = model.train_function

    return train, lambda: model(tests), tests


def quality(side: tuple, *settings: Any) -> np.ndarray:
    train, results, tests = side
    train(*settings)
    output, active = map(np.asarray, results())
    return np.array(
        [np.mean((output - tests) ** 2) / tests.var(axis=0).mean(), active.mean()]
    )


def first_pass(test: Callable[[int], bool], low: int, high: int) -> int:
    """Return the first rung from `low` that passes, or `high` if the last one fails."""
    if low >= high or not test(high - 1):
        return high
    return bisect.bisect_left(range(high), True, low, high - 1, key=test)


def fastest(side: tuple, goal: np.ndarray, rows: int, grid: dict) -> list[tuple]:
    """Return, for each batch, the settings that meet the goal on the fewest rows."""
    found, measure = {}, functools.cache(functools.partial(quality, side))
    for batch, factors in grid.items():
        ladder = np.unique(np.ceil(LADDER * rows / 16 / batch).astype(int)) * 16 * batch
        best = len(ladder)
        for factor in factors:
            rungs = [(batch, factor, count) for count in ladder.tolist()]

            def meets(rung: int, rungs: list = rungs) -> np.ndarray:
                return measure(*rungs[rung]) <= goal

            # Activity may rise or fall with more rows, so the error goes first.
            low = first_pass(lambda rung: meets(rung)[0], 0, best)
            if low < best and not meets(low).all():
                low = first_pass(lambda rung: meets(rung).all(), low + 1, best)
            if low < best:
                best, found[batch] = low, rungs[low]
    return list(found.values())


def compare(coder: Any, model: plain.Plain, x: np.ndarray, rows: int) -> list:
    grids = GRIDS[type(model)]
    x, tests = x[:-2000], x[-2000:]
    sides = our_side(coder, x, tests), plain_side(model, x, tests)

    def search(**_: Any) -> dict[str, list]:
        goal = quality(sides[1], 128, 1, rows)
        pairs = zip(sides, grids, strict=True)
        found = [fastest(side, goal, rows, grid) for side, grid in pairs]
        return {
            "goal": goal.tolist(),
            "found": [found[0], found[1] or [(128, 1, rows)]],
        }

    kept = results.get(search, model=type(model).__name__, row=x.shape[1:])
    goal, jobs = kept["goal"], {}
    for index, side in enumerate(sides):
        for settings in map(tuple, kept["found"][index]):
            jobs[index, settings] = functools.partial(
                timing.seconds, functools.partial(side[0], *settings)
            )
    seconds, cells, best = timing.medians(jobs, 1 if args.quick else 3), [], []
    for index in range(2):
        (median, low, high), (batch, factor, count) = min(
            ((times, key[1]) for key, times in seconds.items() if key[0] == index),
            default=([np.inf] * 3, (0, 0, 0)),
        )
        best.append(median)
        cells += [
            f"{median:.2f} ({low:.2f} to {high:.2f})",
            f"{count:,}; {batch}; {factor}",
        ]
    return [f"{goal[0]:.3f} at {goal[1]:.1%}", *cells, f"{best[1] / best[0]:.1f}"]


def jobs(
    name: str, flat: np.ndarray, images: np.ndarray, wide: int, narrow: int
) -> dict:
    models, features = ks.models, flat.shape[1]
    three_epochs = 3 * (len(flat) // 2048 - 1) * 2048
    return {
        f"SparseAutoAssociator({wide}), {name}": lambda: compare(
            models.SparseAutoAssociator(wide, seed=0),
            plain.SparseAutoAssociator(features, wide),
            flat,
            three_epochs,
        ),
        f"EnergyBasedCoder({narrow}), {name}": lambda: compare(
            models.EnergyBasedCoder(narrow, seed=0),
            plain.EnergyBasedCoder(features, narrow),
            flat,
            three_epochs,
        ),
        f"ConvAutoAssociator(whiten=False), {name}": lambda: compare(
            models.ConvAutoAssociator(whiten=False, seed=0),
            plain.ConvAutoAssociator(*images.shape[2:]),
            images,
            12_288,
        ),
    }


digits = timing.digits(args).x_train[: 6144 if args.quick else None]
every = jobs("MNIST", digits.reshape(-1, 784), digits, 16 if args.quick else 784, 196)
if args.photographs:
    cut = functools.partial(ks.datasets.sample_patches, args.photographs)
    grey = cut(20, 43_008, remove_mean=True, color_mode="grayscale").reshape(-1, 400)
    every |= jobs("photographs", grey, cut(24, 14_288), 512, 300)
settings = "Rows; batch; times its default rate"
names = [name for name in every if args.only in name][: 1 if args.quick else None]
timing.print_table(
    ["", "Goal", "Ours, s", settings, "Tuned plain Keras, s", settings, "Ratio"],
    ([name, *every[name]()] for name in names),
)
