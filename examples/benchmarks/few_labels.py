"""`PatchCoder` and `fit_classifier`, with no settings, beside their alternatives.

Labels are class-balanced draws from the training split, which is also the unlabelled
pool. Every part keeps its results, and so can be run on its own or resumed.
"""

import functools
import resource
from typing import Any

import images
import keras
import numpy as np
import rivals
import timing
from scipy.optimize import linear_sum_assignment

import keras_sparse as ks

PARTS = ["ours", "alone", "random", "scratch", "resnet", "hard", "chosen", "clusters"]
parser = images.parser(__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--labels", type=int, nargs="+", default=[100, 1000])
parser.add_argument("--rows", type=int, default=3000, help="for the last three parts")
args = parser.parse_args()
if args.quick:
    args.parts, args.labels, args.draws, args.rows = ["ours", "scratch"], [20], 1, 200


def calibration_error(chances: np.ndarray, y: np.ndarray, bins: int = 15) -> float:
    sure, right = chances.max(axis=1), chances.argmax(axis=1) == y
    places = np.minimum((sure * bins).astype(int), bins - 1)
    return 100 * float(np.abs(np.bincount(places, sure - right)).sum() / len(y))


def matched_accuracy(clusters: np.ndarray, y: np.ndarray) -> float:
    counts = np.histogram2d(clusters, y, np.arange(11))[0]
    return 100 * float(counts[linear_sum_assignment(-counts)].sum() / len(y))


class Study:
    """One data set. Each part is a method, which returns what it measured."""

    def __init__(self, name: str, data: Any) -> None:
        kept = slice(200 if args.quick else None)
        self.x, self.y = data.x_train[kept], data.y_train[kept]
        self.test = data.x_test[kept], data.y_test[kept]
        self.results = timing.Results(args, "few_labels", data=name)
        self.path = args.output / f"{name}{'_quick' * args.quick}_coder.keras"
        self.some = np.random.default_rng(0).permutation(len(self.y))[: args.rows]

    def get(self, part: str, **settings: Any) -> dict:
        job = getattr(self, part)
        context = {"part": part} | ({"rows": args.rows} if part in SETTINGS else {})
        return self.results.get(lambda **_: job(**settings), **context, **settings)

    def pretrain(self) -> dict:
        coder = ks.models.PatchCoder(16 if args.quick else 1024, seed=0)
        coder.fit(self.x, verbose=0)
        coder.save(self.path)
        return {}

    @functools.cached_property
    def coder(self) -> ks.models.Coder:
        self.get("pretrain")
        return keras.models.load_model(self.path)

    def drawn(self, labels: int, draw: int) -> np.ndarray:
        return images.drawn(self.y, labels, draw)

    def measure(
        self, coder: Any, rows: np.ndarray, pool: Any, tested: Any = None
    ) -> dict:
        x, y = (v if tested is None else v[tested] for v in self.test)
        net = ks.transfer.fit_classifier(
            coder, self.x[rows], self.y[rows], pool, verbose=0
        )
        chances = np.zeros((len(y), 10))
        chances[:, net.class_names] = net.predict(x, verbose=0)
        return {
            "error": 100 * float(np.mean(chances.argmax(axis=1) != y)),
            "calibration": calibration_error(chances, y),
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
            **net.report,
        }

    def ours(self, labels: int, draw: int) -> dict:
        return self.measure(self.coder, self.drawn(labels, draw), self.x)

    def alone(self, labels: int, draw: int) -> dict:
        return self.measure(self.coder, self.drawn(labels, draw), None)

    def random(self, labels: int, draw: int) -> dict:
        # Before its fit, a coder's atoms are patches drawn at random.
        coder = ks.models.PatchCoder(seed=0)
        coder.adapt(self.x)
        return self.measure(coder, self.drawn(labels, draw), self.x)

    def convnet(self, labels: int, draw: int, rate: float) -> dict:
        rows, steps = self.drawn(labels, draw), 2 if args.quick else 500 + labels
        views = self.get("ours", labels=labels, draw=0)["views"]
        net = rivals.convnet(self.x[rows], self.y[rows], views, steps, rate)
        others = np.setdiff1d(self.some, rows)
        validation = timing.error(net, self.x[others], self.y[others])
        return {"error": timing.error(net, *self.test), "validation": validation}

    def scratch(self, labels: int, draw: int) -> dict:
        """The rate is the one that does best, in the first draw, on further labels."""
        run = functools.partial(self.get, "convnet", labels=labels)
        rate = min(rivals.RATES, key=lambda r: run(draw=0, rate=r)["validation"])
        return run(draw=draw, rate=rate)

    @functools.cached_property
    def resnet_test(self) -> np.ndarray:
        return rivals.resnet_features(self.test[0])

    def resnet(self, labels: int, draw: int) -> dict:
        rows = self.drawn(labels, draw)
        head = rivals.linear_head(rivals.resnet_features(self.x[rows]), self.y[rows])
        return {"error": 100 * (1 - head.score(self.resnet_test, self.test[1]))}

    def hard(self, kind: str, unlabelled: bool, draw: int) -> dict:
        """Ten labels a class, where the unlabelled rows are unlike those."""
        random, rows, y = (
            np.random.default_rng(draw),
            self.drawn(100, draw),
            self.test[1],
        )
        if kind == "unequal":
            shares = random.permutation(np.geomspace(1, 0.1, 10))
            tested = random.random(len(y)) < shares[y]
        else:
            # Three classes have no label, and are a third of the pool.
            shares = random.permutation([1.0] * 3 + [6 / 7] * 7)
            rows, tested = rows[shares[self.y[rows]] < 1], shares[y] < 1
        chances = shares[self.y] / shares[self.y].sum()
        pool = self.x[random.choice(len(self.y), args.rows, False, chances)]
        tested = random.permutation(np.flatnonzero(tested))[:2000]
        return self.measure(self.coder, rows, pool if unlabelled else None, tested)

    def chosen(self, labels: int, choose: bool, draw: int) -> dict:
        """Rows from `rows_to_label`, or random ones. The head sees no others."""
        random = np.random.default_rng(draw)
        picks = random.choice(len(self.some), labels, False)
        if choose:
            picks = ks.transfer.rows_to_label(
                self.coder, self.x[self.some], labels, seed=draw
            )
        tested = random.permutation(len(self.test[1]))[:2000]
        return self.measure(self.coder, self.some[picks], None, tested)

    def clusters(self, sparse: bool, draw: int) -> dict:
        from sklearn.cluster import KMeans

        x, y = self.x[self.some], self.y[self.some]
        if sparse:
            found = ks.sklearn.SparseClusters(10, random_state=draw).fit_predict(x)
        else:
            found = KMeans(10, n_init=10, random_state=draw).fit_predict(
                x.reshape(len(x), -1)
            )
        return {"error": 100 - matched_accuracy(found, y)}


SETTINGS: dict[str, list[dict]] = {
    "hard": [
        {"kind": k, "unlabelled": u}
        for k in ("unequal", "foreign")
        for u in (False, True)
    ],
    "chosen": [{"labels": n, "choose": c} for n in (20, 100) for c in (False, True)],
    "clusters": [{"sparse": True}, {"sparse": False}],
}
table = []
for name, data in images.data_sets(args):
    study = Study(name, data)
    for part in args.parts:
        for settings in SETTINGS.get(part, [{"labels": n} for n in args.labels]):
            runs = [
                study.get(part, draw=draw, **settings) for draw in range(args.draws)
            ]
            columns = (
                [r.get(key, np.nan) for r in runs]
                for key in ("error", "calibration", "seconds")
            )
            table.append([name, part, settings, *map(timing.spread, columns)])
timing.print_table(["Data", "Part", "", "Error, %", "Calibration, %", "Seconds"], table)
