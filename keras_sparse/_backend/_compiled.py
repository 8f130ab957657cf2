"""Compiles functions of tensors."""

import collections
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np

from keras_sparse._backend._tensors import (
    BACKEND,
    Shape,
    Tensor,
    as_tensor,
    to_numpy,
    view,
)

# The blocks of rows that are computed while the next is read. One block's small
# operations leave cores idle on TensorFlow, where JAX fuses them.
BLOCKS_AHEAD = {"tensorflow": 3, "jax": 1}.get(BACKEND, 0)


def fused(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Compile a pure function of tensors with XLA, even in a model that is not."""
    if BACKEND == "tensorflow":
        import tensorflow as tf

        return tf.function(function, jit_compile=True, autograph=False)
    if BACKEND == "jax":
        import jax

        return jax.jit(function)
    return function


def in_any_pipeline(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a shape-preserving function, inside `tf.data` too, on any backend."""
    tf = sys.modules.get("tensorflow")
    if BACKEND == "tensorflow" or tf is None or not tf.is_symbolic_tensor(x):
        return function(x)
    result = tf.numpy_function(
        lambda batch: to_numpy(function(batch)).astype("float32"), [x], tf.float32
    )
    return tf.ensure_shape(result, x.shape)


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

    def _start(self, x: np.ndarray) -> Tensor:
        if BACKEND == "jax":
            return self._function([v.value for v in self._variables], x)
        return self._function(as_tensor(x))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return view(self._start(x))

    def each(self, blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the result for each block, in order, reading `BLOCKS_AHEAD` ahead."""
        if BACKEND != "tensorflow":
            # JAX returns at once, and computes in threads of its own.
            yield from map(view, _delayed(map(self._start, blocks)))
            return
        # The first is computed here, where any compiling finds Keras's state.
        yield from map(self, itertools.islice(blocks, 1))
        with ThreadPoolExecutor(BLOCKS_AHEAD) as workers:
            jobs = (workers.submit(self, block) for block in blocks)
            yield from (job.result() for job in _delayed(jobs))


def _delayed(jobs: Iterator) -> Iterator:
    """Yield each job once `BLOCKS_AHEAD` more have started."""
    started: collections.deque = collections.deque()
    for job in jobs:
        started.append(job)
        if len(started) > BLOCKS_AHEAD:
            yield started.popleft()
    yield from started


def briefly(function: Callable, model: keras.Layer, shape: Shape) -> Callable:
    """As `Compiled`, for a function that gets only a few calls."""
    if BACKEND == "jax":
        # Otherwise each of its operations would be compiled on its own.
        return Compiled(function, model, shape)
    return lambda x: view(function(as_tensor(x)))


def whole_on_jax(function: Callable) -> Callable:
    """Compile a pure function on JAX. The other backends have a kernel for it."""
    return fused(function) if BACKEND == "jax" else function
