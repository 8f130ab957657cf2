"""What every public layer, rule, metric, callback and model must do, on any backend."""

import inspect
import json
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import CODERS, array, images, run_python

import keras_sparse as ks

# In batches of 8, the last one is a single row.
X, Y = images(17, (8, 8, 1)), np.arange(17) % 2
# The coder that the manual's "Adding a model" defines, run as it stands there.
MANUAL = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text("utf-8")
(PROGRAM,) = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
DEFINITION, manual = PROGRAM.split("\n\n\nx = ")[0], {}
exec(DEFINITION, manual)
DOCUMENTED = {"ShrinkingCoder": lambda: manual["ShrinkingCoder"](5, 0.2, seed=0)}
MODELS = [*CODERS, *DOCUMENTED, "network"]
PARTS = {
    "MaskingNoise": lambda: ks.layers.MaskingNoise(0.2, value=0.5, seed=1),
    "RandomElasticDistortion": lambda: ks.layers.RandomElasticDistortion(2, 1, seed=1),
    "SparseTargetEncoder": lambda: ks.layers.SparseTargetEncoder(3, seed=1),
    "SparsifyingLogistic": lambda: ks.layers.SparsifyingLogistic(0.3, 2.0, 50.0),
    "Sparsify": lambda: ks.layers.Sparsify(ks.rules.JumpReLU(2)),
    "BatchTopK": lambda: ks.rules.BatchTopK(2),
    "JumpReLU": lambda: ks.rules.JumpReLU(2),
    "Threshold": lambda: ks.rules.Threshold(0.1),
    "TopK": lambda: ks.rules.TopK(2),
    "Stochastic": ks.rules.Stochastic,
    "Winners": lambda: ks.rules.Winners(0.5),
    "ActiveFraction": lambda: ks.metrics.ActiveFraction(0.5),
    "DeadUnits": lambda: ks.metrics.DeadUnits(0.5),
    "UnexplainedVariance": ks.metrics.UnexplainedVariance,
    "Selectivity": lambda: ks.regularizers.Selectivity(0.2, weight=0.1),
}
CALLBACKS = {
    "FreezeLayers": lambda path: ks.callbacks.FreezeLayers("projection", 1),
    "FilterSnapshots": lambda path: ks.callbacks.FilterSnapshots(path),
    "ReviveDeadUnits": lambda path: ks.callbacks.ReviveDeadUnits(),
    "SparsitySchedule": lambda path: ks.callbacks.SparsitySchedule([0.5, 1]),
}
# Bases, which their subclasses stand for, and what `network` is built around.
COVERED_OTHERWISE = {"Coder", "Rule", "get", "LeNet"}
# Options of `compile`, and the dtype policy.
MODES = {
    "graph": ({"jit_compile": False}, "float32"),
    "jit": ({"jit_compile": True}, "float32"),
    "eager": ({"run_eagerly": True, "jit_compile": False}, "float32"),
    "bfloat16": ({}, "mixed_bfloat16"),
}
if keras.backend.backend() == "torch":
    # `torch.compile` takes minutes, and needs a C++ compiler.
    del MODES["jit"]
if keras.backend.backend() == "jax":
    # There, what is not compiled is eager.
    del MODES["graph"]
USUAL, *OTHER_MODES = MODES


def parts_of(kind):
    return [part for make in PARTS.values() if isinstance(part := make(), kind)]


def network():
    """Return a stock model that holds LeNet and every layer, rule and penalty."""
    x = inputs = keras.Input(X.shape[1:])
    for layer in parts_of(keras.Layer):
        x = layer(x)
    for rule in parts_of(ks.rules.Rule):
        if not isinstance(rule, ks.rules.BatchTopK):
            x = ks.layers.SparseTargetEncoder(3, rule, seed=2)(x)
    (penalty,) = parts_of(keras.Regularizer)
    x = keras.layers.Dense(2, "sigmoid", activity_regularizer=penalty)(x)
    lenet = ks.models.LeNet((8, 8, 2), 2, [2], hidden_units=8, kernel_size=3)
    return keras.Model(
        inputs, lenet(x) + keras.layers.Dense(2)(keras.layers.Flatten()(x))
    )


def trained(name, mode, folder):
    """Return a model fitted in this mode, and its last logs."""
    options, policy = MODES[mode]
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(policy)
    try:
        model = network() if name == "network" else (CODERS | DOCUMENTED)[name]()
    finally:
        keras.config.set_dtype_policy("float32")
    if name == "network":
        model.compile("sgd", "mse", metrics=parts_of(keras.Metric), **options)
    else:
        model.compile(**options)
    callbacks = []
    if name == "SparseAutoAssociator":
        callbacks = [make(folder) for make in CALLBACKS.values()]
    logs = model.fit(
        X, np.eye(2)[Y], 8, 1 + bool(callbacks), 0, callbacks, shuffle=False
    )
    return model, {key: values[-1] for key, values in logs.history.items()}


