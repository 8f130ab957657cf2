"""What the paper reproductions share: arguments, saved results and tables."""

import argparse
import itertools
import json
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np


def parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the arguments that every experiment takes."""
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--mnist", default="mnist", help="a TFDS name or an IDX folder")
    result.add_argument("--output", type=Path, default=Path("output"))
    result.add_argument(
        "--quick", action="store_true", help="only check that it runs, on the sample"
    )
    return result


class Results:
    """Runs each job once and keeps its result, so that a killed script resumes."""

    def __init__(self, args: argparse.Namespace, name: str, **context: Any) -> None:
        args.output.mkdir(parents=True, exist_ok=True)
        self.path = args.output / f"{name}.jsonl"
        # Results on other data are never reused.
        data = {key: vars(args).get(key) for key in ("mnist", "photographs", "quick")}
        self.context = data | context
        self.path.touch()

    def get(self, job: Callable[..., dict], **settings: Any) -> dict[str, Any]:
        """Return `job(**settings)` and its seconds, from the file if it is there."""
        key = json.dumps({**self.context, **settings}, sort_keys=True, default=str)
        for line in self.path.read_text().splitlines():
            if (saved := json.loads(line))["key"] == key:
                return saved["result"]
        keras.backend.clear_session()
        start = time.perf_counter()
        result = job(**settings)
        result["seconds"] = round(time.perf_counter() - start, 1)
        with self.path.open("a") as file:
            file.write(json.dumps({"key": key, "result": result}) + "\n")
        both = (settings | result).items()
        print({k: v for k, v in both if not isinstance(v, dict)}, flush=True)
        return result


def error(model: keras.Model, x: np.ndarray, y: np.ndarray) -> float:
    """Return the percentage of rows that `model` gets wrong."""
    return 100 * float(np.mean(model.predict(x, 1000, verbose=0).argmax(-1) != y))


def spread(values: Sequence[float], digits: int = 2) -> str:
    """Format the mean and the standard deviation of several runs."""
    deviation = np.std(values, ddof=1) if len(values) > 1 else 0
    return f"{np.mean(values):.{digits}f} ± {deviation:.{digits}f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table."""
    print()
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
