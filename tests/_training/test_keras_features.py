"""Keras's own callbacks and schedules, a killed fit, and awkward data."""

import signal
import subprocess
import sys
import tracemalloc

import keras
import numpy as np
import pytest
from helpers import EBC, SAA, adapted, array, assert_same_weights, matrices, table

import keras_sparse as ks
from keras_sparse import _data

X = table()


def test_checkpoints_tensorboard_and_summary(tmp_path):
    coder, callbacks = SAA(6, learning_rate=4e-3, seed=0), keras.callbacks
    best = {
        "monitor": "val_unexplained_variance",
        "mode": "min",
        "save_best_only": True,
    }
    watchers = [
        callbacks.ModelCheckpoint(tmp_path / "best.keras", **best),
        callbacks.ModelCheckpoint(tmp_path / "last.weights.h5", save_weights_only=True),
        callbacks.TensorBoard(tmp_path / "logs", histogram_freq=1),
        callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2),
    ]
    logs = coder.fit(X, epochs=2, validation_split=0.25, callbacks=watchers, verbose=0)
    assert logs.history["learning_rate"] == pytest.approx([2e-3, 1e-3])
    loaded, fresh = keras.models.load_model(tmp_path / "best.keras"), SAA(6)
    fresh.build((None, 10))
    fresh.compile()
    fresh.load_weights(tmp_path / "last.weights.h5")
    for model in (loaded, fresh):
        np.testing.assert_array_equal(model.encode(X), coder.encode(X))
    for split in ("train", "validation"):
        events = b"".join(p.read_bytes() for p in (tmp_path / "logs" / split).iterdir())
        assert b"epoch_active_fraction" in events
    lines = []
    coder.summary(print_fn=lines.append)
    assert "Trainable params: 136 " in "".join(lines)


def test_a_schedule_advances_once_a_batch_in_both_updates():
    coder, kept = SAA(6, seed=0), []
    schedule = keras.optimizers.schedules.PiecewiseConstantDecay([11], [0.01, 0.0])
    coder.compile(keras.optimizers.Adam(schedule))
    keep = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: kept.append(coder.get_filters())
    )
    coder.fit(X, batch_size=16, epochs=3, callbacks=[keep], verbose=0)
    assert (kept[0] != kept[1]).any()
    np.testing.assert_array_equal(kept[1], kept[2])


def test_weights_in_a_stream_count_as_in_an_array():
    import tensorflow as tf

    weights = np.linspace(0, 2, len(X), dtype="float32")
    coder, labels = adapted(SAA(6), X), np.zeros(len(X))
    stream = tf.data.Dataset.from_tensor_slices((X, labels, weights)).batch(32)
    expected = coder.evaluate(X, sample_weight=weights, verbose=0)
    assert coder.evaluate(stream, verbose=0) == pytest.approx(expected)
    assert expected[0] != pytest.approx(coder.evaluate(X, verbose=0)[0])


@pytest.mark.slow
def test_a_fit_killed_and_resumed_ends_on_the_same_weights(tmp_path):
    code = """
import os, signal, sys, keras, numpy, keras_sparse as ks
class Killer(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch
    def on_train_batch_end(self, batch, logs=None):
        if (self.epoch, batch) == (2, 3):
            os.kill(os.getpid(), signal.SIGKILL)
callbacks = [keras.callbacks.BackupAndRestore(sys.argv[1]), Killer()]
coder = ks.models.SparseAutoAssociator(6, "stochastic", 0.2, seed=0)
coder.fit(numpy.load(sys.argv[2]), epochs=4, shuffle=False, callbacks=callbacks)
"""
    np.save(tmp_path / "x.npy", X)
    command = [sys.executable, "-c", code, tmp_path / "backup", tmp_path / "x.npy"]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    unbroken, resumed = (SAA(6, "stochastic", 0.2, seed=0) for _ in range(2))
    options = {"epochs": 4, "shuffle": False, "verbose": 0}
    unbroken.fit(X, **options)
    backup = keras.callbacks.BackupAndRestore(tmp_path / "backup")
    assert resumed.fit(X, callbacks=[backup], **options).epoch == [2, 3]
    assert_same_weights(resumed.get_weights(), unbroken.get_weights(), atol=1e-6)


