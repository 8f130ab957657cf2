"""Makes a step on several devices equal one device's step on the whole batch.

JAX does this by itself. Under a TensorFlow strategy each replica runs the step on its
own rows, so whatever depends on the other rows asks for them here.
"""

import contextlib
import weakref
from typing import Any

import keras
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


def data_shards() -> tuple[int, int, int]:
    """Return the devices and processes that share a JAX batch, and our own index."""
    distribution = keras.distribution.distribution()
    if distribution is None:
        return 1, 1, 0
    if distribution.num_data_shards > 1 and not distribution.auto_shard_dataset:
        raise ValueError(
            "Give every process the same data, and leave `auto_shard_dataset` on: each "
            "must find the same input scaling."
        )
    return (
        distribution.num_model_replicas,
        distribution.num_data_shards,
        distribution.data_shard_id,
    )


def _replica() -> Any:
    """Return this replica's context, or None if there is no other replica."""
    if BACKEND != "tensorflow":
        return None
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    return context if context and context.num_replicas_in_sync > 1 else None


def rows_to_run(real_rows: Tensor) -> Tensor:
    """Return how many rows this replica runs: at least one, since kernels fail on 0."""
    _HAS_ROWS[_replica()] = ops.minimum(real_rows, 1)
    return ops.maximum(real_rows, 1)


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
    share = ops.cast(_count(like) / ops.sum(_counts(like)), "float32")
    terms = [share * ops.stop_gradient(ops.convert_to_tensor(v)) for v in values]
    return replica.all_reduce("SUM", terms) if summed else terms
