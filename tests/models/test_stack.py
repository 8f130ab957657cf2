"""Greedy training, masks and pruning in a stack."""

import csv

import keras
import numpy as np
import pytest
import references
from helpers import (
    CONV,
    EBC,
    PROTOTYPES,
    SAA,
    Stack,
    adapted,
    array,
    assert_same_weights,
    images,
    table,
)

import keras_sparse as ks

X = table()
IN_ORDER = {"batch_size": 32, "shuffle": False, "verbose": 0}


@pytest.mark.slow
def test_one_fit_equals_fitting_each_stage_on_the_codes_below(tmp_path, capsys):
    def make():
        return [SAA(8, corruption=0.1, seed=1), EBC(6, seed=2)]

    first, second = make()
    first.fit(X, epochs=2, **IN_ORDER)
    alone = second.fit(first.encode(X), epochs=2, **IN_ORDER).history

    stack, logger = Stack(make()), keras.callbacks.CSVLogger(tmp_path / "log.csv")
    options = {**IN_ORDER, "verbose": 2, "callbacks": [logger]}
    logs = stack.fit(X, epochs=2, validation_data=X, **options).history
    np.testing.assert_allclose(
        stack.encode(X), second.encode(first.encode(X)), atol=1e-4
    )
    assert logs["loss"][2:] == pytest.approx(alone["loss"], rel=1e-4)
    validated = second.evaluate(first.encode(X), verbose=0, return_dict=True)
    assert logs["val_loss"][-1] == pytest.approx(validated["loss"], rel=1e-4)
    with (tmp_path / "log.csv").open() as file:
        assert [float(row["stage"]) for row in csv.DictReader(file)] == [1, 1, 2, 2]
    assert f"Stage 2: {stack.coders[1].name}" in capsys.readouterr().out

    whole = stack.evaluate(X, verbose=0, return_dict=True)["unexplained_variance"]
    output = first.decode(second.decode(stack.encode(X)))
    assert whole == pytest.approx(references.unexplained_variance(X, output), rel=1e-3)


def test_early_stopping_ends_a_stage_and_restores_its_best():
    stack, kept = Stack([SAA(6), SAA(4)], learning_rate=4e-3, seed=0), []
    stop = keras.callbacks.EarlyStopping("loss", 1e9, 2, restore_best_weights=True)
    halve = keras.callbacks.ReduceLROnPlateau("loss", 0.5, 1, min_delta=1e9)
    keep = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: kept.append(stack.coders[0].get_filters())
    )
    logs = stack.fit(X, epochs=9, callbacks=[stop, halve, keep], **IN_ORDER).history
    assert logs["stage"] == [1, 1, 1, 2, 2, 2]
    assert logs["learning_rate"] == pytest.approx(2 * [4e-3, 4e-3, 2e-3])
    np.testing.assert_array_equal(stack.get_filters(), kept[0])


def test_any_other_stop_ends_the_stack_and_frozen_stages_are_passed_over():
    base = adapted(SAA(6), X)
    base.trainable, before = False, base.get_filters()
    stack = Stack([base, SAA(5), SAA(4)])
    stop = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: setattr(stack, "stop_training", True)
    )
    assert stack.fit(X, callbacks=[stop], **IN_ORDER).history["stage"] == [2]
    np.testing.assert_array_equal(base.get_filters(), before)
    base.trainable = True
    assert stack.fit(X, callbacks=[stop], **IN_ORDER).history["stage"] == [1]
    assert (base.get_filters() != before).any()
    with pytest.raises(ValueError, match="another scale"):
        Stack([base, SAA(4)]).fit(255 * X)


def test_patch_stages_slide_the_coder_and_pool():
    x = images(24, (11, 12, 2))
    stack = Stack([EBC(5), SAA(4)], patch_size=[3, 2], pool_size=[2, 1], seed=0)
    stack.fit(x, verbose=0)
    maps = x
    for coder, side, pool in zip(stack.coders, (3, 2), (2, 1), strict=True):
        depth = maps.shape[-1]
        patches = references.convolve(maps, np.eye(side * side * depth), side, "valid")
        codes = coder.encode(patches.reshape(-1, side, side, depth))
        maps = references.max_pool(codes.reshape(*patches.shape[:3], -1), pool, pool)
    np.testing.assert_allclose(stack.encode(x), maps, atol=1e-4)
    np.testing.assert_allclose(array(ks.transfer.to_conv2d(stack)(x)), maps, atol=1e-4)
    assert stack.decode(maps).shape == x.shape


@pytest.mark.slow
def test_end_to_end_epochs_lower_the_error_of_the_whole():
    def error(epochs):
        coders = [SAA(12, tied=True), SAA(8, None), SAA(6)]
        stack = Stack(coders, end_to_end_epochs=epochs, learning_rate=0.02, seed=0)
        logs = stack.fit(X, epochs=4, verbose=0).history
        assert logs["stage"].count(4) == epochs
        return stack.reconstruction_error(X).mean()

    assert error(30) < 0.9 * error(0)


