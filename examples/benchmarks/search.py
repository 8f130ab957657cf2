"""The default search beside the paper's grid: a denoising SAA on MNIST-basic."""

import numpy as np
import timing

import keras_sparse as ks

parser = timing.parser(__doc__)
parser.add_argument("--units", type=int, default=784)
parser.add_argument("--seeds", type=int, default=3, help="of the default search")
args = parser.parse_args()

sizes, budget = (10_000, 2000, 50_000), {}
if args.quick:
    sizes, budget, args.seeds = (200, 100, 100), {"max_trials": 1, "epochs": 1}, 0
data = ks.datasets.mnist_variant("basic", timing.digits(args), sizes=sizes)
for method, seed in [("grid", 0), *(("bayesian", seed) for seed in range(args.seeds))]:
    found = ks.tuning.search(
        ks.models.SparseAutoAssociator(args.units, corruption=0.2),
        data.x_train,
        data.y_train,
        validation_data=(data.x_val, data.y_val),
        method=method,
        seed=seed,
        directory=args.output / f"{method}_{args.units}_{seed}{'_quick' * args.quick}",
        verbose=0,
        **budget,
    )
    noise = np.sqrt(found.score * (1 - found.score) / len(data.x_val))
    print(
        f"{method}, seed {seed}: validation error {found.score:.2%} (standard error "
        f"{noise:.2%}), {len(found.trials)} trials",
        flush=True,
    )
