"""Files that earlier versions saved still open. Add to them; never remake them."""

import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import CONV, EBC, PROTOTYPES, SAA, Stack, array
from packaging.version import Version

from keras_sparse import models, rules

SAVED = Path(__file__).parent / "saved"
# The coders whose weights are in `weights/`.
CODERS = {
    "auto_associator": lambda: SAA(5, "stochastic", 0.2),
    "energy_based": lambda: EBC(5),
    "convolutional": lambda: CONV((2, 3), kernel_size=3),
    "prototypes": lambda: PROTOTYPES(5, components=4),
    "stack": lambda: Stack(
        [EBC(3), SAA(4, tied=True), SAA(3, None)],
        patch_size=[3, None, None],
        end_to_end_epochs=1,
    ),
    "deep": lambda: Stack([CONV((2, 3), kernel_size=3), PROTOTYPES(5, components=4)]),
    "patches": lambda: models.PatchCoder(6, cells=2),
    "autoencoder": lambda: models.SparseAutoencoder(5, rules.JumpReLU(2), nested=[2]),
    "dictionary": lambda: models.DictionaryCoder(5, steps=1),
    "rbm": lambda: models.SparseRBM(5),
    "experts": lambda: models.ProductOfExperts(5, components=4),
}


def each(pattern):
    paths = sorted(SAVED.glob(f"*/{pattern}"))
    names = [path.relative_to(SAVED).as_posix() for path in paths]
    return pytest.mark.parametrize("path", paths, ids=names)


def expected_of(path):
    return dict(np.load(path.with_name(path.name.split(".")[0] + ".npz")))


def assert_whole(coder, expected):
    codes = coder.encode(expected["x"])
    np.testing.assert_allclose(codes, expected["codes"], atol=1e-4)
    np.testing.assert_allclose(coder.decode(codes), expected["output"], atol=1e-3)
    if coder.compiled:
        assert array(coder.optimizer.iterations) == expected["steps"]


def test_every_model_has_a_saved_file():
    files = SAVED.glob("*/*.keras")
    configs = (
        json.loads(zipfile.Path(path, "config.json").read_text()) for path in files
    )
    saved = {config["class_name"] for config in configs}
    assert saved == set(models.__all__) - {"Coder", "LeNet"}


@each("*.keras")
def test_saved_coder_gives_its_codes(path):
    coder = keras.models.load_model(path)
    assert coder.compiled
    assert_whole(coder, expected_of(path))


@pytest.mark.parametrize("compiled", [False, True])
@each("weights/*.weights.h5")
def test_saved_weights_give_their_codes(path, compiled):
    coder, expected = CODERS[path.name.split(".")[0]](), expected_of(path)
    coder.build(expected["x"].shape)
    if compiled:
        coder.compile()
    coder.load_weights(path)
    assert_whole(coder, expected)


@each("models/*.keras")
def test_saved_classifiers_and_users_models_give_their_outputs(path):
    made_by = json.loads(zipfile.Path(path, "metadata.json").read_text())[
        "keras_version"
    ]
    if Version(made_by) > Version(keras.__version__):
        pytest.skip("Keras cannot read the stock layers of its later releases.")
    model, expected = keras.models.load_model(path), expected_of(path)
    found = model.predict_on_batch(expected["x"])
    np.testing.assert_allclose(found, expected["output"], atol=1e-4)
