"""`DictionaryCoder` beside SPAMS: solving, learning, and LISTA beside FISTA.

Both get the same scaled rows and penalty, use all cores, and give sparse matrices. It
needs the `benchmark` extra.
"""

import functools
import time
from collections.abc import Callable, Iterator

import numpy as np
import spams
import timing
from matplotlib.figure import Figure
from sklearn.linear_model import orthogonal_mp

import keras_sparse as ks

SPAMS = {"numThreads": -1, "verbose": False}
# The rows of `x` that are held out, and the most atoms in a pursuit.
HELD_OUT, K = 10_000, 10

parser = timing.parser(__doc__)
parser.add_argument("--photographs", help="a folder to cut 8x8 patches from")
args = parser.parse_args()
rounds, held_out = (1, 100) if args.quick else (3, HELD_OUT)


def new_coder(units: int, steps: int = 3) -> ks.models.DictionaryCoder:
    return ks.models.DictionaryCoder(units, steps=steps, scaling=None, seed=0)


def objective(x: np.ndarray, atoms: np.ndarray, codes: object = None) -> float:
    if codes is None:
        codes = spams.lasso(x.T, D=np.asfortranarray(atoms.T), lambda1=1.0, **SPAMS).T
    return float(np.sum((x - codes @ atoms) ** 2) / 2 + abs(codes).sum()) / len(x)


def solving(coder: ks.models.DictionaryCoder, x: np.ndarray) -> Iterator[list]:
    atoms = np.asfortranarray(coder.get_filters(decoder=True).T)
    ours = functools.partial(coder.infer_codes, x, sparse=True)
    gap = objective(x, atoms.T, ours()) / objective(x, atoms.T) - 1
    expected = orthogonal_mp(atoms, x[:500].T, n_nonzero_coefs=K).T
    same = np.isclose(ours(k=K)[:500].toarray(), expected, atol=1e-2).all(axis=1).mean()
    for name, jobs, check in [
        (
            "Lasso",
            [ours, lambda: spams.lasso(x.T, D=atoms, lambda1=1.0, **SPAMS)],
            f"Objective off by {abs(gap):.0e}",
        ),
        (
            f"OMP, {K} atoms",
            [lambda: ours(k=K), lambda: spams.omp(x.T, atoms, K, 1e-9, numThreads=-1)],
            f"{same:.1%} as scikit-learn",
        ),
    ]:
        timed = {
            str(i): functools.partial(timing.seconds, j) for i, j in enumerate(jobs)
        }
        a, b = (len(x) / found[0] for found in timing.medians(timed, rounds).values())
        yield [name, f"{a:,.0f}", f"{b:,.0f}", f"{a / b:.1f}", check]


def learning(x: np.ndarray, tests: np.ndarray, units: int) -> Iterator[list]:
    coder = new_coder(units)
    coder.build(x.shape)
    blank = coder.get_weights()
    coder.fit(x, verbose=0)

    def ours(learn: Callable, size: int) -> np.ndarray:
        coder.set_weights(blank)
        learn(size)
        return coder.get_filters(decoder=True)

    def theirs(epochs: int) -> np.ndarray:
        options = {"iter": -(-epochs * len(x) // 512), "batchsize": 512, **SPAMS}
        return spams.trainDL(x.T, K=units, lambda1=1.0, **options).T

    adapt = functools.partial(ours, lambda size: coder.adapt(x, rounds=size))
    fit = functools.partial(ours, lambda size: coder.fit(x, epochs=size, verbose=0))
    for name, job, sizes in [
        ("`adapt(x, rounds={})`", adapt, (32, 96, 320)),
        ("`fit(x, epochs={})`, with the encoder", fit, (1, 3)),
        ("SPAMS, {} epochs", theirs, (1, 3, 10)),
    ]:
        for size in sizes[: 1 if args.quick else None]:
            seconds = []
            for _ in range(rounds if size != 10 else 1):
                start, atoms = time.perf_counter(), job(size)
                seconds.append(time.perf_counter() - start)
            yield [
                name.format(size),
                f"{np.median(seconds):.2f}",
                f"{objective(tests, atoms):.3f}",
            ]


def fista(x: np.ndarray, atoms: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the codes after each step of Beck and Teboulle's method, from zero."""
    size, t = np.linalg.norm(atoms, 2) ** -2, 1.0
    codes = ahead = np.zeros((len(x), len(atoms)), "float32")
    while True:
        moved = ahead + size * (x - ahead @ atoms) @ atoms.T
        new, later = moved - moved.clip(-size, size), (1 + (1 + 4 * t * t) ** 0.5) / 2
        codes, ahead, t = new, new + (t - 1) / later * (new - codes), later
        yield codes


def encoders(axes: object, x: np.ndarray, tests: np.ndarray, units: int) -> list[str]:
    """Plot the codes' errors, and return the steps of FISTA that each equals."""
    found, depths = [], (3,) if args.quick else (0, 1, 3, 7)
    for steps in depths:
        coder = new_coder(units, steps)
        coder.fit(x, epochs=rounds, verbose=0)
        best = coder.infer_codes(tests)
        found.append(np.sum((coder.encode(tests) - best) ** 2) / np.sum(best**2))
    guesses = zip(
        range(100), fista(tests, coder.get_filters(decoder=True)), strict=False
    )
    errors = np.array([np.sum((z - best) ** 2) / np.sum(best**2) for _, z in guesses])
    axes.plot(np.arange(100), errors, "--", label="FISTA")
    axes.plot(depths, found, "o-", label="LISTA")
    axes.set(xlabel="Steps after the first shrinking", xlim=(-1, 40), ylim=(0, 1))
    axes.legend()
    return [
        f"{s}: {e:.3f}, as {np.argmax(errors < e) - 1}"
        for s, e in zip(depths, found, strict=True)
    ]


sets = {"MNIST": (timing.digits(args).x_train, 196)}
if args.photographs:
    options = {"remove_mean": True, "color_mode": "grayscale"}
    sets["8x8 patches"] = (
        ks.datasets.sample_patches(args.photographs, 8, 110_000, **options),
        256,
    )
figure, tables = Figure((9, 3.4), layout="constrained"), ([], [], [])
for axes, (name, (rows, units)) in zip(
    figure.subplots(1, 2), sets.items(), strict=False
):
    rows, units = (rows[:300], 8 + K) if args.quick else (rows, units)
    rows = np.float32(rows - rows.mean(axis=0)).reshape(len(rows), -1)
    rows *= 10 / np.sqrt(rows.var(axis=0).sum())
    x, tests, coder = rows[:-held_out], rows[-held_out:], new_coder(units)
    coder.adapt(x)
    tables[0].extend([name, *row] for row in solving(coder, x))
    tables[1].extend([name, *row] for row in learning(x, tests, units))
    tables[2].append([name, "; ".join(encoders(axes, x, tests[:2000], units))])
    axes.set(
        title=f"{name}, {units} atoms", ylabel="Squared error of the codes, relative"
    )
timing.print_table(
    ["Data", "Solver", "Ours, rows/s", "SPAMS", "Ratio", "Check"], tables[0]
)
timing.print_table(["Data", "Who", "Seconds", "Held-out objective"], tables[1])
timing.print_table(["Data", "LISTA's steps: error, as FISTA's steps"], tables[2])
args.output.mkdir(parents=True, exist_ok=True)
figure.savefig(args.output / "lista.png", dpi=100)
