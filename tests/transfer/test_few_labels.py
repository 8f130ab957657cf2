"""`fit_classifier` and `rows_to_label`."""

import keras
import numpy as np
import pytest
from helpers import PATCHES, SAA, adapted, array, eager, every_coder, images
from keras import layers
from sklearn.datasets import make_blobs

import keras_sparse as ks
from keras_sparse.transfer import fit_classifier, rows_to_label

X, Y = make_blobs(300, 6, centers=3, cluster_std=0.5, random_state=0)
TABLE_CODER = adapted(SAA(24, seed=0), X)


def error(net, x, y):
    return np.mean(np.array(net.class_names)[net.probabilities(x).argmax(1)] != y)


@pytest.fixture(scope="module")
def trained(digits):
    x, y, coder = digits.x_train[:2000], digits.y_train[:2000], PATCHES(48, seed=0)
    coder.fit(x, verbose=0)
    chosen = np.concatenate([np.flatnonzero(y == digit)[:5] for digit in range(10)])
    return [
        fit_classifier(coder, x[chosen], y[chosen], u, verbose=0) for u in (None, x)
    ]


@pytest.mark.slow
def test_unlabelled_rows_cut_the_error_and_digits_are_not_mirrored(trained, digits):
    alone, helped = (
        error(net, digits.x_test[:500], digits.y_test[:500]) for net in trained
    )
    assert helped < min(0.1, 0.67 * alone)
    assert not {"mirror", "transpose"} & set(trained[1].report["views"])
    assert trained[1].report["cross_validated_error"] == pytest.approx(helped, abs=0.08)


@pytest.mark.slow
def test_it_saves_checks_and_survives_fine_tuning(trained, digits, tmp_path):
    x, y, net = digits.x_test[:200], digits.y_test[:200], trained[1]
    net.save(tmp_path / "net.keras")
    loaded = keras.models.load_model(tmp_path / "net.keras")
    assert (loaded.report, loaded.class_names) == (net.report, list(range(10)))
    for copy in (loaded, ks.transfer.to_stock(net)):
        np.testing.assert_allclose(array(copy(x)), array(net(x)), atol=1e-4)
    with pytest.raises(ValueError, match="another scale"):
        loaded.predict(255 * x)
    few = digits.x_train[-64:], digits.y_train[-64:]
    losses = loaded.fit(*few, epochs=4, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert error(loaded, x, y) < error(net, x, y) + 0.02


def test_a_view_that_changes_the_class_is_dropped():
    x, y = 0.3 * images(80, (12, 12, 1)), np.arange(80) % 2
    x[:, :, :6] += 0.5
    x[y == 1] = x[y == 1, :, ::-1]
    coder = adapted(PATCHES(8, seed=0), x)
    net = fit_classifier(coder, x[:12], y[:12], x, verbose=0)
    assert error(net, x, y) < 0.1


def test_labels_of_every_form_and_one_label_a_class():
    names, first = np.array(["x", "y", "z"]), np.unique(Y, return_index=True)[1]
    forms = [Y, 10 * Y + 1.0, np.eye(3)[Y], names[Y], names[Y].astype(object)[:, None]]
    nets = [fit_classifier(TABLE_CODER, X[:9], y[:9], verbose=0) for y in forms]
    assert [net.class_names[2] for net in nets] == [2, 21, 2, "z", "z"]
    for net in nets:
        np.testing.assert_array_equal(array(net(X)), array(nets[0](X)))
    single = fit_classifier(TABLE_CODER, X[first], names, X, verbose=0)
    assert error(single, X, names[Y]) == 0
    assert single.report["cross_validated_error"] is None


@every_coder
@pytest.mark.slow
def test_any_coder_will_do(make):
    x, y = images(24, (8, 8, 1)), np.arange(24) % 2
    x[y == 1, 2:6] += 1
    coder = eager(make())
    coder.fit(x, verbose=0)
    net = fit_classifier(coder, x[:8], y[:8], x, verbose=0)
    codes = keras.Model(net.input, net.get_layer("codes").output)
    np.testing.assert_allclose(array(codes(x)), coder.encode(x), atol=1e-4)
    assert error(net, x[:8], y[:8]) < 0.5


def test_a_backbone_and_a_stream(capsys):
    backbone = keras.Sequential(
        [keras.Input((6,)), layers.BatchNormalization(), layers.Dense(9)]
    )
    net = fit_classifier(backbone, X[:12], Y[:12], iter(np.split(X, 6)))
    assert error(net, X, Y) == 0
    assert net.report["unlabelled_rows"] == 300
    assert "cross_validated_error: 0" in capsys.readouterr().out
    net.fit(X, Y, verbose=0)
    assert error(net, X, Y) == 0
    assert backbone.layers[0].trainable


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": Y[:8]}, "9 rows, and `y` 8"),
        ({"y": [1] * 9}, "two classes"),
        ({"y": X[:9, 0]}, "fractions"),
        ({"unlabelled": 255 * X}, "another scale"),
        ({"unlabelled": X[:, :5]}, r"shape \(6,\)"),
        ({"unlabelled": np.nan * X}, "NaN"),
        ({"x": iter([X])}, "not a stream"),
        ({"coder": SAA(3)}, "call `fit`"),
        ({"coder": "patches"}, "a fitted coder or a Keras model"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        fit_classifier(**{"coder": TABLE_CODER, "x": X[:9], "y": Y[:9], **change})


def test_chosen_rows_are_distinct_and_cover_the_classes():
    assert sorted(Y[rows_to_label(TABLE_CODER, X, 3)]) == [0, 1, 2]
    assert len(set(rows_to_label(TABLE_CODER, np.repeat(X[:4], 5, axis=0), 10))) == 10
    with pytest.raises(ValueError, match="at most the 300 rows"):
        rows_to_label(TABLE_CODER, X, 301)
