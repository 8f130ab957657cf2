"""Denoising and inpainting."""

import numpy as np
import pytest
from helpers import DICTIONARY
from sklearn.datasets import load_sample_image

import keras_sparse as ks
from keras_sparse.restore import _guesses, _patches

COLOUR = load_sample_image("china.jpg")[120:190, 100:200].astype("float64")
GREY = COLOUR.mean(axis=-1)
NOISE = np.random.default_rng(0).normal(size=COLOUR.shape)
NOISY, MISSING = GREY + 25 * NOISE[..., 0], NOISE[..., 1] > 0


@pytest.fixture(scope="module")
def coder():
    coder = DICTIONARY(64, seed=0)
    other = load_sample_image("china.jpg")[None, 200:] / 255
    coder.adapt(
        ks.datasets.sample_patches(
            other, (6, 7), 2000, remove_mean=True, color_mode="grayscale"
        )
    )
    return coder


def test_noise_is_estimated_and_removed():
    for clean, noisy in [(GREY, NOISY), (COLOUR, COLOUR + 25 * NOISE)]:
        assert np.std(ks.restore.denoise(noisy) - clean) < 0.65 * 25
    for sigma in (3, 30):
        smooth = (
            np.add.outer(np.arange(70.0), np.arange(100.0))[..., None] + sigma * NOISE
        )
        assert _guesses.noise_level(smooth, (6, 6)) == pytest.approx(sigma, rel=0.05)


def test_scale_dtype_and_tiles_change_nothing(coder, monkeypatch):
    expected = ks.restore.denoise(noisy := NOISY.clip(0, 255).round(), 25, coder)
    assert np.std(expected - GREY) < 0.7 * 25
    as_bytes = ks.restore.denoise(noisy.astype("uint8")[..., None], 25, coder)
    assert (as_bytes.dtype, as_bytes.shape) == ("uint8", (70, 100, 1))
    np.testing.assert_allclose(as_bytes[..., 0], expected.clip(0, 255), atol=0.51)
    monkeypatch.setattr(_patches, "TILE", 19)
    np.testing.assert_allclose(
        ks.restore.denoise(1e6 + noisy / 255, 25 / 255, coder),
        1e6 + expected / 255,
        rtol=0,
        atol=2e-3,
    )


def test_blending_unchanged_patches_gives_the_image():
    def same(patches):
        rows = np.add(*_patches.centred(patches))
        return rows, 1 + rows.std(axis=1)

    np.testing.assert_allclose(
        _patches.blend([COLOUR], (5, 8), same), COLOUR, atol=1e-3
    )


def test_inpainting_beats_the_smooth_fill_and_keeps_what_is_known():
    given = np.where(MISSING, np.nan, GREY)
    filled, smooth = (
        ks.restore.inpaint(given, MISSING),
        _guesses.smooth_fill(given[..., None], ~MISSING[..., None]),
    )
    assert np.std(filled - GREY) < np.std(smooth[..., 0] - GREY) < 0.5 * GREY.std()
    np.testing.assert_array_equal(filled[~MISSING], GREY[~MISSING])


def test_a_wide_hole_is_filled_smoothly_whatever_it_held(coder):
    ramp, hole = (
        np.add.outer(np.arange(61), 2 * np.arange(90)).astype("uint8"),
        np.zeros((61, 90), "uint8"),
    )
    hole[15:45, 20:60] = 255
    filled = ks.restore.inpaint(ramp | hole, hole, coder)
    np.testing.assert_allclose(filled, ramp, atol=5)
    np.testing.assert_array_equal(
        filled, ks.restore.inpaint(ramp & ~hole, hole > 0, coder)
    )


def test_nothing_to_do_gives_the_image_back():
    flat = np.full((9, 9, 3), 7, "uint16")
    for found in (ks.restore.denoise(flat), ks.restore.inpaint(flat, np.eye(9))):
        np.testing.assert_array_equal(found, flat)
    np.testing.assert_array_equal(ks.restore.denoise(NOISY, 0), NOISY)
    np.testing.assert_array_equal(ks.restore.inpaint(NOISY, 0 * MISSING), NOISY)


def test_bad_input_is_refused_by_its_cause(coder):
    for call, cause in [
        (lambda: ks.restore.denoise(COLOUR[None]), "one image"),
        (lambda: ks.restore.denoise(np.moveaxis(COLOUR, -1, 0)), "channels last"),
        (lambda: ks.restore.denoise(GREY[:5]), "at least 8x8"),
        (lambda: ks.restore.denoise(np.where(MISSING, np.nan, GREY)), "NaN"),
        (lambda: ks.restore.denoise(GREY, -1), "`sigma`"),
        (lambda: ks.restore.denoise(COLOUR, 5, coder), "3 channels"),
        (lambda: ks.restore.denoise(GREY, 5, DICTIONARY(4)), "call `fit` first"),
        (lambda: ks.restore.inpaint(GREY, MISSING.T), "`missing`"),
        (lambda: ks.restore.inpaint(GREY, MISSING | True), "Every pixel"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_opaque_alpha_and_grey_stored_as_colour_change_nothing():
    grey = NOISY[:32, :40].clip(0, 255).astype("uint8")
    expected, opaque = ks.restore.denoise(grey), np.full_like(grey, 255)
    assert np.std(expected - GREY[:32, :40]) < 0.8 * 25
    found = ks.restore.denoise(np.dstack([grey, grey, grey, opaque]))
    np.testing.assert_array_equal(found, np.dstack([*[expected] * 3, opaque]))
