"""Runs every Python block of the README and docs, and every example in a quick mode.

A block that imports keras_sparse begins a program. Any other continues the last one.
"""

import re
import subprocess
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
        "--photographs {photos} --variants basic --runs 1 --trials 1"
    ],
    "deep.py": ["dense --runs 1", "convolutional --runs 1"],
    "energy_based.py": ["gabors --photographs {photos} --runs 1", "digits --runs 1"],
    "lenet.py": ["--runs 1"],
    "restoration.py": ["--photographs {photos}"],
    "defaults.py": ["--photographs {photos}"],
}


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


def commands(photos: Path) -> list[tuple[str, list]]:
    jobs = []
    for script in sorted((ROOT / "examples").rglob("*.py")):
        if ".parse_args()" in script.read_text("utf-8"):
            for line in ARGUMENTS.get(script.name, [""]):
                words = [word.format(photos=photos) for word in line.split()]
                jobs.append((script.name, [script, *words, "--quick"]))
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        jobs += [(page.name, ["-c", program]) for program in programs(page)]
    return [job for job in jobs if not sys.argv[1:] or job[0] in sys.argv[1:]]


def succeeds(job: tuple[str, list]) -> bool:
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [sys.executable, *job[1]], cwd=folder, capture_output=True, text=True
        )
    errors = f"\n{result.stderr[-3000:]}" if result.returncode else ""
    print(f"{job[0]}: {time.perf_counter() - start:.0f} s{errors}", flush=True)
    return not result.returncode


with tempfile.TemporaryDirectory() as photos, ThreadPoolExecutor(2) as pool:
    for index in range(2):
        blots = np.random.default_rng(index).integers(256, size=(20, 20, 3), dtype="u1")
        Image.fromarray(blots).resize((160, 160)).save(Path(photos) / f"{index}.jpg")
    sys.exit(not all(list(pool.map(succeeds, commands(Path(photos))))))
