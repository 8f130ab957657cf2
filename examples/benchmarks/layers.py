"""Both layers, with their defaults, in place of the ReLUs of an MLP and a convnet."""

import functools
import itertools

import keras
import numpy as np
import timing
from keras import layers

import keras_sparse as ks

parser = timing.parser(__doc__)
parser.add_argument("--cifar", help="a folder of CIFAR-10's train and test images")
parser.add_argument("--rows", type=int, default=8000, help="to train on")
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--runs", type=int, default=3)
args = parser.parse_args()

LOGISTIC, ENCODER = "SparsifyingLogistic", "SparseTargetEncoder"
NETS = ("MLP", "Conv", "Conv + dense")
COLUMNS = {"test": "Accuracy", "training": "With `training=True`", "active": "Active"}
HELD_OUT = 2000
RATES = (1e-3, 3e-4, 3e-3)
if args.quick:
    args.rows, args.epochs, args.runs, HELD_OUT, RATES = 64, 1, 1, 64, RATES[:1]
    NETS = NETS[-1:]


def hidden(net: str, kind: str) -> list[keras.Layer]:
    """Return the layers up to the code. The encoder stands in only for dense ones."""
    rectifier = ks.layers.SparsifyingLogistic if kind == LOGISTIC else layers.ReLU
    found = [] if net == "MLP" else [layers.Conv2D(16, 5, strides=2), rectifier()]
    if net == "Conv":
        return found
    if kind == ENCODER:
        return [*found, layers.Flatten(), ks.layers.SparseTargetEncoder(128)]
    return [*found, layers.Flatten(), layers.Dense(128), rectifier()]


def run(data: str, net: str, kind: str, rate: float, seed: int) -> dict:
    """Train one net; return its accuracies and its code's activity, in percent."""
    train, validation, (x, y) = splits[data]
    keras.utils.set_random_seed(seed)
    code = keras.Sequential([keras.Input(x.shape[1:]), *hidden(net, kind)])
    model = keras.Sequential([code, layers.Flatten(), layers.Dense(10, "softmax")])
    optimizer = keras.optimizers.Adam(rate)
    model.compile(optimizer, "sparse_categorical_crossentropy")
    model.fit(*train, epochs=args.epochs, verbose=0)

    def accuracy(x: np.ndarray, y: np.ndarray, training: bool = False) -> float:
        parts = [model(part, training=training) for part in np.array_split(x, 4)]
        guesses = keras.ops.convert_to_numpy(keras.ops.concatenate(parts)).argmax(1)
        return 100 * float(np.mean(guesses == y))

    codes = keras.ops.convert_to_numpy(code(x[:HELD_OUT]))
    return {
        "validation": accuracy(*validation),
        "test": accuracy(x, y),
        "active": 100 * float(np.mean(codes > codes.max() / 10)),
        # Last, since it moves the logistic's state.
        "training": accuracy(x, y, training=True),
    }


def split(data: ks.datasets.Data) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the training, validation and test rows."""
    order = np.random.default_rng(0).permutation(len(data.x_train))
    parts = order[: args.rows], order[-HELD_OUT:]
    tested = slice(HELD_OUT if args.quick else None)
    test = data.x_test[tested], data.y_test[tested]
    return [*((data.x_train[i], data.y_train[i]) for i in parts), test]


splits = {"MNIST": split(timing.digits(args))}
if args.cifar and not args.quick:
    splits["CIFAR-10"] = split(ks.datasets.load(args.cifar))
results = timing.Results(
    args, "layers", cifar=args.cifar, rows=args.rows, epochs=args.epochs
)
table = []
for data, net, kind in itertools.product(splits, NETS, ("ReLU", LOGISTIC, ENCODER)):
    if (net, kind) == ("Conv", ENCODER):
        continue
    job = functools.partial(results.get, run, data=data, net=net, kind=kind)
    rate = max(RATES, key=lambda rate: job(rate=rate, seed=0)["validation"])
    runs = [job(rate=rate, seed=seed) for seed in range(args.runs)]
    figures = (timing.spread([r[key] for r in runs], 1) for key in COLUMNS)
    table.append([data, net, kind, rate, *figures])
timing.print_table(["Data", "Net", "Layer", "Rate", *COLUMNS.values()], table)
