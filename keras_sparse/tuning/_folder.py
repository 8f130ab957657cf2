"""Keeps a search's finished trials and its best weights, safe from a kill."""

import contextlib
import json
import os
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import keras
import numpy as np

from keras_sparse.models import Coder
from keras_sparse.tuning import _format_1, _trial

FORMAT_VERSION = 2
RECORD, LOCK = "keras_sparse_search.json", "keras_sparse_search.lock"
# No file with any other name is ever removed or, but for the lock, written.
OWN_FILES = re.compile(r"keras_sparse_(search\.json|best_\d+\.npz)(\.part)?")
TOPICS = ("data", "template", "space", "hypermodel", "options")
REMEDY = "Give another `directory`, or `overwrite=True` to start again."


@contextlib.contextmanager
def _whole(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that appears complete, or not at all."""
    part = path.with_name(f"{path.name}.part")
    with part.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    part.replace(path)


class Folder:
    """The folder of one search.

    Args:
        path: Where it is.
        overwrite: Whether to pass over a search that is already there.

    Attributes:
        settings: Everything that the trials' results depend on, by topic.
        chosen: The names of the settings that were not left at their defaults.
        trials: The finished trials.
        filters_unit: What the stored classifier's filters are to be multiplied by.
    """

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self.filters_unit = path, 1.0
        self.settings: dict[str, Any] = {}
        self.chosen: set[str] = set()
        self.trials: list[_trial.Trial] = []
        if (path / RECORD).exists() and not overwrite:
            self._read()

    def refusal(self, problem: str) -> ValueError:
        """Return the error for a search that cannot be resumed."""
        return ValueError(f"The search in {self.path} {problem}. {REMEDY}")

    def _read(self) -> None:
        try:
            record = json.loads((self.path / RECORD).read_bytes())
            if (version := record["format_version"]) == 1:
                record = _format_1.migrated(record)
            if version in (1, FORMAT_VERSION):
                self.settings = {topic: record["settings"][topic] for topic in TOPICS}
                self.chosen = set(record["chosen"])
                self.filters_unit = record["filters_unit"]
                self.trials = [_trial.Trial(**trial) for trial in record["trials"]]
                return
        except (KeyError, TypeError, ValueError):
            raise self.refusal("is damaged") from None
        raise self.refusal(f"has format {version}, not {FORMAT_VERSION}")

    def _weights(self) -> Path:
        return self.path / f"keras_sparse_best_{_trial.best(self.trials)}.npz"

    def commit(self) -> None:
        """Record the trials, and only then drop all weights but those of the best."""
        record = {
            "format_version": FORMAT_VERSION,
            "settings": self.settings,
            "chosen": sorted(self.chosen),
            "filters_unit": self.filters_unit,
            "trials": [trial._asdict() for trial in self.trials],
        }
        with _whole(self.path / RECORD) as file:
            file.write(json.dumps(record, indent=1).encode())
        kept = (RECORD, self._weights().name)
        for path in list(self.path.iterdir()):
            if OWN_FILES.fullmatch(path.name) and path.name not in kept:
                path.unlink()

    def save(self, coder: Coder, model: keras.Model) -> None:
        """Store the weights of the best coder and, if it has one, its classifier."""
        arrays: dict[str, Any] = {"build": json.dumps(coder.get_build_config())}
        arrays |= {f"coder_{i}": w for i, w in enumerate(coder.get_weights())}
        if model is not coder:
            arrays |= {f"model_{i}": w for i, w in enumerate(model.get_weights())}
        with _whole(self._weights()) as file:
            np.savez(file, **arrays)
        self.filters_unit = 1.0

    def load(self, coder: Coder) -> list[np.ndarray]:
        """Restore an unbuilt coder, and return its classifier's weights."""
        if not (path := self._weights()).exists():
            raise ValueError(f"The best trial's weights, {path}, are gone. {REMEDY}")
        with np.load(path) as arrays:
            coder.build_from_config(json.loads(arrays["build"].item()))
            coder.set_weights([arrays[n] for n in arrays if n.startswith("coder_")])
            return [arrays[name] for name in arrays if name.startswith("model_")]


@contextlib.contextmanager
def held(directory: Any, overwrite: bool) -> Iterator[Folder | None]:
    """Yield the folder at `directory`, if any, and keep other searches out of it."""
    if directory is None:
        yield None
        return
    path = Path(directory).expanduser()
    path.mkdir(parents=True, exist_ok=True)
    # SQLite takes the system's own lock, on any system, and that ends with the process.
    with contextlib.ExitStack() as stack:
        try:
            lock = sqlite3.connect(path / LOCK, timeout=0.2)
            stack.callback(lock.close)
            lock.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            # A folder that is read-only, or on a disk without locks, still opens.
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise ValueError(
                    f"Another search is running in {path}. Wait for it to end, or "
                    "give another `directory`."
                ) from None
        yield Folder(path, overwrite)
