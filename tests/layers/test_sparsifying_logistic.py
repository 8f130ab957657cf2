import keras
import numpy as np
import pytest
import references
from helpers import array
from hypothesis import given
from hypothesis import strategies as st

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


def test_other_axes_count_as_rows():
    outputs = train(Logistic(), [Z.reshape(2, 5, 10, 4)])
    np.testing.assert_allclose(outputs.reshape(100, 4), train(Logistic(), [Z]))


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
    model.fit(Z, np.ones_like(Z), batch_size=100, verbose=0)
    assert (array(tuned.mean_log_zeta) < array(trained.mean_log_zeta)).all()


def test_state_stays_float32_under_mixed_precision():
    layer, exact = Logistic(dtype="mixed_float16"), Logistic()
    assert train(layer, [10 * Z]).dtype == "float16"
    train(exact, [10 * Z])
    np.testing.assert_equal(layer.get_weights(), exact.get_weights())
