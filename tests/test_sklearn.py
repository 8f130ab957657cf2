"""The scikit-learn transformer."""

import pickle

import joblib
import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from helpers import EBC, SAA, adapted, array, assert_same_weights, eager, table
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import keras_sparse as ks
from keras_sparse.sklearn import (
    FewLabelClassifier,
    SparseClusters,
    SparseFeatures,
    _base,
)

X, QUICK = table(24, 6), {"epochs": 1, "random_state": 0}
# Columns in very different units.
FRAME = pd.DataFrame(table(300, 6) * 10.0 ** np.arange(6), columns=list("abcdef"))


def quick(coder=None, **options):
    """Return a transformer whose fit is one step, and compiles nothing."""
    options = {"epochs": 1, "batch_size": 1000, "random_state": 0} | options
    return SparseFeatures(eager(coder or SAA(4)), **options)


@keras.saving.register_keras_serializable("tests")
class Untrained(SAA):
    """Checks its input and adapts, but takes no step."""

    def fit(self, x, sample_weight=None, **options):
        self.adapt_once(ks._data.read(x, None, sample_weight))
        return keras.callbacks.History()


@pytest.fixture(scope="module")
def trained():
    """The defaults, fitted on `FRAME`. Tests share it, and must not change it."""
    return SparseFeatures(random_state=0).fit(FRAME)


def inapplicable(estimator):
    reason = "Repeating a row changes the batches and the scaling; a weight does not."
    if isinstance(estimator, FewLabelClassifier):
        return {"check_classifiers_classes": "It uses -1 as a class."}
    return {
        "check_sample_weight_equivalence_on_dense_data": reason,
        "check_sample_weight_equivalence_on_sparse_data": reason,
    }


@parametrize_with_checks(
    [SparseFeatures(**QUICK), FewLabelClassifier(**QUICK)],
    expected_failed_checks=inapplicable,
)
@pytest.mark.slow
def test_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setattr(
        _base, "_default_coder", lambda: eager(SAA(12, None, scaling="feature"))
    )
    # A table of a few hundred rows is then one step.
    monkeypatch.setattr(ks._data.ArrayRows, "batch_size", lambda self, usual: 1000)
    check(estimator)


def test_defaults_learn_a_small_table_in_mixed_units(trained):
    features = trained.transform(FRAME)
    misses = (trained.inverse_transform(features) - FRAME) / FRAME.std()
    assert np.mean(np.square(misses.to_numpy())) < 0.1
    assert trained.coder_.active(features).mean() < 0.25
    assert len(trained.history_["loss"]) == trained.n_iter_


def test_data_frames_after_pickling(trained):
    features = pickle.loads(pickle.dumps(trained)).set_output(transform="pandas")
    rows = FRAME[5:9]
    output = features.transform(rows)
    np.testing.assert_array_equal(output, trained.transform(rows))
    assert list(output.index) == [5, 6, 7, 8]
    assert list(output.columns[:2]) == ["sparsefeatures0", "sparsefeatures1"]
    assert features.inverse_transform(output).shape == rows.shape
    for method in (features.transform, features.partial_fit):
        with pytest.raises(ValueError, match="same order"):
            method(rows.iloc[:, ::-1])
    with pytest.raises(ValueError, match="order"):
        features.inverse_transform(output.iloc[:, ::-1])
    with pytest.raises(ValueError, match="as from `transform`"):
        features.inverse_transform(rows)


@pytest.mark.slow
def test_fits_in_another_process(monkeypatch):
    # JAX starts faster than TensorFlow, and a pickle moves between backends.
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    features = SparseFeatures(SAA(4, None), epochs=1).set_params(coder__units=5)
    (fitted,) = joblib.Parallel(n_jobs=2)([joblib.delayed(features.fit)(X)])
    assert not hasattr(features, "coder_")
    assert fitted.transform(X).shape == (24, 5)


def test_grid_search_over_the_coder_leaves_the_template():
    features = quick()
    template, config = features.coder, features.coder.get_config()
    grid = {
        "sparsefeatures__coder__units": [2, 3],
        "sparsefeatures__coder__learning_rate": [0.125],
    }
    split = [(np.arange(16), np.arange(16, 24))]
    search = GridSearchCV(make_pipeline(features, Ridge()), grid, cv=split)
    coder = search.fit(X, X[:, 0]).best_estimator_[0].coder_
    assert coder.units == search.best_params_["sparsefeatures__coder__units"]
    assert array(coder.optimizer.learning_rate) == 0.125
    assert coder.compile_options == template.compile_options
    features.set_params(coder__units=7, coder__learning_rate=0.5)
    assert template.get_config() == config
    assert not template.built


def test_nested_parameters():
    features = SparseFeatures(SAA(8, ks.rules.TopK(6)))
    # Either change alone would be refused.
    features.set_params(coder__units=4, coder__rule__k=2)
    params = clone(features).get_params()
    assert (params["coder__units"], params["coder__rule__k"]) == (4, 2)
    assert features.set_params(**params).coder.rule.k == 2
    assert features.set_params(coder__eta=0.1, coder=EBC(3)).coder.logistic.eta == 0.1
    assert SparseFeatures().set_params(coder__units=20).coder.units == 20
    with pytest.raises(ValueError, match="Invalid parameter 'unit'"):
        features.set_params(coder__unit=3)


def test_stages_are_nested_parameters():
    features = SparseFeatures(ks.models.Stack([adapted(SAA(4), X), SAA(3)]))
    features.set_params(coder__coders__1__units=2)
    assert features.get_params()["coder__coders__1__units"] == 2
    assert [stage.built for stage in features.coder.coders] == [False, False]