@pytest.mark.parametrize("model", [SAA, EBC])
@pytest.mark.slow
def test_awkward_data_trains_as_well_as_clean_data(model, digits):
    x = digits.x_train[:2048, ::2, ::2].reshape(2048, -1)
    coder = model(48, seed=0)
    coder.adapt(x)
    coder.compile()
    start = [array(v) for v in coder.variables + coder.optimizer.variables]

    def unexplained(rows, epochs=6, **options):
        # One coder, started again each time, saves compiling its step again.
        for variable, value in zip(
            coder.variables + coder.optimizer.variables, start, strict=True
        ):
            variable.assign(value)
        coder.adapt(rows)
        logs = coder.fit(rows, batch_size=32, epochs=epochs, verbose=0, **options)
        return logs.history["unexplained_variance"][-1]

    clean = unexplained(x)
    assert clean < 0.6
    assert unexplained(x[np.argsort(digits.y_train[:2048])]) < 1.1 * clean
    assert unexplained(np.where(np.arange(196) == 90, 1.0, x)) < 1.1 * clean
    assert (
        unexplained(np.concatenate([0 * x[:32], x[32:]]), shuffle=False) < 1.1 * clean
    )
    assert unexplained(x[:32], epochs=190) < clean


def test_a_nan_in_batch_500_leaves_weights_that_have_learned():
    import tensorflow as tf

    x = np.tile(X, (126, 1))
    x[500 * 24] = np.nan
    coder = SAA(12, sparsity_rate=0.1, seed=0)
    with pytest.raises(ValueError, match="NaN"):
        coder.fit((batch for batch in np.split(x, 504)), verbose=0)
    assert coder.evaluate(X, verbose=0, return_dict=True)["unexplained_variance"] < 0.2
    stream = tf.data.Dataset.from_tensor_slices(x).batch(24)
    with pytest.raises(ValueError, match="NaN"):
        coder.fit(stream, verbose=0)
    assert all(np.isfinite(weight).all() for weight in matrices(coder))


@pytest.mark.slow
def test_a_memory_map_is_split_and_read_in_flat_memory(tmp_path):
    shape = (120_000, 256)
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "float32", shape)
    x[:] = np.tile(table(100, 256), (1200, 1))
    coder = SAA(2, None, seed=0)
    coder.fit(x[:1024], batch_size=1024, validation_data=x[:1024], verbose=0)
    tracemalloc.start()
    coder.fit(x, batch_size=1024, validation_split=0.5, verbose=0)
    ks.pruning.prune(coder, x, threshold=-1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2.5


def test_a_generator_loses_no_row_to_the_input_scaling():
    coder = SAA(4, learning_rate=0.0, seed=0)
    logs = coder.fit(iter(np.split(X, 6)), verbose=0).history
    assert logs["loss"][0] == pytest.approx(coder.evaluate(X, verbose=0)[0], rel=1e-5)


def test_a_stream_of_unknown_length_is_read_again_each_epoch():
    class Loader:
        def __iter__(self):
            return iter(np.split(X, 6))

    coder = SAA(4)
    coder.fit(Loader(), epochs=2, verbose=0)
    assert int(array(coder.optimizer.iterations)) == 12


def test_a_long_shuffled_epoch_fills_its_last_batch_and_misses_no_row():
    def batches(count, seed):
        rows = _data.read(np.arange(count, dtype="float32")[:, None])
        groups = _data.Feed(rows, (1,), 4, seed=seed).groups(0)
        return [x[:, 0].tolist() for g in groups for x in g.arrays[0][: g.steps]]

    filled = batches(401, 0)
    assert np.shape(filled) == (101, 4)
    assert set(np.ravel(filled)) == set(range(401))
    assert len(batches(401, None)[-1]) == len(batches(41, 0)[-1]) == 1
