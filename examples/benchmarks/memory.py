"""The peak memory that `fit`, `encode` and `prune` add, in MB. It needs Linux.

Pages of a mapped file are left out, since the system drops them at will, and so is the
array that `encode` returns.
"""

import ctypes
import re
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import timing

import keras_sparse as ks


def megabytes() -> float:
    return (
        int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])
        / 1e3
    )


def added_by(job: Callable[[Any], Any], x: Any) -> int:
    # Memory that an earlier job freed would otherwise hide this one's.
    ctypes.CDLL(None).malloc_trim(0)
    seen, done = [megabytes()], threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            seen.append(megabytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    output = job(x)
    seen.append(megabytes())
    done.set()
    watcher.join()
    return round(max(seen) - seen[0] - getattr(output, "nbytes", 0) / 1024e3)


def main() -> None:
    args = timing.parser(__doc__).parse_args()
    counts = (1280, 2560) if args.quick else (60_000, 600_000)
    digits = timing.digits(args).x_train.reshape(-1, 784)[: counts[0]]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.npy"
        np.save(path, np.resize(digits, (counts[1], 784)))
        batches = tf.data.Dataset.from_tensor_slices(digits).batch(128)
        sources = {
            "array": lambda count: np.array(np.load(path, "r")[:count]),
            "memory map": lambda count: np.load(path, "r")[:count],
            "tf.data": lambda count: batches.repeat(count // counts[0]),
        }
        coder = ks.models.EnergyBasedCoder(196, seed=0)
        jobs = {
            "fit": lambda x: coder.fit(x, batch_size=128, verbose=0),
            "encode": coder.encode,
            "prune": lambda x: ks.pruning.prune(coder, x),
        }
        rows = []
        for source, make in sources.items():
            inputs = [make(count) for count in counts]
            for name, job in jobs.items():
                job(inputs[0])
                rows.append([name, source, *(added_by(job, x) for x in inputs)])
    sizes = (f"{count:,} rows ({count * 784 * 4 / 1e6:,.0f} MB)" for count in counts)
    timing.print_table(["Call", "Input", *sizes], sorted(rows))


if __name__ == "__main__":
    main()
