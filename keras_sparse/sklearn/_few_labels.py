"""A classifier for few labels, and clusters, as scikit-learn estimators."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, ClusterMixin
from sklearn.utils import (
    assert_all_finite,
    check_consistent_length,
    check_random_state,
    column_or_1d,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from keras_sparse import _algebra, _data, _few_labels, _validation, models, transfer
from keras_sparse.sklearn._base import CoderEstimator


class _Pretrained(CoderEstimator):
    """An estimator that first trains a coder on all rows."""

    verbose: Any

    def _pretrained(self, X: Any) -> models.Coder:
        # A fit that fails must not leave the old one beside the new column names.
        self.__dict__.pop("coder_", None)
        rank = 2 if _data.image_shape(X.shape[1:]) else int(len(X.shape) == 3)
        is_default = self.coder is None and rank
        coder = self._new_coder(models.PatchCoder(rank=rank) if is_default else None)
        coder.fit(X, epochs=self._epochs(coder, X), verbose=self.verbose)
        return coder


class FewLabelClassifier(ClassifierMixin, _Pretrained):
    """Trains a coder on all rows, and `transfer.fit_classifier` on the labelled ones.

    In `y`, -1, None or NaN marks a row without a label.

    Args:
        coder: A template, as in `SparseFeatures`. None stands for a `PatchCoder` if
            the rows are images or signals, and otherwise for that class's default.
            Rows with two axes count as grey images if neither is twice the other.
        epochs: The coder's passes. By default as many as it needs.
        random_state: An integer or a `RandomState` that replaces the coder's `seed`.
        verbose: As in `keras.Model.fit`.

    Attributes:
        coder_: The trained coder.
        model_: The classifier, a Keras model. Its `report` says what was chosen.
        classes_: The sorted labels.

    Example:

    >>> data = ks.datasets.load("mnist_sample")
    >>> x, y = data.x_train[:60], data.y_train[:60] % 2
    >>> y[20:] = -1
    >>> classifier = ks.sklearn.FewLabelClassifier(ks.models.PatchCoder(16))
    >>> classifier.fit(x, y).predict_proba(x).shape
    (60, 2)
    """

    def __init__(
        self,
        coder: models.Coder | None = None,
        *,
        epochs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int | str = 0,
    ) -> None:
        self.coder, self.epochs = coder, epochs
        self.random_state, self.verbose = random_state, verbose

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from the rows `X`, `(rows, ...)`, and those of `y` that are labels."""
        if y is None:
            raise ValueError("This requires y to be passed, but the target y is None.")
        X = self._validate(X, reset=True)
        known, labels = _labelled(y)
        check_consistent_length(X, known)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        classes, places = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"The labels name {len(classes)} class. It takes two.")
        coder, others = self._pretrained(X), None if known.all() else X
        self.model_ = transfer.fit_classifier(
            coder, X[known], places, others, verbose=self.verbose
        )
        self.classes_, self.coder_ = classes, coder
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities of `classes_`, `(rows, classes)`."""
        check_is_fitted(self)
        found = self.model_.probabilities(self._validate(X, reset=False)).astype(
            "float64"
        )
        return found / found.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's most probable label."""
        places = self.predict_proba(X).argmax(axis=1)
        return self.classes_[places]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that have a label."""
        known, labels = _labelled(y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(np.average(self.predict(X)[known] == labels, weights=weights))


def _labelled(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return which rows have a label, and those labels."""
    given = column_or_1d(np.asarray(y), warn=True)
    # Beside strings, NumPy makes text of a mark. pandas's NA is not comparable at all.
    marks = ("-1", "-1.0", "None", "nan", "<NA>")
    known = ~np.isin(given.astype(str), marks)
    is_mixed = given.dtype.kind == "O" and not known.all()
    return known, np.array(given[known].tolist()) if is_mixed else given[known]


class SparseClusters(ClusterMixin, _Pretrained):
    """Trains a coder, and clusters its codes by spherical k-means.

    The codes of images are first projected so that an image's views, such as crops,
    are close together, as in `transfer.fit_classifier`.

    Args:
        n_clusters: The number of clusters.
        coder: A template, as in `FewLabelClassifier`.
        epochs: The coder's passes. By default as many as it needs.
        random_state: An integer or a `RandomState`, for the coder and the clusters.
        verbose: As in `keras.Model.fit`.

    Attributes:
        coder_: The trained coder.
        labels_: Each row's cluster.

    Example:

    >>> x = ks.datasets.load("mnist_sample").x_train[:60]
    >>> ks.sklearn.SparseClusters(3, ks.models.PatchCoder(16)).fit_predict(x).shape
    (60,)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        coder: models.Coder | None = None,
        *,
        epochs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int | str = 0,
    ) -> None:
        self.n_clusters, self.coder, self.epochs = n_clusters, coder, epochs
        self.random_state, self.verbose = random_state, verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the clusters of `X`, `(rows, ...)`, and ignore `y`."""
        X = self._validate(X, reset=True)
        if _validation.integer("n_clusters", self.n_clusters) > X.shape[0]:
            raise _validation.refuse(
                "n_clusters", f"at most n_samples={X.shape[0]}", self.n_clusters
            )
        coder, rows = self._pretrained(X), _data.read(X)
        encoder = _few_labels.Encoder(coder, [rows])
        steps, _, points, _ = _few_labels.embed(
            encoder, None, np.empty(0, int), rows, self.verbose
        )
        seed = check_random_state(self.random_state).randint(2**30)
        self._steps, self._centres = (
            steps,
            _few_labels.k_means(points, self.n_clusters, seed),
        )
        self.coder_ = coder
        is_whole = len(points) == X.shape[0]
        self.labels_ = (
            _algebra.nearest(points, self._centres) if is_whole else self._clusters(X)
        )
        return self

    def _clusters(self, X: Any) -> np.ndarray:
        encoder = _few_labels.Encoder(self.coder_, [rows := _data.read(X)])
        project = _few_labels.runner(self._steps, encoder.code_shape)
        points = (project(encoder(block)) for block in encoder.cut(rows.raw_blocks()))
        return np.concatenate(
            [_algebra.nearest(part, self._centres) for part in points]
        )

    def predict(self, X: Any) -> np.ndarray:
        """Return the cluster of each row of `X`."""
        check_is_fitted(self)
        return self._clusters(self._validate(X, reset=False))
