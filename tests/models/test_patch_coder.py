"""The patch coder, against NumPy."""

import keras
import numpy as np
import pytest
from helpers import PATCHES, PROTOTYPES, Stack, array, eager, images, probe_accuracy
from numpy.lib.stride_tricks import sliding_window_view

import keras_sparse as ks

X = 255 * images(24, (14, 18, 3))


def cell_shares(side, count):
    distances = abs(
        (np.arange(side) + 0.5) / side - (np.arange(count)[:, None] + 0.5) / count
    )
    shares = np.maximum(0, 1 - distances * count)
    return shares / shares.sum(axis=1, keepdims=True)


def patches_of(coder, x):
    """Return the first bank's whitened patches and their codes, by place."""
    scale, banks = coder.encoder_steps()
    whiten, _, atoms, *_ = banks.branches[0]
    windows = sliding_window_view(
        (x - scale.offset) / scale.scale, (4, 4, 3), (1, 2, 3)
    )
    white = np.tensordot(windows[:, :, :, 0], whiten.kernel, 3) + whiten.bias
    points = white / np.linalg.norm(white, axis=-1, keepdims=True)
    return white[..., :-1], np.maximum(points @ atoms.kernel[0, 0] + atoms.bias, 0)


@pytest.fixture(scope="module")
def coder():
    coder = eager(PATCHES(12, patch_size=4, cells=(2, 3), rate=0.2, seed=0))
    coder.fit(X, verbose=0)
    return coder


@pytest.mark.parametrize("shape", [(14, 18, 3), (25, 9, 3)])
def test_codes_equal_numpy_at_any_size(coder, shape):
    x = 255 * images(3, shape, seed=1)
    codes = patches_of(coder, x)[1]
    down, across = map(cell_shares, codes.shape[1:3], (2, 3))
    expected = np.einsum("ih,jw,nhwu->niju", down, across, codes)
    np.testing.assert_allclose(coder.encode(x), expected, atol=1e-5)


def test_patches_are_white_and_fire_at_the_rate(coder):
    white, codes = patches_of(coder, X)
    covariance = np.cov(white.reshape(-1, 47).T)
    np.testing.assert_allclose(covariance, np.eye(47) / 1.05, atol=0.06)
    assert np.mean(codes > 0) == pytest.approx(0.2, abs=0.02)


@pytest.mark.slow
def test_a_fit_beats_random_patches_and_pixels(digits):
    x, y, coder = digits.x_train[:1000], digits.y_train[:1000], PATCHES(64, seed=0)
    coder.adapt(x)
    before = coder.evaluate(x, verbose=0)[0]
    coder.fit(x, verbose=0)
    assert coder.evaluate(x, verbose=0)[0] < 0.9 * before
    assert (
        probe_accuracy(coder.encode(x) ** 0.5, y, 100) > probe_accuracy(x, y, 100) + 0.1
    )
    assert (
        np.var(coder.predict(x[:99], verbose=0) - x[:99]) < 0.7 * x.var(axis=0).mean()
    )


def test_its_size_does_not_grow_with_the_images():
    coders = [PATCHES() for _ in range(3)]
    for coder, side in zip(coders, (64, 128, 256), strict=True):
        coder.build((None, side, side, 3))
    assert len({coder.count_params() for coder in coders}) == 1


@pytest.mark.parametrize(
    "x",
    [np.ones((3, 8, 8)), images(1, (70, 50, 13)), images(4, (3, 40, 1))],
    ids=np.shape,
)
def test_awkward_images_give_finite_codes_and_filters(x):
    coder = eager(PATCHES(8))
    coder.fit(x, verbose=0)
    assert np.isfinite(coder.encode(x)).all()
    assert coder.get_filters().shape == coder.get_filters(decoder=True).shape
    net = ks.transfer.to_conv2d(coder)
    np.testing.assert_allclose(
        array(net(x.reshape(-1, *coder.row_shape))), coder.encode(x), atol=1e-4
    )


def test_it_is_a_stage():
    stack = eager(Stack([PATCHES(6, cells=2), PROTOTYPES(4)]))
    stack.fit(X, verbose=0)
    assert stack.decode(stack.encode(X)).shape == X.shape


def test_its_filters_start_a_convolution(coder):
    net = ks.models.LeNet(X.shape[1:], 2, [10], kernel_size=5)
    gain = ks.transfer.initialize(net, coder, X)["conv_1"]
    atoms = coder.encoder_steps()[1].branches[0][2].kernel[0, 0, :-1, :10]
    expected = gain * patches_of(coder, X)[0][:, :-1, :-1] @ atoms
    np.testing.assert_allclose(array(net.get_layer("conv_1")(X)), expected, atol=1e-3)
    with pytest.raises(ValueError, match="`units` and `patch_size`"):
        ks.transfer.initialize(
            ks.models.LeNet(X.shape[1:], 2, [10], kernel_size=3), coder
        )


def test_its_encoder_saves_inside_another_model(coder, tmp_path):
    model = keras.Sequential([keras.Input(X.shape[1:]), coder.encoder, coder.decoder])
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(array(loaded(X)), coder.predict(X, verbose=0), atol=1e-2)
