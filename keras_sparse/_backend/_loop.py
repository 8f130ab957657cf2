"""Runs a stateful step over a group of batches, in one compiled call.

Launching a step costs more than a small model's whole arithmetic, so a call gets many
batches straight from NumPy, and loops over them.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_sparse._backend import _devices
from keras_sparse._backend._tensors import BACKEND, Tensor, as_tensor, view


class Batch(NamedTuple):
    """What one step works on, in float32.

    Attributes:
        x: The rows to encode.
        target: The rows to reconstruct: `x` itself, unless `fit` was given others.
        weights: The factor on each row's loss, `(rows,)`.
    """

    x: Tensor
    target: Tensor
    weights: Tensor


class Group(NamedTuple):
    """Equal batches, in the first `steps` places of `(places, rows, ...)` arrays."""

    # `x`, `weights` and, unless it is `x`, the target.
    arrays: tuple[np.ndarray, ...]
    steps: int


def _batch(x: Tensor, weights: Tensor, target: Tensor = None) -> Batch:
    return Batch(x, x if target is None else target, weights)


class StepLoop:
    """Steps through groups, and gives the metrics' results after each.

    Args:
        step: Updates variables and metrics from one batch.
        model: Whose `run_eagerly`, `jit_compile` and strategy to follow.
        variables: All that the step reads or assigns.
        metrics: What to report.
    """

    def __init__(
        self,
        step: Callable[[Batch], None],
        model: keras.Model,
        variables: list[keras.Variable],
        metrics: list[keras.metrics.Metric],
    ) -> None:
        self._step, self._metrics, self._xla = step, metrics, model.jit_compile
        state = [*variables, *(v for metric in metrics for v in metric.variables)]
        self._variables = list({id(v): v for v in state}.values())
        self._strategy = _devices.replicas(model) > 1 and model.distribute_strategy
        self._eager = model.run_eagerly or BACKEND == "torch"
        self._eager |= BACKEND == "jax" and not self._xla
        self._functions: dict[int, Callable] = {}

    def __call__(self, group: Group) -> dict[str, float]:
        if (parts := len(group.arrays)) not in self._functions:
            make = self._for_jax if BACKEND == "jax" else self._for_tensorflow
            self._functions[parts] = self._eagerly if self._eager else make(group)
        results = view(self._functions[parts](*group)).tolist()
        return {m.name: value for m, value in zip(self._metrics, results, strict=True)}

    def _results(self) -> Tensor:
        return ops.stack([ops.cast(m.result(), "float32") for m in self._metrics])

    def _step_on(self, *parts: Tensor) -> None:
        if self._strategy:
            self._strategy.run(lambda: self._step(_batch(*_devices.own_share(parts))))
        else:
            self._step(_batch(*parts))

    def _eagerly(self, arrays: tuple, steps: int) -> Tensor:
        without_gradients: Callable = contextlib.nullcontext
        if BACKEND == "torch":
            import torch

            without_gradients = torch.no_grad
        with without_gradients():
            for index in range(steps):
                self._step_on(*(ops.convert_to_tensor(a[index]) for a in arrays))
            return self._results()

    def _for_tensorflow(self, group: Group) -> Callable:
        import tensorflow as tf

        def loop(steps: Tensor, *arrays: Tensor) -> Tensor:
            def body(index: Tensor) -> list[Tensor]:
                self._step_on(*(tf.gather(array, index) for array in arrays))
                return [index + 1]

            if self._strategy:
                # Replicas cannot meet inside a loop, so a group holds one batch.
                body(0)
            else:
                tf.while_loop(lambda i: i < steps, body, [0], parallel_iterations=1)
            return self._results()

        specs = [tf.TensorSpec((None, None, *a.shape[2:])) for a in group.arrays]
        graph = tf.function(loop, jit_compile=self._xla, autograph=False)
        traced = graph.get_concrete_function(tf.TensorSpec((), "int32"), *specs)
        return lambda arrays, steps: traced(tf.constant(steps), *map(as_tensor, arrays))

    def _for_jax(self, group: Group) -> Callable:
        import jax

        def holding(values: list[Tensor]) -> keras.StatelessScope:
            mapping = list(zip(self._variables, values, strict=True))
            return keras.StatelessScope(mapping, collect_losses=True)

        def loop(values: list[Tensor], steps: Tensor, *arrays: Tensor) -> tuple:
            def body(index: Tensor, values: list[Tensor]) -> list[Tensor]:
                with holding(values):
                    self._step_on(*(array[index] for array in arrays))
                    return [v.value for v in self._variables]

            if len(arrays[0]) == 1:
                values = body(0, values)
            else:
                values = jax.lax.fori_loop(0, steps, body, values)
            with holding(values):
                return values, self._results()

        layouts: Any = None
        if keras.distribution.distribution():
            layouts = [v.value.sharding for v in self._variables]
            layouts = layouts, _devices.layout()
        compiled = jax.jit(loop, out_shardings=layouts)

        def run(arrays: tuple, steps: int) -> Tensor:
            # A number that Python assigned has a weak type, and would compile anew.
            before = [v.value for v in self._variables]
            before = [
                v.astype(v.dtype) if getattr(v, "weak_type", 0) else v for v in before
            ]
            after, results = compiled(before, steps, *map(_devices.spread, arrays))
            for variable, value in zip(self._variables, after, strict=True):
                variable.assign(value)
            return results

        return run
