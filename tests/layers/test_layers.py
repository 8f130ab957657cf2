import keras
import numpy as np
import pytest
import scipy.ndimage
from helpers import array, table

import keras_sparse as ks

Elastic = ks.layers.RandomElasticDistortion


def test_masking_noise_is_new_each_step_and_off_at_inference():
    x = np.full((50, 100), 2.0, "float32")
    layer = ks.layers.MaskingNoise(0.3, value=-1, seed=0)
    first, second = (array(layer(x, training=True)) for _ in range(2))
    assert set(np.unique(first)) == {-1, 2}
    assert np.mean(first == -1) == pytest.approx(0.3, abs=0.03)
    assert np.mean(first != second) == pytest.approx(0.42, abs=0.03)
    np.testing.assert_array_equal(array(layer(x)), x)


@pytest.mark.parametrize("rule", ["threshold", ks.rules.TopK(2), "stochastic"])
def test_sparse_target_loss_ignores_the_batch_size(rule):
    layer, losses = ks.layers.SparseTargetEncoder(8, rule, sparsity_weight=2), []
    for count in (1, 8, 256):
        codes = array(layer(np.tile(table(1) - 3, (count, 1))))
        losses.append(float(array(sum(layer.losses))))
    target = array(layer.rule.infer(codes, (-1, 1)))
    np.testing.assert_allclose(losses, 2 * np.mean((codes - target) ** 2), rtol=1e-5)


@pytest.mark.slow
def test_layers_train_and_save_in_a_stock_model(tmp_path):
    x, activity = table() - 3, {}
    for weight in (0.0, 5.0):
        encoder = ks.layers.SparseTargetEncoder(
            16, ks.rules.Threshold(0.5), sparsity_weight=weight, seed=0, name="code"
        )
        noise = ks.layers.MaskingNoise(0.1, seed=0)
        model = keras.Sequential(
            [keras.Input((10,)), noise, encoder, keras.layers.Dense(10)]
        )
        model.compile(keras.optimizers.Adam(0.05), "mse")
        logs = model.fit(x, x, epochs=15, verbose=0).history
        activity[weight] = logs["code_active_fraction"][-1]
    assert activity[5.0] < activity[0.0] / 2

    logs = model.evaluate(x, x, batch_size=40, verbose=0, return_dict=True)
    assert logs["code_active_fraction"] == pytest.approx(
        np.mean(array(encoder(x)) > 0.5)
    )
    assert len(encoder.get_weights()) == 2

    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(array(loaded(x)), array(model(x)))
    np.testing.assert_array_equal(
        array(loaded(x, training=True)), array(model(x, training=True))
    )


def test_the_encoder_stands_in_for_a_dense_relu():
    layer, x = ks.layers.SparseTargetEncoder(25), table(8) - 3
    codes, (kernel, bias) = array(layer(x)), layer.get_weights()
    np.testing.assert_allclose(codes, np.maximum(x @ kernel + bias, 0), atol=1e-5)
    beyond_a_tenth = np.sort(codes)[:, :-3]
    loss = 0.1 * np.sum(beyond_a_tenth**2) / codes.size
    assert array(sum(layer.losses)) == pytest.approx(loss, rel=1e-4)


def test_distortion_equals_scipy():
    images = np.random.default_rng(0).random((3, 14, 20, 2), "float32")
    seed = keras.random.SeedGenerator(5)
    noise = array(keras.random.uniform((3, 2, 14, 20), -1, 1, seed=seed)).swapaxes(0, 1)
    shifts = 20 * scipy.ndimage.gaussian_filter(
        noise, 3, axes=(2, 3), mode="constant", truncate=8
    )
    warped = array(Elastic(20, 3, seed=5)(images, training=True))
    for image, channel in np.ndindex(3, 2):
        points = np.indices((14, 20)) + shifts[:, image]
        expected = scipy.ndimage.map_coordinates(
            images[image, ..., channel], points, order=1, mode="nearest"
        )
        np.testing.assert_allclose(warped[image, ..., channel], expected, atol=1e-4)


def test_distortion_in_tf_data_with_an_unknown_batch_size():
    import tensorflow as tf

    # Each pixel holds its own coordinates, so the output shows the two fields.
    ramp = np.indices((28, 28), "float32").transpose(1, 2, 0)
    layer = Elastic(seed=0)
    batches = tf.data.Dataset.from_tensors(ramp).repeat(70).batch(32).map(layer)
    assert batches.element_spec.shape[0] is None
    shifts = (np.concatenate(list(batches)) - ramp)[:, 10:18, 10:18]
    assert len(np.unique(shifts[:, 0, 0, 0])) == 70
    assert abs(np.corrcoef(shifts.reshape(-1, 2).T)[0, 1]) < 0.2
    assert shifts.std() == pytest.approx(34 / (2 * 4 * np.sqrt(3 * np.pi)), rel=0.15)


def test_distortion_in_a_compiled_model(digits):
    x = digits.x_train[:5]
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            Elastic(seed=0),
            keras.layers.Rescaling(1.0),
            keras.layers.Conv2D(1, 1, kernel_initializer="ones"),
        ]
    )
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=True)
    losses = model.fit(x, x, batch_size=4, epochs=2, verbose=0).history["loss"]
    assert 0 < min(losses) < max(losses)
    np.testing.assert_allclose(model.predict(x, verbose=0), x)


def test_distortion_refuses_a_batch_without_channels():
    with pytest.raises(ValueError, match="channel axis"):
        Elastic()(np.ones((8, 28, 28)))
