"""Bad input raises an error that names the cause, and changes nothing."""

import re

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import EBC, SAA, assert_same_weights, table

import keras_sparse as ks

X = table()


def spoiled(value):
    x = X.astype("float64")
    x[-1, -1] = value
    return x


@pytest.mark.parametrize("method", ["fit", "encode", "evaluate", "predict", "adapt"])
@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (spoiled(np.nan), "NaN"),
        (spoiled(-np.inf), "infinite"),
        (spoiled(1e300), "too large"),
        (X[:0], "empty"),
        (X[:, :7], r"width 10.*\(7,\)"),
        (X[0], r"x\[None\]"),
        (X.astype(str), "real numbers"),
        (X * 1j, "real numbers"),
        (pd.DataFrame({"a": [1.0], "city": ["Oslo"]}), "city"),
    ],
)
def test_bad_rows(fitted, method, x, cause):
    before = fitted.get_weights()
    with pytest.raises(ValueError, match=cause):
        getattr(fitted, method)(x)
    assert_same_weights(fitted.get_weights(), before)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"validation_data": spoiled(np.nan)}, "NaN"),
        ({"validation_data": X[:, :3]}, "width"),
        ({"validation_split": 1.5}, "validation_split=1.5"),
        ({"sample_weight": np.ones(3)}, "sample_weight"),
        ({"class_weight": {0: 1}}, "class_weight"),
        ({"batch_size": 0}, "batch_size=0"),
    ],
)
def test_bad_fit_arguments(fitted, options, cause):
    before = fitted.get_weights()
    with pytest.raises(ValueError, match=cause):
        fitted.fit(X, **options)
    assert_same_weights(fitted.get_weights(), before)


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (SAA, "units", 0),
        (SAA, "units", 2.5),
        (SAA, "rule", "topk"),
        (SAA, "corruption", 1.0),
        (SAA, "activation", "gelu"),
        (SAA, "sparsify", "both"),
        (SAA, "reconstruction_loss", "mse"),
        (SAA, "scaling", "minmax"),
        (SAA, "seed", -1),
        (EBC, "eta", 1.0),
        (EBC, "beta", 0),
        (EBC, "saturation", -1),
        (EBC, "l1", float("nan")),
        (EBC, "solver", "lbfgs"),
        (EBC, "topography", (3, 4)),
        (ks.layers.SparseTargetEncoder, "sparsity_weight", -1),
    ],
)
def test_arguments_out_of_range(make, name, value):
    with pytest.raises(ValueError, match=re.escape(f"Received: {name}={value!r}")):
        make(**{"units": 9, name: value})


@pytest.mark.parametrize("make", [SAA, ks.layers.SparseTargetEncoder])
@pytest.mark.parametrize(
    ("rule", "activation", "cause"),
    [
        ("threshold", "relu", "no midpoint"),
        ("stochastic", "relu", "bounded"),
        (ks.rules.Threshold(-0.5), "sigmoid", "threshold=-0.5"),
        (ks.rules.TopK(9), "tanh", "at most the 8 units"),
    ],
)
def test_rules_that_cannot_work(make, rule, activation, cause):
    with pytest.raises(ValueError, match=cause):
        make(8, rule=rule, activation=activation)


def test_a_coder_that_has_seen_no_data():
    coder = SAA(4)
    with pytest.raises(ValueError, match="NaN"):
        coder.fit(spoiled(np.nan))
    for method in (coder.encode, coder.decode, coder.evaluate):
        with pytest.raises(ValueError, match="call `fit` first"):
            method(X)


def test_detail_that_float32_would_lose():
    with pytest.raises(ValueError, match="Subtract their mean"):
        SAA(4).fit(1e9 + X.astype("float64"))


def test_a_loss_cannot_be_compiled_in():
    with pytest.raises(ValueError, match="its own loss"):
        SAA(4).compile("adam", loss="mse")
    with pytest.raises(ValueError, match="not scaled"):
        SAA(4).compile(keras.optimizers.SGD(loss_scale_factor=8))


def test_unscaled_input_must_suit_a_bounded_output():
    with pytest.raises(ValueError, match="bounded output"):
        SAA(4, reconstruction_loss="cross_entropy", scaling=None).fit(X)


def test_a_shifted_range_or_one_column_in_another_unit_is_noticed():
    x = np.random.default_rng(0).random((64, 6))
    for scaling, other, cause in [
        ("global", 2 * x - 1, "This input"),
        ("feature", x * [1, 1, 1000, 1, 1, 1], "another scale"),
    ]:
        coder = SAA(4, scaling=scaling)
        coder.adapt(x)
        coder.check_scale(x[:1] + 0.1)
        with pytest.raises(ValueError, match=cause):
            coder.check_scale(other)
    coder.adapt(x * [1000, 1, 1, 1, 1, 1])
    with pytest.raises(ValueError, match="Feature 2"):
        coder.check_scale(x * [1000, 1, 100, 1, 1, 1])
