import keras
import numpy as np
import pytest
import references
from helpers import array, table
from hypothesis import given
from hypothesis import strategies as st

import keras_sparse as ks
from keras_sparse import _backend


def streamed(metric, y_true, y_pred, size, weights=None):
    for start in range(0, len(y_pred), size):
        part = slice(start, start + size)
        metric.update_state(
            y_true[part], y_pred[part], None if weights is None else weights[part]
        )
    return float(array(metric.result()))


@pytest.mark.parametrize("size", [1, 7, 200])
def test_column_means_explain_nothing(size):
    x = 1000 + np.random.default_rng(0).normal(size=(200, 3)).astype("float32")
    means = np.broadcast_to(x.mean(0, dtype="float64"), x.shape)
    result = streamed(ks.metrics.UnexplainedVariance(), x, means, size)
    assert result == pytest.approx(1, abs=1e-4)


@given(st.integers(0, 99), st.sampled_from([3, 8, 24]))
def test_weights_count_as_repeated_rows(seed, size):
    random = np.random.default_rng(seed)
    x, codes = random.normal(size=(2, 24, 5)) - [0, 0, 1, 2, 9]
    counts = random.integers(0, 3, 24)
    many_x, many = np.repeat(x, counts, 0), np.repeat(codes, counts, 0)
    for metric, expected in [
        (ks.metrics.ActiveFraction(0.5), np.mean(many > 0.5)),
        (ks.metrics.DeadUnits(0.5), np.sum(many.max(0) <= 0.5)),
        (
            ks.metrics.UnexplainedVariance(),
            references.unexplained_variance(many_x, many),
        ),
    ]:
        assert streamed(metric, x, codes, size, counts) == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("name", ks.metrics.__all__)
def test_leading_axes_count_as_rows(name):
    x, codes = np.random.default_rng(0).normal(size=(2, 4, 5, 8)) - np.arange(8)
    metric = getattr(ks.metrics, name)()
    shaped = streamed(metric, x, codes, 4)
    metric.reset_state()
    flat = streamed(metric, x.reshape(20, 8), codes.reshape(20, 8), 20)
    assert shaped == pytest.approx(flat)
    assert shaped > 0


def test_metrics_work_in_a_stock_model():
    x = table()
    model = keras.Sequential([keras.Input((10,)), keras.layers.Dense(10, "relu")])
    model.compile(
        "sgd", "mse", metrics=[getattr(ks.metrics, n)() for n in ks.metrics.__all__]
    )
    logs, output = (
        model.evaluate(x, x, 40, verbose=0, return_dict=True),
        array(model(x)),
    )
    assert logs["active_fraction"] == pytest.approx(np.mean(output > 0))
    assert logs["dead_units"] == np.sum(output.max(0) == 0)
    assert logs["unexplained_variance"] == pytest.approx(
        references.unexplained_variance(x, output), 1e-4
    )


def selectivity_loss(codes):
    layer = keras.layers.Identity(activity_regularizer=ks.regularizers.Selectivity(0.1))
    layer(codes.astype("float32"))
    return float(array(sum(layer.losses)))


def test_selectivity_is_the_kl_divergence_at_any_batch_size():
    row = np.array([0.05, 0.5, 0.9])
    expected = np.sum(0.1 * np.log(0.1 / row) + 0.9 * np.log(0.9 / (1 - row)))
    for count in (1, 8, 256):
        assert selectivity_loss(np.tile(row, (count, 1))) == pytest.approx(
            expected, 1e-4
        )
    assert selectivity_loss(np.eye(10)) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("value", [0.0, 1.0, 7.0])
def test_selectivity_pulls_saturated_units_back(value):
    codes = keras.Variable(np.full((4, 3), value, "float32"))

    def objective():
        loss = ks.regularizers.Selectivity(0.1)(codes)
        return loss, loss

    loss, (gradient,) = _backend.value_and_grad(objective, [codes], keras.Layer())
    assert 0 < array(loss) < np.inf
    assert np.isfinite(array(gradient)).all()
    assert (np.sign(array(gradient)) == np.sign(value - 0.1)).all()
