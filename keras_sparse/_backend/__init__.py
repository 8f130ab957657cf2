"""The only package that knows how TensorFlow, JAX and PyTorch differ.

The rest of keras_sparse writes stateful `keras.ops` code, once. The adapters here
differentiate it, compile it and spread it over devices.
"""

from keras_sparse._backend import _undocumented as undocumented
from keras_sparse._backend._compiled import (
    BLOCKS_AHEAD,
    Compiled,
    briefly,
    fused,
    in_any_pipeline,
    whole_on_jax,
)
from keras_sparse._backend._devices import (
    batch_mean,
    check_processes,
    own_rows,
    replicas,
    scope,
    uniform_like,
    whole_batch,
)
from keras_sparse._backend._gradients import (
    paced_step,
    value_and_grad,
    with_slope,
    with_value,
)
from keras_sparse._backend._kernels import (
    apply_in_training,
    convolve,
    gather,
    scatter_sum,
)
from keras_sparse._backend._loop import Batch, Group, StepLoop
from keras_sparse._backend._tensors import (
    BACKEND,
    Logs,
    Shape,
    Tensor,
    aligned_empty,
    is_readable,
    is_tf_dataset,
    to_numpy,
    view,
)

__all__ = [
    "BACKEND",
    "BLOCKS_AHEAD",
    "Batch",
    "Compiled",
    "Group",
    "Logs",
    "Shape",
    "StepLoop",
    "Tensor",
    "aligned_empty",
    "apply_in_training",
    "batch_mean",
    "briefly",
    "check_processes",
    "convolve",
    "fused",
    "gather",
    "in_any_pipeline",
    "is_readable",
    "is_tf_dataset",
    "own_rows",
    "paced_step",
    "replicas",
    "scatter_sum",
    "scope",
    "to_numpy",
    "undocumented",
    "uniform_like",
    "value_and_grad",
    "view",
    "whole_batch",
    "whole_on_jax",
    "with_slope",
    "with_value",
]
