"""The dictionary coder: its step, its encoder and its exact codes."""

import keras
import numpy as np
import pytest
import references
from helpers import DICTIONARY, adapted, array, eager, table

import keras_sparse as ks
from keras_sparse._algebra import unit


def planted(rows, units=24, features=16, k=3):
    random = np.random.default_rng(0)
    atoms = unit(random.normal(size=(units, features)))
    codes = random.normal(size=(rows, units)) * (
        random.random((rows, units)).argsort() < k
    )
    return codes @ atoms, atoms


X, ATOMS = planted(3000)


@pytest.fixture(scope="module")
def coder():
    coder = DICTIONARY(24, seed=0)
    coder.fit(X, epochs=3, verbose=0)
    return coder


def guesses(coder, x):
    own = coder.competition
    parts = ([*map(array, p)] for p in (own.laterals, own.gains, own.thresholds))
    return references.lista(x, array(coder.projection.kernel), *parts, own.signed)


def test_defaults_recover_planted_directions(coder):
    assert abs(coder.get_filters(decoder=True) @ ATOMS.T).max(axis=0).min() > 0.99


def test_three_learned_steps_beat_five_of_fista(coder):
    x, atoms, best = (
        array(coder.targets(X[:300])),
        coder.get_filters(decoder=True),
        coder.infer_codes(X[:300]),
    )
    slow = references.fista(
        x, 0 * best, atoms, 1.0, True, 5, np.linalg.norm(atoms, 2) ** -2
    )
    assert np.std(coder.encode(X[:300]) - best) < np.std(slow - best)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_a_step_follows_the_equations(nonnegative):
    x = table(8, 6) - 3
    coder = eager(
        DICTIONARY(4, l1=0.3, nonnegative=nonnegative, steps=2, scaling=None, seed=0),
        keras.optimizers.SGD(0.5),
    )
    adapted(coder, x).readout.bias.assign(np.zeros(6))
    atoms, guess, before = (
        array(coder.readout.kernel),
        guesses(coder, x),
        array(coder.competition.laterals[-1]),
    )
    np.testing.assert_allclose(coder.encode(x), guess, atol=1e-5)
    earlier = coder.competition.get_weights()
    drives = references.lista(
        x,
        array(coder.projection.kernel),
        earlier[:1],
        earlier[2:4],
        earlier[5:7],
        not nonnegative,
    )
    logs = coder.train_on_batch(x, return_dict=True)

    size = 1 / (1.1 * np.linalg.norm(atoms, 2) ** 2)
    best = references.fista(x, guess, atoms, 0.3, not nonnegative, 10, size)
    misses = x - best @ atoms
    assert logs["loss"] == pytest.approx(
        (np.sum(misses**2) / 2 + 0.3 * abs(best).sum()) / 8, rel=1e-3
    )
    np.testing.assert_allclose(
        array(coder.readout.kernel),
        unit(atoms + 0.5 * 0.03 * best.T @ misses / 8),
        atol=1e-3,
    )
    slope = drives.T @ ((guess - best) * (guess != 0)) / 8
    np.testing.assert_allclose(
        array(coder.competition.laterals[-1]), before - 0.5 * slope, atol=1e-2
    )


def test_energy_is_the_least_objective_and_negative_codes_are_active(coder):
    x, best = array(coder.targets(X[:50])), coder.infer_codes(X[:50])
    objectives = [
        np.sum((x - z @ coder.get_filters(decoder=True)) ** 2, 1) / 2 + abs(z).sum(1)
        for z in (best, coder.encode(X[:50]))
    ]
    np.testing.assert_allclose(coder.energy(X[:50]), objectives[0], rtol=1e-4)
    assert np.all(objectives[0] <= objectives[1] + 1e-4)
    assert best.min() < 0
    np.testing.assert_array_equal(coder.active(best), best != 0)
    np.testing.assert_allclose(
        coder.decode(coder.encode(X[:50], sparse=True)),
        coder.predict(X[:50], verbose=0),
        atol=1e-5,
    )


@pytest.mark.parametrize("scaling", ["global", "feature"])
def test_the_tolerance_is_in_the_units_of_the_reconstruction_error(scaling):
    coder = DICTIONARY(24, scaling=scaling, seed=0)
    coder.adapt(x := 255 * X[:400] + 7)
    unit = x.std(axis=0) if scaling == "feature" else 1
    tolerance = 0.05 * np.sum((x.std(axis=0) / unit) ** 2)
    errors = np.sum(
        ((coder.decode(coder.infer_codes(x, tolerance=tolerance)) - x) / unit) ** 2,
        axis=1,
    )
    assert 0.9 * tolerance < errors.max() < 1.001 * tolerance


def test_a_mask_fills_in_missing_entries(coder):
    known = np.random.default_rng(0).random((200, 16)) < 0.8
    codes = coder.infer_codes(np.where(known, X[:200], np.nan), k=4, mask=known)
    assert np.median(abs(coder.decode(codes) - X[:200])[~known]) < 0.1 * X.std()
    np.testing.assert_array_equal(
        coder.infer_codes(X[:9], mask=known[0]),
        coder.infer_codes(X[:9], mask=known[[0] * 9]),
    )
    for mask in (known[:5], known[0] * 0.5):
        with pytest.raises(ValueError, match="`mask` must be"):
            coder.infer_codes(X[:9], mask=mask)
    with pytest.raises(ValueError, match="NaN"):
        coder.infer_codes(np.where(known, X[:200], np.nan))


def test_streams_give_the_codes_of_arrays(coder):
    def reusing(buffer=np.empty((10, 16))):  # noqa: B008
        for start in range(0, 400, 10):
            buffer[:] = X[start : start + 10]
            yield buffer

    np.testing.assert_allclose(
        coder.infer_codes(reusing(), sparse=True).toarray(),
        coder.infer_codes(X[:400]),
        atol=1e-4,
    )


def test_it_is_drawn_and_transferred_or_refused_by_name(coder):
    assert ks.plots.parts(coder, X[0]).axes
    with pytest.raises(ValueError, match="DictionaryCoder"):
        ks.pruning.prune(coder, X)
    assert (
        "keras_sparse"
        not in ks.transfer.to_stock(ks.transfer.classifier(coder, 2)).to_json()
    )
    with pytest.raises(ValueError, match=r"transfer\.classifier"):
        ks.transfer.to_dense(coder)
