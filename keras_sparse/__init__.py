"""Learn sparse features from unlabelled data, and move them into classifiers."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from keras_sparse import (
    callbacks,
    datasets,
    interop,
    layers,
    metrics,
    models,
    plots,
    pruning,
    regularizers,
    restore,
    rules,
    transfer,
)

if TYPE_CHECKING:
    from keras_sparse import sklearn, tuning

__all__ = [
    "callbacks",
    "datasets",
    "interop",
    "layers",
    "metrics",
    "models",
    "plots",
    "pruning",
    "regularizers",
    "restore",
    "rules",
    "sklearn",
    "transfer",
    "tuning",
]


def __getattr__(name: str) -> ModuleType:
    # scikit-learn and KerasTuner are slow to import, and most programs need neither.
    if name in ("sklearn", "tuning"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
