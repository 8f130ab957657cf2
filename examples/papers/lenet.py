"""LeNet 50-50-200-10 on MNIST, its first layer random or learned from 5x5 patches."""

import functools
import itertools

import experiment
import keras
import numpy as np
import scipy.stats

import keras_sparse as ks

BATCH_SIZE = 128
LEARNING_RATE = 3e-3
FROZEN_EPOCHS = 2
# Chosen with --validate. Ending on undistorted digits matters most.
RECIPES = {
    "plain": {"distorted_epochs": 0, "plain_epochs": 15, "dropout": 0.3},
    "distorted": {"distorted_epochs": 35, "plain_epochs": 2, "dropout": 0.15},
}
PUBLISHED = {
    ("plain", "random"): 0.70,
    ("plain", "pretrained"): 0.60,
    ("distorted", "random"): 0.49,
    ("distorted", "pretrained"): 0.39,
}


def train(
    model: keras.Model,
    x: np.ndarray,
    y: np.ndarray,
    epochs: int,
    rate: float,
    callbacks: list,
) -> None:
    """Train with AdamW, a short warm-up and a cosine decay."""
    steps = epochs * -(-len(x) // BATCH_SIZE)
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 20, warmup_target=rate, warmup_steps=steps // 20
    )
    model.compile(
        keras.optimizers.AdamW(schedule, weight_decay=0.05),
        keras.losses.CategoricalCrossentropy(label_smoothing=0.1),
    )
    targets = keras.utils.to_categorical(y, 10)
    model.fit(x, targets, BATCH_SIZE, epochs, verbose=0, callbacks=callbacks)


def run(
    data: tuple[np.ndarray, ...],
    start: str,
    seed: int,
    distorted_epochs: int,
    plain_epochs: int,
    dropout: float,
    dtype: str,
) -> dict[str, float]:
    """Train one network and return its error on the held-out digits."""
    x, y, x_held_out, y_held_out = data
    keras.config.set_dtype_policy(dtype)
    keras.utils.set_random_seed(seed)
    net = ks.models.LeNet(x.shape[1:], 10, batch_normalization=True, dropout=dropout)
    callbacks = []
    if start == "pretrained":
        coder = ks.models.EnergyBasedCoder(50, seed=seed)
        patches = ks.datasets.sample_patches(x, 5, 2 * len(x), seed=seed)
        coder.fit(patches, epochs=3, verbose=0)
        ks.transfer.initialize(net, coder, x)
        callbacks = [ks.callbacks.FreezeLayers(["conv_1"], FROZEN_EPOCHS)]

    rate = LEARNING_RATE
    if distorted_epochs:
        distort = ks.layers.RandomElasticDistortion(34, 4)
        model = keras.Sequential([keras.Input(x.shape[1:]), distort, net])
        train(model, x, y, distorted_epochs, rate, callbacks)
        rate, callbacks = rate / 20, []
    train(net, x, y, plain_epochs, rate, callbacks)
    return {"error": experiment.error(net, x_held_out, y_held_out)}


def main() -> None:
    parser = experiment.parser(__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--starts", nargs="+", default=["random", "pretrained"])
    parser.add_argument("--dtype", default="mixed_bfloat16", help="a dtype policy")
    parser.add_argument("--recipes", nargs="+", default=list(RECIPES))
    parser.add_argument(
        "--validate",
        action="store_true",
        help="hold out the last 5,000 training digits, and leave the test set alone",
    )
    args = parser.parse_args()
    digits = ks.datasets.load("mnist_sample" if args.quick else args.mnist)
    x, y = digits.x_train, digits.y_train
    data = (x, y, digits.x_test, digits.y_test)
    if args.validate:
        data = (x[:-5000], y[:-5000], x[-5000:], y[-5000:])
    recipes = {name: RECIPES[name] for name in args.recipes}
    if args.quick:
        data = tuple(part[:256] for part in data)
        recipes = {"distorted": {**RECIPES["distorted"], "distorted_epochs": 1}}

    results = experiment.Results(args, "lenet", validate=args.validate)
    job, rows, errors = functools.partial(run, data), [], {}
    for recipe, start in itertools.product(recipes, args.starts):
        runs = [
            results.get(
                job, start=start, seed=seed, dtype=args.dtype, **recipes[recipe]
            )
            for seed in range(args.runs)
        ]
        values = errors[recipe, start] = [result["error"] for result in runs]
        each = ", ".join(f"{value:.2f}" for value in values)
        published = PUBLISHED[recipe, start]
        rows.append([recipe, start, experiment.spread(values), each, published])
    header = ["Digits", "Start", "Error, %", "Runs", "Published"]
    experiment.print_table(header, rows)
    if args.runs > 1 and len(args.starts) == 2:
        for recipe in recipes:
            pair = [errors[recipe, start] for start in args.starts]
            p = scipy.stats.ttest_ind(*pair, equal_var=False).pvalue
            print(f"Welch's test between the starts, {recipe}: p = {p:.2f}")


if __name__ == "__main__":
    main()
