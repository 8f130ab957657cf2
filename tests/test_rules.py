import keras
import numpy as np
import pytest
from helpers import array
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import keras_sparse as ks

# Few distinct values, so that ties are common.
CODES = arrays("float32", (3, 6), elements=st.sampled_from([-0.5, 0.0, 0.25, 1.0]))


@given(CODES, st.integers(1, 6))
def test_top_k_keeps_exactly_the_k_strongest(codes, k):
    expected = np.full_like(codes, -1)
    kept = np.argsort(-codes, kind="stable")[:, :k]
    np.put_along_axis(expected, kept, np.take_along_axis(codes, kept, 1), 1)
    np.testing.assert_array_equal(array(ks.rules.TopK(k)(codes, (-1, 1))), expected)


@given(CODES)
def test_threshold_defaults_to_the_midpoint(codes):
    rule = ks.rules.Threshold()
    np.testing.assert_array_equal(
        array(rule(codes, (-1, 1))), np.where(codes < 0, -1, codes)
    )
    np.testing.assert_array_equal(
        array(rule(codes, (0, 1))), np.where(codes < 0.5, 0, codes)
    )


@pytest.mark.parametrize("bounds", [(-1, 1), (0, 1)])
def test_stochastic_rule_cancels_with_the_papers_probability(bounds):
    y = np.array([-0.9, -0.3, 0.4, 1.0])
    codes = np.tile(np.interp(y, (-1, 1), bounds), (20_000, 1)).astype("float32")
    rule = ks.rules.Stochastic()
    drawn = array(rule(codes, bounds, seed=0))
    chances = (np.exp(1 - y) - 1) / (np.exp(2) - 1)
    np.testing.assert_allclose((drawn == bounds[0]).mean(0), chances, atol=0.015)
    np.testing.assert_allclose(
        array(rule.infer(codes, bounds))[0], drawn.mean(0), atol=0.015
    )


@pytest.mark.parametrize(
    "rule", [ks.rules.Threshold(0.2), ks.rules.TopK(3), ks.rules.Stochastic()]
)
def test_rules_serialize(rule):
    assert repr(ks.rules.get(keras.saving.serialize_keras_object(rule))) == repr(rule)


def test_a_users_own_rule_trains_and_loads(tmp_path):
    @keras.saving.register_keras_serializable("tests")
    class AboveMean(ks.rules.Rule):
        def keep(self, codes, bounds, seed):
            return codes > keras.ops.mean(codes, -1, keepdims=True)

    x = np.random.default_rng(0).random((16, 4))
    coder = ks.models.SparseAutoAssociator(6, AboveMean(), sparsify="forward")
    coder.fit(x, verbose=0)
    coder.save(tmp_path / "coder.keras")
    codes = keras.models.load_model(tmp_path / "coder.keras").encode(x)
    np.testing.assert_array_equal(codes, coder.encode(x))
    assert (codes == -1).any(axis=1).all()