def test_settings_reach_the_optimizer():
    default = quick().set_params(coder__weight_decay=0.25)
    default = pickle.loads(pickle.dumps(default)).coder.optimizer
    assert (default.first.weight_decay, default.decay) == (0.25, True)
    template = SAA(4)
    template.compile(keras.optimizers.SGD(0.5))
    features = SparseFeatures(template).set_params(coder__units=3)
    assert features.get_params()["coder__learning_rate"] == 0.5
    own = clone(features.set_params(coder__learning_rate=0.25)).coder.optimizer
    assert isinstance(own.first, keras.optimizers.SGD)
    assert array(own.learning_rate) == 0.25
    assert array(template.optimizer.learning_rate) == 0.5


def test_fit_starts_afresh_from_the_random_state():
    template = adapted(SAA(6), table(24, 9)).select_units([0, 1, 2, 3])
    before = template.get_weights()
    features = quick(template)
    first = features.fit(X).coder_.get_weights()
    assert features.coder_.kept_units is None
    assert_same_weights(template.get_weights(), before)
    sparse = scipy.sparse.coo_array(X)
    assert_same_weights(features.fit(sparse).coder_.get_weights(), first)
    assert SparseFeatures(Untrained(3, seed=7)).fit(X).coder_.seed == 7
    seeded = SparseFeatures(Untrained(3, seed=7), random_state=1)
    assert seeded.fit(X).coder_.seed != 7


def test_sample_weight_reaches_the_loss():
    losses = [
        quick().fit(X, sample_weight=[weight] * 24).history_["loss"][0]
        for weight in (1, 3)
    ]
    assert losses[1] == pytest.approx(3 * losses[0], rel=1e-4)


def test_partial_fit_has_no_decay_and_compiles_once(monkeypatch):
    traces, step = [], SAA.train_batch
    monkeypatch.setattr(SAA, "train_batch", lambda *a: traces.append(step(*a)))
    features, losses, counts = SparseFeatures(SAA(16, None, seed=0)), [], []
    for seed in range(6):
        losses += features.partial_fit(table(256, seed=seed)).history_["loss"]
        counts.append(len(traces))
        assert array(features.coder_.optimizer.progress) == 0
    assert losses[-1] < 0.5 * losses[0]
    assert counts[-1] == counts[0]
    assert features.n_iter_ == 6


def test_sparse_output_and_its_inverse():
    features = SparseFeatures(Untrained(8), random_state=0).fit(X)
    codes = features.transform(X)
    sparse = features.set_params(sparse_output=True).transform(X)
    np.testing.assert_array_equal(sparse.toarray(), np.maximum(codes, 0))
    # Inactive tanh codes are negative, and must not be decoded as 0.
    filled = np.where(codes > 0, codes, np.ma.masked_greater(codes, 0).mean(0).data)
    np.testing.assert_allclose(
        features.inverse_transform(sparse), features.coder_.decode(filled), atol=1e-5
    )


def test_shaped_rows_and_codes():
    class Maps(Untrained):
        def encode(self, x):
            return super().encode(x).reshape(-1, 2, 2, 2)

        def decode(self, codes):
            assert codes.shape[1:] == (2, 2, 2)
            return super().decode(codes.reshape(-1, 8))

    images = np.random.default_rng(0).integers(256, size=(9, 4, 4, 1), dtype="uint8")
    features = SparseFeatures(Maps(8))
    output = features.fit_transform(images)
    assert output.shape == (9, len(features.get_feature_names_out())) == (9, 8)
    assert features.inverse_transform(output).shape == images.shape


@pytest.mark.parametrize(
    "bad", [{"coder": "saa"}, {"epochs": 0}, {"batch_size": 0}, {"sparse_output": "no"}]
)
def test_bad_parameters_are_refused_by_fit(bad):
    features = SparseFeatures(Untrained(3)).fit(X).set_params(**bad)
    with pytest.raises(ValueError, match=f"`{next(iter(bad))}` must be"):
        features.fit(X)
    with pytest.raises(NotFittedError):
        features.transform(X)


def test_a_pipeline_caches_the_transformer(tmp_path, monkeypatch):
    fits, train = [], SparseFeatures._train
    monkeypatch.setattr(
        SparseFeatures, "_train", lambda *a, **k: fits.append(1) or train(*a, **k)
    )
    for alpha in (1.0, 2.0):
        make_pipeline(quick(), Ridge(alpha), memory=str(tmp_path)).fit(X, X[:, 0])
    assert len(fits) == 1


@pytest.mark.parametrize("model", [SAA, EBC])
def test_unusual_rows_score_lowest(model):
    features = quick(model(8), epochs=5).fit(X)
    scores = features.score_samples(np.concatenate([X, X[:1, ::-1] + 5]))
    assert scores.argmin() == 24


@pytest.mark.parametrize("mark", [-1, None, np.nan])
def test_rows_without_a_label(mark):
    x, y = make_blobs(120, 4, centers=3, cluster_std=0.5, random_state=0)
    names = np.array(["a", "b", "c"])[y]
    few = [name if row < 12 else mark for row, name in enumerate(names)]
    classifier = FewLabelClassifier(eager(SAA(16)), **QUICK).fit(x, few)
    assert classifier.classes_.tolist() == ["a", "b", "c"]
    assert classifier.model_.report["unlabelled_rows"] == 120
    assert classifier.score(x, names) == classifier.score(x, few) == 1


def test_clusters_are_found_and_predicted():
    x, y = make_blobs(120, 4, centers=3, cluster_std=0.5, random_state=0)
    clusters = SparseClusters(3, eager(SAA(16)), **QUICK).fit(x)
    assert adjusted_rand_score(y, clusters.labels_) == 1
    loaded = pickle.loads(pickle.dumps(clusters))
    np.testing.assert_array_equal(loaded.predict(x[:9]), clusters.labels_[:9])
