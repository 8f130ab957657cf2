"""Puts images and tables on figures."""

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from keras_sparse import _validation
from keras_sparse.plots._mosaic import PAPER

if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.figure

# By name, since Matplotlib loads on first use.
Axes: TypeAlias = "matplotlib.axes.Axes"
Figure: TypeAlias = "matplotlib.figure.Figure"

DPI = 100
BLUE, RED = "#2b6ca3", "#c8372d"
# Without this, Matplotlib reads a name such as "$ in, $ out" as a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
MAX_NAMES = 60


def heading(title: str | None, default: str) -> str:
    """Return the user's title, or else the default."""
    if title is not None and not isinstance(title, str):
        raise _validation.refuse("title", "a string or None", title)
    return default if title is None else title


def new_figure(
    width: float, height: float, title: str, layout: Any = "constrained"
) -> Figure:
    """Return a figure with `width` by `height` inches free under its title."""
    from keras_sparse.plots._figure import NotebookFigure

    # Matplotlib's own wrapping parses formulas even where it is told not to.
    wrap = textwrap.TextWrapper(int(11 * width)).wrap
    lines = [line for paragraph in title.splitlines() for line in wrap(paragraph)]
    height += 0.2 * len(lines) + 0.1 * bool(lines)
    figure = NotebookFigure((width, height), DPI, layout=layout)
    if lines:
        top = {"y": 1 - 0.1 / height} if layout == "none" else {}
        figure.suptitle("\n".join(lines), fontsize=12, **top, **LITERAL)
    if engine := figure.get_layout_engine():
        engine.set(h_pad=0.08, w_pad=0.06)  # type: ignore[call-arg]
    return figure


def show_image(axes: Axes, pixels: np.ndarray) -> None:
    """Fill `axes` with RGB `pixels`."""
    axes.imshow(pixels, interpolation="nearest")
    axes.set_axis_off()


def image_figure(pixels: np.ndarray, title: str) -> Figure:
    """Return a figure of one image, enlarged by a whole factor to keep it crisp."""
    side = max(pixels.shape[:2])
    zoom = min(max(1, round(800 / side)), 24, 2400 / side)
    height, width = (zoom * n for n in pixels.shape[:2])
    margin = 10
    page = max(width + 2 * margin, 400)
    figure = new_figure(page / DPI, (height + 2 * margin) / DPI, title, "none")
    figure.set_facecolor(PAPER)
    box = np.array([(page - width) // 2, margin, width, height])
    axes = figure.add_axes(tuple(box / np.tile(figure.bbox.size, 2)))
    show_image(axes, pixels)
    return figure


def curve_figure(sides: list[np.ndarray], columns: int, title: str) -> Figure:
    """Return a grid of `(units, steps, channels)` in [-1, 1], with sides abreast."""
    from matplotlib.collections import LineCollection

    units, steps, channels = sides[0].shape
    rows, pitch = -(-units // columns), len(sides) + 0.25
    figure = new_figure(max(4, 0.85 * columns * pitch), 0.7 * rows + 0.2, title)
    axes, (down, across) = figure.subplots(), np.divmod(np.arange(units), columns)
    colours = [BLUE] if channels == 1 else [f"C{i}" for i in range(channels)]
    for place, side in enumerate(sides):
        left = across * pitch + place
        axes.hlines(-down, left, left + 0.95, PAPER, linewidth=1.5, zorder=0)
        x = left[:, None, None] + np.linspace(0, 0.95, steps)
        y = 0.42 * side.swapaxes(1, 2) - down[:, None, None]
        lines = np.stack(np.broadcast_arrays(x, y), axis=-1).reshape(-1, steps, 2)
        axes.add_collection(LineCollection(list(lines), colors=colours, linewidth=1.2))
    axes.set(xlim=(-0.05, columns * pitch - 0.2), ylim=(0.5 - rows, 0.5))
    axes.set_axis_off()
    return figure


def table_figure(
    tables: dict[str, np.ndarray],
    title: str,
    columns: Sequence[str] | None,
    rows: str | Sequence[str],
    legend: str,
) -> Figure:
    """Return a figure of heat maps side by side, on one scale with grey at zero.

    Args:
        tables: `(rows, features)` arrays, under their headings.
        title: The figure's title.
        columns: The features' names, if they have any.
        rows: A name for each row, or one word for what the rows are.
        legend: What the colours measure.
    """
    count, features = next(iter(tables.values())).shape
    step = math.ceil(features / MAX_NAMES * len(tables))
    names = [n if len(n) <= 30 else n[:29] + "…" for n in (columns or [])[::step]]
    numbered = isinstance(rows, str)
    width = np.clip(0.3 * features * len(tables), 3.5, 10) + (1.6 if numbered else 3.2)
    height = np.clip(0.25 * count, 2.4, 7 if numbered else None)
    height += 0.6 + 0.08 * max(map(len, names), default=0)
    figure = new_figure(width, height, title)
    panels = figure.subplots(1, len(tables), sharey=True, squeeze=False)[0]
    peak = max(np.abs(table).max() for table in tables.values()) or 1.0
    style = {"vmin": -peak, "vmax": peak, "aspect": "auto", "interpolation": "nearest"}
    for axes, (name, table) in zip(panels, tables.items(), strict=True):
        image = axes.imshow(table, "coolwarm", **style)
        axes.set_title(name, fontsize=11)
        axes.locator_params(integer=True, min_n_ticks=1)
        if names:
            axes.set_xticks(range(0, features, step), names, rotation=90, **LITERAL)
        else:
            axes.set_xlabel("Feature")
    if isinstance(rows, str):
        panels[0].set_ylabel(rows)
    else:
        panels[0].set_yticks(range(count), rows, **LITERAL)
    figure.colorbar(image, ax=panels, label=legend, pad=0.02, aspect=5 * height)
    return figure
