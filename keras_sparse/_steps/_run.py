"""Turns steps into stock layers."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_sparse._backend import Tensor
from keras_sparse._steps._kinds import (
    CONVOLUTIONS,
    LAST,
    MAX_POOLS,
    MEAN_POOLS,
    Activation,
    Affine,
    Branches,
    Cells,
    Compete,
    Edges,
    Gate,
    Network,
    Normalise,
    Pool,
    Root,
    Scale,
    Sparsify,
    shrink,
)


@contextlib.contextmanager
def in_float32() -> Iterator[None]:
    """Make layers in full precision, whatever the global policy is."""
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)


def stock_layer(step: Affine, then: Any = None, **options: Any) -> keras.Layer:
    """Return a built `Dense` or convolution, with the next step if an `Activation`."""
    name, gain, shift = then if isinstance(then, Activation) else Activation("linear")
    options = {"activation": name, "kernel_initializer": "zeros", **options}
    *window, channels, units = step.kernel.shape
    if step.padding:
        options = {"padding": step.padding, "strides": step.strides, **LAST, **options}
        layer = CONVOLUTIONS[len(window)](units, window, **options)
        layer.build((None, *[None] * len(window), channels))
    else:
        layer = layers.Dense(units, **options)
        layer.build((None, step.kernel.size // units))
    kernel = step.kernel.reshape(layer.kernel.shape)
    layer.set_weights([gain * kernel, gain * step.bias - shift])
    return layer


def run(steps: Sequence[Any], x: Tensor, name: str = "filters") -> Tensor:
    """Apply the steps, as new stock layers. Those with filters are named `name...`."""
    is_single = sum(isinstance(step, Affine) for step in steps) == 1
    is_single &= not any(isinstance(step, Branches) for step in steps)
    names = (f"{name}_{number}" for number in itertools.count(1))
    return _run(steps, x, iter([name]) if is_single else names)


def _run(steps: Sequence[Any], x: Tensor, names: Iterator[str]) -> Tensor:
    todo = list(steps)
    while todo:
        match step := todo.pop(0):
            case Scale(offset, scale):
                # It stays a step: inside a kernel it would change the size of updates.
                x = ops.subtract(ops.cast(x, "float32"), offset.astype("float32"))
                x = ops.multiply(x, (1 / scale).astype("float32"))
            case Affine(kernel, bias, padding):
                inputs = 0 if padding else kernel.size // len(bias)
                if inputs and len(x.shape) > 2 and inputs == math.prod(x.shape[1:]):
                    x = layers.Flatten(**LAST, dtype="float32")(x)
                then = todo.pop(0) if todo and isinstance(todo[0], Activation) else None
                if (
                    then
                    and then.name == "relu"
                    and todo
                    and isinstance(todo[0], Pool)
                    and not todo[0].mean
                ):
                    # Pooling first gives the same function, on fewer values.
                    todo.insert(1, Activation("relu"))
                    then = then._replace(name="linear")
                x = stock_layer(step, then, name=next(names))(x)
            case Activation(name, gain, shift):
                moved = gain != 1 or np.any(shift)
                x = layers.Activation(name)(
                    ops.subtract(x * gain, shift) if moved else x
                )
            case Sparsify(rule, bounds):
                x = rule.infer(x, bounds)
            case Gate(thresholds):
                x = ops.where(ops.greater(x, thresholds), x, 0.0)
            case Compete(laterals, gains, thresholds, signed):
                drives = [ops.multiply(x, gain) for gain in gains]
                x = shrink(drives[0], thresholds[0], signed)
                for lateral, drive, least in zip(
                    laterals, drives[1:], thresholds[1:], strict=True
                ):
                    rivals = stock_layer(Affine(lateral, np.zeros(len(lateral))))(x)
                    x = shrink(drive + rivals, least, signed)
            case Root(softness):
                x = ops.multiply(x, ops.rsqrt(ops.add(ops.abs(x), softness)))
            case Normalise():
                x = layers.UnitNormalization()(x)
            case Pool(size, strides, mean):
                x = (MEAN_POOLS if mean else MAX_POOLS)[len(size)](
                    size, strides, **LAST
                )(x)
            case Edges() | Cells():
                x = step(ops.cast(x, "float32"))
            case Branches(branches):
                x = ops.concatenate([_run(own, x, names) for own in branches], axis=-1)
            case Network(model):
                config = keras.saving.serialize_keras_object(model)
                copy = keras.saving.deserialize_keras_object(config)
                x = Network(copy)(x)
                copy.set_weights(model.get_weights())
    return x
