"""`fit` with Keras's own features, and on every kind of input."""

import keras
import numpy as np
import pytest
from helpers import EBC, SAA, adapted, array, assert_same_weights, matrices, table

import keras_sparse as ks

X = table()


def test_logged_loss_is_the_weighted_mean_over_rows():
    x, weights = np.concatenate([X[:9], 5 * X[:1]]), np.linspace(0, 2, 10)
    coder = adapted(SAA(6, learning_rate=0.0, scaling=None), x)
    errors = 10 * coder.reconstruction_error(x)
    logs = coder.fit(x, batch_size=4, shuffle=False, verbose=0).history
    assert logs["loss"] == pytest.approx([errors.mean()])
    logs = coder.fit(x, batch_size=4, sample_weight=weights, verbose=0).history
    assert logs["loss"] == pytest.approx([np.mean(errors * weights)])


@pytest.mark.parametrize("model", [SAA, EBC])
@pytest.mark.slow
def test_validation_changes_nothing_and_equals_evaluate(model):
    plain, validated = model(6, seed=1), model(6, seed=1)
    plain.fit(X[:64], np.arange(64), 32, epochs=2, verbose=0)
    logs = validated.fit(X, None, 32, 2, 0, validation_split=1 / 3).history
    assert_same_weights(plain.get_weights(), validated.get_weights())
    expected = validated.evaluate(X[64:], return_dict=True, verbose=0)
    assert {name: logs[f"val_{name}"][-1] for name in expected} == pytest.approx(
        expected
    )


def test_noise_is_new_each_step_and_absent_from_predict():
    coder = adapted(SAA(6, corruption=0.5, learning_rate=0.0, seed=0), X)
    losses = coder.fit(X, batch_size=96, epochs=2, shuffle=False, verbose=0).history[
        "loss"
    ]
    assert losses[0] != losses[1]
    clean = adapted(SAA(6, seed=0), X)
    np.testing.assert_array_equal(*(coder.predict(X, verbose=0) for _ in range(2)))
    np.testing.assert_allclose(coder.encode(X), clean.encode(X))


def test_second_fit_learns_keeps_the_scaling_and_obeys_callbacks():
    coder = SAA(12, sparsity_rate=0.1, seed=0)
    coder.fit(X, verbose=0)
    first = coder.evaluate(1.1 * X - 0.3, verbose=0)[0]
    scale = coder.encoder_steps()[0].scale
    second = coder.fit(1.1 * X - 0.3, epochs=15, verbose=0).history["loss"]
    assert second[-1] < 0.9 * first
    np.testing.assert_array_equal(coder.encoder_steps()[0].scale, scale)

    halve = keras.callbacks.ReduceLROnPlateau("loss", 0.5, 1, min_delta=1e9)
    stop = keras.callbacks.EarlyStopping("loss", 1e9, patience=2)
    logs = coder.fit(X, epochs=9, verbose=0, callbacks=[halve, stop]).history
    assert logs["learning_rate"] == pytest.approx([5.5e-3, 5.5e-3, 2.75e-3])

    coder.learning_rate, before = 0.0, coder.get_weights()
    coder.fit(X, verbose=0)
    assert_same_weights(coder.get_weights(), before)


def test_batch_callbacks_see_every_batch():
    seen = []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda i, logs: seen.append(i)
    )
    coder = SAA(4)
    coder.fit(X, batch_size=16, verbose=0, callbacks=[watch])
    assert seen == list(range(6))
    coder.fit(X, batch_size=16, steps_per_epoch=2, epochs=2, verbose=0)
    assert int(array(coder.optimizer.iterations)) == 10


