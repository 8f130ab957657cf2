"""The only package that knows how TensorFlow, JAX and PyTorch differ.

The rest of keras_sparse writes stateful `keras.ops` code, once. The adapters here
differentiate it, compile it, spread it over devices and hand it to `fit` in the form
that each backend wants.
"""

from keras_sparse._backend._compiled import Compiled, fused
from keras_sparse._backend._devices import (
    batch_mean,
    data_shards,
    own_rows,
    replicas,
    scope,
    uniform_like,
    whole_batch,
)
from keras_sparse._backend._feeding import (
    InOrder,
    evenly,
    feed,
    in_any_pipeline,
    is_tf_dataset,
    sharded,
    unpadded,
)
from keras_sparse._backend._grouping import GroupedSteps, empty_steps, group_size
from keras_sparse._backend._steps import STEPS_PER_CALL, run_step, value_and_grad
from keras_sparse._backend._tensors import (
    BACKEND,
    Logs,
    Shape,
    Tensor,
    aligned_empty,
    gather,
    is_readable,
    to_numpy,
    view,
)

__all__ = [
    "BACKEND",
    "STEPS_PER_CALL",
    "Compiled",
    "GroupedSteps",
    "InOrder",
    "Logs",
    "Shape",
    "Tensor",
    "aligned_empty",
    "batch_mean",
    "data_shards",
    "empty_steps",
    "evenly",
    "feed",
    "fused",
    "gather",
    "group_size",
    "in_any_pipeline",
    "is_readable",
    "is_tf_dataset",
    "own_rows",
    "replicas",
    "run_step",
    "scope",
    "sharded",
    "to_numpy",
    "uniform_like",
    "unpadded",
    "value_and_grad",
    "view",
    "whole_batch",
]
