"""Learn features from 3,000 unlabelled digits, then classify with 100 labels."""

import argparse
from pathlib import Path

import keras
import numpy as np

import keras_sparse as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path("output"))
parser.add_argument("--digits", type=int, default=3000, help="up to 10,000")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--quick", action="store_true", help="only check that it runs")
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)
keras.utils.set_random_seed(args.seed)

data = ks.datasets.load("mnist_sample")
order = np.random.default_rng(args.seed).permutation(len(data.y_train))
few = np.concatenate([order[data.y_train[order] == digit][:10] for digit in range(10)])
images = data.x_train[: 256 if args.quick else args.digits]

print(f"Learning patches from {len(images):,} digits, without their labels")
coder = ks.models.PatchCoder(16) if args.quick else ks.models.PatchCoder()
coder.fit(images)
atoms = coder.get_filters(decoder=True)[-128:]
ks.plots.filters(atoms, title="Patches").savefig(args.output / "patches.png")

print(f"\nFitting a classifier to {len(few)} labels")
x, y = data.x_train[few], data.y_train[few]
ks.transfer.fit_classifier(coder, x, y, images).save(args.output / "classifier.keras")
net = keras.models.load_model(args.output / "classifier.keras")

error = np.mean(net.predict(data.x_test, verbose=0).argmax(axis=1) != data.y_test)
print(f"\nError on {len(data.x_test):,} test digits, one run: {error:.2%}")
print(f"Saved patches.png and classifier.keras in {args.output}")
