"""The sparse RBM and the product of experts."""

import itertools

import keras
import numpy as np
import pytest
import references
from helpers import EXPERTS, RBM, adapted, array, eager, matrices, table
from scipy.special import logsumexp

import keras_sparse as ks
from keras_sparse._algebra import unit


def states(count):
    return np.array(list(itertools.product([0.0, 1.0], repeat=count)))


def bars(rows):
    """Three bars of three pixels, each on in a fifth of the rows, with rare flips."""
    random = np.random.default_rng(0)
    return np.repeat(random.random((rows, 3)) < 0.2, 3, axis=1) ^ (
        random.random((rows, 9)) < 0.02
    )


@pytest.mark.parametrize("x", [bars(60), table(60)], ids=["binary", "gaussian"])
def test_the_free_energy_and_both_conditionals_follow_from_the_joint_energy(x):
    coder = adapted(RBM(3, seed=0), x)
    (W, b, _, c), v, h = matrices(coder), array(coder.targets(1.0 * x)), states(3)
    variance = None if x.dtype == bool else 0.7**2 * v.var(axis=0).mean()
    odds = -references.rbm_joint(v, h, W, b, c, variance)
    np.testing.assert_allclose(coder.energy(x), -logsumexp(odds, axis=1), atol=1e-3)
    np.testing.assert_allclose(
        coder.encode(x), np.exp(odds + coder.energy(x)[:, None]) @ h, atol=1e-3
    )
    if variance:
        expected = variance * (h @ W.T + c)
    else:
        every = array(coder.targets(states(9)))
        odds = -references.rbm_joint(every, h, W, b, c, None)
        expected = np.exp(odds - logsumexp(odds, axis=0)).T @ every
    np.testing.assert_allclose(
        array(coder.targets(coder.decode(h))), expected, atol=1e-3
    )


@pytest.mark.parametrize("sparsity", [None, "selectivity", "targets"])
def test_a_step_is_contrastive_divergence(sparsity, monkeypatch):
    x, coder = (
        1.0 * bars(16) + table(16, 9) / 100,
        RBM(4, rate=0.3, sparsity=sparsity, visible="binary", seed=0),
    )
    eager(adapted(coder, x), keras.optimizers.SGD(0.1))
    monkeypatch.setattr(
        type(coder.decoder.get_layer("visible")),
        "uniform_like",
        lambda _, rows: 0 * rows + 0.4,
    )
    (W, b, _, c), v = matrices(coder), array(coder.targets(x))
    low, high = (
        array(coder.targets(np.full((1, 9), end))) for end in (x.min(), x.max())
    )
    found = chances = references.sigmoid(v @ W + b)
    dream = np.where(
        references.sigmoid((high - low) * ((chances > 0.4) @ W.T + c)) > 0.4, high, low
    )
    dreamt = references.sigmoid(dream @ W + b)
    if sparsity == "targets":
        found = (chances + references.goh_targets(chances, 0.3)) / 2
    if sparsity == "selectivity":
        bends = chances * (1 - chances)
        found = chances - np.mean(chances - dreamt, 0) * bends / (bends.mean(0) + 1e-4)
    pull = 20 * (1 - chances / 0.3) * (sparsity == "selectivity")
    coder.train_on_batch(x)
    new_W, new_b, _, new_c = matrices(coder)
    np.testing.assert_allclose(
        new_W, W + 0.1 * (v.T @ found - dream.T @ dreamt) / 16, atol=1e-4
    )
    np.testing.assert_allclose(
        new_b, b + 0.1 * np.mean(found - dreamt + pull, axis=0), atol=1e-4
    )
    np.testing.assert_allclose(new_c, c + 0.1 * np.mean(v - dream, axis=0), atol=1e-4)


def test_defaults_learn_the_exact_likelihood_and_hold_the_rate():
    x, coder = bars(2400), RBM(6, rate=0.2, seed=0)

    def likelihood():
        return -coder.energy(x[2000:]).mean() - logsumexp(-coder.energy(states(9)))

    coder.adapt(x[:2000])
    before = likelihood()
    coder.fit(x[:2000], epochs=6, verbose=0)
    # Independent pixels give about -4.7, and the generating model -2.4.
    assert likelihood() > before + 1
    np.testing.assert_allclose(coder.encode(x).mean(axis=0), 0.2, atol=0.05)
    assert ks.pruning.prune(coder, x[:1] * 0 + np.repeat([1, 0, 0], 3)).units < 6


@pytest.mark.parametrize("units", [4, 9])
def test_the_loss_of_the_experts_matches_the_score_of_their_energy(units):
    x, coder = table(200, 4), EXPERTS(units, seed=0)
    adapted(coder, x)
    W, whiten, gamma = (
        array(v)
        for v in (coder._experts.kernel, coder._whiten.kernel, coder._log_gamma)
    )
    white = array(coder.targets(x)).astype("float64") @ whiten
    np.testing.assert_allclose(np.cov(white.T, bias=True), np.eye(4), atol=1e-3)

    def energy(rows):
        return np.log1p((rows @ W) ** 2) @ np.exp(gamma)

    np.testing.assert_allclose(coder.energy(x), energy(white), atol=1e-2)
    assert coder.evaluate(x, verbose=0, return_dict=True)["loss"] == pytest.approx(
        references.score_matching(energy, white).mean(), rel=1e-3
    )


def test_experts_find_the_directions_of_sparse_sources_and_tell_gaussian_rows():
    random = np.random.default_rng(0)
    mixing, sources = random.normal(size=(6, 6)), random.laplace(size=(5000, 6))
    x, coder = sources @ mixing, EXPERTS(6, seed=0)
    coder.fit(x[:4000], epochs=5, verbose=0)
    assert (
        abs(unit(coder.get_filters(decoder=True)) @ unit(mixing).T).max(axis=0).min()
        > 0.98
    )
    gaussian = random.multivariate_normal(x.mean(axis=0), np.cov(x.T), 1000)
    assert np.mean(coder.energy(x[4000:]) < coder.energy(gaussian)) > 0.55


@pytest.mark.parametrize("kind", [EXPERTS, RBM, ks.models.DictionaryCoder])
@pytest.mark.slow
def test_scikit_learn_scores_by_the_energy_and_finds_odd_rows(kind):
    x, odd = table(300), 3 + 1.5 * np.random.default_rng(1).normal(size=(50, 10))
    features = ks.sklearn.SparseFeatures(
        eager(kind(3)), epochs=2, batch_size=32, random_state=0
    ).fit(x)
    np.testing.assert_array_equal(
        features.score_samples(odd), -features.coder_.energy(odd)
    )
    assert np.median(features.score_samples(odd)) < np.median(features.score_samples(x))
    assert ks.plots.filters(features.coder_).axes
