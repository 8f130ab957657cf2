"""The winners rule and the convolutional auto-associator."""

import keras
import numpy as np
import pytest
import references
from helpers import CONV, adapted, array, filters_of, images
from hypothesis import given
from hypothesis import strategies as st

import keras_sparse as ks


@given(st.integers(1, 31), st.sampled_from([0.1, 0.25, 1.0]), st.integers(0, 2))
def test_winners_equal_the_reference(rows, rate, axes):
    shape = (rows, *(3, 2)[:axes], 4)
    codes = np.random.default_rng(rows).random(shape, "float32")
    rule = ks.rules.Winners(rate)
    expected = references.winners(codes, rate)
    np.testing.assert_array_equal(array(rule(codes, (0, 1))), expected)
    np.testing.assert_array_equal(rule.infer(codes, (0, 1)), codes)


def test_tied_winners_take_one_place_each():
    kept = array(ks.rules.Winners(0.1)(np.ones((30, 2, 2, 3), "float32"), (0, 1)))
    np.testing.assert_array_equal(kept.sum(axis=(0, 1, 2)), [3, 3, 3])


@pytest.mark.parametrize(
    ("shape", "filters", "whiten"),
    [((9, 11, 3), (3, 4), True), ((21, 20, 1), (2, 3), False), ((8, 37, 1), [3], True)],
)
def test_a_step_descends_the_dense_reference_loss(shape, filters, whiten):
    """The sparse step's change must be the slope of a loss written with no tricks."""
    x = images(6, shape).astype("float64")
    coder = adapted(CONV(filters, rate=0.4, kernel_size=3, whiten=whiten, seed=0), x)
    stages, atoms = filters_of(coder), coder.get_filters(decoder=True)
    bias, scale = array(coder._painter.bias), coder.encoder_steps()[0]
    scaled = (x - scale.offset) / scale.scale
    white = np.eye(9 * shape[-1])
    if whiten:
        layer, patches = coder.encoder.get_layer("conv_1"), x.reshape(-1)[: 15 * 81]
        layer.adapt(patches := patches.reshape(-1, len(white)) - 0.4)
        white, stages = references.zca(patches), filters_of(coder)
    middle = white.reshape(3, 3, shape[-1], 3, 3, -1)[..., 1, 1, :]
    edged = np.pad(scaled, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    target = references.convolve(edged, middle, 3, "valid")
    coder.compile(keras.optimizers.SGD(1e-2))
    coder.fit(x, batch_size=6, verbose=0)

    before = [*(s.kernel for s in stages), *(s.bias for s in stages), atoms]
    now = filters_of(coder)
    after = [*(s.kernel for s in now), *(s.bias for s in now)]
    after.append(coder.get_filters(decoder=True))
    random = np.random.default_rng(0)
    for index, (old, new) in enumerate(zip(before, after, strict=True)):
        direction = random.normal(size=old.shape)

        # The first filters step in whitened space, which applies the matrix twice.
        along = (
            direction if index else white @ white @ direction.reshape(len(white), -1)
        )

        def loss(step, index=index, along=along):
            weights = [w.astype("float64") for w in before]
            weights[index] += step * along.reshape(weights[index].shape)
            return references.winners_loss(scaled, target, stages, weights, bias, 0.4)

        slope = (loss(1e-7) - loss(-1e-7)) / 2e-7
        assert np.sum((old - new) * direction) / 1e-2 == pytest.approx(slope, rel=5e-3)


@pytest.mark.slow
def test_defaults_learn_features_that_beat_random_ones(digits):
    coder, x = CONV((8, 32), seed=0), digits.x_train[:3000]
    logs = coder.fit(x, epochs=2, verbose=0).history
    assert logs["unexplained_variance"][-1] < 0.8
    assert logs["active_fraction"][-1] < 0.2
    assert logs["dead_units"][-1] <= 3
    fresh = CONV((8, 32), seed=0)
    fresh.adapt(x)

    def error(model):
        train, test = (model.encode(v).reshape(len(v), -1) for v in (x[:200], x[2000:]))
        guesses = references.ridge(train, digits.y_train[:200], test)
        return np.mean(guesses != digits.y_train[2000:3000])

    assert error(coder) < error(fresh)


def test_rescaled_grey_images_give_the_same_codes():
    x = images(24, (12, 12, 1))
    coders = [CONV((3, 4), seed=0) for _ in range(2)]
    inputs = [x, 255 * x[..., 0] + 1000]
    for coder, given_x in zip(coders, inputs, strict=True):
        coder.fit(given_x, verbose=0)
    codes = [coder.encode(v) for coder, v in zip(coders, inputs, strict=True)]
    np.testing.assert_allclose(*codes, atol=2e-3)
    assert coders[0].encode(images(2, (20, 20))).shape == (2, 4, 4, 4)
    assert coders[1].predict(inputs[1], verbose=0).shape == (24, 12, 12)
    np.testing.assert_array_equal(coders[0].encode(x.reshape(24, -1)), codes[0])


def test_it_encodes_other_sizes_and_evaluates_its_own():
    coder = adapted(CONV((3, 4)), images(4, (28, 28, 3)))
    assert coder.encode(images(2, (40, 64, 3))).shape == (2, 7, 13, 4)
    assert coder.encode(images(2, (16, 16, 3))).shape == (2, 1, 1, 4)
    for method, shape in [(coder.encode, (15, 16, 3)), (coder.evaluate, (40, 64, 3))]:
        with pytest.raises(ValueError, match=r"\(28, 28, 3\)"):
            method(images(2, shape))


@pytest.mark.parametrize(
    "shape", [(100, 3), (50, 16), (784,), (3, 32, 32), (4, 4, 4, 1)]
)
def test_what_is_not_clearly_an_image_is_refused(shape):
    patches = ks.models.Stack([ks.models.EnergyBasedCoder(4)], patch_size=3)
    for coder in (CONV((3, 4)), patches):
        with pytest.raises(ValueError, match="channels"):
            coder.fit(images(4, shape))
        assert not coder.built


@pytest.mark.parametrize(
    "bad", [{"filters": ()}, {"rate": 0}, {"kernel_size": 4}, {"pool_size": 3}]
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=f"`{next(iter(bad))}` must be"):
        CONV(**bad)
