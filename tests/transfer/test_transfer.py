import keras
import numpy as np
import pytest
from helpers import EBC, SAA, adapted, array, assert_same_weights, table
from numpy.lib.stride_tricks import sliding_window_view

import keras_sparse as ks

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 16, 18, 3)).astype("float32")
PATCHES = sliding_window_view(IMAGES, (5, 5, 3), (1, 2, 3)).reshape(-1, 5, 5, 3)


@pytest.fixture(
    params=[
        lambda: SAA(9, scaling="feature"),
        lambda: EBC(9, beta=2, topography=(3, 3)),
    ],
    ids=["saa", "ebc"],
)
def coder(request):
    return adapted(request.param(), PATCHES)


def codes_in(classifier, x):
    return array(keras.Model(classifier.input, classifier.get_layer("codes").output)(x))


def test_stock_layers_reproduce_encode(coder):
    codes = coder.encode(PATCHES)
    dense = ks.transfer.to_dense(coder)(PATCHES.reshape(len(PATCHES), -1))
    maps = ks.transfer.to_conv2d(coder)(IMAGES)
    np.testing.assert_allclose(array(dense), codes, atol=1e-4)
    np.testing.assert_allclose(array(maps).reshape(-1, 9), codes, atol=1e-4)


@pytest.mark.slow
def test_classifier_starts_at_encode_and_leaves_the_coder_alone(fitted):
    x, before = table(), fitted.get_weights()
    y = (x[:, 0] > 3).astype(int)
    net = ks.transfer.classifier(fitted, 2, learning_rate=0.02)
    np.testing.assert_allclose(codes_in(net, x), fitted.encode(x), atol=1e-4)
    assert net.fit(x, y, epochs=60, verbose=0).history["accuracy"][-1] > 0.9
    assert_same_weights(fitted.get_weights(), before)
    assert "keras_sparse" not in ks.transfer.to_stock(net).to_json()


def test_a_forward_rule_goes_into_a_classifier_only(tmp_path):
    x = table()
    coder = adapted(SAA(8, ks.rules.TopK(2), sparsify="forward"), x)
    ks.transfer.classifier(coder, 3).save(tmp_path / "net.keras")
    net = keras.models.load_model(tmp_path / "net.keras")
    np.testing.assert_allclose(codes_in(net, x), coder.encode(x), atol=1e-4)
    with pytest.raises(ValueError, match="sparsify='forward'"):
        ks.transfer.to_dense(coder)


def test_initialize_gives_the_pre_activation_times_the_gain(coder):
    net = ks.models.LeNet((16, 18, 3), 2, (9, 4))
    others = net.get_weights()[2:]
    gains = ks.transfer.initialize(net, coder, IMAGES)
    before_activation = coder.encoder.get_layer("flatten").output
    features = array(keras.Model(coder.encoder.input, before_activation)(PATCHES))
    expected = (
        features @ coder.get_filters().reshape(9, -1).T + coder.encoder_steps()[1].bias
    )
    outputs = array(net.get_layer("conv_1")(IMAGES)).reshape(-1, 9)
    np.testing.assert_allclose(outputs, gains["conv_1"] * expected, atol=1e-4)
    assert outputs.std() == pytest.approx(1, abs=0.2)
    assert_same_weights(net.get_weights()[2:], others)


def test_initialize_checks_the_scale_that_reaches_the_layer():
    coder = adapted(SAA(9), PATCHES / 255)
    net = ks.models.LeNet((16, 18, 3), 2, (9,))
    before = net.get_weights()
    with pytest.raises(ValueError, match=r"0 to 255.*0 to 1"):
        ks.transfer.initialize(net, coder, IMAGES)
    assert_same_weights(net.get_weights(), before)
    rescaled = keras.Sequential(
        [keras.Input((16, 18, 3)), keras.layers.Rescaling(1 / 255), net]
    )
    inputs = keras.Input((16, 18, 3))
    for model in (rescaled, keras.Model(inputs, net(inputs / 255))):
        assert list(ks.transfer.initialize(model, coder, IMAGES)) == ["conv_1"]


@pytest.mark.parametrize(
    ("channels", "filters", "size"), [(3, 8, 5), (1, 9, 5), (3, 9, 3)]
)
def test_initialize_refuses_a_mismatch(channels, filters, size):
    net = ks.models.LeNet((16, 16, channels), 2, [filters], kernel_size=size)
    before = net.get_weights()
    with pytest.raises(ValueError, match=r"\(5, 5, 3, 9\).*conv_1"):
        ks.transfer.initialize(net, adapted(SAA(9), PATCHES))
    assert_same_weights(net.get_weights(), before)


def test_flat_rows_start_a_dense_layer_but_no_convolution(fitted):
    net = keras.Sequential([keras.Input((10,)), keras.layers.Dense(12, name="first")])
    assert list(ks.transfer.initialize(net, fitted, table())) == ["first"]
    with pytest.raises(ValueError, match="patches"):
        ks.transfer.to_conv2d(fitted)


def test_lenet_is_50_50_200_10():
    net = ks.models.LeNet((28, 28, 1), 10)
    widths = [layer.kernel.shape[-1] for layer in net.layers if layer.weights]
    assert widths == [50, 50, 200, 10]
    np.testing.assert_allclose(array(net(np.ones((2, 28, 28, 1)))).sum(1), 1, 1e-5)
    with pytest.raises(ValueError, match="large enough"):
        ks.models.LeNet((8, 8, 1), 10)


def test_a_classifier_trains_under_mixed_precision(fitted):
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        net = ks.transfer.classifier(fitted, 2)
    finally:
        keras.config.set_dtype_policy("float32")
    losses = net.fit(table(), table()[:, 0] > 3, epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]
