"""How well both coders do with no settings at all, on held-out rows of many kinds."""

import numpy as np
import sklearn.datasets
import timing

import keras_sparse as ks

SAA, EBC = ks.models.SparseAutoAssociator, ks.models.EnergyBasedCoder
MEASURES = ("unexplained_variance", "active_fraction", "dead_units")


def split(x: np.ndarray) -> list[np.ndarray]:
    """Hold out a random fifth of the rows."""
    return np.split(np.random.default_rng(0).permutation(x), [len(x) * 4 // 5])


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--photographs", required=True, help="a folder")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    data, patches = timing.digits(args), ks.datasets.sample_patches
    digits = [np.uint8(np.round(255 * x)) for x in (data.x_train, data.x_test)]
    grey = patches(
        args.photographs, 12, 60_000, remove_mean=True, color_mode="grayscale"
    )
    small = sklearn.datasets.load_digits().data
    table = sklearn.datasets.load_diabetes().data
    jobs = [
        ("MNIST, uint8", digits, EBC, 196, 3),
        ("MNIST, uint8", digits, SAA, 784, 5),
    ]
    for name, x, units, epochs in [
        ("5x5 patches of digits", patches(data.x_train, 5, 100_000), 50, 3),
        ("12x12 grey patches", grey, 200, 3),
        ("8x8 colour patches", patches(args.photographs, 8, 60_000), 128, 3),
        ("8x8 digits", small, 64, 10),
        ("8x8 digits x 255 + 1000", 255 * small + 1000, 64, 10),
        ("diabetes table, standardised", table / table.std(axis=0), 24, 40),
    ]:
        jobs += [(name, split(x), model, units, epochs) for model in (EBC, SAA)]

    if args.quick:
        jobs, args.runs = jobs[-1:], 1
    print("| Data | Coder | Epochs | Unexplained | In training | Active | Dead |")
    print("| --- " * 7 + "|")
    for name, (x, held_out), model, units, epochs in jobs:
        runs = []
        for seed in range(args.runs):
            coder = model(units, seed=seed)
            training = coder.fit(x, epochs=epochs, verbose=0).history[MEASURES[0]][-1]
            logs = coder.evaluate(held_out, verbose=0, return_dict=True)
            runs.append([training, *(logs[measure] for measure in MEASURES)])
        training, unexplained, active, dead = np.transpose(runs)
        print(
            f"| {name} | `{model.__name__}({units})` | {epochs} "
            f"| {unexplained.mean():.3f} ± {unexplained.std(ddof=args.runs > 1):.3f} "
            f"| {training.mean():.3f} | {active.mean():.1%} | {dead.max():.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
