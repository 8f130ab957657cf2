"""Makes lists of steps, from layers and from other such lists."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_sparse._backend import to_numpy
from keras_sparse._steps._kinds import (
    CONVOLUTIONS,
    MAX_POOLS,
    Activation,
    Affine,
    Network,
    Normalise,
    Pool,
    Scale,
)


def describe(chain: Sequence[Any]) -> list[Any]:
    """Return the steps that some layers, one after another, take at inference."""
    steps: list[Any] = []
    for layer in chain:
        kind = type(layer)
        is_convolution = kind in CONVOLUTIONS.values()
        if hasattr(layer, "extend_steps"):
            layer.extend_steps(steps)
        elif kind is layers.Dense or (is_convolution and _is_plain(layer)):
            kernel = to_numpy(layer.kernel)
            bias = (
                to_numpy(layer.bias) if layer.use_bias else np.zeros(kernel.shape[-1])
            )
            if is_convolution:
                steps.append(Affine(kernel, bias, layer.padding, layer.strides))
            elif isinstance(steps[-1], Scale):
                steps.append(Affine(kernel.reshape(*steps[-1].offset.shape, -1), bias))
            else:
                steps.append(Affine(kernel, bias))
            if layer.activation is not keras.activations.linear:
                steps.append(Activation(layer.activation.__name__))
        elif kind in MAX_POOLS.values() and layer.padding == "valid":
            steps.append(Pool(layer.pool_size, layer.strides))
        elif kind is layers.ReLU and _is_plain(layer):
            # The maximum of ReLUs is the ReLU of the maximum.
            steps.insert(len(steps) - isinstance(steps[-1], Pool), Activation("relu"))
        elif kind is layers.UnitNormalization and layer.axis == -1:
            steps.append(Normalise())
        elif kind is not layers.Flatten:
            steps.append(layer if kind is Network else Network(layer))
    return steps


def _is_plain(layer: Any) -> bool:
    if isinstance(layer, layers.ReLU):
        return not (layer.max_value or layer.negative_slope or layer.threshold)
    return max(*layer.dilation_rate, layer.groups) == 1


def slid(steps: Sequence[Any], rank: int) -> list[Any]:
    """Return the steps of an encoder of patches as a convolution over whole rows."""
    scale, filters, *rest = steps
    shape = scale.offset.shape
    if not isinstance(filters, Affine):
        raise ValueError(
            "No convolution can stand for an `encoder_network` on patches."
        )
    if len(shape) not in (rank, rank + 1):
        raise ValueError(
            f"To start a convolution, the coder must be fitted on patches with {rank} "
            f"sides and then channels. It was fitted on rows of shape {shape}."
        )
    shape = (*shape, 1)[: rank + 1]
    # Each place in a patch has its own statistics, and a map only one per channel.
    offset, size = (v.reshape(-1, shape[-1]).mean(axis=0) for v in scale[:2])
    usual, raw = Scale(offset, size, scale.variance), filters.after(scale)
    raw = Affine(raw.kernel.reshape(*shape, -1), raw.bias, "valid")
    return [usual, raw.reading(usual), *rest]


def width(steps: Sequence[Any]) -> int:
    """Return the number of units of the last step with filters."""
    return next(len(step.bias) for step in reversed(steps) if isinstance(step, Affine))


def similarities(centres: np.ndarray, sharpness: float) -> list[Any]:
    """Return the steps to `exp(sharpness * (cosine - 1))` with each centre."""
    products = Affine(centres.T, np.zeros(len(centres)))
    return [products, Activation("exponential", sharpness, sharpness)]


def _shrinking(branch: Sequence[Any]) -> tuple[int, ...]:
    return next((step.size for step in branch if isinstance(step, Pool)), ())


def window_of(branch: Sequence[Any]) -> np.ndarray:
    """Return the sides, in pixels, of the patches in a patch coder's branch."""
    sides = next(step for step in branch if isinstance(step, Affine)).kernel.shape[:-2]
    return np.multiply(sides, _shrinking(branch) or 1)


def folded(branch: Sequence[Any], window: Any) -> Affine:
    """Return a patch coder's branch, up to its cosines' scale, as filters in pixels."""
    whiten, atoms = (step for step in branch if isinstance(step, Affine))
    directions = atoms.kernel.reshape(-1, len(atoms.bias))
    kernel = whiten.kernel @ directions
    for axis, size in enumerate(_shrinking(branch)):
        kernel = np.repeat(kernel, size, axis) / size
    edges = [(n // 2, n - n // 2) for n in np.subtract(window, kernel.shape[:-2])]
    return Affine(
        np.pad(kernel, [*edges, (0, 0), (0, 0)]), whiten.bias @ directions, "valid"
    )
