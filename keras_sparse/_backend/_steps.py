"""Differentiates and runs a stateful training step."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_sparse._backend._tensors import BACKEND, Logs, Tensor

# For streams. Only TensorFlow can switch between this and 1 without a new `compile`.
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
