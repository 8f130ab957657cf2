"""Keeps a search's finished trials and its best weights, safe from a kill."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import keras
import numpy as np

from keras_sparse.models import Coder
from keras_sparse.tuning._trial import Trial

FORMAT_VERSION = 1
RECORD = "keras_sparse_search.json"
# No file with any other name is ever written or removed.
OWN_FILES = re.compile(r"keras_sparse_(search\.json|best_\d+\.npz)(\.part)?")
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
        path: Where it is, or is to be made.
        fingerprint: Everything that the trials' results depend on, by topic.
        overwrite: Whether to discard a search that is already there.
    """

    def __init__(self, path: Any, fingerprint: dict[str, Any], overwrite: bool) -> None:
        self.path = Path(path).expanduser()
        self.fingerprint = json.loads(json.dumps(fingerprint, default=repr))
        self.trials: list[Trial] = []
        self.path.mkdir(parents=True, exist_ok=True)
        if (self.path / RECORD).exists() and not overwrite:
            self.trials = self._read()
        else:
            self.commit([], None)

    def _read(self) -> list[Trial]:
        try:
            record = json.loads((self.path / RECORD).read_bytes())
            if record["format_version"] != FORMAT_VERSION:
                problem = f"has format {record['format_version']}, not {FORMAT_VERSION}"
            elif changed := [
                topic
                for topic, value in self.fingerprint.items()
                if record["fingerprint"][topic] != value
            ]:
                problem = f"differs from this one in its {' and '.join(changed)}"
            else:
                return [Trial(**trial) for trial in record["trials"]]
        except (KeyError, TypeError, ValueError):
            problem = "is damaged"
        raise ValueError(f"The search in {self.path} {problem}. {REMEDY}")

    def _weights(self, number: int | None) -> Path:
        return self.path / f"keras_sparse_best_{number}.npz"

    def commit(self, trials: list[Trial], best: int | None) -> None:
        """Record the trials, and only then drop all weights but those of `best`."""
        record = {
            "format_version": FORMAT_VERSION,
            "fingerprint": self.fingerprint,
            "trials": [trial._asdict() for trial in trials],
        }
        with _whole(self.path / RECORD) as file:
            file.write(json.dumps(record, indent=1).encode())
        kept = (RECORD, self._weights(best).name)
        for path in list(self.path.iterdir()):
            if OWN_FILES.fullmatch(path.name) and path.name not in kept:
                path.unlink()

    def save(self, number: int, coder: Coder, model: keras.Model) -> None:
        """Store the weights of a trial's coder and, if it has one, its classifier."""
        arrays: dict[str, Any] = {"build": json.dumps(coder.get_build_config())}
        arrays |= {f"coder_{i}": w for i, w in enumerate(coder.get_weights())}
        if model is not coder:
            arrays |= {f"model_{i}": w for i, w in enumerate(model.get_weights())}
        with _whole(self._weights(number)) as file:
            np.savez(file, **arrays)

    def load(self, number: int, coder: Coder) -> list[np.ndarray]:
        """Restore an unbuilt coder, and return its classifier's weights."""
        if not (path := self._weights(number)).exists():
            raise ValueError(f"The best trial's weights, {path}, are gone. {REMEDY}")
        with np.load(path) as arrays:
            coder.build_from_config(json.loads(arrays["build"].item()))
            coder.set_weights([arrays[n] for n in arrays if n.startswith("coder_")])
            return [arrays[name] for name in arrays if name.startswith("model_")]
