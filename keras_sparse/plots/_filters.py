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

LAYERS = (keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Dense)
MOST_CURVES, CURVE_CHANNELS = 100, 8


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
    topographic coder is laid out as its map. Filters of signals are curves, one for
    each channel, or with over 8 channels tiles with the steps across.

    Args:
        coder: A coder, a built convolution or `Dense`, or an array of filters:
            `(units, features)`, `(units, height, width)` or
            `(units, height, width, channels)`.
        decoder: Whether to draw a coder's decoder filters instead.
        max_units: The most to draw: the first ones, or the top left of a map. Of
            signals they are evenly spaced, and as curves at most 100.
        shape: `(height, width)` or `(height, width, channels)`, to draw flat
            filters as images. `(steps,)` draws them, or `(units, steps, channels)`
            ones, as signals.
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
    rule = "a coder, a built convolution or Dense, or an array (units, features...)"
    if isinstance(source, Coder):
        values = source.get_filters(decoder=decoder)
    elif decoder:
        raise _validation.refuse("decoder", "False except for a coder", decoder)
    elif isinstance(source, LAYERS) and source.built:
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


def _steps_in(source: Any, filters: np.ndarray, shape: Any) -> int | None:
    """Return the length of the filters, if they are for signals."""
    if isinstance(shape, tuple | list) and len(shape) == 1:
        if shape[0] not in (filters.shape[1], filters[0].size):
            raise _validation.refuse(
                "shape", f"({filters.shape[1]},) for curves", shape
            )
        return shape[0]
    is_signal = getattr(source, "rank", None) == 1 and filters.ndim == 3
    return filters.shape[1] if is_signal and shape is None else None


def _draw(
    source: Any,
    sides: dict[str, np.ndarray],
    max_units: int,
    shape: Shape | None,
    shared_scale: bool,
    title: str,
) -> Figure:
    limit = _validation.integer("max_units", max_units)
    arrays, is_curve = list(sides.values()), False
    if steps := _steps_in(source, arrays[0], shape):
        arrays = [side.reshape(len(side), steps, -1) for side in arrays]
        if is_curve := arrays[0].shape[-1] <= CURVE_CHANNELS:
            limit = min(limit, MOST_CURVES)
        else:
            arrays = [side.swapaxes(1, 2)[:, ::-1, :, None] for side in arrays]
    else:
        arrays = [_mosaic.reshaped(side, shape) for side in arrays]
    units, flat = len(arrays[0]), arrays[0].ndim == 2
    topography = None if flat else getattr(source, "topography", None)
    shown, columns = _chosen(units, limit, topography)
    if steps and not topography:
        # Evenly, so that each length of window is among them.
        shown = shown * units // len(shown)
    arrays = [_mosaic.signed(a[shown].astype("float64"), shared_scale) for a in arrays]

    count = f"{units:,} unit{'s' * (units != 1)}"
    if len(shown) < units:
        title = f"{title} ({len(shown):,} of {count})".lstrip()
    elif title:
        title = f"{title} ({count})"
    if is_curve:
        columns = columns or _mosaic.columns_for(len(shown), 1.5 * len(arrays))
        return _drawing.curve_figure(arrays, columns, title)
    if not flat:
        return _drawing.image_figure(_mosaic.mosaic(*arrays, columns=columns), title)
    tables = dict(zip(sides, arrays, strict=True))
    names = getattr(source, "feature_names", None)
    legend = "Weight / largest" if shared_scale else "Weight / unit's largest"
    return _drawing.table_figure(tables, title, names, "Unit", legend)
