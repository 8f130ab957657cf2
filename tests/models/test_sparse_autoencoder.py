"""The sparse autoencoder, against NumPy and on data whose directions are known."""

import keras
import numpy as np
import pytest
import references
from helpers import SAA, SAE, adapted, array, assert_same_weights, eager, matrices
from hypothesis import example, given
from hypothesis import strategies as st

import keras_sparse as ks
from keras_sparse import _backend, _entries
from keras_sparse.rules import BatchTopK, JumpReLU, TopK

X = np.random.default_rng(0).normal(size=(12, 6)).astype("float32")


def in_rows(k):
    return lambda scores: scores >= np.sort(scores)[:, -k, None]


def in_batch(k):
    return lambda scores: scores >= np.sort(scores, None)[-k * len(scores)]


@given(
    st.sampled_from([(5, 72, 7), (1, 13, 13)]), st.integers(0, 999), st.floats(-3, 1)
)
@example((5, 72, 7), 0, -9)
def test_the_largest_entries_are_found(sizes, seed, shift):
    rows, width, k = sizes
    scores = np.float32(np.random.default_rng(seed).normal(shift, size=(rows, width)))
    for in_each_row, keep in [(True, in_rows(k)), (False, in_batch(k))]:
        found = _entries.largest(keras.ops.convert_to_tensor(scores), k, in_each_row)
        expected = np.maximum(scores, 0) * keep(scores)
        np.testing.assert_array_equal(array(found.dense(rows, width)), expected)


@pytest.mark.parametrize(
    ("rule", "keep", "nested"),
    [
        (TopK(2), in_rows(2), []),
        (BatchTopK(2), in_batch(2), [2, 5]),
        (None, np.isfinite, [3]),
    ],
)
def test_steps_equal_numpy(rule, keep, nested):
    coder = adapted(SAE(10, rule, nested=nested, l1=0.3, scaling=None, seed=0), X)
    expected = start = matrices(coder)
    coder.compile(keras.optimizers.SGD(0.05))
    coder.fit(X, batch_size=4, shuffle=False, verbose=0)
    for batch in X.reshape(3, 4, 6):
        expected = references.autoencoder_step(
            expected, batch, 0.05, keep, [*nested, 10], 0.3 * (rule is None)
        )
    assert_same_weights(matrices(coder), expected, atol=2e-4)
    assert np.abs(expected[0] - start[0]).max() > 0.01


def test_a_jump_relu_layer_equals_numpy():
    layer, random = ks.layers.Sparsify(JumpReLU(4)), np.random.default_rng(0)
    x, pull, offsets = np.float32(random.random((3, 10, 16))) * [[[5]], [[1]], [[1]]]
    layer.build(x.shape)
    layer.offsets.assign(offsets[0])

    def objective():
        codes = layer(np.float32(x), training=True)
        return keras.ops.sum(codes * np.float32(pull)), codes

    codes, (gradient,) = _backend.value_and_grad(objective, [layer.offsets], layer)
    margins = x - offsets[0]
    level, lowest = np.sort(margins, None)[[-41, -50]]
    np.testing.assert_allclose(array(codes), x * (margins > level), atol=1e-5)
    near = (margins >= lowest) & (margins < 2 * level - lowest)
    gains = near * pull * x / (2 * (level - lowest))
    expected = gains.sum() * near.sum(axis=0) / near.sum() - gains.sum(axis=0)
    np.testing.assert_allclose(array(gradient), expected, atol=2e-3)
    # At inference each row meets the same thresholds, on its own.
    np.testing.assert_allclose(array(layer(x[:2] + 1e-4)) > 0, margins[:2] >= level)


def mixtures(count):
    """Return rows that each add 3 of 48 directions, and those directions."""
    random = np.random.default_rng(0)
    directions = random.normal(size=(48, 32))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    parts = directions[random.integers(48, size=(count, 3))]
    return 7 + 50 * np.sum(
        parts * random.uniform(0.5, 1.5, (count, 3, 1)), 1
    ), directions


@pytest.mark.parametrize("rule", [TopK(3), BatchTopK(3), JumpReLU(3), None], ids=repr)
@pytest.mark.slow
def test_it_finds_the_directions_that_the_data_was_made_from(rule):
    (x, directions), coder = mixtures(16_384), SAE(96, rule, seed=0)
    coder.fit(x.astype("float16"), epochs=8, verbose=0)
    atoms = coder.get_filters(decoder=True)
    cosines = directions @ atoms.T / np.linalg.norm(atoms, axis=1)
    assert np.mean(cosines.max(axis=1) > 0.95) > 0.95
    active = coder.encode(x, sparse=True)
    assert (
        active.nnz / len(x) == pytest.approx(3, rel=0.1)
        if rule
        else active.nnz < 15 * len(x)
    )


@pytest.mark.parametrize(
    "make",
    [SAE, lambda *a, **o: SAA(*a, activation="relu", sparsify="forward", **o)],
    ids=["autoencoder", "forward"],
)
@pytest.mark.slow
def test_units_stay_alive(make, digits):
    coder = make(256, TopK(4), seed=0)
    logs = coder.fit(digits.x_train[:, ::2, ::2], epochs=4, verbose=0).history
    assert logs["dead_units"][-1] < 0.02 * 256


def test_a_huge_first_token_is_learned():
    x, coder = mixtures(4096)[0], SAE(96, TopK(4), seed=0)
    x[::40, 5] += 5000
    coder.fit(x, epochs=4, verbose=0)
    np.testing.assert_allclose(coder.predict(x, verbose=0)[::40, 5], 5000, rtol=0.1)


def test_tokens_in_a_float16_map_are_rows(tmp_path):
    np.save(tmp_path / "x.npy", X.reshape(3, 4, 6).astype("float16"))
    tokens = np.load(tmp_path / "x.npy", mmap_mode="r")
    flat, coders = (
        np.float32(tokens.reshape(12, 6)),
        [eager(SAE(8, TopK(2), seed=0)) for _ in range(3)],
    )
    for coder, x in zip(coders, [flat, tokens, iter([tokens])], strict=True):
        coder.adapt(flat)
        coder.fit(x, shuffle=False, verbose=0)
        assert_same_weights(coder.get_weights(), coders[0].get_weights(), atol=1e-6)
    codes = coder.encode(tokens)
    np.testing.assert_array_equal(codes, coder.encode(flat).reshape(3, 4, 8))
    np.testing.assert_array_equal(
        coder.encode(tokens, sparse=True).toarray(), codes.reshape(12, 8)
    )
    np.testing.assert_allclose(
        coder.decode(codes), coder.predict(tokens, verbose=0), atol=1e-5
    )
    assert coder.reconstruction_error(tokens).shape == (3, 4)
    np.testing.assert_array_equal(coder.top_rows(tokens, 2), coder.top_rows(flat, 2))


def test_pruning_keeps_thresholds_and_prefixes():
    coder = adapted(SAE(10, JumpReLU(2), nested=[4], seed=0), X)
    small = coder.select_units([1, 3, 6, 9])
    assert small.nested == (2,)
    np.testing.assert_allclose(
        small.encode(X), coder.encode(X)[:, [1, 3, 6, 9]], atol=1e-6
    )


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"rule": "threshold"}, "rule"),
        ({"rule": TopK(99)}, "k"),
        ({"nested": [65]}, "nested"),
    ],
)
def test_bad_settings_are_named(options, name):
    with pytest.raises(ValueError, match=f"`{name}` must be"):
        SAE(64, **options)
