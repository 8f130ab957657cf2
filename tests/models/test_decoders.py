"""Deeper decoders, dropout on the codes, and decoding at other sizes."""

import keras
import numpy as np
import pytest
import references
from helpers import (
    CONV,
    EBC,
    PATCHES,
    SAA,
    SAE,
    adapted,
    array,
    eager,
    images,
    matrices,
    table,
)

import keras_sparse as ks
from keras_sparse import rules
from keras_sparse._algebra import unit


def network(activation="tanh"):
    return keras.Sequential([keras.layers.Dense(7, activation)])


@pytest.mark.parametrize("kind", [SAA, EBC])
@pytest.mark.slow
def test_a_decoder_network_learns_decodes_and_is_saved(kind, tmp_path):
    x, coder = table(), kind(5, decoder_network=network(), seed=0)
    coder.adapt(x)
    before = coder.decoder_network.get_weights()
    coder.fit(x, verbose=0)
    (U, u), (_, _, V, c), codes = (
        coder.decoder_network.get_weights(),
        matrices(coder),
        coder.encode(x),
    )
    assert abs(U - before[0]).max() > 1e-3
    expected = np.tanh((codes - coder.rest()) @ U + u) @ V + c
    np.testing.assert_allclose(
        array(coder.targets(coder.decode(codes))), expected, atol=1e-4
    )
    coder.save(tmp_path / "coder.keras")
    np.testing.assert_array_equal(
        keras.models.load_model(tmp_path / "coder.keras").decode(codes),
        coder.decode(codes),
    )
    assert coder.get_filters(decoder=True).shape == (5, 10)
    with pytest.raises(ValueError, match="linear decoder"):
        ks.pruning.prune(coder, x)


@pytest.mark.parametrize("solver", ["gram", "gradient_descent"])
def test_the_code_search_goes_through_the_network(solver):
    x, coder = (
        table(4),
        EBC(5, solver=solver, decoder_network=network("linear"), seed=0),
    )
    (W, b, V, c), (U, u) = (
        matrices(adapted(coder, table())),
        coder.decoder_network.get_weights(),
    )
    # A linear network folds into the atoms, for which there is a reference.
    found = [
        references.code_search(
            [W, b, U @ V, u @ V + c], row, 1.0, coder.get_config(), 6
        )[1]
        for row in array(coder.targets(x))
    ]
    coder.logistic.mean_log_zeta.assign(np.zeros(5))
    np.testing.assert_allclose(coder.infer_codes(x, steps=6), found, atol=2e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda **o: SAA(8, "threshold", **o),
        lambda **o: SAA(8, "stochastic", **o),
        lambda **o: SAA(8, rules.TopK(4), sparsify="forward", **o),
        lambda **o: SAE(8, rules.BatchTopK(4), **o),
        lambda **o: SAE(8, None, **o),
    ],
)
@pytest.mark.slow
def test_dropout_adds_the_variance_of_its_equation_in_training_alone(make):
    x, options = np.tile(table(40), (200, 1)), {"seed": 0, "learning_rate": 0}
    plain, coder = (
        eager(adapted(make(**options), x)),
        eager(make(dropout=0.2, **options)),
    )
    plain.readout.kernel.assign(unit(matrices(plain)[2]))
    coder.build(x.shape)
    coder.set_weights(plain.get_weights())
    np.testing.assert_array_equal(
        coder.predict(x, verbose=0), plain.predict(x, verbose=0)
    )
    lengths = np.sum(matrices(coder)[2] ** 2, axis=1)
    expected = np.mean((coder.encode(x) - coder.rest()) ** 2 @ lengths) * 0.2 / 0.8
    # Each step draws anew, and its noise also meets the error that was there before.
    noisy = np.mean([coder.train_on_batch(x)[0] for _ in range(12)])
    assert noisy - plain.train_on_batch(x)[0] == pytest.approx(expected, rel=0.2)


def test_a_convolutional_coder_decodes_other_sizes_as_well_as_its_own():
    def waves(*sides):
        phases = np.random.default_rng(0).uniform(0, 7, (256, 2, 1, 1, 1))
        return np.sin(np.indices(sides)[..., None] / 3 + phases).sum(axis=1)

    coder = CONV((8,), kernel_size=3, pool_size=2, learning_rate=0.02, seed=0)
    coder.fit(waves(12, 12), epochs=8, verbose=0)
    x = waves(21, 34)
    assert coder.reconstruction_error(x).mean() < min(
        2 * coder.reconstruction_error(waves(12, 12)).mean(), 0.3
    )
    np.testing.assert_allclose(
        coder.decode(coder.encode(x)), coder.predict(x, verbose=0), atol=1e-5
    )


@pytest.mark.parametrize(
    "make", [lambda: CONV((2, 3), kernel_size=3), lambda: PATCHES(6)]
)
def test_size_gives_the_sides_that_pooling_hides(make):
    coder, x = adapted(make(), images()), images(3, (19, 25, 1))
    codes = coder.encode(x)
    np.testing.assert_allclose(
        coder.decode(codes, size=(19, 25)), coder.predict(x, verbose=0), atol=1e-5
    )
    assert coder.encode(coder.decode(codes)).shape == codes.shape
    with pytest.raises(ValueError, match="`codes` must be"):
        coder.decode(codes[:, 1:], size=(19, 25))
