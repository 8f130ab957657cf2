"""Weights that were saved under other defaults keep their results."""

from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
from helpers import array, table
from keras import layers

import keras_sparse as ks

SAVED = Path(__file__).parents[1] / "saved" / "0.1.0" / "models"


def own_model():
    return keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            ks.layers.RandomElasticDistortion(2, 1, seed=0),
            ks.layers.MaskingNoise(0.1, seed=0),
            layers.Conv2D(3, 3),
            ks.layers.SparsifyingLogistic(0.05),
            layers.Flatten(),
            layers.Dense(6),
            ks.layers.SparsifyingLogistic(),
            ks.layers.SparseTargetEncoder(5, ks.rules.TopK(2)),
            layers.Dense(3, "softmax"),
        ]
    )


def encoder(**options):
    layer = ks.layers.SparseTargetEncoder(4, **options)
    return keras.Sequential([keras.Input((10,)), layer])


def copies(model, make, folder):
    """Yield the model after each way of saving it again."""
    model.save(folder / "again.keras")
    loaded = keras.models.load_model(folder / "again.keras")
    yield loaded
    loaded.save_weights(folder / "again.weights.h5")
    fresh = make()
    fresh.load_weights(folder / "again.weights.h5")
    yield fresh


def test_old_weights_reach_a_model_that_has_predicted(tmp_path):
    model, expected = own_model(), np.load(SAVED / "own_model.npz")
    model.predict(expected["x"], verbose=0)
    model.load_weights(SAVED / "own_model.weights.h5")
    for copy in [model, *copies(model, own_model, tmp_path)]:
        found = copy.predict(expected["x"], verbose=0)
        np.testing.assert_allclose(found, expected["output"], atol=1e-5)
        assert (copy.layers[6].eta, copy.layers[6].scale) == (0.02, 1)


def test_an_encoder_with_no_argument_keeps_its_activation(tmp_path):
    old, model, x = encoder(rule="threshold"), encoder(), table(4) - 3
    for copy in copies(model, encoder, tmp_path):
        np.testing.assert_array_equal(array(copy(x)), array(model(x)))

    path = tmp_path / "old.weights.h5"
    old.save_weights(path)
    with h5py.File(path, "a") as file:
        # As 0.1.0 wrote it.
        file["layers/sparse_target_encoder/vars"].pop("activation", None)
    with pytest.raises(ValueError, match="activation='tanh'"):
        model.load_weights(path)
    model = encoder()
    model.load_weights(path)
    for copy in [model, *copies(model, encoder, tmp_path)]:
        np.testing.assert_array_equal(array(copy(x)), array(old(x)))
        assert array(sum(copy.losses)) == array(sum(old.losses))
