"""One input as the sum of its parts."""

import math
from typing import Any

import numpy as np

from keras_sparse import _data, _validation
from keras_sparse._backend import Shape
from keras_sparse.models import Coder
from keras_sparse.plots import _drawing, _mosaic
from keras_sparse.plots._drawing import Figure

MAX_COLUMNS = 6


def parts(
    coder: Coder,
    row: Any,
    *,
    max_parts: int = 8,
    shape: Shape | None = None,
    title: str | None = None,
) -> Figure:
    """Draw `row ≈ reconstruction = constant + parts + all other units`.

    The constant is what the decoder gives when every unit is silent. A part is an
    active unit's decoder filter times its weight, which is its code minus a silent
    unit's; the largest parts come first. The terms add up exactly. Under a bounded
    output, which is not linear, each is what it adds to the terms before it.

    The input, reconstruction and constant share one grey scale, and the other terms
    another, where zero is mid-grey. Flat rows make a heat map of terms by features,
    measured from the constant.

    Args:
        coder: A coder with dense units.
        row: One input, shaped like `coder.row_shape`, flat, or as a batch of one.
        max_parts: The most units to draw singly.
        shape: `(height, width)` or `(height, width, channels)`, to draw flat rows
            as images.
        title: Replaces the default title.

    Example:

    >>> x = np.random.default_rng(0).random((64, 5, 5))
    >>> coder = ks.models.EnergyBasedCoder(8)
    >>> coder.adapt(x)
    >>> [axes.get_title() for axes in ks.plots.parts(coder, x[0]).axes[:3]]
    ['input', '≈ reconstruction', '= constant']
    """
    is_dense = isinstance(coder, Coder) and (
        coder.can("select_units") or coder.can("patches")
    )
    if not is_dense or coder.decoder_network:
        rule = "one coder with dense units and a linear decoder"
        raise _validation.refuse("coder", rule, coder)
    limit = _validation.integer("max_parts", max_parts)
    scaling: Any = coder.encoder_steps()[0]
    rest, batch = coder.rest(), _batch_of_one(coder, row)
    codes = coder.encode(batch)[0]
    active = np.flatnonzero(coder.active(codes))
    # Many codes saturate, so the code alone does not tell which parts matter.
    atoms = coder.get_filters(decoder=True).reshape(coder.units, -1)[active]
    sizes = np.abs(codes[active] - rest) * np.linalg.norm(atoms, axis=1)
    shown = active[np.argsort(-sizes, kind="stable")[:limit]]

    # Switching units on one by one gives each term in the input's own units.
    stages = np.full((len(shown) + 1, coder.units), rest, "float32")
    for position, unit in enumerate(shown):
        stages[position + 1 :, unit] = codes[unit]
    labels = [f"+ {codes[unit] - rest:.2f} · unit {unit}" for unit in shown]
    if others := coder.units - len(shown):
        stages = np.vstack([stages, codes])
        units = f"{others:,} other unit{'s' * (others > 1)}"
        labels.append(f"+ {units}\n({len(active) - len(shown):,} active)")
    sums = coder.decode(stages).astype("float64")
    given = _data.numeric(batch).reshape(coder.row_shape)
    wholes, terms = np.stack([given, sums[-1], sums[0]]), np.diff(sums, axis=0)

    default = f"One input by parts ({len(shown):,} of {len(active):,} active units)"
    title = _drawing.heading(title, default)
    if (output := coder.output_activation) != "linear":
        title += f"\nThe output is a {output}: each term depends on those before it"
    if _mosaic.reshaped(wholes, shape).ndim == 4:
        wholes, terms = (_mosaic.reshaped(rows, shape) for rows in (wholes, terms))
        return _draw_images(wholes, terms, labels, title)

    table = np.concatenate([wholes[:2] - wholes[2], terms]) / scaling.scale
    labels[0] = "=" + labels[0][1:]
    names = ["input - constant", "≈ reconstruction - constant"]
    names += [label.replace("\n", " ") for label in labels]
    tables, legend = {"": table.reshape(len(table), -1)}, "In the coder's scaled units"
    return _drawing.table_figure(tables, title, coder.feature_names, names, legend)


def _batch_of_one(coder: Coder, row: Any) -> Any:
    if hasattr(row, "to_frame") and coder.feature_names:
        # As a data frame, a series has its names checked against the coder's.
        row = row.to_frame().T.infer_objects()
    values = _data.numeric(row)
    if values.size != math.prod(coder.row_shape):
        raise ValueError(
            f"`row` must be one input, of shape {coder.row_shape}. "
            f"Received: shape={values.shape}"
        )
    return row if _data.column_names(row) and len(row) == 1 else values[None]


def _draw_images(
    wholes: np.ndarray, terms: np.ndarray, labels: list[str], title: str
) -> Figure:
    wholes = _mosaic.stretched(wholes, wholes.min(), wholes.max())
    tiles = _mosaic.tiles(np.concatenate([wholes, _mosaic.signed(terms, True)]))
    labels = ["input", "≈ reconstruction", "= constant", *labels]
    rows = math.ceil(len(tiles) / MAX_COLUMNS)
    columns = math.ceil(len(tiles) / rows)
    height = np.clip(1.4 * tiles.shape[1] / tiles.shape[2], 0.5, 3) + 0.5
    figure = _drawing.new_figure(1.5 * columns, height * rows, title)
    for index, (tile, label) in enumerate(zip(tiles, labels, strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1)
        _drawing.show_image(axes, tile)
        axes.set_title(label, fontsize=10)
    return figure
