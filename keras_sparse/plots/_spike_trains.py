"""What the Sparsifying Logistic does to noise."""

from collections.abc import Sequence

import numpy as np

from keras_sparse import _validation
from keras_sparse._backend import to_numpy
from keras_sparse.layers import SparsifyingLogistic
from keras_sparse.plots import _drawing
from keras_sparse.plots._drawing import Figure


def spike_trains(
    settings: Sequence[tuple[float, float]] = ((0.01, 10), (0.01, 30), (0.1, 30)),
    *,
    steps: int = 400,
    saturation: float | None = None,
    seed: int | None = 0,
    title: str | None = None,
) -> Figure:
    """Draw one random sequence, and what `SparsifyingLogistic` makes of it in training.

    The input is uniform in [-1, 1]. A higher eta gives more spikes, and a higher beta
    more nearly binary ones. Each layer is new, so its first rows fire easily.

    Args:
        settings: `(eta, beta)` pairs, each drawn in a panel of its own.
        steps: The length of the sequence.
        saturation: The layers' cap on zeta, or None for no cap.
        seed: Makes the input repeatable. None gives a new one each time.
        title: Replaces the default title.

    Example:

    >>> figure = ks.plots.spike_trains([(0.02, 20)], steps=50)
    >>> [axes.get_title("left") for axes in figure.axes]
    ['Input', 'eta = 0.02, beta = 20']
    """
    try:
        pairs = [(eta, beta) for eta, beta in settings]
    except (TypeError, ValueError):
        pairs = []
    if not pairs:
        raise _validation.refuse("settings", "a list of (eta, beta) pairs", settings)
    layers = [SparsifyingLogistic(*pair, saturation, dtype="float32") for pair in pairs]
    steps = _validation.integer("steps", steps)
    seed = None if seed is None else _validation.integer("seed", seed, 0)
    title = _drawing.heading(title, "The Sparsifying Logistic on random input")

    z = np.random.default_rng(seed).uniform(-1, 1, (steps, 1)).astype("float32")
    trains = [("Input", z)]
    for layer in layers:
        name = f"eta = {layer.eta:g}, beta = {layer.beta:g}"
        trains.append((name, to_numpy(layer(z, training=True))))

    figure = _drawing.new_figure(8, 1.15 * len(trains) + 0.5, title)
    panels = figure.subplots(len(trains), sharex=True)
    for axes, (name, train) in zip(panels, trains, strict=True):
        low, colour = (-1, "0.45") if train is z else (0, _drawing.BLUE)
        axes.vlines(np.arange(steps), 0, train[:, 0], colour, linewidth=1.2)
        axes.set_title(name, loc="left", fontsize=11)
        axes.set(xlim=(-1 - steps / 200, steps), ylim=(low, 1.02), yticks=[low, 1])
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("Row")
    return figure
