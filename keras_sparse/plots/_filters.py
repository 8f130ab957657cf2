"""Grids of filters."""

import math
from typing import Any

import keras
import numpy as np

from keras_sparse import _data, _validation
from keras_sparse._backend import Shape, to_numpy
from keras_sparse.models import Coder
from keras_sparse.plots import _drawing, _mosaic
from keras_sparse.plots._drawing import Figure


def filters(
    coder: Any,
    *,
    decoder: bool = False,
    max_units: int = 400,
    shape: Shape | None = None,
    shared_scale: bool = False,
    title: str | None = None,
) -> Figure:
    """Draw each unit's filter, in reading order, with zero as mid-grey.

    Filters of three channels are in colour, and those of two or over three get a
    tile for each channel. Flat filters make a heat map of units by features. A
    topographic coder is laid out as its map.

    Args:
        coder: A coder, a built `Conv2D` or `Dense` layer, or an array of filters:
            `(units, features)`, `(units, height, width)` or
            `(units, height, width, channels)`.
        decoder: Whether to draw a coder's decoder filters instead.
        max_units: The most to draw: the first ones, or the top left of a map.
        shape: `(height, width)` or `(height, width, channels)`, to draw flat
            filters as images.
        shared_scale: Whether all filters share one scale, so that weak ones look
            faint. By default each is divided by its own largest magnitude.
        title: Replaces the name in the title, which still says if units are left out.

    Example:

    >>> figure = ks.plots.filters(np.ones((1000, 25)), shape=(5, 5), max_units=100)
    >>> figure.get_suptitle()
    'Filters (100 of 1,000 units)'
    """
    side = "Decoder" if decoder else "Encoder"
    name = f"{side} filters" if isinstance(coder, Coder) else "Filters"
    sides = {"": _weights(coder, decoder)}
    title = _drawing.heading(title, name)
    return _draw(coder, sides, max_units, shape, shared_scale, title)


def filter_pairs(
    coder: Coder,
    *,
    max_units: int = 50,
    shape: Shape | None = None,
    shared_scale: bool = False,
    title: str | None = None,
) -> Figure:
    """Draw each unit's encoder filter, with its decoder filter to the right.

    Flat filters make two heat maps of units by features.

    Args:
        coder: A coder whose encoder and decoder filters have one shape, `(units, ...)`.
        max_units: As in `filters`.
        shape: As in `filters`.
        shared_scale: As in `filters`, for each side on its own.
        title: As in `filters`.

    Example:

    >>> coder = ks.models.EnergyBasedCoder(8)
    >>> coder.adapt(np.random.default_rng(0).random((64, 5, 5)))
    >>> ks.plots.filter_pairs(coder, title="Pairs").get_suptitle()
    'Pairs (8 units)'
    """
    if not isinstance(coder, Coder):
        raise _validation.refuse("coder", "a coder", coder)
    sides = {"Encoder": _weights(coder, False), "Decoder": _weights(coder, True)}
    if sides["Encoder"].shape != sides["Decoder"].shape:
        raise ValueError(
            "A convolutional coder's filters have no pairs: use `filters`."
        )
    title = _drawing.heading(title, "Encoder (left) and decoder (right) filters")
    return _draw(coder, sides, max_units, shape, shared_scale, title)


def _weights(source: Any, decoder: bool) -> np.ndarray:
    """Return the filters of `source`, `(units, ...)`."""
    rule = "a coder, a built Conv2D or Dense layer, or an array (units, features...)"
    if isinstance(source, Coder):
        values = source.get_filters(decoder=decoder)
    elif decoder:
        raise _validation.refuse("decoder", "False except for a coder", decoder)
    elif isinstance(source, keras.layers.Conv2D | keras.layers.Dense) and source.built:
        values = np.moveaxis(to_numpy(source.kernel), -1, 0)
    elif hasattr(source, "shape") or isinstance(source, list | tuple):
        values = _data.numeric(source)
    else:
        raise _validation.refuse("coder", rule, source)
    if values.ndim < 2 or not values.size:
        raise ValueError(f"`coder` must be {rule}. Received: shape={values.shape}")
    if not np.isfinite(values.astype("float64", copy=False)).all():
        raise ValueError("The filters hold NaN or infinite values.")
    return values


def _chosen(units: int, limit: int, topography: Any) -> tuple[np.ndarray, int | None]:
    """Return the units to draw and, for a map, the number of columns."""
    if topography is None:
        return np.arange(min(units, limit)), None
    height, width = topography
    columns = min(width, max(math.isqrt(limit), limit // height))
    corner = np.arange(units).reshape(height, width)[: limit // columns, :columns]
    return corner.ravel(), columns


def _draw(
    source: Any,
    sides: dict[str, np.ndarray],
    max_units: int,
    shape: Shape | None,
    shared_scale: bool,
    title: str,
) -> Figure:
    limit = _validation.integer("max_units", max_units)
    arrays = [_mosaic.reshaped(side, shape) for side in sides.values()]
    units, flat = len(arrays[0]), arrays[0].ndim == 2
    topography = None if flat else getattr(source, "topography", None)
    shown, columns = _chosen(units, limit, topography)
    arrays = [_mosaic.signed(a[shown].astype("float64"), shared_scale) for a in arrays]

    count = f"{units:,} unit{'s' * (units != 1)}"
    if len(shown) < units:
        title = f"{title} ({len(shown):,} of {count})".lstrip()
    elif title:
        title = f"{title} ({count})"
    if not flat:
        return _drawing.image_figure(_mosaic.mosaic(*arrays, columns=columns), title)
    tables = dict(zip(sides, arrays, strict=True))
    names = getattr(source, "feature_names", None)
    legend = "Weight / largest" if shared_scale else "Weight / unit's largest"
    return _drawing.table_figure(tables, title, names, "Unit", legend)
