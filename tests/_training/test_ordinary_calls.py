"""Calls that work on any Keras model work on every coder, or are refused by name."""

import re

import keras
import numpy as np
import pytest
from helpers import (
    CONV,
    PROTOTYPES,
    SAA,
    Stack,
    array,
    assert_same_weights,
    eager,
    every_coder,
    images,
    probe_accuracy,
    table,
)
from keras import callbacks

import keras_sparse as ks

X, OTHER = images(16, (8, 8, 1)), images(16, (8, 8, 1), seed=1)


def fitted(coder, *arguments, **options):
    coder.fit(*arguments or [X], verbose=0, **options)
    return coder


@every_coder
@pytest.mark.slow
def test_single_batches_learn_at_the_learning_rate(make):
    coder = eager(make())
    if coder.can("stages"):
        with pytest.raises(ValueError, match="use `fit`"):
            coder.train_on_batch(X)
        return
    for arguments in [(X,), (X, X)]:
        coder.train_on_batch(*arguments)
        # Such a fit ends with its steps decayed to nothing.
        coder.fit(X, batch_size=4, verbose=0)
        before = [array(v) for v in coder.learned()]
        coder.train_on_batch(*arguments)
        moves = [
            abs(array(v) - b).max()
            for v, b in zip(coder.learned(), before, strict=True)
        ]
        assert max(moves) > 0.3 * coder.learning_rate
    assert coder.test_on_batch(X) == coder.evaluate(X, verbose=0)


@every_coder
@pytest.mark.slow
def test_packed_arguments_mean_what_they_do_in_keras(make):
    plain, packed = eager(make()), eager(make())
    expected = plain.fit(X, validation_data=(OTHER, OTHER), verbose=0).history
    assert (
        packed.fit((X, X), validation_data=[OTHER, OTHER], verbose=0).history
        == expected
    )
    assert_same_weights(plain.get_weights(), packed.get_weights())
    with pytest.raises(ValueError, match="its own loss"):
        plain.compile("adam", "mse")


@every_coder
@pytest.mark.slow
def test_a_target_is_used_or_refused_and_labels_are_ignored(make):
    plain, coder = fitted(eager(make())), eager(make())
    labelled = fitted(eager(make()), X, np.eye(4)[np.arange(16) % 4])
    assert_same_weights(plain.get_weights(), labelled.get_weights())
    if not coder.can("target"):
        with pytest.raises(ValueError, match="only its own input"):
            coder.fit(X, OTHER)
        return
    assert (fitted(coder, X, OTHER).encode(X) != plain.encode(X)).any()


def test_the_target_is_what_is_reconstructed():
    clean = table(2000)
    noisy = clean + np.random.default_rng(1).normal(size=clean.shape)
    coders = [fitted(SAA(32, None, seed=0), noisy, y, epochs=8) for y in (None, clean)]
    copying, denoising = (np.var(c.predict(noisy, verbose=0) - clean) for c in coders)
    assert denoising < 0.6 * copying


def test_a_stack_treats_callbacks_as_a_stock_model_would(tmp_path):
    path, own = tmp_path / "best.keras", callbacks.Callback()
    path.write_text("an earlier, better model")
    own.best = 3.0
    watchers = [
        callbacks.ModelCheckpoint(
            path, "loss", save_best_only=True, initial_value_threshold=1e-9
        ),
        callbacks.EarlyStopping("loss", 1e9, start_from_epoch=3),
        own,
    ]
    stack = eager(Stack([SAA(3), SAA(2)]))
    logs = stack.fit(X, epochs=9, callbacks=watchers, verbose=0).history
    assert logs["stage"] == [1] * 5 + [2] * 5
    assert path.read_text() == "an earlier, better model"
    assert own.best == 3.0


@every_coder
@pytest.mark.slow
def test_test_hooks_see_every_batch(make):
    seen = []
    watch = callbacks.LambdaCallback(on_test_batch_end=lambda i, logs: seen.append(i))
    fitted(eager(make())).evaluate(X, batch_size=4, callbacks=[watch], verbose=0)
    assert seen == [0, 1, 2, 3]


@every_coder
@pytest.mark.slow
def test_averaged_weights_are_swapped_in_for_validation(make):
    def losses(*watchers):
        coder = eager(
            make(), keras.optimizers.Adam(0.05, use_ema=True, ema_momentum=0.9)
        )
        options = {"validation_data": OTHER, "callbacks": watchers, "verbose": 0}
        return coder.fit(X, batch_size=8, **options).history

    plain, swapped = losses(), losses(callbacks.SwapEMAWeights())
    assert swapped["loss"][0] == plain["loss"][0]
    assert swapped["val_loss"][0] != plain["val_loss"][0]


