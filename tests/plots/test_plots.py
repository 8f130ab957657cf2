"""What the figures of `plots` show."""

import io
import re

import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from keras_sparse import models, plots, rules
from keras_sparse.plots._samples import _draw_codes

X = 3 + 5 * np.random.default_rng(0).random((60, 4, 4), "float32")
NAMES = [r"$\unknown{$", "$ in, $ out", "age_%"]
TABLE = pd.DataFrame(X[:, 0, :3] * [1, 10, 100], columns=NAMES)


def adapted(coder, x):
    coder.adapt(x)
    return coder


@pytest.fixture(scope="module")
def coder():
    rule = rules.Threshold(-0.5)
    return adapted(models.SparseAutoAssociator(12, rule, seed=0), X)


@pytest.fixture(scope="module")
def table_coder():
    return adapted(models.EnergyBasedCoder(6, scaling="feature", seed=0), TABLE)


def pixels(figure, panel=0):
    return np.asarray(figure.axes[panel].images[0].get_array())


def cell(image, row, column, side=4):
    return image[(side + 1) * row :, (side + 1) * column :][:side, :side]


def grey(values):
    return 0.5 + 0.5 * values / np.abs(values).max()


def close(actual, desired):
    assert_allclose(actual, desired, atol=1e-4)


@pytest.mark.parametrize("decoder", [False, True])
def test_filters_are_in_reading_order(coder, decoder):
    figure = plots.filters(coder, decoder=decoder)
    assert len(figure.axes) == 1
    for unit, weights in enumerate(coder.get_filters(decoder=decoder)):
        close(cell(pixels(figure), *divmod(unit, 4))[..., 0], grey(weights))


def test_zero_is_mid_grey_on_either_scale():
    weights = np.array([[[0, 4], [-4, 2]], [[0, 1], [1, 1]], [[0, 0], [0, 0]]])
    own, shared = (pixels(plots.filters(weights, shared_scale=s)) for s in (0, 1))
    close(cell(own, 0, 0, 2)[..., 0], [[0.5, 1], [0, 0.75]])
    close(cell(own, 0, 1, 2)[..., 0], [[0.5, 1], [1, 1]])
    close(cell(shared, 0, 1, 2)[..., 0], [[0.5, 0.625], [0.625, 0.625]])
    close(cell(own, 1, 0, 2), 0.5)


def test_a_convolution_is_drawn_in_colour_or_by_channel():
    layer = keras.layers.Conv2D(2, 4, kernel_initializer="zeros", use_bias=False)
    layer.build((None, 8, 8, 3))
    kernel = np.random.default_rng(0).normal(size=(4, 4, 3, 2))
    layer.set_weights([kernel])
    close(cell(pixels(plots.filters(layer)), 0, 1), grey(kernel[..., 1]))
    two_channels = kernel[None, :, :, 0]
    image = pixels(plots.filters(two_channels))
    close(cell(image, 0, 1)[..., 0], grey(two_channels)[0, ..., 1])


def test_many_units_are_capped_even_under_a_title():
    figure = plots.filters(np.ones((8192, 4, 4)), title="Mine")
    assert figure.get_suptitle() == "Mine (400 of 8,192 units)"
    assert pixels(figure).shape == (99, 99, 3)


def test_a_topographic_coder_is_drawn_as_its_map():
    coder = adapted(models.EnergyBasedCoder(18, topography=(6, 3), seed=0), X)
    for limit, rows, columns in [(18, 6, 3), (5, 2, 2)]:
        image = pixels(plots.filters(coder, max_units=limit))
        assert image.shape == (5 * rows - 1, 5 * columns - 1, 3)
        close(cell(image, 1, 1)[..., 0], grey(coder.get_filters()[4]))


def test_flat_rows_are_images_only_when_told():
    weights = X[:2].reshape(2, 16)
    close(pixels(plots.filters(weights)), weights / weights.max(1, keepdims=True))
    image = pixels(plots.filters(weights, shape=(2, 8)))
    close(image[:2, :8, 0], grey(weights[0]).reshape(2, 8))


def test_text_stays_text_and_pyplot_is_untouched(table_coder):
    before = plt.get_fignums()
    figure = plots.filters(table_coder, title=NAMES[0])
    png = figure._repr_png_()
    assert Image.open(io.BytesIO(png)).size == figure.canvas.get_width_height()
    labels = figure.axes[0].get_xticklabels()
    assert [label.get_text() for label in labels] == NAMES
    assert not any(label.get_parse_math() for label in labels)
    assert plt.get_fignums() == before


def test_pairs_put_the_decoder_on_the_right(coder, table_coder):
    image = pixels(plots.filter_pairs(coder))
    close(cell(image, 0, 0)[..., 0], grey(coder.get_filters()[0]))
    close(cell(image, 0, 1)[..., 0], grey(coder.get_filters(decoder=True)[0]))
    atoms = table_coder.get_filters(decoder=True)
    table = pixels(plots.filter_pairs(table_coder, shared_scale=True), 1)
    close(table, atoms / np.abs(atoms).max())


