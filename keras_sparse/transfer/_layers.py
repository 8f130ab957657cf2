"""An encoder as a stock layer that takes raw input."""

import math
from typing import Any

import keras

from keras_sparse import _steps, _validation
from keras_sparse._steps import Activation, Affine, Scale
from keras_sparse.models import Coder


def steps_of(coder: Coder) -> list[Any]:
    """Return the steps of a coder's encoder."""
    if not isinstance(coder, Coder):
        raise _validation.refuse("coder", "a coder from keras_sparse.models", coder)
    return coder.encoder_steps()


def _plain_steps(coder: Coder) -> tuple[list[Any], list[Affine]]:
    """Return the steps, and those of them that have filters."""
    steps = steps_of(coder)
    if any(
        isinstance(
            step, _steps.Sparsify | _steps.Gate | _steps.Network | _steps.Compete
        )
        for step in steps
    ):
        raise ValueError(
            "No stock layer can stand for a coder with sparsify='forward', LISTA or an "
            "`encoder_network`. Use `coder.encoder` as the layer, or "
            "`transfer.classifier`."
        )
    own = [s for step in steps for b in getattr(step, "branches", [[step]]) for s in b]
    return steps, [step for step in own if isinstance(step, Affine)]


def _on_raw_input(steps: list[Any], **options: Any) -> list[keras.Layer]:
    """Return a layer for each step with filters, with its scaling and activation."""
    # Raw input may be too far from zero for the precision of a mixed policy.
    options, made = {"dtype": "float32", **options}, []
    for before, step, after in zip(
        [None, *steps], steps, [*steps[1:], None], strict=False
    ):
        if isinstance(step, Affine):
            step = step.after(before) if isinstance(before, Scale) else step
            made.append(_steps.stock_layer(step, after, **options))
        elif not isinstance(step, Scale | Activation):
            raise ValueError(
                "The coder has more than filters: use `transfer.classifier`."
            )
    return made


def to_dense(coder: Coder, **kwargs: Any) -> keras.Layer:
    """Return a built `Dense` that maps flat, raw `(rows, features)` to the codes.

    For a coder of several dense layers, it is a `Sequential` of them.

    Args:
        coder: A fitted coder.
        **kwargs: Further arguments of `Dense` or `Sequential`, such as `name`.

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> coder = ks.models.EnergyBasedCoder(8)
    >>> history = coder.fit(x, verbose=0)
    >>> np.allclose(ks.transfer.to_dense(coder)(x), coder.encode(x), atol=1e-4)
    True
    """
    steps, filters = _plain_steps(coder)
    if any(step.padding for step in filters):
        raise ValueError(
            "The coder has a convolution: use `to_conv2d`, or `transfer.classifier`."
        )
    if len(filters) == 1:
        return _on_raw_input(steps, **kwargs)[0]
    inputs = keras.Input((math.prod(coder.row_shape),), dtype="float32")
    return keras.Sequential([inputs, *_on_raw_input(steps)], **kwargs)


def to_conv2d(coder: Coder, **kwargs: Any) -> keras.Layer:
    """Return a built `Conv2D` that gives the codes of every patch of raw images.

    It maps `(rows, height, width, channels)` to one feature map per unit. For a
    convolutional coder or a stack of patch stages, it is a model of stock layers that
    gives `encode`, pooling included.

    Args:
        coder: Such a coder, or one fitted on patches from `datasets.sample_patches`.
        **kwargs: Further arguments of `Conv2D`, such as `strides`, or of the model.

    Example:

    >>> images = np.random.default_rng(0).random((8, 12, 12, 3))
    >>> coder = ks.models.EnergyBasedCoder(8)
    >>> history = coder.fit(ks.datasets.sample_patches(images, 5, 64), verbose=0)
    >>> tuple(ks.transfer.to_conv2d(coder)(images).shape)
    (8, 8, 8, 8)
    """
    return _to_convolution(coder, 2, kwargs)


def to_conv1d(coder: Coder, **kwargs: Any) -> keras.Layer:
    """As `to_conv2d`, for signals `(rows, steps, channels)` and a `Conv1D`.

    Args:
        coder: A coder with `rank=1`, or one fitted on windows of signals.
        **kwargs: Further arguments of `Conv1D`, such as `strides`, or of the model.

    Example:

    >>> signals = np.random.default_rng(0).random((8, 40, 3))
    >>> coder = ks.models.EnergyBasedCoder(8)
    >>> coder.adapt(ks.datasets.sample_patches(signals, 5, 64, rank=1))
    >>> tuple(ks.transfer.to_conv1d(coder)(signals).shape)
    (8, 36, 8)
    """
    return _to_convolution(coder, 1, kwargs)


def _to_convolution(coder: Coder, rank: int, kwargs: dict) -> keras.Layer:
    steps, filters = _plain_steps(coder)
    if len(filters) == 1 and not filters[0].padding:
        return _on_raw_input(_steps.slid(steps, rank), **kwargs)[0]
    if not filters[0].padding:
        raise ValueError("The coder starts with no convolution: use `to_dense`.")
    if coder.rank != rank:
        raise _validation.refuse("coder", f"one with `rank={rank}`", coder.name)
    # A dense stage, or a grid of cells, fixes the size of the images.
    *sides, channels = coder.row_shape
    is_free = filters[-1].padding and not any(
        isinstance(s, _steps.Branches) for s in steps
    )
    shape = [None] * len(sides) if is_free else sides
    inputs = keras.Input((*shape, channels), dtype="float32")
    return keras.Model(inputs, _steps.run(steps, inputs), **kwargs)
