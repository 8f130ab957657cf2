"""Learn filters without labels, start a LeNet with them, and classify digits."""

import argparse
from pathlib import Path

import keras

import keras_sparse as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path("output"))
parser.add_argument("--labels", type=int, default=2000)
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)
data = ks.datasets.load("mnist_sample")
x, y = data.x_train[: args.labels], data.y_train[: args.labels]

print("Pretraining on 100,000 unlabelled 5x5 patches")
coder = ks.models.EnergyBasedCoder(50, seed=0)
coder.fit(ks.datasets.sample_patches(data.x_train, 5, 100_000), epochs=3)
ks.plots.filters(coder).savefig(args.output / "filters.png")

errors = {}
for start in ("from scratch", "pretrained"):
    print(f"\nTraining a LeNet on {len(x):,} labels, {start}")
    keras.utils.set_random_seed(0)
    net = ks.models.LeNet(input_shape=(28, 28, 1), num_classes=10, dropout=0.3)
    callbacks = []
    if start == "pretrained":
        ks.transfer.initialize(net, coder, x)
        callbacks = [ks.callbacks.FreezeLayers("conv_1", epochs=2)]
    net.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    net.fit(x, y, epochs=args.epochs, callbacks=callbacks)
    errors[start] = 1 - net.evaluate(data.x_test, data.y_test, verbose=0)[1]

net.save(args.output / "lenet.keras")
loaded = keras.models.load_model(args.output / "lenet.keras")
errors["pretrained, loaded"] = (
    1 - loaded.evaluate(data.x_test, data.y_test, verbose=0)[1]
)

print(f"\nError on {len(data.x_test):,} test digits, one run each")
for start, error in errors.items():
    print(f"  {start:<20}{error:.2%}")
print(f"Saved filters.png and lenet.keras in {args.output}")
