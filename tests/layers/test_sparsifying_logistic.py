from pathlib import Path

import keras
import numpy as np
import pytest
import references
from helpers import array, run_python
from hypothesis import given
from hypothesis import strategies as st
from keras.layers import Conv2D, Dense, Flatten

import keras_sparse as ks
from keras_sparse import _backend

Logistic = ks.layers.SparsifyingLogistic
Z = np.random.default_rng(0).normal(0, 3, (100, 4)).astype("float32")


def train(layer, batches):
    return np.concatenate([array(layer(batch, training=True)) for batch in batches])


@pytest.mark.parametrize("saturation", [None, 20.0])
@pytest.mark.parametrize("cuts", [[], [64], range(1, 100), [16, 33]])
def test_any_batching_gives_the_recurrence(cuts, saturation):
    layer = Logistic(0.1, 1.5, saturation)
    outputs, zetas = references.sparsifying_logistic(Z, 0.1, 1.5, saturation)
    np.testing.assert_allclose(train(layer, np.split(Z, cuts)), outputs, atol=1e-5)
    np.testing.assert_allclose(array(layer.log_zeta), np.log(zetas[-1]), atol=1e-4)
    shares = np.diff((np.arange(101) / 100) ** 25)
    mean = shares @ np.log(zetas)
    np.testing.assert_allclose(array(layer.mean_log_zeta), mean, atol=1e-4)


@given(
    st.floats(0.001, 0.9),
    st.floats(0.1, 10),
    st.none() | st.floats(0.01, 1e12),
    st.integers(0, 99),
)
def test_recurrence_holds_for_any_settings(eta, beta, saturation, seed):
    z = np.random.default_rng(seed).normal(0, 3, Z.shape).astype("float32")
    expected = references.sparsifying_logistic(z, eta, beta, saturation)[0]
    outputs = train(Logistic(eta, beta, saturation), [z])
    np.testing.assert_allclose(outputs, expected, atol=1e-4)


def on_maps(maps, eta, beta, saturation):
    """Return the outputs for a list of `(places, units)`, and log zeta after each."""
    zeta, outputs, logs = 1.0, [], []
    for row in maps:
        drives = eta * np.exp(beta * np.asarray(row, "float64"))
        totals = drives + (1 - eta) * zeta
        outputs.append(drives / totals)
        zeta = np.minimum(saturation, np.exp(np.log(totals).mean(axis=0)))
        logs.append(np.log(zeta))
    return outputs, np.array(logs)


def recent_mean(logs):
    return np.average(logs, axis=0, weights=np.exp(np.arange(len(logs)) / 128))


@pytest.mark.parametrize(
    ("places", "cuts"), [((10,), []), ((2, 5), [3, 4]), ((1, 2, 5), [5])]
)
def test_a_map_is_one_step_of_the_recurrence(places, cuts):
    layer = Logistic(0.1, 1.5, 9.0)
    expected, logs = on_maps(Z.reshape(10, 10, 4), 0.1, 1.5, 9.0)
    assert (logs == np.log(9)).any()
    outputs = train(layer, np.split(Z.reshape(10, *places, 4), cuts))
    np.testing.assert_allclose(outputs.reshape(10, 10, 4), expected, atol=1e-5)
    np.testing.assert_allclose(array(layer.mean_log_zeta), recent_mean(logs), atol=1e-4)


def test_padding_does_not_move_zeta():
    z, lengths = Z.reshape(10, 10, 4), np.array([3, 10, 0, 1, 7] * 2)
    mask = np.arange(10) < lengths[:, None]
    rows = [row[:n] for row, n in zip(z, lengths, strict=True) if n]
    model = keras.Sequential([keras.layers.Masking(), Logistic(0.1)])
    outputs = train(model, [z * mask[..., None]])
    expected = np.concatenate(on_maps(rows, 0.1, 1, np.inf)[0])
    np.testing.assert_allclose(outputs[mask], expected, atol=1e-5)


