"""Test error against the number of labels, with and without pretraining.

Every method sees the same labels in the same batches. Each gets the `encoder_rate`
that does best for it on validation images, out of the same few.
"""

import argparse
import functools
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
import timing
from matplotlib.figure import Figure

import keras_sparse as ks

# The epochs of fine-tuning for each number of labels. Distortions double them.
EPOCHS = {100: 60, 300: 30, 1000: 20}
BATCH_SIZE = 25
ENCODER_RATES = [0.003, 0.03, 0.3, 1.0]
# Each method's start, and whether it has both stages or the convolutional one alone.
METHODS = {
    "Pretrained": ("pretrained", True),
    "From scratch": ("scratch", True),
    "Frozen random filters": ("frozen", True),
    "Convolutions only, pretrained": ("pretrained", False),
    "Convolutions only, from scratch": ("scratch", False),
}
Split = tuple[np.ndarray, np.ndarray]


def new_stack(seed: int) -> ks.models.Stack:
    stages = [ks.models.ConvAutoAssociator((32, 128)), ks.models.PrototypeCoder(1024)]
    return ks.models.Stack(stages, seed=seed)


def crops(folder: str, counts: list[int]) -> list[Split]:
    """Cut 32x32 crops from 20 photographs, each split from its own parts of them."""
    files = sorted(Path(folder).glob("*.jpg"))[:20]
    photos = [keras.utils.img_to_array(keras.utils.load_img(f)) / 255 for f in files]
    random, splits = np.random.default_rng(0), []
    for count, share in zip(counts, ([0, 2], [1], [3]), strict=True):
        y, x = random.integers(len(photos), size=count), []
        for label in y:
            # Squares of 40 pixels take turns, so that no pixel is in two splits.
            down, across = (side // 40 for side in photos[label].shape[:2])
            squares = [
                (i, j) for i, j in np.ndindex(down, across) if (2 * i + j) % 4 in share
            ]
            top, left = 40 * random.choice(squares) + random.integers(9, size=2)
            x.append(photos[label][top : top + 32, left : left + 32])
        splits.append((np.stack(x), y))
    return splits


def load(args: argparse.Namespace) -> list[Split]:
    """Return the unlabelled pool that labels are drawn from, validation and test."""
    if args.data == "photographs":
        return crops(
            args.photographs, [600] * 3 if args.quick else [30_000, 2000, 4000]
        )
    data = ks.datasets.load("mnist_sample" if args.quick else args.mnist)
    if args.data == "bg-img":
        sizes = [600] * 3 if args.quick else [50_000, 2000, 5000]
        v = ks.datasets.mnist_variant(
            "bg-img", data, backgrounds=args.photographs, sizes=sizes
        )
        return [(v.x_train, v.y_train), (v.x_val, v.y_val), (v.x_test, v.y_test)]
    kept = slice(600 if args.quick else None)
    x, y = data.x_train[kept], data.y_train[kept]
    return [(x, y), (x[-3000:], y[-3000:]), (data.x_test[kept], data.y_test[kept])]


class Study:
    """One data set's pretraining and fine-tuning runs."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        (self.x, self.y), self.validation, self.test = load(args)
        self.classes = int(self.y.max()) + 1
        self.results = timing.Results(args, "stack_labels", data=args.data)

    def _pretrain(self, draw: int) -> dict[str, Any]:
        stack, start = new_stack(draw), time.perf_counter()
        stack.fit(self.x, epochs=1 if self.args.quick else 3, verbose=0)
        seconds = time.perf_counter() - start
        stack.save(self._path(draw))
        return {"pretraining": round(seconds, 1)}

    def _path(self, draw: int) -> Path:
        name = f"{self.args.data}{'_quick' * self.args.quick}_stack_{draw}.keras"
        return self.args.output / name

    def pretraining_seconds(self, draw: int) -> float:
        """Pretrain this draw's stack, unless that is done already."""
        return self.results.get(self._pretrain, draw=draw)["pretraining"]

    def _batches(self, labels: int, draw: int, distort: bool) -> Split:
        """Return all of a run's training rows in order, from a class-balanced draw."""
        random = np.random.default_rng([labels, draw])
        # The last rows may be the validation set.
        pool = self.y[: -len(self.y) // 20]
        members = (np.flatnonzero(pool == label) for label in range(self.classes))
        chosen = np.concatenate(
            [random.choice(rows, labels // self.classes, False) for rows in members]
        )
        epochs = (2 if self.args.quick else EPOCHS[labels]) * (1 + distort)
        order = np.concatenate([random.permutation(chosen) for _ in range(epochs)])
        x = self.x[order]
        if distort:
            layer = ks.layers.RandomElasticDistortion(34, 4, seed=draw)
            # The last tenth stays as it is, like the test images.
            for block in np.array_split(x[: len(x) * 9 // 10], epochs):
                block[:] = keras.ops.convert_to_numpy(layer(block, training=True))
        return x, self.y[order]

    def _run(
        self, method: str, labels: int, draw: int, rate: float, on: str, distort: bool
    ) -> dict[str, float]:
        start, both_stages = METHODS[method]
        keras.utils.set_random_seed(draw)
        if start == "pretrained":
            stack = keras.models.load_model(self._path(draw), compile=False)
        else:
            stack = new_stack(draw)
            stack.adapt(self.x[:5000])
        x, y = self._batches(labels, draw, distort)
        net = ks.transfer.classifier(
            stack if both_stages else stack.coders[0], self.classes, encoder_rate=rate
        )
        for layer in net.layers:
            layer.trainable = not (start == "frozen" and "filters" in layer.name)
        decay = keras.optimizers.schedules.CosineDecay(2e-3, len(x) // BATCH_SIZE)
        net.compile(keras.optimizers.Adam(decay), net.loss, steps_per_execution=20)
        net.fit(x, y, BATCH_SIZE, shuffle=False, verbose=0)
        return {"error": timing.error(net, *getattr(self, on))}

    def errors(self, method: str, labels: int, distort: bool) -> list[float]:
        """Return each draw's test error, at the rate that is best on validation."""
        run = functools.partial(self.results.get, self._run, method=method)
        choice = {"draw": 0, "on": "validation", "distort": False}
        choice["labels"] = labels if self.args.quick else 300
        rates = ENCODER_RATES
        if METHODS[method][0] == "frozen" or self.args.quick:
            rates = rates[:1]
        rate = min(rates, key=lambda rate: run(rate=rate, **choice)["error"])
        settings = {"labels": labels, "rate": rate, "on": "test", "distort": distort}
        return [run(draw=draw, **settings)["error"] for draw in range(self.args.draws)]


def plot(curves: dict[tuple[str, bool], dict[int, list[float]]], path: Path) -> None:
    """Draw the mean and the standard deviation of each curve."""
    kinds = sorted({distort for _, distort in curves})
    figure = Figure((4.6 * len(kinds) + 0.8, 4.2), layout="constrained")
    panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
    for (method, distort), errors in curves.items():
        axes, values = panels[kinds.index(distort)], list(errors.values())
        axes.errorbar(
            list(errors),
            np.mean(values, axis=1),
            np.std(values, axis=1),
            fmt="o-" if METHODS[method][1] else "s--",
            color=f"C{['pretrained', 'scratch', 'frozen'].index(METHODS[method][0])}",
            capsize=3,
            label=method,
        )
        title = "With elastic distortions" if distort else "No augmentation"
        axes.set(xscale="log", xlabel="Labels", title=title)
        axes.set_xticks(list(errors), map(str, errors))
        axes.minorticks_off()
    panels[0].set(ylabel="Test error, %", ylim=(0, None))
    panels[0].legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = timing.parser(__doc__)
    kinds = ["mnist", "bg-img", "photographs"]
    parser.add_argument("--data", choices=kinds, default="mnist")
    parser.add_argument(
        "--photographs", help="a folder of .jpg files, for the last two"
    )
    parser.add_argument("--draws", type=int, default=5, help="each pretrains anew")
    parser.add_argument("--labels", type=int, nargs="+", choices=EPOCHS, default=EPOCHS)
    args = parser.parse_args()
    if args.data != "mnist" and not args.photographs:
        parser.error(f"--data {args.data} needs --photographs")
    if args.quick:
        args.draws, args.labels = 1, [100]

    study = Study(args)
    seconds = [study.pretraining_seconds(draw) for draw in range(args.draws)]
    cases = [(method, False) for method in METHODS]
    if args.data == "mnist":
        cases += [(method, True) for method, (_, both) in METHODS.items() if both]
    curves = {
        (method, distort): {n: study.errors(method, n, distort) for n in args.labels}
        for method, distort in cases
    }
    timing.print_table(
        ["Test error, %", *(f"{n:,} labels" for n in args.labels)],
        (
            [method + ", distorted" * distort, *map(timing.spread, errors.values())]
            for (method, distort), errors in curves.items()
        ),
    )
    print(f"\nPretraining took {timing.spread(seconds, 0)} s.")
    plot(curves, args.output / f"stack_labels_{args.data}.png")


if __name__ == "__main__":
    main()
