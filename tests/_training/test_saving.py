import keras
import numpy as np
import pytest
from helpers import EBC, SAA, assert_same_weights, matrices, run_python, table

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
}


@pytest.mark.parametrize("model", [SAA, EBC])
def test_every_option_survives_and_a_fit_at_rate_zero_changes_nothing(model, tmp_path):
    coder = model(9, **SHARED, **UNUSUAL[model])
    coder.fit(X, verbose=0)
    coder.save(tmp_path / "coder.keras")
    loaded = keras.models.load_model(tmp_path / "coder.keras")
    assert loaded.get_config() == coder.get_config()
    defaults = model(9).get_config()
    assert all(loaded.get_config()[k] != defaults[k] for k in SHARED | UNUSUAL[model])
    np.testing.assert_array_equal(loaded.encode(X), coder.encode(X))

    loaded.optimizer.learning_rate = 0.0
    loaded.fit(2 * X, verbose=0)
    assert_same_weights(matrices(loaded), matrices(coder))
    assert_same_weights(loaded.encoder_steps()[0][:2], coder.encoder_steps()[0][:2])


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
