"""What every coder does at inference."""

import keras
import numpy as np
import pandas as pd
import pytest
import references
import scipy.sparse
from helpers import EBC, SAA, adapted, array, assert_same_weights, table

import keras_sparse as ks

X = table()


def test_methods_agree_with_each_other(fitted):
    codes, output = fitted.encode(X), fitted.predict(X, verbose=0)
    np.testing.assert_allclose(array(fitted.encoder(X)), codes, atol=1e-5)
    np.testing.assert_allclose(fitted.decode(codes), output, atol=1e-4)
    errors = np.mean((X - output) ** 2, axis=1)
    np.testing.assert_allclose(fitted.reconstruction_error(X), errors, rtol=1e-3)
    sparse = fitted.encode(X, sparse=True)
    assert isinstance(sparse, scipy.sparse.csr_matrix)
    assert sparse.nnz == fitted.active(codes).sum() > 0
    np.testing.assert_array_equal(sparse.toarray(), codes * fitted.active(codes))


def test_evaluate_equals_numpy_and_changes_nothing(fitted):
    x, before = table(50, seed=1), fitted.get_weights()
    logs = fitted.evaluate(x, batch_size=16, return_dict=True, verbose=0)
    codes = fitted.encode(x)
    output, active = fitted.decode(codes), fitted.active(codes)
    loss = np.sum(((x - output) / fitted.encoder_steps()[0].scale) ** 2, axis=1)
    if isinstance(fitted, EBC):
        loss = fitted.energy(x, steps=fitted.search_steps)
    expected = {
        "loss": loss.mean(),
        "unexplained_variance": references.unexplained_variance(x, output),
        "active_fraction": active.mean(),
        "dead_units": np.sum(~active.any(axis=0)),
    }
    assert logs == pytest.approx(expected, rel=1e-4)
    assert set(fitted.history.history) == set(expected)
    assert_same_weights(fitted.get_weights(), before)


def test_a_rows_result_ignores_the_other_rows(fitted):
    methods = [fitted.encode, fitted.reconstruction_error]
    methods += [fitted.infer_codes, fitted.energy] if isinstance(fitted, EBC) else []
    after_outlier = np.concatenate([1e4 * X[:1], X])
    for method in methods:
        expected = method(X)
        np.testing.assert_allclose(method(X[5:6]), expected[5:6], atol=1e-3)
        np.testing.assert_allclose(method(X[::-1]), expected[::-1], atol=1e-3)
        np.testing.assert_allclose(method(after_outlier)[1:], expected, atol=1e-3)


def test_search_lowers_every_rows_energy():
    coder = adapted(EBC(12, saturation=10), X)
    atoms = coder.decoder.get_layer("readout").kernel
    atoms.assign(20 * array(atoms))
    before = coder.energy(X, search=False)
    for solver in ("gram", "gradient_descent"):
        after = coder.energy(X, solver=solver)
        assert (after <= before).all()
        assert after.mean() < 0.99 * before.mean()


def test_every_container_gives_the_same_codes(fitted, tmp_path):
    import tensorflow as tf

    np.save(tmp_path / "x.npy", X)
    batches = tf.data.Dataset.from_tensor_slices(X).batch(40)
    for x in [
        X.astype("float64"),
        X.tolist(),
        X.reshape(-1, 2, 5, 1),
        np.asfortranarray(X),
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        scipy.sparse.csc_matrix(X),
        pd.DataFrame(X),
        keras.ops.convert_to_tensor(X),
        batches,
        batches.map(lambda x: {"image": x, "name": tf.as_string(x[:, 0])}),
        ((part, None) for part in np.array_split(X, 3)),
    ]:
        np.testing.assert_allclose(fitted.encode(x), fitted.encode(X), atol=1e-5)


def test_results_keep_the_inputs_shape():
    images = np.random.default_rng(0).integers(0, 256, (20, 4, 6, 3), "uint8")
    coder = adapted(SAA(5), images)
    assert coder.get_filters().shape == (5, 4, 6, 3)
    assert coder.decode(coder.encode(images)).shape == images.shape
    assert coder.predict(images.reshape(20, -1), verbose=0).shape == (20, 72)
    with pytest.raises(ValueError, match=r"\(4, 6, 3\).*\(3, 4, 6\)"):
        coder.encode(images.transpose(0, 3, 1, 2))


def test_top_rows_across_batches():
    coder = adapted(SAA(6), X)
    coder.projection.bias.assign_add([-9.0, 0, 0, 0, 0, 0])
    codes = coder.encode(X)
    order = np.argsort(-codes, axis=0, kind="stable")[:7]
    best = np.take_along_axis(codes, order, 0).T
    rows, found = coder.top_rows(iter(np.split(X, 24)), 7, return_codes=True)
    # Some units are dead, and have no rows.
    assert 0 < (best[:, 0] > 0).sum() < 6
    np.testing.assert_array_equal(rows, np.where(best > 0, order.T, -1))
    np.testing.assert_allclose(found, np.where(best > 0, best, np.nan), atol=1e-6)


def test_forward_top_k_bounds_the_active_units():
    coder = adapted(SAA(20, ks.rules.TopK(3), activation="relu", sparsify="forward"), X)
    assert np.count_nonzero(coder.encode(X), axis=1).max() == 3


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_sparse_codes_hold_every_kept_unit_and_decode(activation):
    coder = adapted(
        SAA(20, ks.rules.TopK(10), activation=activation, sparsify="forward"), X
    )
    codes = coder.encode(X, sparse=True)
    assert (codes.getnnz(axis=1) == 10).all()
    np.testing.assert_allclose(
        coder.decode(codes), coder.predict(X, verbose=0), atol=1e-4
    )


def test_encoder_and_decoder_are_layers_that_save(tmp_path):
    coder = adapted(SAA(6, tied=True), X)
    model = keras.Sequential([keras.Input((10,)), coder.encoder, coder.decoder])
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(
        array(loaded(X)), coder.decode(coder.encode(X)), atol=1e-4
    )
    assert len(model.trainable_weights) == 3


@pytest.mark.parametrize("factor", [255, 1 / 255])
def test_another_scale_is_never_silent(digits, factor):
    x = digits.x_train[:200] * (1 if factor > 1 else 255)
    coder = adapted(EBC(4), x)
    before, scales = coder.get_weights(), r"0 to (255|1), .* 0 to (1|255)\."
    with pytest.warns(UserWarning, match=scales):
        coder.encode(x * factor)
    with pytest.raises(ValueError, match=scales):
        coder.fit(x * factor)
    assert_same_weights(coder.get_weights(), before)
    assert np.isfinite(coder.encode(0 * x)).all()


def test_reordered_columns_are_refused_even_after_loading(tmp_path):
    frame = pd.DataFrame(X[:, :3], columns=["a", "b", "c"])
    adapted(SAA(4), frame).save(tmp_path / "coder.keras")
    coder = keras.models.load_model(tmp_path / "coder.keras")
    assert coder.encode(frame).shape == (96, 4)
    with pytest.raises(ValueError, match="in that order"):
        coder.encode(frame[["b", "a", "c"]])


def test_feature_scaling_ignores_each_columns_unit():
    x = np.column_stack([X, np.full(len(X), 7.0)])
    mixed = x * np.logspace(-4, 6, 11)
    codes = [
        adapted(SAA(6, scaling="feature", seed=0), v).encode(v) for v in (x, mixed)
    ]
    np.testing.assert_allclose(*codes, atol=1e-4)
