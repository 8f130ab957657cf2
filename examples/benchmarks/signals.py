"""`PatchCoder(rank=1)` and `fit_classifier`, beside MiniRocket and a small convnet.

Labels are class-balanced draws from the training rows, which are also the unlabelled
pool. It needs the `benchmark` extra. Every result is kept, so a run can be resumed.
"""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import images
import numpy as np
import rivals
import timing
from aeon import datasets
from aeon.transformations.collection.convolution_based import MiniRocket
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sounds import log_mel, read

import keras_sparse as ks

PARTS = ["ours", "alone", "minirocket", "scratch"]
# Every other set of equal lengths, by the alphabet, had a say in the defaults.
HALVES = {
    "Seen": ["ArrowHead", "Covid3Month_disc", "ItalyPowerDemand"],
    "Unseen": ["BasicMotions", "GunPoint", "UnitTest"],
}
HELD_OUT_SPEAKERS = ("theo", "yweweler")
# Rows, steps and channels.
TIMED = [(2000, 30, 1), (500, 63, 32), (200, 1000, 3), (40, 500, 200), (2, 100_000, 1)]

parser = timing.parser(__doc__)
parser.add_argument("--digits", type=Path, help="spoken digits, in train and test")
parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
parser.add_argument("--draws", type=int, default=5)
parser.add_argument("--speed", action="store_true", help="time the encoding instead")
args = parser.parse_args()
if args.quick:
    args.draws, args.parts, HALVES = 1, ["ours", "scratch"], {"Unseen": ["UnitTest"]}


def data_sets() -> Iterator[tuple[str, list[int], tuple, tuple]]:
    """Yield each set's name, its labels a class, and its training and test rows."""
    folder = Path(datasets.__file__).parent / "data"
    for name in (name for half in HALVES.values() for name in half):
        files = (folder / name / f"{name}_{split}.ts" for split in ("TRAIN", "TEST"))
        splits = (datasets.load_from_ts_file(str(file)) for file in files)
        yield name, [5], *((x.swapaxes(1, 2), y) for x, y in splits)
    if args.digits:
        splits = [read(args.digits / split, 1.0) for split in ("train", "test")]
        frames = [(log_mel(waves, rate), y) for waves, y, rate, _ in splits]
        yield "Digits, log-mel", [5, 10], *frames
        x, y = map(np.concatenate, zip(*frames, strict=True))
        speakers = [Path(f).stem.split("_")[1] for split in splits for f in split[3]]
        new = np.isin(speakers, HELD_OUT_SPEAKERS)
        yield "Digits, new speakers", [5, 10], (x[~new], y[~new]), (x[new], y[new])
        yield "Digits, waveform", [5, 10], *(split[:2] for split in splits)


class Study:
    """One data set. Each part is a method, which returns what it measured."""

    def __init__(self, name: str, training: tuple, test: tuple) -> None:
        names, self.y = np.unique(training[1], return_inverse=True)
        self.x, self.classes = training[0], len(names)
        self.test = test[0], np.searchsorted(names, test[1])
        self.results = timing.Results(args, "signals", data=name)

    def get(self, part: str, each: int, draw: int, **settings: Any) -> dict:
        rows = images.drawn(self.y, each * self.classes, draw)
        keys = {"part": part, "each": each, "draw": draw, **settings}
        if part == "scratch":
            # The settings are those that do best, in the first draw, on further labels.
            tried = rivals.SIGNAL_SETTINGS[: 1 if args.quick else None]
            best = min(
                tried, key=lambda s: self.get("convnet", each, 0, **s)["validation"]
            )
            return self.get("convnet", each, draw, **best)
        return self.results.get(
            lambda **_: getattr(self, part)(rows, **settings), **keys
        )

    @functools.cached_property
    def coder(self) -> ks.models.Coder:
        coder = ks.models.PatchCoder(rank=1, seed=0)
        coder.fit(self.x, verbose=0)
        return coder

    def ours(self, rows: np.ndarray, unlabelled: bool = True) -> dict:
        pool = self.x if unlabelled else None
        net = ks.transfer.fit_classifier(
            self.coder, self.x[rows], self.y[rows], pool, verbose=0
        )
        wrong = net.probabilities(self.test[0]).argmax(axis=1) != self.test[1]
        return {"error": 100 * float(wrong.mean()), **net.report}

    def alone(self, rows: np.ndarray) -> dict:
        return self.ours(rows, unlabelled=False)

    @functools.cached_property
    def rocket(self) -> Any:
        """MiniRocket's features, with its thresholds set on all training rows."""
        rocket = MiniRocket(random_state=0).fit(self.x.swapaxes(1, 2))
        features = lambda x: rocket.transform(x.swapaxes(1, 2))  # noqa: E731
        return features, features(self.test[0])

    def minirocket(self, rows: np.ndarray) -> dict:
        # The head of aeon's `MiniRocketClassifier`.
        ridge = RidgeClassifierCV(np.logspace(-3, 3, 10))
        head = make_pipeline(StandardScaler(with_mean=False), ridge)
        head.fit(self.rocket[0](self.x[rows]), self.y[rows])
        return {"error": 100 * (1 - head.score(self.rocket[1], self.test[1]))}

    def convnet(self, rows: np.ndarray, **settings: Any) -> dict:
        steps = 2 if args.quick else 300
        net = rivals.signal_convnet(self.x[rows], self.y[rows], steps, **settings)
        others = np.random.default_rng(0).permutation(
            np.setdiff1d(range(len(self.y)), rows)
        )[:500]
        validation = timing.error(net, self.x[others], self.y[others])
        return {"error": timing.error(net, *self.test), "validation": validation}


def speeds(rows: int, steps: int, channels: int) -> list[str]:
    """Return the rows a second of both encoders on random walks, and their ratio."""
    x = (
        np.random.default_rng(0)
        .normal(size=(rows, steps, channels))
        .cumsum(1, "float32")
    )
    by_channel = np.ascontiguousarray(x.swapaxes(1, 2))
    coder, rocket = ks.models.PatchCoder(rank=1), MiniRocket(n_jobs=-1).fit(by_channel)
    coder.fit(x, verbose=0)
    jobs = {"ours": (coder.encode, x), "rocket": (rocket.transform, by_channel)}
    clocks = {
        k: functools.partial(timing.seconds, functools.partial(*job))
        for k, job in jobs.items()
    }
    ours, theirs = (times[0] for times in timing.medians(clocks, 3).values())
    rates = [f"{rows / seconds:,.0f}" for seconds in (ours, theirs)]
    return [f"{steps:,} x {channels}", *rates, f"{theirs / ours:.1f}"]


if args.speed:
    header = ["Steps x channels", "Ours, rows/s", "MiniRocket, rows/s", "Ratio"]
    timing.print_table(header, [speeds(*shape) for shape in TIMED])
else:
    errors = {}
    for name, counts, *splits in data_sets():
        study = Study(name, *splits)
        for each in counts:
            errors[name, each] = [
                [study.get(part, each, draw)["error"] for draw in range(args.draws)]
                for part in args.parts
            ]
    for half, names in HALVES.items():
        errors[f"{half} half", 5] = np.mean([errors[name, 5] for name in names], axis=0)
    table = (
        [*key, *(timing.spread(runs, 1) for runs in row)] for key, row in errors.items()
    )
    timing.print_table(["Test error, %", "Labels a class", *args.parts], table)
