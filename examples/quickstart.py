"""Learn features from 10,000 unlabelled digits, then classify with 100 labels."""

import argparse
from pathlib import Path

import keras
import numpy as np

import keras_sparse as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path("output"))
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--quick", action="store_true", help="only check that it runs")
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)
keras.utils.set_random_seed(args.seed)

data = ks.datasets.load("mnist_sample")
order = np.random.default_rng(args.seed).permutation(len(data.y_train))
few = np.concatenate([order[data.y_train[order] == digit][:10] for digit in range(10)])


def new_stack() -> ks.models.Stack:
    stages = [ks.models.ConvAutoAssociator((32, 128)), ks.models.PrototypeCoder(1024)]
    return ks.models.Stack(stages)


def error(net: keras.Model) -> float:
    return 1 - net.evaluate(data.x_test, data.y_test, 500, verbose=0)[1]


print(f"Pretraining on {len(data.x_train):,} digits, without their labels")
stack = new_stack()
stack.fit(data.x_train[: 256 if args.quick else None], epochs=1 if args.quick else 6)
ks.plots.filters(stack.coders[0], decoder=True).savefig(args.output / "strokes.png")

print(f"\nTraining the same network twice, on {len(few)} labels")
untrained = new_stack()
untrained.adapt(data.x_train)
nets = {
    # Random filters have nothing to keep, so they get to learn faster.
    "from scratch": ks.transfer.classifier(untrained, 10, encoder_rate=0.3),
    "pretrained": ks.transfer.classifier(stack, 10),
}
for net in nets.values():
    net.fit(
        data.x_train[few], data.y_train[few], 25, 1 if args.quick else 60, verbose=0
    )
nets["pretrained"].save(args.output / "classifier.keras")
nets["saved and loaded"] = keras.models.load_model(args.output / "classifier.keras")

print(f"Error on {len(data.x_test):,} test digits, one run")
for start, net in nets.items():
    print(f"  {start:<20}{error(net):.2%}")
print(f"Saved strokes.png and classifier.keras in {args.output}")
