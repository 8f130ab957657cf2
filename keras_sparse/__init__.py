"""Learn sparse features from unlabelled data, and move them into classifiers."""

from keras_sparse import (
    callbacks,
    datasets,
    layers,
    metrics,
    models,
    pruning,
    regularizers,
    rules,
    transfer,
)

__all__ = [
    "callbacks",
    "datasets",
    "layers",
    "metrics",
    "models",
    "pruning",
    "regularizers",
    "rules",
    "transfer",
]