@pytest.mark.skipif(not hasattr(keras.optimizers, "MultiOptimizer"), reason="too old")
@every_coder
def test_several_optimizers_are_refused(make):
    several = keras.optimizers.MultiOptimizer(
        keras.optimizers.OptimizerMap(keras.optimizers.SGD())
    )
    with pytest.raises(ValueError, match="one optimizer"):
        make().compile(several)


@every_coder
@pytest.mark.slow
def test_the_image_data_format_changes_nothing(make):
    def results():
        keras.utils.set_random_seed(0)
        coder = fitted(eager(make()), rgb)
        net = ks.transfer.classifier(coder, 2)
        codes = keras.Model(net.input, net.get_layer("codes").output)
        return coder.encode(rgb), array(codes(rgb)), array(net(rgb))

    rgb = images(6, (8, 8, 3))
    expected = results()
    keras.config.set_image_data_format("channels_first")
    try:
        assert_same_weights(results(), expected, atol=1e-6)
    finally:
        keras.config.set_image_data_format("channels_last")


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
@every_coder
@pytest.mark.slow
def test_float64_trains_and_float16_points_to_mixed(make):
    if keras.backend.backend() == "torch" and isinstance(make(), CONV):
        pytest.skip("Keras's own `Conv2D` fails in float64 on PyTorch.")
    start, codes = fitted(eager(make())).get_weights(), []
    for dtype in ("float32", "float64", "mixed_float16"):
        coder = eager(make(dtype=dtype))
        coder.build(X.shape)
        coder.set_weights(start)
        codes.append(fitted(coder).encode(X))
    np.testing.assert_allclose(codes[1], codes[0], atol=0.02)
    np.testing.assert_allclose(codes[2], codes[0], atol=0.1)
    with pytest.raises(ValueError, match="mixed_float16"):
        make(dtype="float16")


@every_coder
@pytest.mark.slow
def test_what_is_frozen_loads_frozen_and_without_a_warning(make, tmp_path):
    coder = fitted(eager(make()))
    frozen = coder.stages[0] if coder.can("stages") else coder.encoder
    frozen.trainable = False
    coder.save(tmp_path / "coder.keras")
    loaded = keras.models.load_model(tmp_path / "coder.keras")
    before = loaded.stages[0].encoder.get_weights()
    assert not loaded.stages[0].encoder.trainable
    assert_same_weights(fitted(loaded).stages[0].encoder.get_weights(), before)


def test_a_tied_pair_loads_tied_inside_a_model_of_ones_own(tmp_path):
    coder = SAA(4, tied=True)
    coder.adapt(X)
    rows = keras.Input(X.shape[1:])
    model = keras.Model(rows, coder.decoder(coder.encoder(rows)))
    model.save(tmp_path / "own.keras")
    loaded = keras.models.load_model(tmp_path / "own.keras")
    assert [w.shape for w in loaded.trainable_weights if w.ndim == 2] == [(64, 4)]
    np.testing.assert_allclose(array(loaded(X)), array(model(X)), atol=1e-6)


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="PyTorch's launcher")
@every_coder
def test_several_pytorch_processes_are_refused(make, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="torchrun"):
        make().fit(X)


@every_coder
@pytest.mark.slow
def test_the_bar_ends_at_its_total_and_counts_are_whole(make, capsys):
    coder = eager(make())
    coder.fit(X, batch_size=6)
    text = capsys.readouterr().out
    ends = re.findall(r"(\d+)/(\d+) ━.*\n", text.replace("\r", "\n"))
    assert ends[-1][0] == ends[-1][1]
    assert all(int(done) <= int(total) for done, total in ends)
    assert re.search(r"dead_units: \d+\s", text)
    assert "stage:" not in text
    assert (f"Stage 2: {coder.stages[-1].name}" in text) == coder.can("stages")


@pytest.mark.slow
def test_a_second_fit_of_a_stack_is_no_worse_than_a_fresh_one(digits):
    x, y = digits.x_train[:2000], digits.y_train[:2000]
    fresh, again = (Stack([CONV((8, 16)), PROTOTYPES(128)], seed=0) for _ in range(2))
    fitted(fresh, x, epochs=3)
    fitted(fitted(again, x), x, epochs=3)

    def accuracy(codes):
        # One draw of 100 labels is uncertain by several points.
        draws = ((np.roll(codes, n, 0), np.roll(y, n)) for n in range(0, 2000, 100))
        return np.mean([probe_accuracy(*draw, 100) for draw in draws])

    # Seeds differ by two points either way. Stale statistics would cost nine.
    assert accuracy(again.encode(x)) > accuracy(fresh.encode(x)) - 0.03
