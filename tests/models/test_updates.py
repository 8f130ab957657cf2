"""Each model's training step against its NumPy reference."""

import keras
import numpy as np
import pytest
import references
from helpers import EBC, SAA, adapted, array, assert_same_weights, matrices

import keras_sparse as ks

X = np.random.default_rng(0).uniform(0, 1, (4, 6)).astype("float32")
RATE = 0.05


def fit_row_by_row(coder, **options):
    coder.compile(keras.optimizers.SGD(RATE), **options)
    coder.fit(X, batch_size=1, shuffle=False, verbose=0)


def settings(coder):
    """Return the config, with the defaults that follow from other settings."""
    derived = {"output_activation", "search_steps"} & set(vars(coder))
    return coder.get_config() | {name: getattr(coder, name) for name in derived}


def below(level, low):
    return lambda y: np.where(y < level, low, y)


def strongest(k, low):
    return lambda y: np.where(y >= np.sort(y)[-k], y, low)


@pytest.mark.parametrize(
    ("options", "sparsify"),
    [
        ({"rule": None}, None),
        ({"rule": None, "corruption": 0.4, "tied": True}, None),
        ({}, below(0, -1)),
        ({"corruption": 0.4, "output_activation": "tanh"}, below(0, -1)),
        ({"tied": True, "sparsity_rate": 1.0}, below(0, -1)),
        (
            {"activation": "sigmoid", "reconstruction_loss": "cross_entropy"},
            below(0.5, 0),
        ),
        (
            {
                "rule": ks.rules.TopK(2),
                "reconstruction_loss": "cross_entropy",
                "output_activation": "tanh",
            },
            strongest(2, -1),
        ),
        ({"rule": ks.rules.Threshold(0.1), "activation": "relu"}, below(0.1, 0)),
        ({"rule": ks.rules.TopK(2), "sparsify": "forward"}, strongest(2, -1)),
    ],
)
def test_auto_associator_step(options, sparsify):
    coder = adapted(SAA(5, scaling=None, seed=0, **options), X)
    expected = start = matrices(coder)
    # XLA on TensorFlow draws other random numbers than the layer below would.
    fit_row_by_row(coder, run_eagerly=bool(coder.corruption))

    # The coder seeds its noise with `seed + 2`, so this layer draws the same masks.
    noise = ks.layers.MaskingNoise(coder.corruption, value=X.min(), seed=2)
    config = settings(coder)
    for row in X:
        seen = array(noise(row[None], training=True))[0]
        expected = references.auto_associator_step(
            expected, row, seen, RATE, config, sparsify
        )
    assert_same_weights(matrices(coder), expected, atol=1e-5)
    assert np.abs(expected[0] - start[0]).max() > 1e-3
    assert int(array(coder.optimizer.iterations)) == len(X)


@pytest.mark.parametrize(
    "options",
    [
        {"units": 5},
        {
            "units": 5,
            "solver": "gradient_descent",
            "search_steps": 25,
            "saturation": None,
        },
        {"units": 40, "search_steps": 4, "saturation": 1.2},
        {"units": 12, "topography": (3, 4)},
    ],
)
def test_energy_based_step(options):
    coder = EBC(eta=0.2, beta=1.5, l1=0.01, l2=0.02, scaling=None, seed=0, **options)
    expected, zeta = matrices(adapted(coder, X)), 1.0
    fit_row_by_row(coder)

    config = settings(coder)
    for row in X:
        expected, zeta = references.energy_based_step(expected, row, zeta, RATE, config)
    assert_same_weights(matrices(coder), expected, atol=2e-4)
    np.testing.assert_allclose(array(coder.logistic.log_zeta), np.log(zeta), atol=1e-3)

    zeta = np.exp(array(coder.logistic.mean_log_zeta))
    found = [references.code_search(matrices(coder), x, zeta, config, 3) for x in X]
    codes, energies = [f[1] for f in found], [f[2] for f in found]
    np.testing.assert_allclose(coder.infer_codes(X, steps=3), codes, atol=1e-4)
    np.testing.assert_allclose(coder.energy(X, steps=3), energies, atol=1e-4)


def test_stochastic_rule_trains_towards_a_drawn_target():
    coder = adapted(SAA(5, "stochastic", scaling=None, seed=0), X)
    expected, seed = matrices(coder), keras.random.SeedGenerator(3)
    fit_row_by_row(coder, run_eagerly=True)

    def sparsify(y):
        draws = array(keras.random.uniform((1, 5), seed=seed))[0]
        return np.where(draws < 1 - np.expm1(1 - y) / np.expm1(2), y, -1)

    for row in X:
        expected = references.auto_associator_step(
            expected, row, row, RATE, settings(coder), sparsify
        )
    assert_same_weights(matrices(coder), expected, atol=1e-5)


def test_both_updates_follow_a_schedule_once_per_batch():
    coder = adapted(SAA(5, scaling=None, seed=0), X)
    expected, rates = matrices(coder), [0.1, 0.05, 0.025, 0.0125]
    coder.compile(
        keras.optimizers.SGD(keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5))
    )
    coder.fit(X, batch_size=1, shuffle=False, verbose=0)
    for row, rate in zip(X, rates, strict=True):
        expected = references.auto_associator_step(
            expected, row, row, rate, settings(coder), below(0, -1)
        )
    assert_same_weights(matrices(coder), expected, atol=1e-5)


@pytest.mark.parametrize("model", [SAA, EBC])
def test_compiled_and_eager_steps_agree(model):
    coders = [model(5, seed=0), model(5, seed=0)]
    fit_row_by_row(coders[0], run_eagerly=True)
    fit_row_by_row(coders[1], jit_compile=True)
    assert_same_weights(*map(matrices, coders), atol=1e-3)
