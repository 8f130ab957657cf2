"""Transfer from coders of several layers."""

import keras
import numpy as np
import pytest
import references
from helpers import (
    CONV,
    EBC,
    PROTOTYPES,
    SAA,
    Stack,
    adapted,
    array,
    assert_same_weights,
    filters_of,
    images,
    table,
)
from keras import layers

import keras_sparse as ks

X = 255 * images(32, (24, 24, 3))


@pytest.fixture(scope="module")
def coder():
    return adapted(CONV((4, 6), seed=0), X)


def output_of(model, name, x=X, **options):
    return array(
        keras.Model(model.inputs[0], model.get_layer(name).output)(x, **options)
    )


def top_pre_activation(coder):
    """On the places that do not depend on how the image is padded."""
    (first, second), scale = filters_of(coder), coder.encoder_steps()[0]
    scaled = (X - scale.offset) / scale.scale
    maps = references.convolve(scaled, first.kernel, 5, "valid") + first.bias
    maps = np.maximum(references.max_pool(maps, 2, 2), 0)
    return references.convolve(maps, second.kernel, 5, "valid") + second.bias


def convnet(*between, **first):
    top = layers.Conv2D(6, 5, name="conv_2")
    stages = [layers.Conv2D(4, 5, name="conv_1", **first), *between, top]
    return keras.Sequential([keras.Input(X.shape[1:]), *stages])


NETS = {
    "lenet": lambda: ks.models.LeNet(X.shape[1:], 2, (4, 6)),
    "normalised": lambda: ks.models.LeNet(
        X.shape[1:], 2, (4, 6), batch_normalization=True
    ),
    "no scale": lambda: convnet(
        layers.BatchNormalization(scale=False), layers.ReLU(), layers.MaxPooling2D(2)
    ),
    "no bias": lambda: convnet(
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.MaxPooling2D(2),
        use_bias=False,
    ),
}


@pytest.mark.parametrize("sample", [X, None], ids=["sample", "no sample"])
@pytest.mark.parametrize("net", NETS)
def test_both_layers_give_the_pre_activation_times_the_gain(coder, net, sample):
    model = NETS[net]()
    gains = ks.transfer.initialize(model, coder, sample)
    assert list(gains) == ["conv_1", "conv_2"]
    expected = gains["conv_2"] * top_pre_activation(coder)
    np.testing.assert_allclose(output_of(model, "conv_2"), expected, atol=2e-3)
    assert expected.std() == pytest.approx(1, abs=0.3)
    if sample is not None:
        trained = output_of(model, "conv_2", training=True)
        np.testing.assert_allclose(trained, expected, atol=2e-3)


@pytest.mark.parametrize("activation", ["gelu", "tanh", "sigmoid"])
def test_another_activation_is_made_up_for(coder, activation):
    model = convnet(layers.MaxPooling2D(2), activation=activation)
    gain = ks.transfer.initialize(model, coder, X)["conv_2"]
    wanted = gain * top_pre_activation(coder)
    made_up = np.mean((output_of(model, "conv_2") - wanted) ** 2)
    # The control has the weights that suit a ReLU.
    relu = convnet(layers.MaxPooling2D(2), activation="relu")
    ks.transfer.initialize(relu, coder, X)
    model.set_weights(relu.get_weights())
    assert made_up < 0.9 * np.mean((output_of(model, "conv_2") - wanted) ** 2)
    assert made_up < 0.3 * wanted.var()


def test_a_mismatch_in_any_layer_changes_nothing(coder):
    for model, message in [
        (ks.models.LeNet(X.shape[1:], 2, (4, 7)), "conv_2"),
        (ks.models.LeNet(X.shape[1:], 2, (4,)), "'hidden' would have to be a Conv2D"),
        (keras.Sequential([keras.Input(X.shape[1:]), layers.Conv2D(4, 5)]), "2 layers"),
    ]:
        before = model.get_weights()
        with pytest.raises(ValueError, match=message):
            ks.transfer.initialize(model, coder)
        assert_same_weights(model.get_weights(), before)


@pytest.mark.slow
def test_a_dense_stack_starts_a_tanh_network_exactly():
    x, stack = table(), Stack([SAA(8), SAA(5)], seed=0)
    stack.fit(x, verbose=0)
    hidden = [layers.Dense(8, "tanh"), layers.Dense(5, name="top")]
    model = keras.Sequential([keras.Input((10,)), *hidden])
    gain = ks.transfer.initialize(model, stack, x)["top"]
    np.testing.assert_allclose(
        np.tanh(array(model(x)) / gain), stack.encode(x), atol=1e-4
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: Stack([CONV((3, 4)), PROTOTYPES(6, components=5)]),
        lambda: Stack(
            [EBC(4), SAA(5, ks.rules.TopK(2), sparsify="forward")], patch_size=5
        ),
    ],
)
@pytest.mark.slow
def test_a_classifier_starts_at_encode_and_is_stock(make):
    stack = make()
    stack.fit(X, verbose=0)
    net = ks.transfer.classifier(stack, 3)
    np.testing.assert_allclose(output_of(net, "codes"), stack.encode(X), atol=2e-4)
    assert "keras_sparse" not in ks.transfer.to_stock(net).to_json()
