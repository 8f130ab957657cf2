"""The defaults learn on real data of many kinds."""

import numpy as np
import pytest
import references
import sklearn.datasets
from helpers import EBC, SAA

import keras_sparse as ks


def patches():
    images = ks.datasets.load("mnist_sample").x_train
    return ks.datasets.sample_patches(images, 5, 20_000), 50, 3


def colour_patches():
    photographs = np.stack(sklearn.datasets.load_sample_images().images)
    return ks.datasets.sample_patches(photographs, 6, 20_000), 64, 3


def small_digits():
    return sklearn.datasets.load_digits().data, 64, 10


def wine_table():
    x = sklearn.datasets.load_wine().data
    return (x - x.mean(0)) / x.std(0), 24, 60


def quality(model, x, units, epochs):
    coder = model(units, seed=0)
    coder.fit(x, epochs=epochs, verbose=0)
    codes = coder.encode(x)
    active = coder.active(codes)
    unexplained = references.unexplained_variance(x, coder.decode(codes))
    return unexplained, active.mean(), np.mean(~active.any(axis=0))


@pytest.mark.parametrize("model", [SAA, EBC])
@pytest.mark.parametrize("data", [patches, colour_patches, wine_table])
@pytest.mark.slow
def test_defaults_learn(model, data):
    unexplained, active, dead = quality(model, *data())
    assert unexplained < 0.35
    # A code that is not sparse has half of its units active.
    assert 0.02 < active < (0.2 if model is SAA else 1 / 3)
    assert dead <= 0.05


@pytest.mark.parametrize("model", [SAA, EBC])
@pytest.mark.slow
def test_scale_and_offset_do_not_matter(model):
    x, *settings = small_digits()
    unexplained, _, dead = plain = quality(model, x, *settings)
    assert unexplained < 0.35
    assert dead <= 0.05
    assert quality(model, 255 * x + 1000, *settings) == pytest.approx(plain, abs=0.005)


@pytest.mark.parametrize(
    "load", [sklearn.datasets.load_digits, sklearn.datasets.load_diabetes]
)
@pytest.mark.slow
def test_small_data_gets_sparse_codes(load):
    unexplained, active, _ = quality(SAA, load().data, 64, 10)
    assert unexplained < 0.35
    assert active <= 0.2


def test_the_start_from_rows_reconstructs_and_spares_weights_that_were_set(digits):
    x, coder, own = digits.x_train[:1000], SAA(128, seed=0), SAA(128, seed=0)
    coder.adapt(x)
    assert references.unexplained_variance(x, coder.predict(x, verbose=0)) < 0.7
    own.build(x.shape)
    own.projection.kernel.assign(np.ones((784, 128)))
    own.adapt(x)
    np.testing.assert_array_equal(own.get_filters(), 1)
