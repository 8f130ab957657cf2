"""Fine-tuning with 300 labels: a stack at each `encoder_rate`, and a started LeNet.

Every run of a draw sees the same labels, for the same number of steps.
"""

import functools
from typing import Any

import images
import keras
import numpy as np
import timing

import keras_sparse as ks

FILTERS, RATES = (32, 128), [None, 0.003, 0.3, 1.0]
args = images.parser(__doc__).parse_args()
ROWS, TESTED, LABELS, EPOCHS = (
    (200, 100, 20, 1) if args.quick else (20_000, 2700, 300, 25)
)
if args.quick:
    args.draws, RATES = 1, [None]


def some(x: np.ndarray, y: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return random rows, halved if they have 64 pixels."""
    rows, step = (
        np.random.default_rng(0).permutation(len(y))[:count],
        x.shape[1] // 64 + 1,
    )
    return np.asarray(keras.ops.average_pool(x[rows], step, step)), y[rows]


class Study:
    """One data set, and one pretraining on it."""

    def __init__(self, data: Any) -> None:
        self.x, self.y = some(data.x_train, data.y_train, ROWS)
        self.test = some(data.x_test, data.y_test, TESTED)

    @functools.cached_property
    def stack(self) -> ks.models.Stack:
        stages = [ks.models.ConvAutoAssociator(FILTERS), ks.models.PrototypeCoder(1024)]
        stack = ks.models.Stack(stages, seed=0)
        stack.fit(self.x, epochs=2, verbose=0)
        return stack

    def run(self, start: str, rate: float | None, draw: int) -> dict:
        rows = images.drawn(self.y, LABELS, draw)
        keras.utils.set_random_seed(draw)
        if start == "Stack":
            net = ks.transfer.classifier(self.stack, 10, encoder_rate=rate)
        else:
            net = ks.models.LeNet(self.x.shape[1:], 10, FILTERS)
            if start == "LeNet, pretrained":
                ks.transfer.initialize(net, self.stack.coders[0], self.x[rows])
            elif start == "LeNet, standardised":
                scale = keras.layers.Normalization(None, self.x.mean(), self.x.var())
                net = keras.Sequential([keras.Input(self.x.shape[1:]), scale, net])
            net.compile("adam", "sparse_categorical_crossentropy")
        net.fit(self.x[rows], self.y[rows], 25, EPOCHS, verbose=0)
        return {"error": timing.error(net, *self.test)}


columns = {}
for name, data in images.data_sets(args):
    study, results = Study(data), timing.Results(args, "stack_labels", data=name)
    cases = [("Stack", rate) for rate in RATES]
    cases += [(f"LeNet, {s}", None) for s in ("plain", "standardised", "pretrained")]
    columns[name] = [
        timing.spread(
            [
                results.get(study.run, start=start, rate=rate, draw=draw)["error"]
                for draw in range(args.draws)
            ],
            1,
        )
        for start, rate in cases
    ]
names = [start + f", encoder_rate={rate}" * bool(rate) for start, rate in cases]
timing.print_table(
    ["Test error, %", *columns], zip(names, *columns.values(), strict=True)
)
