"""Makes a step on several devices equal one device's step on the whole batch.

JAX does this by itself. Under a TensorFlow strategy each replica runs the step on its
own rows, so whatever depends on the other rows asks for them here.
"""

import contextlib
import os
import weakref
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse._backend._tensors import BACKEND, Tensor

# For each replica in a step: 1, or 0 if its only row stands in for none.
_HAS_ROWS: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


def scope(model: keras.Model) -> contextlib.AbstractContextManager:
    """Return the context in which more of a model's variables can be made."""
    return (
        model.distribute_strategy.scope()
        if replicas(model) > 1
        else contextlib.nullcontext()
    )


def replicas(model: keras.Model) -> int:
    """Return the number of TensorFlow replicas that train a model."""
    if BACKEND != "tensorflow":
        return 1
    return model.distribute_strategy.num_replicas_in_sync


def check_processes() -> None:
    """Refuse the ways to train in several processes that would not equal one."""
    if BACKEND == "torch":
        from torch import distributed

        joined = distributed.is_available() and distributed.is_initialized()
        count = distributed.get_world_size() if joined else os.getenv("WORLD_SIZE", 1)
        if int(count) > 1:
            raise ValueError(
                f"On PyTorch a coder trains in one process, and there are {count}, as "
                "under `torchrun`: their gradients would never be combined. Use JAX."
            )
    elif BACKEND == "jax" and (distribution := keras.distribution.distribution()):
        import jax

        if jax.process_count() > 1 and not distribution.auto_shard_dataset:
            raise ValueError(
                "Give every process the same data, and leave `auto_shard_dataset` on: "
                "each must find the same input scaling."
            )


def layout(*axes: str | None) -> Any:
    """Return the JAX sharding that splits leading axes over these of the mesh's."""
    mesh = keras.distribution.distribution().device_mesh
    return keras.distribution.TensorLayout(axes, mesh).backend_layout


def spread(group: np.ndarray) -> Tensor:
    """Deal the rows of `(steps, rows, ...)` out among the JAX devices, if any."""
    if (distribution := keras.distribution.distribution()) is None:
        return group
    import jax

    mesh, axis = distribution.device_mesh, distribution.batch_dim_name
    # Rows that do not divide among the devices go to all of them.
    divides = not group.shape[1] % mesh.shape[mesh.axis_names.index(axis)]
    sharding = layout(None, axis if divides else None)
    return jax.make_array_from_callback(group.shape, sharding, group.__getitem__)


def _replica() -> Any:
    """Return this replica's context, or None if there is no other replica."""
    if BACKEND != "tensorflow":
        return None
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    return context if context and context.num_replicas_in_sync > 1 else None


def own_share(parts: tuple) -> list[Tensor]:
    """Return this replica's rows of each part: at least one, as kernels fail on 0."""
    replica, rows = _replica(), ops.shape(parts[0])[0]
    index, count = replica.replica_id_in_sync_group, replica.num_replicas_in_sync
    start, stop = (-(-rows * place // count) for place in (index, index + 1))
    _HAS_ROWS[replica] = ops.minimum(stop - start, 1)
    return [part[ops.minimum(start, stop - 1) : stop] for part in parts]


def _count(rows: Tensor) -> Tensor:
    return ops.convert_to_tensor(ops.shape(rows)[0]) * _HAS_ROWS.get(_replica(), 1)


def _counts(rows: Tensor) -> Tensor:
    return _replica().all_gather(_count(rows)[None], axis=0)


def whole_batch(rows: Tensor) -> Tensor:
    """Return every replica's `rows`, in the batch's order and without gradients."""
    replica = _replica()
    if replica is None:
        return rows
    whole = replica.all_gather(ops.stop_gradient(rows)[: _count(rows)], axis=0)
    whole.set_shape((None, *rows.shape[1:]))
    return whole


def own_rows(whole: Tensor, like: Tensor) -> Tensor:
    """Return the part of `whole` that goes with this replica's rows, `like`."""
    replica = _replica()
    if replica is None:
        return whole
    start = ops.sum(_counts(like)[: replica.replica_id_in_sync_group])
    start *= _HAS_ROWS.get(replica, 1)
    return whole[start : start + ops.shape(like)[0]]


def uniform_like(rows: Tensor, seed: Any, row_shape: Any = None) -> Tensor:
    """Draw float32 noise for `rows`: what they would get in the whole batch."""
    count, *shape = ops.shape(rows)
    count = ops.sum(_counts(rows)) if _replica() else count
    shape = (count, *(shape if row_shape is None else row_shape))
    return own_rows(keras.random.uniform(shape, dtype="float32", seed=seed), rows)


def batch_mean(values: list[Tensor], like: Tensor, summed: bool = True) -> list[Tensor]:
    """Turn means over this replica's rows, `like`, into means over the whole batch.

    Without `summed`, return this replica's terms, for an optimizer to add up.
    """
    replica = _replica()
    if replica is None:
        return values
    share = _count(like) / ops.sum(_counts(like))
    terms = [ops.stop_gradient(ops.convert_to_tensor(value)) for value in values]
    terms = [ops.cast(share, term.dtype) * term for term in terms]
    return replica.all_reduce("SUM", terms) if summed else terms
