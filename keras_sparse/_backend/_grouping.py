"""Runs many training steps in one compiled call, on TensorFlow.

Keras's `steps_per_execution` still takes each batch through `tf.data` and launches
each step on its own, which together cost more than a small model's whole step. Here
one call gets a group of batches straight from NumPy, and loops over them.
"""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_sparse._backend._tensors import Logs, Shape, Tensor, as_tensor

# The most batches, and values, in a group.
GROUP_STEPS, GROUP_VALUES = 64, 2**21


def group_size(batch_values: int) -> int:
    """Return the number of batches, of this many values each, in a group."""
    return max(1, min(GROUP_STEPS, GROUP_VALUES // batch_values))


def empty_steps(count: int) -> Any:
    """Return a stand-in data set, from which Keras learns an epoch's length."""
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False
    return tf.data.Dataset.range(count).with_options(options)


class GroupedSteps:
    """A model's training step, compiled to run over `(steps, rows, ...)` groups."""

    def __init__(
        self, step: Callable[[Tensor, Tensor], None], model: keras.Model, shape: Shape
    ) -> None:
        import tensorflow as tf

        def loop(x: Tensor, weights: Tensor, count: Tensor) -> Logs:
            def body(index: Tensor) -> list[Tensor]:
                step(tf.gather(x, index), tf.gather(weights, index))
                return [index + 1]

            tf.while_loop(lambda index: index < count, body, [0], parallel_iterations=1)
            return model.get_metrics_result()

        graph = tf.function(loop, jit_compile=model.jit_compile, autograph=False)
        self._loop = graph.get_concrete_function(
            tf.TensorSpec((None, None, *shape)),
            tf.TensorSpec((None, None)),
            tf.TensorSpec((), "int32"),
        )

    def __call__(self, groups: Iterator[list[tuple]]) -> Logs:
        """Run the next of `groups`: `(x, weights, count)`, and any short batch's."""
        for x, weights, count in next(groups):
            logs = self._loop(
                as_tensor(x), as_tensor(weights), as_tensor(np.array(count, "int32"))
            )
        return logs
