"""Train a classifier on a folder of images, of which few need a label.

Put the labelled images in one subfolder for each class, and the others beside those or
in a subfolder `unlabelled`. If there is a test split, its error is reported.
"""

import argparse
from pathlib import Path

import numpy as np

import keras_sparse as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", default="mnist_sample")
parser.add_argument("--size", type=int, help="the side to bring all images to")
parser.add_argument("--labels", type=int, help="keep this many, and hide the others")
parser.add_argument("--output", type=Path, default=Path("output"))
parser.add_argument("--quick", action="store_true", help="only check that it runs")
args = parser.parse_args()

data = ks.datasets.load(args.folder, size=args.size)
if data.y_train is None:
    parser.error("the folder needs a subfolder for each class, with a few images each")
x, names = data.x_train, np.array(data.class_names)
x, y = (v[: 100 if args.quick else None] for v in (x, names[data.y_train]))
images = x if data.x_unlabelled is None else np.concatenate([x, data.x_unlabelled])

coder = ks.models.PatchCoder(16) if args.quick else ks.models.PatchCoder()
coder.fit(images)
if args.labels:
    rows = ks.transfer.rows_to_label(coder, x, args.labels)
    x, y = x[rows], y[rows]
net = ks.transfer.fit_classifier(coder, x, y, unlabelled=images)

args.output.mkdir(parents=True, exist_ok=True)
net.save(args.output / "classifier.keras")
print(f"Saved classifier.keras in {args.output}")
if data.y_test is not None and len(data.y_test):
    guesses = net.predict_labels(data.x_test)
    error = np.mean(guesses != names[data.y_test])
    print(f"Error on {len(guesses):,} test images: {error:.2%}")