@pytest.mark.parametrize("cuts", [[], [1, 64]])
def test_the_drop_in_scales_the_recurrence(cuts):
    layer = Logistic()
    outputs, zetas = references.sparsifying_logistic(Z, 0.04, 1, None)
    np.testing.assert_allclose(train(layer, np.split(Z, cuts)), 8 * outputs, atol=1e-4)
    fixed = references.sigmoid(Z - recent_mean(np.log(zetas)) - np.log(24))
    np.testing.assert_allclose(array(layer(Z)), 8 * fixed, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "shape", "scale", "follows"),
    [
        ({}, (100, 4), 8, True),
        ({}, (1, 400), 8, False),
        ({"eta": 0.1}, (100, 4), 1, False),
        ({"eta": 0.1}, (1, 100, 4), 1, True),
    ],
)
def test_the_gradient_knows_that_zeta_follows(options, shape, scale, follows):
    layer, z = Logistic(**options), keras.Variable(Z.reshape(shape))
    layer.build(shape)

    def objective():
        outputs = layer(z * 1.0, training=True)
        return keras.ops.sum(outputs), outputs

    outputs, (gradient,) = _backend.value_and_grad(objective, [z], layer)
    s = array(outputs).reshape(-1, shape[-1]) / scale
    slopes = scale * s * (1 - s)
    expected = slopes - follows * s / s.sum(axis=0) * slopes.sum(axis=0)
    np.testing.assert_allclose(array(gradient).reshape(s.shape), expected, atol=1e-4)


def classify(digits, *layers):
    """Return validation accuracy at inference and in training, and the share active."""
    code = keras.Sequential([keras.Input((28, 28, 1)), *layers])
    net = keras.Sequential([code, Flatten(), Dense(10, "softmax")])
    net.compile("adam", "sparse_categorical_crossentropy")
    net.fit(digits.x_train[:4000], digits.y_train[:4000], epochs=3, verbose=0)
    x, y = digits.x_train[-2000:], digits.y_train[-2000:]
    codes = array(code(x))
    right = [np.mean(array(net(x, training=t)).argmax(1) == y) for t in (False, True)]
    return *right, np.mean(codes > codes.max() / 10)


@pytest.mark.slow
def test_a_convnet_is_as_good_at_inference_as_in_training(digits):
    layers = Conv2D(16, 5, 2), Logistic(0.05), keras.layers.Rescaling(20)
    inference, training, _ = classify(digits, *layers)
    assert inference == pytest.approx(training, abs=0.02)
    assert inference > 0.85


@pytest.mark.parametrize(
    "below", [lambda: [Flatten(), Dense(128)], lambda: [Conv2D(16, 5, 2)]]
)
@pytest.mark.slow
def test_the_drop_in_is_sparse_and_near_a_relu(digits, below):
    accuracy, _, active = classify(digits, *below(), Logistic())
    assert accuracy > classify(digits, *below(), keras.layers.ReLU())[0] - 0.03
    assert active < 0.15


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
@pytest.mark.parametrize(
    ("policy", "jit"), [("float64", False), ("mixed_float16", True)]
)
def test_maps_of_unknown_size(policy, jit):
    layer = Logistic(dtype=policy)
    conv = keras.layers.Conv1D(4, 1, kernel_initializer="ones")
    model = keras.Sequential([keras.Input((None, 1)), conv, layer])
    jit &= keras.backend.backend() != "torch"
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=jit)
    first, second = Z[:30, :1].reshape(3, 10, 1), Z[:8, :1].reshape(2, 4, 1)
    for x in (first, second):
        model.train_on_batch(x / 4, x)
    logs = on_maps([*first / 4, *second / 4], 0.04, 8, 1e9)[1]
    np.testing.assert_allclose(array(layer.log_zeta), logs[-1, 0], atol=1e-4)


