"""How often units fire."""

from typing import Any

import numpy as np

from keras_sparse import _validation
from keras_sparse.models import Coder
from keras_sparse.plots import _drawing
from keras_sparse.plots._drawing import Axes, Figure


def activity(coder: Coder, x: Any, *, title: str | None = None) -> Figure:
    """Draw how often each unit is active on `x`, and how many are active per row.

    Units that are never active are marked in red. A unit with a feature map is
    active on a row if it is active anywhere in it.

    Args:
        coder: A coder.
        x: Rows, `(rows, ...)`, or a stream of batches. Memory does not grow with it.
        title: Replaces the default title.

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> coder = ks.models.EnergyBasedCoder(8)
    >>> coder.adapt(x)
    >>> ks.plots.activity(coder, x).get_suptitle()
    'Activity on 64 rows'
    """
    if not isinstance(coder, Coder):
        raise _validation.refuse("coder", "a coder", coder)
    firings = np.zeros(coder.units, "int64")
    rows_with = np.zeros(coder.units + 1, "int64")
    for codes in coder.encode_batches(x):
        active = coder.active(codes).reshape(len(codes), -1, coder.units).any(axis=1)
        firings += active.sum(axis=0)
        rows_with += np.bincount(active.sum(axis=1), minlength=len(rows_with))
    rows = rows_with.sum()

    title = _drawing.heading(title, f"Activity on {rows:,} row{'s' * int(rows > 1)}")
    figure = _drawing.new_figure(9, 3.3, title)
    by_unit, by_row = figure.subplots(1, 2)
    _draw_units(by_unit, 100 * firings / rows)
    _draw_rows(by_row, 100 * rows_with / rows)
    for axes in (by_unit, by_row):
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params("x", integer=True, min_n_ticks=1)
    return figure


def _draw_units(axes: Axes, percents: np.ndarray) -> None:
    units, alive = len(percents), int(np.count_nonzero(percents))
    axes.stairs(np.sort(percents)[::-1], fill=True, color=_drawing.BLUE)
    if alive < units:
        axes.axvspan(alive, units, color=_drawing.RED, alpha=0.15, linewidth=0)
        # The band alone would be too thin to see for one unit in thousands.
        dead = np.arange(alive, units) + 0.5
        axes.plot(dead, 0 * dead, "x", color=_drawing.RED, clip_on=False, zorder=3)
    axes.set_title(f"{units - alive:,} of {units:,} units never active", fontsize=11)
    axes.set(xlim=(0, units), ylim=(0, 1.05 * percents.max() or 1))
    axes.set(xlabel="Units, busiest first", ylabel="Rows on which active (%)")


def _draw_rows(axes: Axes, percents: np.ndarray) -> None:
    least, most = np.flatnonzero(percents)[[0, -1]]
    edges = np.arange(least, most + 2) - 0.5
    axes.stairs(percents[least : most + 1], edges, fill=True, color=_drawing.BLUE)
    mean = np.arange(len(percents)) @ percents / 100
    axes.set_title(f"{mean:,.1f} active units per row on average", fontsize=11)
    axes.set(xlim=(least - 1.5, most + 1.5), xlabel="Active units", ylabel="Rows (%)")
