"""A user's own network in front of the units."""

import keras
import numpy as np
import pytest
from helpers import EBC, SAA, adapted, array, images, table

import keras_sparse as ks

X = table()


def network(*head):
    dense = keras.layers.Dense
    return keras.Sequential(
        [*head, dense(16, "relu"), keras.layers.Dropout(0.1), dense(9)]
    )


@pytest.mark.parametrize("model", [SAA, EBC])
@pytest.mark.slow
def test_it_learns_saves_prunes_and_transfers(model, tmp_path):
    own = network(keras.Input((10,)), keras.layers.BatchNormalization())
    start = own.get_weights()
    coder = model(12, encoder_network=own, seed=0)
    logs = coder.fit(X, epochs=20, verbose=0).history["unexplained_variance"]
    assert logs[-1] < 0.8 * logs[0]
    assert all((a != b).any() for a, b in zip(own.get_weights(), start, strict=True))
    codes = coder.encode(X)
    sums = coder.decode(codes[:1]) + coder.decode(codes[1:2])
    np.testing.assert_allclose(
        2 * coder.decode(codes[:2].mean(0)[None]), sums, atol=1e-4
    )

    coder.save(tmp_path / "coder.keras")
    loaded = keras.models.load_model(tmp_path / "coder.keras")
    np.testing.assert_array_equal(loaded.encode(X), codes)
    small = ks.pruning.prune(coder, X)
    np.testing.assert_allclose(small.encode(X), codes[:, small.kept_units], atol=1e-5)
    net = ks.transfer.classifier(coder, 2)
    copy = keras.Model(net.input, net.get_layer("codes").output)
    np.testing.assert_allclose(array(copy(X)), codes, atol=1e-4)
    assert not {id(w) for w in net.weights} & {id(w) for w in coder.weights}
    with pytest.raises(ValueError, match="encoder_network"):
        ks.transfer.to_dense(coder)


def test_the_filters_of_a_linear_network_are_its_product():
    own = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(5)])
    coder = adapted(SAA(3, encoder_network=own), images(8, (4, 4, 2)))
    product = own.get_weights()[0] @ coder.encoder_steps()[2].kernel
    np.testing.assert_allclose(coder.get_filters().reshape(3, -1), product.T, atol=1e-5)


def test_a_network_that_cannot_work_is_refused():
    with pytest.raises(ValueError, match="`tied`"):
        SAA(4, tied=True, encoder_network=network())
    with pytest.raises(ValueError, match="`encoder_network`"):
        EBC(4, encoder_network="mlp")
    with pytest.raises(ValueError, match=r"shape \(7,\)"):
        SAA(4, encoder_network=network(keras.Input((7,)))).fit(X)
