"""Encoders and classifiers outside Keras, and outside this package."""

import keras
import numpy as np
import pytest
from helpers import (
    CONV,
    EBC,
    PATCHES,
    PROTOTYPES,
    SAA,
    Stack,
    adapted,
    array,
    images,
    run_python,
)
from packaging.version import Version

import keras_sparse as ks

X = 255 * images(9, (12, 12, 1))
CODERS = {
    "top k": lambda: SAA(6, ks.rules.TopK(2), sparsify="forward"),
    "topographic": lambda: EBC(9, topography=(3, 3)),
    "patches": lambda: Stack([EBC(3), SAA(4)], patch_size=[3, None]),
    "convolutional": lambda: Stack([CONV((2, 3)), PROTOTYPES(4)]),
    "few labels": lambda: PATCHES(8, cells=2),
}
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"


def classifier_of(coder):
    net = ks.transfer.classifier(coder, 3)
    head = net.get_layer("logits").kernel
    head.assign(np.random.default_rng(0).normal(0, 0.1, head.shape))
    return net


@pytest.fixture(scope="module", params=CODERS)
def both(request):
    """One model whose outputs are an encoder's and its classifier's."""
    coder = adapted(CODERS[request.param](), X)
    inputs = keras.Input(X.shape[1:])
    net = classifier_of(coder)
    if coder.can("one_pass"):
        net = ks.transfer.fit_classifier(coder, X, np.arange(9) % 3, verbose=0)
    outputs = [keras.layers.Flatten()(coder.encoder(inputs)), net(inputs)]
    return keras.Model(inputs, keras.ops.concatenate(outputs, axis=-1))


@pytest.mark.slow
def test_saved_model(both, tmp_path, request):
    import tensorflow as tf

    is_old = Version(tf.__version__) < Version("2.22")
    if is_old and not ON_TENSORFLOW and "top k" in request.node.name:
        pytest.skip("This TensorFlow cannot read the `top_k` of a later JAX.")
    both.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(str(tmp_path))
    served = loaded.serve(X)
    np.testing.assert_allclose(served, array(both(X)), atol=1e-4)


@pytest.mark.skipif(not ON_TENSORFLOW, reason="JAX has no LiteRT export")
@pytest.mark.slow
def test_litert(both, tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    both.export(str(tmp_path / "model.tflite"), format="litert", verbose=False)
    run = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()
    (name,) = run.get_input_details()
    (served,) = run(**{name: X}).values()
    np.testing.assert_allclose(served, array(both(X)), atol=1e-4)


@pytest.mark.slow
def test_classifiers_load_without_this_package(tmp_path):
    nets = [classifier_of(adapted(make(), X)) for make in CODERS.values()]
    np.save(tmp_path / "x.npy", X)
    for index, net in enumerate(nets):
        ks.transfer.to_stock(net).save(tmp_path / f"{index}.keras")
    code = """
import pathlib, sys
sys.modules["keras_sparse"] = None
import keras, numpy
folder = pathlib.Path(sys.argv[1])
for path in folder.glob("*.keras"):
    output = keras.models.load_model(path)(numpy.load(folder / "x.npy"))
    numpy.save(path.with_suffix(".npy"), keras.ops.convert_to_numpy(output))
"""
    run_python(code, tmp_path)
    for index, net in enumerate(nets):
        loaded = np.load(tmp_path / f"{index}.npy")
        np.testing.assert_allclose(loaded, array(net(X)), atol=1e-5)
