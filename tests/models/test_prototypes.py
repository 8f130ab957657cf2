"""The prototype coder."""

import keras
import numpy as np
import pytest
from helpers import PROTOTYPES, array, table


def test_whitening_equals_the_principal_components():
    x = table(500) * np.arange(1, 11)
    coder = PROTOTYPES(4, components=6, whitening=0.5, seed=0)
    coder.adapt(x)
    scale, first, *_ = coder.encoder_steps()
    scaled = (x - scale.offset) / scale.scale
    variances = np.linalg.eigvalsh(np.cov(scaled.T, bias=True))[::-1][:6] ** 0.5
    found = np.cov((scaled @ first.kernel).T, bias=True)
    np.testing.assert_allclose(found, np.diag(variances / variances.sum()), atol=1e-4)


def test_a_step_pulls_each_rows_nearest_prototype():
    x, coder = table(20), PROTOTYPES(5, seed=0)
    coder.adapt(x)
    scale, first, second, _ = coder.encoder_steps()
    points, expected = (
        (x - scale.offset) / scale.scale @ first.kernel,
        second.kernel.copy(),
    )
    for point in points:
        nearest = (point @ second.kernel).argmax()
        prototype = second.kernel[:, nearest]
        expected[:, nearest] += 0.5 / 20 * (point - (point @ prototype) * prototype)
    coder.compile(keras.optimizers.SGD(0.5))
    coder.fit(x, batch_size=20, verbose=0)
    expected /= np.linalg.norm(expected, axis=0)
    np.testing.assert_allclose(coder.encoder_steps()[2].kernel, expected, atol=1e-5)


def test_every_unit_fires_at_about_the_rate(digits):
    coder, x = PROTOTYPES(64, rate=0.05, components=40, seed=0), digits.x_train[:4000]
    logs = coder.fit(x, epochs=4, verbose=0).history
    rates = coder.active(coder.encode(x)).mean(axis=0)
    assert 0.03 < rates.min() <= rates.max() < 0.07
    assert logs["unexplained_variance"][-1] < 0.7


@pytest.mark.parametrize("x", [np.ones((9, 3)), table(3), table(40)[:, [0, 0, 1]]])
@pytest.mark.slow
def test_degenerate_data_gives_finite_codes(x):
    coder = PROTOTYPES(8, seed=0)
    coder.fit(x, verbose=0)
    assert all(np.isfinite(array(weight)).all() for weight in coder.weights)