class Slices(keras.utils.PyDataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return np.split(X, 6)[index], np.zeros(16)


def tf_batches(x=X):
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices({"image": x, "id": ["a"] * len(x)}).batch(
        16
    )


@pytest.fixture(scope="module")
def from_array():
    coder = SAA(6, seed=0)
    coder.fit(X, batch_size=16, epochs=2, shuffle=False, verbose=0)
    return matrices(coder)


@pytest.mark.parametrize(
    ("make", "steps"),
    [
        (tf_batches, None),
        (Slices, None),
        (lambda: iter(2 * np.split(X, 6)), 6),
        (lambda: dict(enumerate(np.split(X, 6))).values(), None),
    ],
    ids=["tf.data", "PyDataset", "generator", "loader"],
)
@pytest.mark.slow
def test_streams_train_as_arrays_do(from_array, make, steps):
    coder = SAA(6, seed=0)
    if steps:
        # The generator gives each row twice, and so another sample to start from.
        coder.adapt(X)
    coder.fit(make(), epochs=2, steps_per_epoch=steps, shuffle=False, verbose=0)
    assert_same_weights(matrices(coder), from_array, atol=1e-4)


def test_streams_that_would_never_end_or_run_dry_are_refused():
    for stream in (tf_batches().repeat(), iter([X])):
        with pytest.raises(ValueError, match="steps_per_epoch"):
            SAA(4).fit(stream, epochs=2)
    with pytest.raises(ValueError, match="not batched"):
        SAA(4).fit(tf_batches().unbatch())
    coder = SAA(4)
    coder.fit(tf_batches().repeat(), steps_per_epoch=3, verbose=0)
    assert int(array(coder.optimizer.iterations)) == 3


@pytest.mark.parametrize("make", [tf_batches, lambda x: iter(np.split(x, 6))])
def test_nan_in_a_stream_stops_the_fit_with_finite_weights(make):
    coder, x = adapted(SAA(4), X), np.tile(X, (16, 1))
    x[-1] = np.nan
    with pytest.raises(ValueError, match=r"^The input holds NaN"):
        coder.fit(make(x), verbose=0)
    assert all(np.isfinite(weight).all() for weight in coder.get_weights())


def test_divergence_is_undone():
    coder = SAA(6, None)
    coder.compile(keras.optimizers.SGD(1e3))
    with pytest.raises(FloatingPointError, match=r"diverged.*learning rate"):
        coder.fit(X, epochs=20, verbose=0)
    assert all(np.isfinite(weight).all() for weight in coder.get_weights())


def test_a_huge_penalty_gives_a_warning():
    coder = SAA(
        8,
        None,
        activation="relu",
        activity_regularizer=keras.regularizers.L1(1e4),
        learning_rate=0.05,
    )
    with pytest.warns(UserWarning, match=r"collapsed.*penalty"):
        coder.fit(X, epochs=40, verbose=0)
    with pytest.raises(ValueError, match="Every unit is dead"):
        ks.pruning.prune(coder, X)


@pytest.mark.parametrize("model", [SAA, EBC])
@pytest.mark.slow
def test_mixed_precision_keeps_the_detail_of_offset_data(model):
    coders = [model(8, seed=0, dtype=dtype) for dtype in ("float32", "mixed_bfloat16")]
    losses = [c.fit(1000 + X, epochs=4, verbose=0).history["loss"] for c in coders]
    np.testing.assert_allclose(*losses, rtol=0.02)
    assert_same_weights(*map(matrices, coders), atol=0.05)
    outputs = [c.predict(1000 + X, verbose=0) for c in coders]
    np.testing.assert_allclose(*outputs, atol=0.1)


@pytest.mark.slow
def test_groups_of_any_size_train_and_validate_on_every_row():
    x, coder = table(300, 2400), SAA(2, None, learning_rate=0.0, seed=0)
    held_out = np.repeat(x, 2, 0) + np.linspace(0, 1, 600, dtype="float32")[:, None]
    # Full batches of these sizes make groups of 3 and of 13.
    for size in (256, 64):
        logs = coder.fit(x, None, size, verbose=0, validation_data=held_out).history
        for name, rows in [("loss", x), ("val_loss", held_out)]:
            assert logs[name] == pytest.approx(
                coder.evaluate(rows, verbose=0)[:1], rel=1e-4
            )
    assert int(array(coder.optimizer.iterations)) == 2 + 5