TWO_DEVICES = """
import contextlib, sys, keras, numpy as np, keras_sparse as ks
sys.path.append(sys.argv[1])
from devices import make_devices, spread
from helpers import assert_same_weights, images

def weights(scope):
    keras.utils.set_random_seed(0)
    with scope():
        model = keras.Sequential([
            keras.Input((4, 4, 1)),
            keras.layers.Conv2D(2, 3), ks.layers.SparsifyingLogistic(),
            keras.layers.Flatten(), ks.layers.SparsifyingLogistic(),
        ])
        model.compile(keras.optimizers.SGD(0.1), "mse")
    model.fit(images(16, (4, 4, 1)), images(16, (8,)), 8, shuffle=False, verbose=0)
    return model.get_weights()

make_devices(2, None)
assert_same_weights(weights(contextlib.nullcontext), weights(spread()), 1e-4)
"""


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="one device only")
@pytest.mark.slow
def test_two_devices_train_as_one():
    run_python(TWO_DEVICES, Path(__file__).parents[1] / "_backend")


def test_inference_is_a_fixed_logistic():
    layer = Logistic(0.1, 2.0)
    train(layer, [Z])
    state = layer.get_weights()
    zeta = np.exp(array(layer.mean_log_zeta))
    expected = references.sigmoid(2 * Z - np.log(9 * zeta))
    np.testing.assert_allclose(array(layer(Z)), expected, atol=1e-5)
    np.testing.assert_equal(layer.get_weights(), state)


@pytest.mark.parametrize("saturation", [None, 1e9])
def test_extreme_inputs_give_finite_outputs_and_gradients(saturation):
    layer, z = Logistic(0.02, 30, saturation), keras.Variable(1000 * np.sign(Z))
    layer.build(z.shape)

    def objective():
        outputs = layer(z * 1.0, training=True)
        return keras.ops.sum(outputs), outputs

    outputs, (gradient,) = _backend.value_and_grad(objective, [z], layer)
    assert ((array(outputs) >= 0) & (array(outputs) <= 1)).all()
    assert all(np.isfinite(array(x)).all() for x in [gradient, *layer.weights])


def test_feature_maps_in_a_supervised_net(digits):
    layer, x, y = Logistic(0.05), digits.x_train[:2000], digits.y_train[:2000]
    features = keras.Sequential(
        [keras.Input((28, 28, 1)), keras.layers.Conv2D(4, 5, 3), layer]
    )
    net = keras.Sequential(
        [features, keras.layers.Flatten(), keras.layers.Dense(10, "softmax")]
    )
    net.compile("adam", "sparse_categorical_crossentropy")
    losses = net.fit(x, y, epochs=4, verbose=0).history["loss"]
    assert losses[-1] < 0.95 * losses[0]
    inference = array(features(x)).mean()
    assert inference == pytest.approx(array(features(x, training=True)).mean(), rel=0.2)

    layer.trainable, state = False, layer.get_weights()
    net.compile("adam", "sparse_categorical_crossentropy")
    net.fit(x[:32], y[:32], verbose=0)
    np.testing.assert_equal(layer.get_weights(), state)


def test_threshold_can_be_learned_from_where_training_left_it():
    trained, tuned = Logistic(), Logistic(trainable_threshold=True)
    train(trained, [Z])
    model = keras.Sequential([keras.Input((4,)), tuned])
    tuned.set_weights(trained.get_weights())
    np.testing.assert_allclose(train(tuned, [Z]), array(trained(Z)))
    model.compile("sgd", "mse")
    model.fit(Z, np.full_like(Z, tuned.scale), batch_size=100, verbose=0)
    assert (array(tuned.mean_log_zeta) < array(trained.mean_log_zeta)).all()


def test_state_stays_float32_under_mixed_precision():
    layer, exact = Logistic(dtype="mixed_float16"), Logistic()
    assert train(layer, [10 * Z]).dtype == "float16"
    train(exact, [10 * Z])
    np.testing.assert_equal(layer.get_weights(), exact.get_weights())
