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
    array,
    assert_same_weights,
    eager,
    run_python,
    table,
)

import keras_sparse as ks

X = table()
SHARED = {"scaling": "feature", "learning_rate": 0.01, "seed": 3, "name": "mine"}
UNUSUAL = {
    SAA: {
        "rule": ks.rules.TopK(3),
        "corruption": 0.2,
        "tied": True,
        "activation": "sigmoid",
        "sparsify": "forward",
        "sparsity_rate": 0.3,
        "reconstruction_loss": "cross_entropy",
        "output_activation": "tanh",
        "kernel_regularizer": "l2",
        "activity_regularizer": ks.regularizers.Selectivity(0.2, weight=0.5),
        "weight_decay": 0.1,
    },
    EBC: {
        "eta": 0.1,
        "beta": 2.0,
        "saturation": None,
        "l1": 0.01,
        "l2": 0.02,
        "solver": "gradient_descent",
        "search_steps": 3,
        "encoder_rate": 2.0,
        "topography": (3, 3),
    },
    CONV: {
        "rate": 0.5,
        "kernel_size": 3,
        "pool_size": 2,
        "rank": 1,
        "weight_decay": 0.1,
    },
    PROTOTYPES: {"rate": 0.2, "components": 4, "whitening": 0.5},
    PATCHES: {"patch_size": 3, "rate": 0.3, "cells": 2, "rank": 1},
    Stack: {
        "patch_size": [3, None],
        "pool_size": 3,
        "rank": 1,
        "upper_sparsity": 2.0,
        "prune": True,
        "end_to_end_epochs": 1,
    },
}


@pytest.mark.parametrize("model", UNUSUAL)
@pytest.mark.slow
def test_every_option_survives_and_a_fit_at_rate_zero_changes_nothing(model, tmp_path):
    def size():
        return [SAA(4), PROTOTYPES(9)] if model is Stack else 9

    x, options = X.reshape(24, 20, 2), SHARED | UNUSUAL[model]
    if model is Stack:
        del options["scaling"], options["learning_rate"]
    coder = eager(model(size(), **options))
    coder.fit(x, verbose=0)
    coder.save(tmp_path / "coder.keras")
    loaded = keras.models.load_model(tmp_path / "coder.keras")
    assert loaded.get_config() == coder.get_config()
    defaults = model(size()).get_config()
    assert all(loaded.get_config()[name] != defaults[name] for name in options)
    np.testing.assert_array_equal(loaded.encode(x), coder.encode(x))

    loaded.optimizer.learning_rate = 0.0
    loaded.fit(1.2 * x, verbose=0)
    for stage, known in zip(loaded.stages, coder.stages, strict=True):
        learned = ([array(v) for v in c.learned()] for c in (stage, known))
        assert_same_weights(*learned, atol=1e-4)
        assert_same_weights(stage.encoder_steps()[0][:2], known.encoder_steps()[0][:2])


@pytest.mark.slow
def test_tied_coder_continues_in_a_new_process(tmp_path):
    coder = SAA(6, "stochastic", 0.2, tied=True, seed=0)
    coder.fit(X, verbose=0)
    coder.save(tmp_path / "coder.keras")
    np.save(tmp_path / "x.npy", X)
    code = """
import sys, keras, keras_sparse, numpy
coder = keras.models.load_model(sys.argv[1])
coder.fit(numpy.load(sys.argv[2]), verbose=0)
coder.save(sys.argv[1])
"""
    run_python(code, tmp_path / "coder.keras", tmp_path / "x.npy")
    loaded = keras.models.load_model(tmp_path / "coder.keras")
    coder.fit(X, verbose=0)
    assert_same_weights(loaded.get_weights(), coder.get_weights(), atol=1e-6)
    assert [w.shape for w in loaded.trainable_weights if w.ndim == 2] == [(10, 6)]
    np.testing.assert_array_equal(
        loaded.get_filters(), loaded.get_filters(decoder=True)
    )


@pytest.mark.parametrize(
    "make", [lambda: SAA(6, corruption=0.2, seed=0), lambda: EBC(6, seed=0)]
)
@pytest.mark.slow
def test_a_resumed_fit_matches_an_unbroken_one(make, tmp_path):
    def interrupt(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    unbroken, resumed = make(), make()
    backup = keras.callbacks.BackupAndRestore(tmp_path)
    unbroken.fit(X, epochs=4, verbose=0)
    with pytest.raises(KeyboardInterrupt):
        make().fit(
            X,
            epochs=4,
            verbose=0,
            callbacks=[backup, keras.callbacks.LambdaCallback(interrupt)],
        )
    logs = resumed.fit(X, epochs=4, verbose=0, callbacks=[backup]).history
    assert len(logs["loss"]) == 2
    assert_same_weights(resumed.get_weights(), unbroken.get_weights(), atol=1e-6)