def outputs(model, x):
    return model.encode(x) if hasattr(model, "encode") else model.predict_on_batch(x)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("snapshots")
    return {name: trained(name, USUAL, folder) for name in MODELS}


def test_nothing_public_is_missing_from_this_file():
    modules = (
        ks.layers,
        ks.rules,
        ks.metrics,
        ks.regularizers,
        ks.callbacks,
        ks.models,
    )
    exported = {name for module in modules for name in module.__all__}
    assert exported == {*CODERS, *PARTS, *CALLBACKS, *COVERED_OTHERWISE}


@pytest.mark.parametrize("name", CODERS | DOCUMENTED | PARTS)
def test_the_config_is_whole_and_survives_json(name):
    made = (CODERS | DOCUMENTED | PARTS)[name]()
    text = json.dumps(keras.saving.serialize_keras_object(made))
    copy = keras.saving.deserialize_keras_object(json.loads(text))
    assert type(copy).__name__ == name
    assert copy.get_config() == made.get_config()
    arguments = set(inspect.signature(type(made)).parameters) - {"args", "kwargs"}
    # These are stored only when they are in use, and then with the stages.
    unstored = {"encoder_network", "decoder_network"} | (
        {"learning_rate"} if name == "Stack" else set()
    )
    assert arguments - unstored <= set(made.get_config())


@pytest.mark.parametrize("mode", OTHER_MODES)
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_every_mode_trains_to_the_same_model(models, name, mode, tmp_path):
    (expected, usual), (model, logs) = models[name], trained(name, mode, tmp_path)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert len(logs) == len(usual)
    # XLA draws other noise, and bfloat16 can change which unit wins.
    noisy = name in (
        "SparseAutoAssociator",
        "PatchCoder",
        "SparseRBM",
        "Stack",
        "network",
    )
    exact = mode == "eager" or (mode == "jit" and not noisy)
    assert logs["loss"] == pytest.approx(usual["loss"], rel=1e-3 if exact else 0.05)
    found = outputs(model, X)
    if exact:
        # Rounding can decide whether a first, tiny step of the code search is taken.
        tolerance = 0.05 if name == "EnergyBasedCoder" else 2e-3
        np.testing.assert_allclose(found, outputs(expected, X), atol=tolerance)
    np.testing.assert_allclose(outputs(model, X[:1]), found[:1], atol=2e-2)


@pytest.mark.slow
def test_saved_files_give_the_same_outputs_in_a_new_process(models, tmp_path):
    np.save(tmp_path / "x.npy", X)
    for name, (model, _) in models.items():
        model.save(tmp_path / f"{name}.keras")
    code = """
import pathlib, sys, keras, keras_sparse, numpy
folder = pathlib.Path(sys.argv[1])
x = numpy.load(folder / "x.npy")
for path in folder.glob("*.keras"):
    model = keras.models.load_model(path)
    run = getattr(model, "encode", model.predict_on_batch)
    numpy.save(path.with_suffix(".npy"), run(x))
"""
    # Each backend's files are opened by another, so every one writes for some other.
    other = "jax" if keras.backend.backend() == "tensorflow" else "tensorflow"
    run_python(DEFINITION + code, tmp_path, KERAS_BACKEND=other)
    for name, (model, _) in models.items():
        loaded = np.load(tmp_path / f"{name}.npy")
        np.testing.assert_allclose(loaded, outputs(model, X), atol=1e-4, err_msg=name)


@pytest.mark.parametrize("name", CODERS | DOCUMENTED)
@pytest.mark.slow
def test_every_coder_has_every_method_and_one_description(models, name):
    coder = models[name][0]
    codes = coder.encode(X)
    np.testing.assert_allclose(
        coder.decode(codes), coder.predict(X, verbose=0), atol=1e-4
    )
    assert coder.reconstruction_error(X).shape == (17,)
    assert coder.encode(X, sparse=True).nnz == coder.active(codes).sum()
    assert coder.top_rows(X, 2).shape == (coder.units, 2)
    assert np.isfinite(
        [coder.get_filters().sum(), coder.get_filters(decoder=True).sum()]
    ).all()
    assert coder.clone(seed=9).get_config()["seed"] == 9
    net = ks.transfer.classifier(coder, 2)
    described = keras.Model(net.input, net.get_layer("codes").output)
    np.testing.assert_allclose(array(described(X)), codes, atol=1e-4)


def test_a_new_coder_takes_under_60_lines():
    assert len(DEFINITION.splitlines()) < 60
