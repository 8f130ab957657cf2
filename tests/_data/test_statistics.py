"""The statistics of the input, on data as users have it."""

import numpy as np
import pandas as pd
import pytest
import sklearn.datasets
from helpers import EBC, SAA, eager, every_coder, images, probe_accuracy, table
from sklearn.metrics import roc_auc_score

import keras_sparse as ks


def with_one_value(x):
    x[7, 3, 3] = -9999


def with_one_row(x):
    x[7] *= 255


@pytest.mark.parametrize("spoil", [with_one_value, with_one_row])
@every_coder
@pytest.mark.slow
def test_a_wild_value_leaves_the_scaling_alone(make, spoil):
    clean, spoiled = images(400, (8, 8, 1)), images(400, (8, 8, 1))
    spoil(spoiled)
    coders = make(), make()
    for coder, x in zip(coders, (clean, spoiled), strict=True):
        coder.adapt(x)
    expected, found = (coder.stages[0].encoder_steps()[0] for coder in coders)
    np.testing.assert_allclose(found.scale, expected.scale, rtol=0.02)
    np.testing.assert_allclose(found.offset, expected.offset, atol=0.02)


@pytest.mark.parametrize("model", [SAA, EBC])
@pytest.mark.slow
def test_a_wild_value_costs_no_accuracy(model, digits):
    x, spoiled = digits.x_train[:3000], digits.x_train[:3000].copy()
    with_one_value(spoiled)
    spoiled[9] *= 255
    coders = model(64, seed=0), model(64, seed=0)
    for coder, rows in zip(coders, (x, spoiled), strict=True):
        coder.fit(rows, epochs=3, verbose=0)
    codes = [coder.encode(digits.x_train) for coder in coders]
    clean, found = (probe_accuracy(own, digits.y_train) for own in codes)
    assert found > clean - 0.02
    clean, found = (coders[0].active(own).mean() for own in codes)
    assert found == pytest.approx(clean, rel=0.07)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_column_that_is_constant_up_to_rounding_is_constant(dtype):
    x = table(200).astype(dtype)
    exact, rounded = x.copy(), x.copy()
    exact[:, 0], rounded[:, 0] = 0.1, (x[:, 1] + 0.1) - x[:, 1]
    assert len(np.unique(rounded[:, 0])) > 1
    coders = [SAA(6, scaling="feature", seed=0) for _ in range(2)]
    for coder, rows in zip(coders, (exact, rounded), strict=True):
        coder.adapt(rows)
    np.testing.assert_allclose(
        coders[1].encode(rounded), coders[0].encode(exact), atol=1e-4
    )


def test_a_coder_accepts_its_own_training_rows():
    x = np.random.default_rng(0).normal(size=(32_768, 8))
    x[::128] *= 30
    coder = SAA(8, seed=0)
    for _ in range(2):
        coder.fit(x, verbose=0)
    assert ks.pruning.prune(coder, x).units > 0


def test_a_sorted_stream_is_scaled_as_a_whole():
    class Loader:
        def __iter__(self):
            return iter(np.split(x, 100))

    x = np.random.default_rng(0).normal(size=(30_000, 4))
    x[:10_000] /= 10
    whole, streamed = SAA(4), SAA(4)
    whole.adapt(x)
    streamed.adapt(Loader())
    np.testing.assert_allclose(
        *(c.encoder_steps()[0].scale for c in (whole, streamed)), rtol=1e-5
    )


def test_errors_are_in_the_units_that_the_coder_learns_in():
    x = sklearn.datasets.load_breast_cancer().data
    coder, shifted = SAA(32, scaling="feature", seed=0), x.copy()
    coder.fit(x, epochs=40, verbose=0)
    smallest = x.std(axis=0).argmin()
    shifted[:, smallest] += 10 * x[:, smallest].std()
    errors = coder.reconstruction_error(np.concatenate([x, shifted]))
    assert roc_auc_score(np.repeat([0, 1], len(x)), errors) > 0.99


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_other_tables_are_read_as_pandas_is(library):
    frame = pd.DataFrame(table(24, 3), columns=list("abc"))
    module = pytest.importorskip(library)
    make = module.from_pandas if library == "polars" else module.table
    features = ks.sklearn.SparseFeatures(eager(SAA(4)), epochs=1).fit(make(frame))
    np.testing.assert_array_equal(
        features.transform(make(frame)), features.transform(frame)
    )
    np.testing.assert_array_equal(
        features.coder_.encode(make(frame)), features.transform(frame)
    )
    with pytest.raises(ValueError, match="in that order"):
        features.coder_.encode(make(frame[list("cba")]))
