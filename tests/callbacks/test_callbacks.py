import keras
import numpy as np
import pytest
from helpers import EBC, SAA, adapted, array, table

import keras_sparse as ks

X = table()


def moved_in_each_epoch(model, layer, callbacks, **options):
    kernels = [array(layer.kernel)]
    record = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: kernels.append(array(layer.kernel))
    )
    model.fit(X, X, verbose=0, callbacks=[*callbacks, record], **options)
    return [bool(np.any(change)) for change in np.diff(kernels, axis=0)]


@pytest.fixture
def net():
    layers = [keras.layers.Dense(4, name="first"), keras.layers.Dense(10)]
    model = keras.Sequential([keras.Input((10,)), *layers])
    model.compile(keras.optimizers.AdamW(0.01, weight_decay=0.5), "mse")
    return model


def test_freezing_ends_on_time_and_leaves_nothing_frozen(net):
    first, last = net.layers
    freeze = ks.callbacks.FreezeLayers([first], 2)
    assert moved_in_each_epoch(net, first, [freeze], epochs=4) == [
        False,
        False,
        True,
        True,
    ]
    assert moved_in_each_epoch(net, last, [freeze], epochs=1) == [True]
    assert moved_in_each_epoch(net, first, [freeze], epochs=3, initial_epoch=1) == [
        False,
        True,
    ]
    callbacks = [
        ks.callbacks.FreezeLayers("first", 9),
        keras.callbacks.EarlyStopping("loss", 1e9, 1),
    ]
    assert moved_in_each_epoch(net, first, callbacks, epochs=9) == [False, False]
    assert moved_in_each_epoch(net, first, [], epochs=1) == [True]


def test_freezing_a_coders_encoder():
    coder = adapted(SAA(4), X)
    freeze = ks.callbacks.FreezeLayers("projection", 1)
    layer = coder.encoder.get_layer("projection")
    assert moved_in_each_epoch(coder, layer, [freeze], epochs=2) == [False, True]


def test_freezing_that_cannot_work_is_refused(net):
    for stranger in ("absent", keras.layers.Dense(1)):
        with pytest.raises(ValueError, match="layers of the model"):
            net.fit(X, X, callbacks=[ks.callbacks.FreezeLayers(stranger, 1)])
    net.compile("sgd", "mse", steps_per_execution=4)
    with pytest.raises(ValueError, match="steps_per_execution=4"):
        net.fit(X, X, callbacks=[ks.callbacks.FreezeLayers("first", 1)])


def half_dead(x):
    coder = SAA(16, seed=0)
    coder.adapt(x)
    coder.encoder.get_layer("projection").bias.assign(np.tile([0.0, -200.0], 8))
    return coder


@pytest.mark.slow
def test_revival_brings_units_back_and_helps(digits):
    x = digits.x_train[:1024, ::2, ::2]
    # One validation row leaves most units silent, which must not count.
    options = {"epochs": 8, "verbose": 0, "validation_data": x[:1]}
    plain = half_dead(x).fit(x, **options).history
    revived = (
        half_dead(x)
        .fit(x, callbacks=[ks.callbacks.ReviveDeadUnits()], **options)
        .history
    )
    assert plain["dead_units"][-1] == 8
    assert revived["revived_units"][:2] == [0, 8]
    assert revived["dead_units"][-1] == 0
    assert revived["unexplained_variance"][-1] < plain["unexplained_variance"][-1]


@pytest.mark.parametrize("model", [SAA, EBC])
def test_reset_units_fire_again_and_disturb_nothing(model):
    coder = adapted(model(8, seed=0), X)
    projection = coder.encoder.get_layer("projection")
    projection.kernel.assign(array(projection.kernel) * (np.arange(8) > 1))
    before = coder.encode(X)
    output = coder.decode(before)
    coder.reset_units([0, 1], X)
    after = coder.encode(X)
    assert not coder.active(before)[:, :2].any()
    assert coder.active(after)[:, :2].any(axis=0).all()
    np.testing.assert_array_equal(after[:, 2:], before[:, 2:])
    np.testing.assert_allclose(coder.decode(after), output, atol=1e-5)


def test_no_unit_is_reset_too_late_to_learn():
    revive = ks.callbacks.ReviveDeadUnits()
    logs = (
        half_dead(X)
        .fit(X, epochs=20, initial_epoch=16, callbacks=[revive], verbose=0)
        .history
    )
    assert logs["dead_units"] == [8] * 4
    assert logs["revived_units"] == [0] * 4


def test_a_sparsity_factor_equals_a_higher_rate():
    x, scaled = table(), SAA(8, sparsity_rate=0.1, seed=0)
    higher, schedule = (
        SAA(8, sparsity_rate=0.4, seed=0),
        ks.callbacks.SparsitySchedule([4]),
    )
    scaled.fit(x, epochs=2, callbacks=[schedule], verbose=0)
    higher.fit(x, epochs=2, verbose=0)
    np.testing.assert_allclose(scaled.encode(x), higher.encode(x), atol=1e-5)
    with pytest.raises(ValueError, match="needs a SparseTargetEncoder"):
        SAA(4, None).fit(x, callbacks=[schedule], verbose=0)


def test_a_sparsity_schedule_reaches_a_layer_in_a_stock_model():
    x = table()
    model = keras.Sequential([keras.Input((10,)), ks.layers.SparseTargetEncoder(4)])
    model.compile(keras.optimizers.SGD(0.0), lambda y, codes: 0 * codes)
    schedule = ks.callbacks.SparsitySchedule(lambda epoch: 3 * epoch)
    losses = model.fit(x, x, epochs=3, callbacks=[schedule], verbose=0).history["loss"]
    usual = model.evaluate(x, x, verbose=0, return_dict=True)["loss"]
    assert losses == pytest.approx([0, 3 * usual, 6 * usual], rel=1e-4)