@pytest.mark.parametrize("above", [lambda: SAA(5, None, tied=True), lambda: EBC(5)])
@pytest.mark.slow
def test_masked_units_keep_their_shapes_until_pruned(above):
    sparse = adapted(SAA(8), X)
    bias = sparse.encoder.get_layer("projection").bias
    bias.assign(np.where(np.arange(8) < 3, -4.0, 0.0))
    stack = Stack([sparse, above(), SAA(4, None)], prune=True, seed=0)
    stack.fit(X, epochs=2, verbose=0)
    below = np.concatenate(list(stack.stage_batches(X, 0)))
    assert (np.ptp(below, axis=0) == 0).tolist() == 3 * [True] + 5 * [False]
    codes = stack.encode(X)
    np.testing.assert_allclose(array(ks.transfer.to_dense(stack)(X)), codes, atol=1e-4)

    small = ks.pruning.prune(stack, X, threshold=-0.01)
    assert small.coders[0].kept_units.tolist() == [3, 4, 5, 6, 7]
    assert stack.coders[0].units == 8
    kept = small.coders[-1].kept_units
    np.testing.assert_allclose(small.encode(X), codes[:, kept], atol=1e-4)
    outputs = [model.predict(X, verbose=0) for model in (small, stack)]
    np.testing.assert_allclose(*outputs, atol=0.05)


@pytest.mark.slow
def test_a_fit_resumed_in_a_later_stage_matches_an_unbroken_one(tmp_path):
    def make():
        coders = [EBC(4), SAA(5, corruption=0.2)]
        return Stack(coders, patch_size=[3, None], end_to_end_epochs=1, seed=0)

    def interrupt(epoch, logs):
        if epoch == 3:
            raise KeyboardInterrupt

    x, unbroken, resumed = images(32, (8, 8, 1)), make(), make()
    unbroken.fit(x, epochs=2, verbose=0)
    backup = keras.callbacks.BackupAndRestore(tmp_path / "backup")
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / "stack.keras")
    callbacks = [backup, checkpoint, keras.callbacks.LambdaCallback(interrupt)]
    with pytest.raises(KeyboardInterrupt):
        make().fit(x, epochs=2, verbose=0, callbacks=callbacks)
    logs = resumed.fit(x, epochs=2, verbose=0, callbacks=[backup]).history
    assert logs["stage"] == [2, 3]
    loaded = keras.models.load_model(tmp_path / "stack.keras")
    loaded.fit(x, epochs=2, initial_epoch=3, verbose=0)
    for model in (resumed, loaded):
        assert_same_weights(model.get_weights(), unbroken.get_weights(), atol=1e-5)


def test_the_stacks_rate_and_optimizer_reach_every_stage():
    stack = Stack([SAA(6), EBC(4)], seed=0)
    stack.fit(X, verbose=0)
    before = [array(v) for v in stack.trainable_variables]
    stack.optimizer.learning_rate = 0.0
    stack.fit(X, verbose=0)
    assert_same_weights(map(array, stack.trainable_variables), before)
    stack.compile(keras.optimizers.SGD(0.125))
    assert [float(array(c.optimizer.learning_rate)) for c in stack.coders] == [
        0.125
    ] * 2


@pytest.mark.slow
def test_schedule_and_revival_follow_the_stages():
    stack = Stack([SAA(8), EBC(6), SAA(6)], seed=0)
    schedule = ks.callbacks.SparsitySchedule([0, 1], per_stage=[1, 1, 4])
    callbacks = [schedule, ks.callbacks.ReviveDeadUnits()]
    logs = stack.fit(X, epochs=2, callbacks=callbacks, verbose=0).history
    assert logs["sparsity_factor"] == [0, 1, 0, 1, 0, 4]
    assert logs["revived_units"][::2] == [0, 0, 0]


def test_bad_stacks_are_refused():
    coder = SAA(4)
    for coders, options, message in [
        ([coder, coder], {}, "twice"),
        ([], {}, "`coders`"),
        ([Stack([SAA(4)])], {}, "`coders`"),
        ([SAA(4), SAA(4)], {"patch_size": [3]}, "one per stage"),
        ([CONV((2,)), PROTOTYPES(2)], {"patch_size": 3}, "`patch_size`"),
    ]:
        with pytest.raises(ValueError, match=message):
            Stack(coders, **options)
    with pytest.raises(ValueError, match=r"Stage 2 was built for .*\(10,\).*\(4,\)"):
        Stack([SAA(4), adapted(SAA(4), X)]).fit(X)
    with pytest.raises(ValueError, match="steps_per_epoch"):
        Stack([SAA(4), SAA(4)]).fit(iter([X]))


@pytest.mark.slow
def test_upper_stages_stay_sparse_and_alive_by_default(digits):
    x, activity = digits.x_train[:4000], {}
    for factor in (1, 10):
        coders = [SAA(units, sparsity_rate=0.1) for units in (128, 96, 96)]
        stack = Stack(coders, upper_sparsity=factor, seed=0)
        logs = stack.fit(x, epochs=3, verbose=0).history
        assert max(logs["dead_units"][2::3]) <= 9
        activity[factor] = logs["active_fraction"][-1]
    assert activity[10] < min(0.2, 0.6 * activity[1])


def test_a_generator_feeds_every_stage():
    stack = Stack([EBC(4), SAA(3)], patch_size=[3, None])
    batches = iter(np.split(images(32, (8, 8, 1)), 4))
    assert stack.fit(batches, steps_per_epoch=2, verbose=0).history["stage"] == [1, 2]
