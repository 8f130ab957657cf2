"""Learn sparse features from unlabelled data, and move them into classifiers."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from keras_sparse import (
    callbacks,
    datasets,
    layers,
    metrics,
    models,
    plots,
    pruning,
    regularizers,
    rules,
    transfer,
)

if TYPE_CHECKING:
    from keras_sparse import tuning

__all__ = [
    "callbacks",
    "datasets",
    "layers",
    "metrics",
    "models",
    "plots",
    "pruning",
    "regularizers",
    "rules",
    "transfer",
    "tuning",
]


def __getattr__(name: str) -> ModuleType:
    # KerasTuner is slow to import, and most programs never need it.
    if name == "tuning":
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
