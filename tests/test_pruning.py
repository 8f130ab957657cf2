import keras
import numpy as np
import pytest
import references
from helpers import EBC, SAA, adapted, array, assert_same_weights, table

import keras_sparse as ks

X = table(1000)


def shift_bias(coder, units, amount):
    if isinstance(coder, EBC):
        bias, amount = coder.logistic.mean_log_zeta, -amount
    else:
        bias = coder.encoder.get_layer("projection").bias
    bias.assign(array(bias) + amount * np.isin(np.arange(coder.units), units))


@pytest.mark.parametrize(
    "make",
    [
        lambda: SAA(9, corruption=0.1),
        lambda: SAA(9, tied=True, reconstruction_loss="cross_entropy"),
        lambda: SAA(9, ks.rules.TopK(8), activation="relu", sparsify="forward"),
        lambda: EBC(9),
        lambda: EBC(25, topography=(5, 5)),
    ],
)
def test_pruned_coder_is_smaller_and_equivalent(make, tmp_path):
    coder = adapted(make(), X)
    shift_bias(coder, range(coder.units), 1)
    shift_bias(coder, [1, 4], -50)
    before, codes = coder.get_weights(), coder.encode(X)
    alive = np.flatnonzero(coder.active(codes).any(axis=0))
    ks.pruning.prune(coder, iter(np.split(X, 10))).save(tmp_path / "small.keras")
    small = keras.models.load_model(tmp_path / "small.keras")

    assert 0 < len(alive) <= coder.units - 2
    np.testing.assert_array_equal(small.kept_units, alive)
    assert all(coder.units not in weight.shape for weight in small.weights)
    np.testing.assert_allclose(small.encode(X), codes[:, alive], atol=1e-4)
    np.testing.assert_allclose(
        small.decode(small.encode(X)), coder.decode(codes), atol=0.02
    )
    assert_same_weights(coder.get_weights(), before)


def test_what_removed_units_added_goes_into_the_bias():
    coder = adapted(SAA(9), X)
    codes = coder.encode(X)
    small = ks.pruning.prune(coder, X, threshold=np.median(codes.max(axis=0)))
    assert small.units == 4
    means = [c.decode(c.encode(X)).mean(axis=0) for c in (small, coder)]
    np.testing.assert_allclose(*means, atol=1e-4)
    np.testing.assert_array_equal(
        small.select_units([2]).kept_units, small.kept_units[[2]]
    )
    assert np.isfinite(small.fit(X[:32], verbose=0).history["loss"]).all()


def test_a_unit_that_fires_once_in_1000_rows_is_alive():
    coder = adapted(SAA(3), X)
    responses = np.sort(np.arctanh(coder.encode(X)), axis=0)
    shift_bias(coder, [0], -responses[-2:, 0].mean())
    shift_bias(coder, [1], -responses[-1, 1] - 0.01)
    shift_bias(coder, [2], -responses[500, 2])
    assert coder.active(coder.encode(X)).sum(axis=0)[:2].tolist() == [1, 0]
    assert coder.evaluate(X, return_dict=True, verbose=0)["dead_units"] == 1
    assert ks.pruning.prune(coder, X).kept_units.tolist() == [0, 2]


@pytest.mark.slow
def test_pruning_on_a_few_rows_keeps_their_reconstructions(digits):
    coder, x = SAA(1500, seed=0), digits.x_train[:30, ::2, ::2]
    coder.fit(digits.x_train[:4000, ::2, ::2], epochs=2, verbose=0)
    small = ks.pruning.prune(coder, x)
    assert small.units < 0.9 * coder.units
    before, after = (
        references.unexplained_variance(x, c.decode(c.encode(x)))
        for c in (coder, small)
    )
    assert after < before + 0.01
