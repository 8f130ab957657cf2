"""Signals: the patch coder at rank 1, and what is built on it."""

import keras
import numpy as np
import pytest
from helpers import CONV, PATCHES, SAA, array, eager
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import keras_sparse as ks


def waves(lengths, seed=0):
    """Return sines and square waves in two channels of unlike units, and labels."""
    random, rows = np.random.default_rng(seed), []
    for index, length in enumerate(lengths):
        wave = np.sin(
            np.arange(length) * random.uniform(0.3, 0.4) + 6 * random.random()
        )
        wave = np.sign(wave) if index % 2 else 1.4 * wave
        noise = random.normal(size=(length, 2))
        rows.append((wave[:, None] * [1, 0] + 0.1 * noise) * [0.01, 500] + [0, 900])
    return rows, np.array(["sine", "square"])[np.arange(len(rows)) % 2]


X, Y = waves([48] * 40)
X = np.array(X)


@pytest.fixture(scope="module")
def coder():
    coder = eager(PATCHES(48, rank=1, cells=3, seed=0))
    coder.fit(X, verbose=0)
    return coder


def reference(coder, signal):
    """Return one signal's codes, from the equations."""
    scale, banks = coder.encoder_steps()
    signal, found = (signal - scale.offset) / scale.scale, []
    for branch in banks.branches:
        whiten, atoms = (step for step in branch if hasattr(step, "kernel"))
        shrink, taps = getattr(branch[1], "size", [1])[0], len(whiten.kernel)
        extra = shrink * taps - 1
        x = np.pad(signal, [(extra // 2, extra - extra // 2), (0, 0)], "edge")
        x = x[: len(x) // shrink * shrink].reshape(-1, shrink, 2).mean(axis=1)
        windows = sliding_window_view(x, (taps, 2))[:, 0]
        white = np.tensordot(windows, whiten.kernel, 2) + whiten.bias
        points = white / np.linalg.norm(white, axis=-1, keepdims=True)
        codes = np.maximum(points @ atoms.kernel[0] + atoms.bias, 0)
        places = (np.arange(len(codes)) + 0.5) / len(codes)
        distances = abs(places - (np.arange(3)[:, None] + 0.5) / 3)
        shares = np.maximum(0, 1 - distances * min(3, len(codes)))
        found.append(shares / shares.sum(axis=1, keepdims=True) @ codes)
    return np.concatenate(found, axis=-1)


@given(st.lists(st.integers(33, 128), min_size=3, max_size=3))
@pytest.mark.filterwarnings("ignore:This input is on another scale")
def test_codes_equal_numpy_whatever_a_row_is_batched_with(coder, lengths):
    rows = waves([*lengths, 1], 1)[0]
    expected = [reference(coder, row) for row in rows]
    np.testing.assert_allclose(coder.encode(rows), expected, atol=2e-5)


def test_arrays_of_any_length_equal_numpy(coder):
    for x in (X[:3], X[:3, :20]):
        expected = [reference(coder, row) for row in x]
        np.testing.assert_allclose(coder.encode(x), expected, atol=2e-5)
    stock = ks.transfer.to_conv1d(coder)
    np.testing.assert_allclose(array(stock(X)), coder.encode(X), atol=1e-4)


def test_windows_reach_from_a_few_steps_to_a_whole_row():
    for steps in (30, 100_000):
        coder = PATCHES(rank=1)
        coder.build((None, steps, 3))
        banks = coder.encoder.get_layer("patches").banks
        windows = [bank.size[0] * bank.shrink[0] for bank in banks]
        assert windows[0] == 6
        assert windows[-1] == pytest.approx(steps, rel=0.05)
        assert sum(bank.units for bank in banks) == 1024
        assert coder.count_params() < 200_000


def test_channels_may_be_in_any_units(coder):
    other = eager(coder.clone())
    other.fit(X * [1000, 0.001], verbose=0)
    codes = (
        c.encode(x).reshape(40, -1) for c, x in [(coder, X), (other, X * [1000, 0.001])]
    )
    first, second = (np.ravel(rows @ rows.T) for rows in codes)
    assert np.corrcoef(first, second)[0, 1] > 0.9
    assert CONV(rank=1).scaling == "feature" != CONV().scaling


@pytest.mark.slow
def test_unequal_lengths_give_a_classifier_for_any_length(tmp_path):
    (x, y), (new, truth) = waves(range(40, 100, 2)), waves([35, 36, 70, 120], 2)
    coder = eager(PATCHES(48, rank=1, seed=0))
    coder.fit(x[:3], validation_data=x[3:], verbose=0)
    rows = ks.transfer.rows_to_label(coder, x, 20)
    net = ks.transfer.fit_classifier(coder, [x[i] for i in rows], y[rows], x, verbose=0)
    net.save(tmp_path / "net.keras")
    net = keras.models.load_model(tmp_path / "net.keras")
    chances = net.predict(new)
    assert np.array(net.class_names)[chances.argmax(axis=1)].tolist() == truth.tolist()
    np.testing.assert_allclose(array(net(new[2][None])), chances[2:3], atol=1e-4)
    assert np.isfinite(net.fit(new, truth, verbose=0).history["loss"]).all()
    assert all(np.isfinite(weight).all() for weight in net.get_weights())


@pytest.mark.slow
def test_the_estimator_knows_signals_by_their_shape():
    labels = np.where(np.arange(40) < 6, Y, None)
    classifier = ks.sklearn.FewLabelClassifier(random_state=0).fit(X, labels)
    assert classifier.coder_.rank == 1
    assert classifier.score(X, Y) == 1


def test_filters_start_a_conv1d(coder):
    layer = keras.layers.Conv1D(8, 7)
    net = keras.Sequential([keras.Input(X.shape[1:]), layer])
    gain = ks.transfer.initialize(net, coder, X)[layer.name]
    scale, banks = coder.encoder_steps()
    whiten, atoms = (step for step in banks.branches[0] if hasattr(step, "kernel"))
    windows = sliding_window_view((X - scale.offset) / scale.scale, (6, 2), (1, 2))
    white = np.tensordot(windows[:, :-1, 0], whiten.kernel, 2) + whiten.bias
    np.testing.assert_allclose(array(net(X)), gain * white @ atoms.kernel[0], atol=1e-3)


def test_tuning_takes_signals(tmp_path):
    options = {"max_trials": 1, "epochs": 1, "fine_tune_epochs": 1, "verbose": 0}
    template = eager(CONV([4], rank=1))
    result = ks.tuning.search(template, X, Y == "sine", directory=tmp_path, **options)
    assert result.coder.encode(X).ndim == 3


def test_patches_come_from_inside_the_signals():
    rows = [np.arange(start, stop) for start, stop in [(0, 3), (10, 15), (20, 27)]]
    patches = ks.datasets.sample_patches(rows, 4, 3000, rank=1)
    assert (np.diff(patches, axis=1) == 1).all()
    starts, counts = np.unique(patches[:, 0], return_counts=True)
    assert starts.tolist() == [10, 11, 20, 21, 22, 23]
    assert counts.min() > 400
    assert ks.datasets.sample_patches(X, 5, 9, rank=1).shape == (9, 5, 2)


def test_atoms_are_drawn_as_curves(coder):
    curves = ks.plots.filters(coder).axes[0].collections[-1].get_segments()
    atom = coder.get_filters()[0]
    assert len(curves) == 48 * 2
    np.testing.assert_allclose(curves[1][:, 1], 0.42 * atom[:, 1] / abs(atom).max())
    assert ks.plots.filters(np.ones((3, 9, 20)), shape=(9,)).axes[0].images


GAP = np.where(np.arange(X.size).reshape(X.shape) == 3 * 96 + 15, np.nan, X)


@pytest.mark.parametrize(
    ("make", "x", "message"),
    [
        (PATCHES, X, "give `rank=1`"),
        (CONV, X[..., 0], "give `rank=1`"),
        (PATCHES, X[:, None], "give `rank=1`"),
        (lambda: PATCHES(rank=1), X.swapaxes(1, 2), r"x.swapaxes\(1, 2\)"),
        (lambda: PATCHES(rank=1), [X[0].T, X[1, :9].T], "transpose each"),
        (lambda: PATCHES(rank=1), GAP, r"row 3, at \[7, 1\]"),
        (lambda: PATCHES(rank=1), [X[0, :9], GAP[3]], r"row 1, at \[7, 1\]"),
        (lambda: SAA(4), [X[0], X[1, :9], X[2], X[3]], "unequal lengths"),
    ],
)
def test_errors_say_what_to_pass(make, x, message):
    with pytest.raises(ValueError, match=message):
        make().fit(x, verbose=0)


def test_a_fitted_coder_names_gaps_and_swapped_axes(coder):
    with pytest.raises(ValueError, match=r"row 3, at \[7, 1\]"):
        coder.encode(GAP)
    with pytest.raises(ValueError, match="swapaxes"):
        coder.encode(X.swapaxes(1, 2))
