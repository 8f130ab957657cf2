"""The only module that knows how TensorFlow, JAX and PyTorch differ.

The rest of the package writes stateful `keras.ops` code, once. The adapters here
differentiate it, compile it and hand it to `fit` in the form each backend wants.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[Any, ...]
Logs: TypeAlias = dict[str, Tensor]

BACKEND = keras.backend.backend()
# Only TensorFlow can change this between fits without compiling the step again.
STEPS_PER_CALL = 32 if BACKEND == "tensorflow" else 1


def value_and_grad(
    objective: Callable[[], tuple[Tensor, Any]],
    variables: Sequence[keras.Variable],
    model: keras.Layer,
) -> tuple[Any, list[Tensor]]:
    """Differentiate `objective() -> (loss, extras)`; return extras and gradients.

    The objective may read any of `model`'s variables and assign its state.
    """
    if BACKEND == "tensorflow":
        import tensorflow as tf

        with tf.GradientTape() as tape:
            loss, extras = objective()
        return extras, tape.gradient(loss, list(variables))

    if BACKEND == "torch":
        import torch

        loss, extras = objective()
        gradients = torch.autograd.grad(loss, [v.value for v in variables])
        return keras.tree.map_structure(torch.detach, extras), list(gradients)

    import jax

    state = model.non_trainable_variables + model.metrics_variables
    # A nested scope inherits nothing from the one around the step.
    inherited = [(v, v.value) for v in model.trainable_variables + state]

    def pure(values: list[Tensor]) -> tuple[Tensor, Any]:
        mapping = inherited + list(zip(variables, values, strict=True))
        with keras.StatelessScope(mapping, collect_losses=True):
            loss, extras = objective()
            return loss, (extras, [v.value for v in state])

    gradients, (extras, new_state) = jax.grad(pure, has_aux=True)(
        [v.value for v in variables]
    )
    for variable, value in zip(state, new_state, strict=True):
        variable.assign(value)
    return extras, gradients


def run_step(
    step: Callable[[Any], Logs], model: keras.Model, arguments: tuple, training: bool
) -> Any:
    """Run a stateful `step(data)` as the body of `train_step` or `test_step`."""
    if BACKEND != "jax":
        return step(*arguments)
    state, data = arguments
    groups = [model.trainable_variables, model.non_trainable_variables]
    groups += [model.optimizer.variables] if training else []
    groups += [model.metrics_variables]
    mapping = zip(keras.tree.flatten(groups), keras.tree.flatten(state), strict=True)
    with keras.StatelessScope(list(mapping), collect_losses=True):
        return step(data), tuple([v.value for v in group] for group in groups)


def fused(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Compile a pure function of tensors with XLA, even in a model that is not."""
    if BACKEND == "tensorflow":
        import tensorflow as tf

        return tf.function(function, jit_compile=True, autograph=False)
    if BACKEND == "jax":
        import jax

        return jax.jit(function)
    return function


def gather(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table[indices]`, for indices that are known to be in range."""
    if BACKEND == "tensorflow":
        import tensorflow as tf

        # `ops.take` spends longer wrapping negative indices than gathering.
        return tf.gather(table, indices)
    return ops.take(table, indices, axis=0)


class Compiled:
    """A function of one batch and a model's variables, without `predict`'s overhead."""

    def __init__(
        self, function: Callable[[Tensor], Tensor], model: keras.Layer, shape: Shape
    ) -> None:
        self._variables = model.variables
        self._function: Callable[..., Tensor] = function
        if BACKEND == "tensorflow":
            import tensorflow as tf

            graph = tf.function(function, autograph=False)
            self._function = graph.get_concrete_function(tf.TensorSpec((None, *shape)))
        elif BACKEND == "jax":
            self._function = fused(functools.partial(self._stateless, function))

    def _stateless(self, function: Callable, values: list[Tensor], x: Tensor) -> Tensor:
        with keras.StatelessScope(list(zip(self._variables, values, strict=True))):
            return function(x)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if BACKEND == "jax":
            return np.asarray(self._function([v.value for v in self._variables], x))
        result = self._function(ops.convert_to_tensor(x))
        # TensorFlow's own conversion copies; the array protocol shares the buffer.
        return np.asarray(result) if BACKEND == "tensorflow" else to_numpy(result)


def is_readable(variable: keras.Variable) -> bool:
    """Tell whether a variable has a value here: JAX's `fit` takes them away."""
    try:
        return variable.value is not None
    except TypeError:
        return False


def to_numpy(tensor: Tensor) -> np.ndarray:
    """Copy a tensor or a variable to NumPy."""
    return np.array(ops.convert_to_numpy(tensor))


def is_tf_dataset(x: object) -> bool:
    """Tell whether `x` is a `tf.data.Dataset`, without importing TensorFlow."""
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(x, tf.data.Dataset)


def in_any_pipeline(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a shape-preserving function, inside `tf.data` too, on any backend."""
    tf = sys.modules.get("tensorflow")
    if BACKEND == "tensorflow" or tf is None or not tf.is_symbolic_tensor(x):
        return function(x)
    result = tf.numpy_function(
        lambda batch: to_numpy(function(batch)).astype("float32"), [x], tf.float32
    )
    return tf.ensure_shape(result, x.shape)


class InOrder(keras.utils.PyDataset):
    """Lets `fit` read `count` batches an epoch from a new iterator each time."""

    def __init__(self, batches: Callable[[], Iterator[tuple]], count: int) -> None:
        super().__init__()
        self._start, self._count, self._position = batches, count, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> tuple:
        if index < self._position:
            self._batches, self._position = self._start(), 0
        batch = next(itertools.islice(self._batches, index - self._position, None))
        self._position = index + 1
        return batch


def feed(
    blocks: Callable[[], Iterable[tuple]], shapes: list[Shape], size: int, count: int
) -> Any:
    """Give `fit` `count` batches of `size` rows an epoch, cut from `blocks()`.

    Crossing from Python into TensorFlow costs more than a small model's step, so
    it is done once a block.
    """
    if BACKEND != "tensorflow":
        return InOrder(
            lambda: (
                tuple(part[start : start + size] for part in block)
                for block in blocks()
                for start in range(0, len(block[0]), size)
            ),
            count,
        )
    import tensorflow as tf

    signature = tuple(tf.TensorSpec((None, *shape)) for shape in shapes)
    dataset = tf.data.Dataset.from_generator(blocks, output_signature=signature)
    dataset = dataset.rebatch(size).apply(
        tf.data.experimental.assert_cardinality(count)
    )
    options = tf.data.Options()
    # Reading ahead would draw the next epoch's order before that epoch is known.
    options.experimental_optimization.inject_prefetch = False
    # Its thread can take a second to stop, at the start of the next epoch.
    options.autotune.enabled = False
    return dataset.with_options(options)
