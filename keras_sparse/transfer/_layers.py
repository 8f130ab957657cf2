"""An encoder as a stock layer that takes raw input."""

from typing import Any

import keras

from keras_sparse.models import Coder
from keras_sparse.models._encoder_weights import EncoderWeights
from keras_sparse.transfer import _stock


def _plain_stages(coder: Coder) -> list[EncoderWeights]:
    stages = _stock.stages_of(coder)
    if any(stage.rule or stage.network is not None for stage in stages):
        raise ValueError(
            "No stock layer can stand for a coder with sparsify='forward' or an "
            "`encoder_network`. Use `coder.encoder` as the layer, or "
            "`transfer.classifier`."
        )
    return stages


def _on_raw_input(stage: EncoderWeights, **options: Any) -> keras.Layer:
    # Raw input may be too far from zero for the precision of a mixed policy.
    return _stock.filters(stage.rescaled(0, 1), **{"dtype": "float32", **options})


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
    stages = _plain_stages(coder)
    if any(stage.padding for stage in stages):
        raise ValueError(
            "The coder has a convolution: use `to_conv2d`, or `transfer.classifier`."
        )
    if len(stages) == 1:
        return _on_raw_input(stages[0], **kwargs)
    inputs = keras.Input((len(stages[0].kernel),), dtype="float32")
    return keras.Sequential([inputs, *map(_on_raw_input, stages)], **kwargs)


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
    stages = _plain_stages(coder)
    if len(stages) == 1 and not stages[0].padding:
        return _on_raw_input(stages[0]._replace(padding="valid"), **kwargs)
    if not stages[0].padding:
        raise ValueError("The coder starts with no convolution: use `to_dense`.")
    # A dense stage fixes the size of the images.
    size = coder.row_shape[:2] if stages[-1].padding is None else (None, None)
    inputs = keras.Input((*size, coder.row_shape[-1]), dtype="float32")
    return keras.Model(inputs, _stock.encode(inputs, stages), **kwargs)
