"""The pictures that `FilterSnapshots` leaves behind."""

import io

import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from keras_sparse import models, plots
from keras_sparse.callbacks import FilterSnapshots

X = np.random.default_rng(0).random((16, 4, 4, 1), "float32")


def picture(source, title):
    buffer = io.BytesIO()
    plots.filters(source, title=title).savefig(buffer, format="png")
    return buffer.getvalue()


@pytest.fixture(scope="module")
def net():
    inner = keras.Sequential([keras.layers.Conv2D(2, 4, name="conv")])
    net = keras.Sequential([keras.Input((4, 4, 1)), inner, keras.layers.Flatten()])
    net.compile("sgd", "mse")
    return net


def fit(net, snapshots, **options):
    net.fit(X, X[:, 0, :2, 0], callbacks=[snapshots], verbose=0, **options)


def test_a_coder_is_drawn_before_and_after_and_on_resuming(tmp_path):
    coder = models.SparseAutoAssociator(4, None, seed=0)
    coder.adapt(X)
    start = picture(coder, "filters, epoch 0")
    snapshots = FilterSnapshots(tmp_path / "new", every=2)
    coder.fit(X, epochs=1, callbacks=[snapshots], verbose=0)
    coder.fit(X, epochs=4, initial_epoch=1, callbacks=[snapshots], verbose=0)
    saved = {path.name: path.read_bytes() for path in (tmp_path / "new").iterdir()}
    assert sorted(saved) == [f"filters_000{epoch}.png" for epoch in (0, 1, 2, 4)]
    assert saved["filters_0000.png"] == start
    assert saved["filters_0004.png"] == picture(coder, "filters, epoch 4")


def test_tensorboard_keeps_each_fit_of_a_nested_layer(net, tmp_path):
    layer = net.layers[0].layers[0]
    for wanted in ("conv", layer):
        fit(net, FilterSnapshots(tmp_path, tensorboard=True, layer=wanted))
    events = EventAccumulator(str(tmp_path)).Reload()
    assert events.Tags()["images"] == ["conv", "conv/fit_2"]
    assert [image.step for image in events.Images("conv")] == [0, 1]
    last = events.Images("conv/fit_2")[-1]
    assert last.encoded_image_string == picture(layer, "conv, epoch 1")


def test_a_layer_without_weights_yet_only_warns(tmp_path):
    snapshots = FilterSnapshots(tmp_path, layer="late")
    snapshots.set_model(keras.Sequential([keras.layers.Dense(2, name="late")]))
    snapshots.on_train_begin()
    with pytest.warns(UserWarning, match="no weights yet"):
        snapshots.on_epoch_begin(0)


def test_no_hook_slows_the_batches():
    assert not [name for name in vars(FilterSnapshots) if "batch" in name]


@pytest.mark.parametrize("layer", [None, "missing", keras.layers.Dense(2)])
def test_the_layer_must_be_in_the_model(net, tmp_path, layer):
    with pytest.raises(ValueError, match="`layer` must be one Conv2D or Dense"):
        fit(net, FilterSnapshots(tmp_path, layer=layer))


@pytest.mark.parametrize(
    "options",
    [{"directory": None}, {"every": 0}, {"decoder": True, "layer": "conv"}],
)
def test_bad_arguments_are_named(tmp_path, options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must be"):
        FilterSnapshots(**{"directory": tmp_path, **options})
