"""Runs every Python block of the README and docs, and every example in a quick mode.

Arguments choose scripts by a part of their path. Only then do the benchmarks run.
A block that imports keras_sparse begins a program. Any other continues the last one.
"""

import contextlib
import multiprocessing
import os
import re
import runpy
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
# Each example's command lines, before `--quick`. The others need no arguments.
ARGUMENTS = {
    "auto_associator.py": [
        "--photographs {photos} --variants bg-img --runs 1 --trials 1"
    ],
    "deep.py": ["dense --runs 1", "convolutional --runs 1"],
    "energy_based.py": ["gabors --photographs {photos} --runs 1", "digits --runs 1"],
    "lenet.py": ["--runs 1 --starts pretrained --dtype float32"],
    "restoration.py": ["--photographs {photos}"],
    "defaults.py": ["--photographs {photos}"],
}
# A job is forked from a process that has imported these, which saves it seconds.
multiprocessing.set_forkserver_preload(["keras", "tensorflow", "matplotlib.figure"])


def programs(page: Path) -> list[str]:
    found: list[str] = []
    for block in re.findall(
        r"^```python\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S
    ):
        if "import keras_sparse" not in block:
            found[-1] += block
        else:
            found.append(block)
    return found


def commands(scratch: Path) -> list[list[str]]:
    jobs = []
    for script in sorted((ROOT / "examples").rglob("*.py")):
        if ".parse_args()" in script.read_text("utf-8"):
            for line in ARGUMENTS.get(script.name, [""]):
                words = [word.format(photos=scratch) for word in line.split()]
                jobs.append([str(script), *words, "--quick"])
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        for index, program in enumerate(programs(page)):
            script = scratch / f"{page.stem}_page_{index}.py"
            script.write_text(program, "utf-8")
            jobs.append([str(script)])
    if wanted := sys.argv[1:]:
        return [job for job in jobs if any(part in job[0] for part in wanted)]
    return [job for job in jobs if Path(job[0]).parent.name != "benchmarks"]


def run(command: list[str], folder: str) -> None:
    os.chdir(folder)
    sys.argv, sys.path[0] = command, str(Path(command[0]).parent)
    with Path("printed").open("w") as output, contextlib.redirect_stdout(output):
        runpy.run_path(command[0], run_name="__main__")


def succeeds(command: list[str]) -> bool:
    sets_backend = 'environ["KERAS_BACKEND"]' in Path(command[0]).read_text("utf-8")
    context = multiprocessing.get_context("spawn" if sets_backend else "forkserver")
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        process = context.Process(target=run, args=(command, folder))
        process.start()
        process.join()
    seconds, verdict = time.perf_counter() - start, " FAILED" * bool(process.exitcode)
    print(f"{Path(command[0]).name}: {seconds:.0f} s{verdict}", flush=True)
    return not process.exitcode


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        for index in range(2):
            blots = np.random.default_rng(index).integers(256, size=(20, 20, 3))
            photo = Image.fromarray(blots.astype("uint8")).resize((160, 160))
            photo.save(Path(scratch) / f"{index}.jpg")
        sys.exit(not all(list(pool.map(succeeds, commands(Path(scratch))))))


if __name__ == "__main__":
    main()
