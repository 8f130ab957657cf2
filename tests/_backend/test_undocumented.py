"""Names each behaviour of Keras that we lean on and that it does not document."""

import keras
import numpy as np
import pytest

from keras_sparse._backend import undocumented
from keras_sparse.regularizers import per_row


def test_backup_and_restore_leaves_its_epoch_in_initial_epoch(tmp_path):
    def interrupt(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    backup = keras.callbacks.BackupAndRestore(tmp_path)
    watchers, x = [backup, keras.callbacks.LambdaCallback(interrupt)], np.ones((1, 1))
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, x, epochs=4, callbacks=watchers, verbose=0)
    backup.on_train_begin()
    assert undocumented.take_resumed_epoch(model) == 2
    assert undocumented.take_resumed_epoch(model) is None


def test_a_layer_is_marked_as_shared_at_its_second_mention(tmp_path):
    marks, shared = [], keras.layers.Dense(1)

    class Holder(keras.layers.Identity):
        def get_config(self):
            marks.append("shared_object_id" in undocumented.serialize_shared(shared))
            return super().get_config()

    keras.Sequential([keras.Input((1,)), Holder()]).save(tmp_path / "model.keras")
    assert marks[0]


def test_swap_ema_weights_looks_in_inner_optimizer():
    model = keras.Sequential(
        [keras.Input((1,)), keras.layers.Dense(1, None, False, "ones")]
    )
    model.optimizer = undocumented.OptimizerWrapper(0.0)
    model.optimizer.first = keras.optimizers.SGD(use_ema=True)
    model.optimizer.first.build(model.trainable_variables)
    swap = keras.callbacks.SwapEMAWeights()
    swap.set_model(model)
    swap.on_test_begin()
    # No step has been averaged yet.
    assert model.get_weights() == [0]


def test_a_penalty_on_activity_is_a_mean_over_rows_whatever_keras_does():
    layer = keras.layers.Identity(
        activity_regularizer=per_row(keras.regularizers.L1(1.0))
    )
    layer(np.ones((8, 3), "float32"))
    assert keras.ops.convert_to_numpy(layer.losses[0]) == 3
