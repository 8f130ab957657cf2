"""Differentiates stateful code, and shortens the steps of a stock model."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_sparse._backend._tensors import BACKEND, Tensor


def value_and_grad(
    objective: Callable[[], tuple[Tensor, Any]],
    variables: Sequence[keras.Variable],
    model: keras.Layer,
) -> tuple[Any, list[Tensor]]:
    """Differentiate `objective() -> (loss, extras)`; return extras and gradients.

    The objective may read any of `model`'s variables and assign its state.
    """
    if not variables:
        return objective()[1], []
    if BACKEND == "tensorflow":
        import tensorflow as tf

        with tf.GradientTape() as tape:
            loss, extras = objective()
        gradients = tape.gradient(loss, list(variables))
        # A gather's gradient is a list of slices, whose repeats Adam would not add up.
        return extras, [g if g is None else tf.convert_to_tensor(g) for g in gradients]

    if BACKEND == "torch":
        import torch

        with torch.enable_grad():
            loss, extras = objective()
        gradients = torch.autograd.grad(loss, [v.value for v in variables])
        return keras.tree.map_structure(torch.detach, extras), list(gradients)

    import jax

    state = model.non_trainable_variables + model.metrics_variables
    # A nested scope inherits nothing from the one around the step.
    inherited = [(v, v.value) for v in model.trainable_weights + state]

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


def with_slope(
    function: Callable[[Tensor], Tensor], x: Tensor
) -> tuple[Tensor, Tensor]:
    """Return `function(x)`, and the gradient of its sum with respect to `x`."""
    if BACKEND == "tensorflow":
        import tensorflow as tf

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            values = function(x)
        return values, tape.gradient(values, x)

    if BACKEND == "torch":
        import torch

        with torch.enable_grad():
            values = function(x := x.detach().requires_grad_())
            return values.detach(), torch.autograd.grad(values.sum(), x)[0]

    import jax

    values, back = jax.vjp(function, x)
    return values, back(ops.ones_like(values))[0]


def with_value(value: Tensor, source: Tensor) -> Tensor:
    """Return `value`, with the gradient of `source`. XLA then never computes that."""

    @ops.custom_gradient
    def replaced(value: Tensor, source: Tensor) -> tuple:
        def gradients(*arguments: Tensor, upstream: Tensor = None) -> tuple:
            # Only PyTorch passes it by name.
            upstream = arguments[0] if upstream is None else upstream
            return ops.zeros_like(upstream), upstream

        return value, gradients

    return replaced(value, source)


def paced_step(
    step: Callable, arguments: tuple, model: keras.Model, slow: list, rate: float
) -> Any:
    """Run a stock `train_step`, and keep `rate` of the way that `slow` weights move."""
    ids = set(map(id, slow))
    places = [i for i, v in enumerate(model.trainable_variables) if id(v) in ids]
    if BACKEND == "jax":
        before = arguments[0][0]
        logs, (after, *state) = step(*arguments)
        for i in places:
            after[i] = before[i] + rate * (after[i] - before[i])
        return logs, (after, *state)
    variables = [model.trainable_variables[i] for i in places]
    before = [ops.copy(ops.stop_gradient(ops.convert_to_tensor(v))) for v in variables]
    logs = step(*arguments)
    for variable, old in zip(variables, before, strict=True):
        variable.assign(old + rate * (variable - old))
    return logs
