"""`SparseAutoencoder` beside SAELens and sparsify, on all-MiniLM-L6-v2's token vectors.

It needs `pip install sae-lens eai-sparsify`, here or for the `--python` that is given.
All train at batch 1,024 on the same rows. The rivals choose their rate on validation
rows, after a shorter run. Ours has no setting, and its times include compiling.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import timing

import keras_sparse as ks

BATCH_SIZE, RATES, TUNING_STEPS = 1024, (3e-3, 6e-3, 1.2e-2), 50
# Units, k and epochs.
SIZES, RULES = [(2048, 16, 2), (8192, 64, 1)], ["TopK", "BatchTopK"]

parser = timing.parser(__doc__)
parser.add_argument("--python", default=sys.executable, help="that has the rivals")
parser.add_argument("--memory", action="store_true", help="train 65,536 units instead")
args = parser.parse_args()
results = timing.Results(args, "sae")


def rival(task: str, **settings: Any) -> dict:
    script, settings["folder"] = (
        Path(__file__).with_name("sae_rivals.py"),
        str(args.output),
    )
    printed = subprocess.check_output([args.python, script, task, json.dumps(settings)])
    return json.loads(printed.splitlines()[-1])


def rows(name: str) -> np.ndarray:
    if args.quick:
        return np.random.default_rng(0).normal(size=(2048, 8))
    return np.load(args.output / f"{name}.npy", mmap_mode="r")


def ours(rule: str, units: int, k: int, epochs: int, share: float = 1.0) -> dict:
    """Fit on a `share` of the rows that the rivals see, and time that."""
    x, coder = (
        rows("train"),
        ks.models.SparseAutoencoder(units, getattr(ks.rules, rule)(k), seed=0),
    )
    steps = max(1, round(share * len(x)) // BATCH_SIZE)
    start = time.perf_counter()
    coder.fit(x, None, BATCH_SIZE, epochs, 0, steps_per_epoch=steps)
    seconds = time.perf_counter() - start
    logs = coder.evaluate(rows("test"), verbose=0, return_dict=True)
    return {
        "training": seconds,
        "unexplained": logs["unexplained_variance"],
        "dead": logs["dead_units"],
        "active": logs["active_fraction"] * units,
    }


def theirs(library: str, rule: str, units: int, k: int, steps: int) -> dict:
    """The rate is chosen once for each library and size, with TopK."""
    own = {"task": "train", "library": library, "units": units, "k": k}
    trial = own | {"rule": "TopK", "steps": TUNING_STEPS, "on": "validation"}
    rate = min(RATES, key=lambda r: results.get(rival, **trial, rate=r)["unexplained"])
    return results.get(rival, **own, rule=rule, steps=steps, on="test", rate=rate)


def memory() -> None:
    """Print the peak after a fit of 65,536 units on 768 inputs, and after each use."""
    x = (
        np.random.default_rng(0)
        .standard_normal((20_480, 768), "float32")
        .astype("float16")
    )
    coder = ks.models.SparseAutoencoder(65_536)
    jobs = {
        "fit": lambda: coder.fit(x, batch_size=BATCH_SIZE, verbose=0),
        "encode(sparse=True)": lambda: coder.encode(x, sparse=True),
        "top_rows": lambda: coder.top_rows(x),
        "report": lambda: ks.plots.report(coder, x, args.output / "wide.html"),
    }
    for name, job in jobs.items():
        seconds, peak = timing.seconds(job), resource.getrusage(resource.RUSAGE_SELF)
        print(
            f"{name}: {seconds:.0f} s, {peak.ru_maxrss / 2**20:.1f} GB so far",
            flush=True,
        )


def compare() -> None:
    if not (args.output / "train.npy").exists():
        rival("vectors", training=300_000, held_out=20_000)
    table = []
    for (units, k, epochs), rule in ((size, rule) for size in SIZES for rule in RULES):
        case = {"rule": rule, "units": units, "k": k}
        steps = len(rows("train")) // BATCH_SIZE * epochs
        runs = {"Ours": results.get(ours, **case, epochs=epochs)}
        for library in ["SAELens", "sparsify"][: 1 + (rule == "TopK")]:
            runs[library] = theirs(library, **case, steps=steps)
        runs["Ours, on half"] = results.get(ours, **case, epochs=epochs, share=0.5)
        for name, run in runs.items():
            speed = steps * BATCH_SIZE / run["training"] / (1 + name.endswith("half"))
            table.append(
                [
                    f"{units:,}, {rule}({k})",
                    name,
                    f"{run['unexplained']:.4f}",
                    f"{run['active']:.1f}",
                    f"{run['dead'] / units:.1%}",
                    f"{run['training']:.0f}",
                    f"{speed:,.0f}",
                ]
            )
    header = [
        "Units and rule",
        "",
        "Unexplained",
        "Active",
        "Dead",
        "Seconds",
        "Rows/s",
    ]
    timing.print_table(header, table)


if args.quick:
    print(ours("BatchTopK", 16, 2, 1))
else:
    (memory if args.memory else compare)()
