"""The one description of an encoder: a list of small steps, and their interpreter.

A step holds plain arrays. Channels and units are on the last axis, and sizes are
tuples with one entry for each of the other axes of a row.
"""

from keras_sparse._steps._kinds import (
    CONVOLUTIONS,
    LAST,
    MAX_POOLS,
    Activation,
    Affine,
    Branches,
    Cells,
    Compete,
    Edges,
    Gate,
    Network,
    Normalise,
    Pool,
    Root,
    Scale,
    Sparsify,
    flatten,
    network_from,
    shrink,
)
from keras_sparse._steps._lists import (
    describe,
    folded,
    similarities,
    slid,
    width,
    window_of,
)
from keras_sparse._steps._run import in_float32, run, stock_layer

__all__ = [
    "CONVOLUTIONS",
    "LAST",
    "MAX_POOLS",
    "Activation",
    "Affine",
    "Branches",
    "Cells",
    "Compete",
    "Edges",
    "Gate",
    "Network",
    "Normalise",
    "Pool",
    "Root",
    "Scale",
    "Sparsify",
    "describe",
    "flatten",
    "folded",
    "in_float32",
    "network_from",
    "run",
    "shrink",
    "similarities",
    "slid",
    "stock_layer",
    "width",
    "window_of",
]
