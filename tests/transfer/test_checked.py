"""A classifier knows its input's scale, its columns and its classes."""

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import SAA, Stack, adapted, array, eager, every_coder, images, table
from keras import layers, optimizers

import keras_sparse as ks

X, Y = images(24, (8, 8, 1)), np.arange(24) % 3
NAMES = np.array(["owl", "cat", "dog"])


def new_net(x=X, **options):
    return ks.transfer.classifier(adapted(SAA(6, seed=0), x), 3, **options)


def both(net, folder):
    net.save(folder / "net.keras")
    return net, keras.models.load_model(folder / "net.keras")


def test_another_scale_is_refused_but_an_unusual_image_is_not(tmp_path):
    for net in both(new_net(), tmp_path):
        for wrong in [(255 * X).astype("uint8"), 255 * X[:1], 2 * X - 1]:
            for call in (net, net.predict, lambda x, net=net: net.fit(x, Y[: len(x)])):
                with pytest.raises(ValueError, match=r"another scale, from .* to 0.99"):
                    call(wrong)
        for unusual in (0 * X[:1], 0 * X[:1] + 1, X[:1] / 20):
            assert net(unusual).shape == (1, 3)


def test_other_columns_are_refused(tmp_path):
    frame = pd.DataFrame(table(24, 3), columns=list("abc"))
    for net in both(new_net(frame), tmp_path):
        np.testing.assert_array_equal(array(net(frame)), array(net(frame.to_numpy())))
        with pytest.raises(ValueError, match=r"\['a', 'b', 'c'\], in that order"):
            net.predict(frame[list("bac")])


@pytest.mark.slow
def test_labels_of_every_form_train_the_same_classifier(tmp_path):
    import tensorflow as tf

    def trained(*data):
        net = new_net()
        net.fit(*data, shuffle=False, verbose=0)
        return net

    places = np.argsort(np.argsort(NAMES))[Y]
    expected = array(trained(X, places)(X))
    stream = tf.data.Dataset.from_tensor_slices((X, NAMES[Y])).batch(32)
    for data in [(X, np.eye(3)[places]), (stream,), (X, NAMES[Y])]:
        net = trained(*data)
        np.testing.assert_allclose(array(net(X)), expected, atol=1e-6)
    for copy in both(net, tmp_path):
        assert copy.class_names == ["cat", "dog", "owl"]
        likeliest = [copy.class_names[index] for index in expected.argmax(axis=1)]
        assert copy.predict_labels(X).tolist() == likeliest
        with pytest.raises(ValueError, match="'fox' is none of the 3 classes"):
            copy.evaluate(X[:1], ["fox"])
    with pytest.raises(ValueError, match="label 3 is none of the 3 classes"):
        new_net().fit(X, Y + 1)


def steps_taken(coder, optimizer, rate):
    """Return how far one step moves each copied weight, and each of the head's."""
    keras.utils.set_random_seed(0)
    net = ks.transfer.classifier(coder, 3, encoder_rate=rate)
    head = net.get_layer("logits")
    head.kernel.assign(np.random.default_rng(0).normal(0, 0.1, head.kernel.shape))
    net.compile(optimizer, net.loss, run_eagerly=keras.backend.backend() != "jax")
    before = [array(v) for v in net.trainable_weights]
    net.train_on_batch(X, Y)
    moves = [array(v) - b for v, b in zip(net.trainable_weights, before, strict=True)]
    return [
        np.concatenate([m.ravel() for m in part]) for part in (moves[:-2], moves[-2:])
    ]


def assert_paced(coder, optimizer):
    (full, head), (slow, same) = (steps_taken(coder, optimizer(), r) for r in (1, 0.1))
    assert abs(full).max() > 1e-3
    np.testing.assert_allclose(slow, 0.1 * full, atol=1e-5, rtol=1e-3)
    np.testing.assert_allclose(same, head, atol=1e-6)


@every_coder
@pytest.mark.slow
def test_encoder_rate_scales_every_copied_step(make):
    coder = eager(make())
    coder.fit(X, verbose=0)
    assert_paced(coder, lambda: optimizers.AdamW(0.1, weight_decay=0.5))


@pytest.mark.parametrize("optimizer", [optimizers.SGD, optimizers.Adam])
def test_encoder_rate_reaches_an_encoder_network(optimizer):
    network = keras.Sequential([layers.Flatten(), layers.Dense(7)])
    assert_paced(adapted(SAA(6, encoder_network=network), X), lambda: optimizer(0.1))


def test_a_lower_forward_rule_starts_no_plain_network():
    stack = Stack([SAA(6, ks.rules.TopK(2), sparsify="forward"), SAA(4)])
    stack.adapt(table())
    model = keras.Sequential(
        [keras.Input((10,)), layers.Dense(6, "tanh"), layers.Dense(4)]
    )
    with pytest.raises(ValueError, match="sparsify='forward'"):
        ks.transfer.initialize(model, stack)


def test_one_image_without_its_batch_axis_is_told_so():
    for call in (new_net().predict, adapted(SAA(6), X).encode):
        with pytest.raises(ValueError, match=r"For one row, pass `x\[None\]`"):
            call(X[0])
