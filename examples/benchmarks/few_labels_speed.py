"""The time and the memory of `PatchCoder` and `fit_classifier`, and how they grow."""

import functools
import math
import resource

import images
import keras
import numpy as np
import timing

import keras_sparse as ks

args = images.parser(__doc__).parse_args()
UNITS, COPIES, SIDES = (8, 2, [32]) if args.quick else (1024, 10, [32, 256])


class Repeated(keras.utils.PyDataset):
    """A stream of several times some rows."""

    def __init__(self, x: np.ndarray) -> None:
        super().__init__()
        self.batches = np.array_split(x, -(-len(x) // 128)) * COPIES

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.batches[index]


def products(coder: ks.models.Coder) -> int:
    """Return the FLOPs of a row's matrix products: whitening, atoms and cells."""
    total, (*sides, _) = 0, coder.row_shape
    for bank in coder.encoder.get_layer("patches").banks:
        down, across = (
            np.floor_divide(sides, bank.shrink) - bank.size
        ) // bank.strides + 1
        weights = sum(
            math.prod(layer.kernel.shape) for layer in (bank.whiten, bank.atoms)
        )
        cells = bank.cells[0] * across * (down + bank.cells[1]) * bank.units
        total += 2 * (down * across * weights + cells)
    return total


def encoding(x: np.ndarray, side: int) -> list:
    x = np.asarray(keras.ops.image.resize(x[: 2**16 // side], (side, side)))
    coder = ks.models.PatchCoder(UNITS)
    coder.adapt(x)
    clock = functools.partial(timing.seconds, lambda: coder.encode(x))
    found = timing.medians({"seconds": clock, "limit": timing.peak_flops}, 3)
    speed = len(x) / found["seconds"][0]
    share = speed * products(coder) / found["limit"][0]
    return [side, f"{coder.count_params():,}", f"{speed:,.0f}", f"{share:.0%}"]


def whole(name: str, pool: object, x: np.ndarray, y: np.ndarray) -> list:
    coder = ks.models.PatchCoder(UNITS, seed=0)
    jobs = [
        lambda: coder.fit(pool, verbose=0),
        lambda: ks.transfer.fit_classifier(coder, x, y, pool, verbose=0),
    ]
    seconds = [f"{timing.seconds(job):.0f}" for job in jobs]
    return [
        name,
        *seconds,
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f}",
    ]


_, data = next(images.data_sets(args))
x, y = (part[: 200 if args.quick else None] for part in (data.x_train, data.y_train))
rows = images.drawn(y, 20 if args.quick else 100, 0)
pools = {f"{len(x):,} in an array": x, f"{COPIES * len(x):,} in a stream": Repeated(x)}
header = ["Unlabelled images", "Pretraining, s", "Head, s", "Peak so far, GB"]
timing.print_table(header, [whole(*pool, x[rows], y[rows]) for pool in pools.items()])
header = ["Pixels a side", "Weights", "Images/s", "Share of the matrix-product limit"]
timing.print_table(header, [encoding(x, side) for side in SIDES])