def test_parts_are_the_largest_weighted_filters_and_the_remainder(coder):
    codes = coder.encode(X)
    counts = coder.active(codes).sum(axis=1)
    row, count = counts.argmax(), counts.max()
    weights = codes[row] + 1
    terms = weights[:, None, None] * coder.get_filters(decoder=True)
    sizes = np.linalg.norm(terms, axis=(1, 2)) * coder.active(codes[row])
    top = np.argsort(-sizes)[:2]

    figure = plots.parts(coder, X[row], max_parts=2)
    assert f"2 of {count} active" in figure.get_suptitle()
    assert [axes.get_title() for axes in figure.axes[3:]] == [
        *(f"+ {weights[unit]:.2f} · unit {unit}" for unit in top),
        f"+ 10 other units\n({count - 2} active)",
    ]
    shown = np.stack([pixels(figure, panel)[..., 0] for panel in range(6)])
    close(shown[3:], grey(np.stack([*terms[top], np.delete(terms, top, 0).sum(0)])))
    wholes = np.stack([X[row], *coder.decode([codes[row], -np.ones(12)])])
    close(shown[:3], (wholes - wholes.min()) / np.ptp(wholes))


def test_parts_add_up_under_a_bounded_output():
    coder = models.SparseAutoAssociator(6, None, output_activation="tanh", seed=0)
    figure = plots.parts(adapted(coder, TABLE), TABLE.iloc[0])
    table = pixels(figure)
    assert len(table) > 3
    close(table[2:].sum(axis=0), table[1])
    assert "tanh" in figure.get_suptitle()
    with pytest.raises(ValueError, match="columns must be"):
        plots.parts(coder, TABLE.iloc[0, ::-1])


def test_activity_counts_a_stream_and_marks_dead_units(coder):
    active = coder.active(coder.encode(X[:2]))
    dead = np.sum(~active.any(axis=0))
    by_unit, by_row = plots.activity(coder, iter([X[:1], X[1:2]])).axes
    close(by_unit.patches[0].get_data().values, np.sort(100 * active.mean(0))[::-1])
    assert by_unit.get_title() == f"{dead} of 12 units never active"
    assert len(by_unit.lines[0].get_xdata()) == dead
    percents, edges, _ = by_row.patches[0].get_data()
    close(percents, 50 * np.histogram(active.sum(axis=1), edges)[0])
    close(percents.sum(), 100)


def test_spike_trains_follow_the_recurrence():
    figure = plots.spike_trains([(0.1, 30)], steps=20)
    z, spikes = (
        np.array(axes.collections[0].get_segments())[:, 1, 1] for axes in figure.axes
    )
    zeta = 1.0
    for drive, spike in zip(0.1 * np.exp(30 * z), spikes, strict=True):
        zeta = drive + 0.9 * zeta
        close(spike, drive / zeta)


def test_samples_are_seeded_decodings(coder, table_coder):
    first, again, other = (pixels(plots.samples(coder, X, seed=s)) for s in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    only = coder.decode(coder.encode(X[:1]))[0]
    image = pixels(plots.samples(coder, iter([X[:1]]), count=1))
    close(image[..., 0], np.clip((only - X[0].min()) / np.ptp(X[0]), 0, 1))
    assert pixels(plots.samples(table_coder, TABLE, count=5)).shape == (5, 3)


def test_codes_are_drawn_evenly_and_independently_over_batches():
    codes = np.arange(10.0)[:, None] + [0, 10]
    drawn = _draw_codes(iter(np.split(codes, [1, 8])), 20_000, np.random.default_rng(0))
    assert_allclose(np.bincount(drawn.astype(int).ravel()), 2000, rtol=0.1)
    assert abs(np.corrcoef(drawn.T)[0, 1]) < 0.03


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda c: plots.filters("coder"), "`coder` must be a coder, a built"),
        (
            lambda c: plots.filters(keras.layers.Dense(2)),
            "a built convolution or Dense",
        ),
        (lambda c: plots.filters(models.EnergyBasedCoder(2)), "call `fit` first"),
        (lambda c: plots.filters(np.ones(4)), "shape=(4,)"),
        (lambda c: plots.filters(X * np.nan), "NaN"),
        (lambda c: plots.filters(X, decoder=True), "`decoder`"),
        (lambda c: plots.filters(c, shape=(3, 5)), "a shape of 16 values"),
        (lambda c: plots.filters(c, shape=4), "(height, width)"),
        (lambda c: plots.filters(c, max_units=0), "`max_units`"),
        (lambda c: plots.filters(c, title=3), "`title`"),
        (lambda c: plots.filter_pairs(X), "`coder` must be a coder"),
        (lambda c: plots.parts(c, X[:2]), "`row` must be one input"),
        (lambda c: plots.activity(c, X[:, 0]), "takes rows of shape"),
        (lambda c: plots.samples(c, X, count=0), "`count`"),
        (lambda c: plots.spike_trains((0.1, 3)), "(eta, beta) pairs"),
        (lambda c: plots.spike_trains([(2, 3)]), "`eta`"),
    ],
)
def test_bad_input_is_explained(coder, draw, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        draw(coder)
