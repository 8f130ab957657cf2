"""Small things that many tests need."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest

import keras_sparse as ks

SAA, EBC = ks.models.SparseAutoAssociator, ks.models.EnergyBasedCoder
CONV, PROTOTYPES = ks.models.ConvAutoAssociator, ks.models.PrototypeCoder
SAE = ks.models.SparseAutoencoder
DICTIONARY, RBM = ks.models.DictionaryCoder, ks.models.SparseRBM
EXPERTS = ks.models.ProductOfExperts
PATCHES, Stack = ks.models.PatchCoder, ks.models.Stack


def array(tensor):
    return np.array(keras.ops.convert_to_numpy(tensor))


def table(rows=96, features=10, seed=0):
    """Rows that are noisy mixtures of three patterns, away from zero."""
    random = np.random.default_rng(seed)
    patterns = np.random.default_rng(0).normal(size=(3, features))
    noise = 0.1 * random.normal(size=(rows, features))
    return (3 + random.normal(size=(rows, 3)) @ patterns + noise).astype("float32")


def images(rows=24, shape=(12, 12, 1), seed=0):
    return np.random.default_rng(seed).random((rows, *shape), "float32")


def adapted(coder, x):
    """Return a coder with random weights of a trained one's size, without a fit."""
    coder.adapt(x)
    random = np.random.default_rng(1)
    for variable in coder.trainable_variables:
        variable.assign(array(variable) + 0.1 * random.normal(size=variable.shape))
    return coder


def matrices(coder):
    """Return the encoder's kernel and bias, then the decoder's."""
    projection = coder.encoder.get_layer("projection")
    readout = coder.decoder.get_layer("readout")
    bias = projection.bias if projection.use_bias else np.zeros(coder.units)
    parts = [projection.kernel, bias, readout.atoms(), readout.bias]
    return [array(part) for part in parts]


def filters_of(coder):
    """Return the encoder's steps that have filters."""
    return [step for step in coder.encoder_steps() if hasattr(step, "kernel")]


def assert_same_weights(first, second, atol=0.0):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=atol)


def run_python(code, *arguments, **environment):
    """Run code in a new process and return what it prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


# One small coder of each kind, for rows like `images(rows, (8, 8, 1))`.
CODERS = {
    "SparseAutoAssociator": lambda **o: SAA(5, corruption=0.02, seed=0, **o),
    "EnergyBasedCoder": lambda **o: EBC(5, encoder_rate=2, seed=0, **o),
    "ConvAutoAssociator": lambda **o: CONV((2, 3), kernel_size=3, seed=0, **o),
    "PrototypeCoder": lambda **o: PROTOTYPES(5, components=4, seed=0, **o),
    "PatchCoder": lambda **o: PATCHES(6, cells=2, seed=0, **o),
    "SparseAutoencoder": lambda **o: SAE(
        5, ks.rules.JumpReLU(2), nested=[2], seed=0, **o
    ),
    "DictionaryCoder": lambda **o: DICTIONARY(5, steps=1, seed=0, **o),
    "SparseRBM": lambda **o: RBM(5, seed=0, **o),
    "ProductOfExperts": lambda **o: EXPERTS(5, components=4, seed=0, **o),
    "Stack": lambda **o: Stack(
        [SAA(3, **o), SAA(4, None, **o)], patch_size=[3, None], seed=0, **o
    ),
}
every_coder = pytest.mark.parametrize("make", CODERS.values(), ids=CODERS)


def eager(coder, optimizer=None):
    """Return the coder, set up in the way that is fastest for a few steps."""
    # JAX would compile each operation on its own.
    on_jax = keras.backend.backend() == "jax"
    coder.compile(optimizer, run_eagerly=not on_jax, jit_compile=on_jax)
    return coder


def probe_accuracy(codes, labels, count=1000):
    """Return the accuracy of a ridge classifier, fitted on the first `count` rows."""
    codes = codes.reshape(len(codes), -1).astype("float64")
    codes = codes - codes.mean(axis=0)
    gram = codes @ codes[:count].T
    ridge = 0.1 * np.mean(np.diag(gram)) * np.eye(count)
    weights = np.linalg.solve(gram[:count] + ridge, np.eye(10)[labels[:count]] - 0.1)
    return np.mean((gram[count:] @ weights).argmax(axis=1) == labels[count:])
