"""Sparse features of wide vectors, from a `.npy` file that never has to fit in memory.

Without `--vectors`, it makes a file in which each row mixes a few hidden directions,
and reports how many of those the units find.
"""

import argparse
from pathlib import Path

import numpy as np
import scipy.sparse

import keras_sparse as ks

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--vectors", type=Path, help="a .npy file of shape (rows, width)")
parser.add_argument("--rows", type=int, default=50_000, help="of the made-up file")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--output", type=Path, default=Path("output"))
parser.add_argument("--quick", action="store_true", help="only check that it runs")
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)
if args.quick:
    args.rows, args.epochs = 256, 1


def make_up(path: Path, rows: int) -> np.ndarray:
    """Write rows that each add 8 of 2,048 directions, and return the directions."""
    random = np.random.default_rng(0)
    directions = random.standard_normal((2048, 768), "float32") / 768**0.5
    file = np.lib.format.open_memmap(path, "w+", "float16", (rows, 768))
    for block in np.array_split(file, 1 + rows // 1000):
        parts = directions[random.integers(2048, size=(len(block), 8))]
        block[:] = np.sum(parts * random.uniform(0.5, 1.5, (len(block), 8, 1)), axis=1)
    return directions


path = args.vectors or args.output / "made_up_vectors.npy"
hidden = None if args.vectors else make_up(path, args.rows)
x = np.load(path, mmap_mode="r")

coder = ks.models.SparseAutoAssociator(
    4096, ks.rules.TopK(32), activation="relu", sparsify="forward", seed=0
)
coder.fit(x, epochs=args.epochs, callbacks=[ks.callbacks.ReviveDeadUnits()], verbose=2)

codes = coder.encode(x, sparse=True)
top = coder.top_rows(x, 5)
scipy.sparse.save_npz(args.output / "codes.npz", codes)
np.save(args.output / "top_rows.npy", top)
print(f"Codes of shape {codes.shape}, with {codes.nnz / len(x):.1f} active units a row")
for unit in np.argsort(-codes.getnnz(axis=0))[:3]:
    print(f"Unit {unit} is strongest on rows {top[unit].tolist()}")
if hidden is not None:
    atoms = coder.get_filters(decoder=True)
    atoms, hidden = (v / np.linalg.norm(v, axis=1)[:, None] for v in (atoms, hidden))
    found = np.mean((hidden @ atoms.T).max(axis=1) > 0.9)
    print(f"{found:.0%} of the hidden directions have a unit within a cosine of 0.9")
print(f"Saved codes.npz and top_rows.npy in {args.output}")
