"""A scikit-learn transformer around any coder."""

import math
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from keras_sparse import _data, _validation, models
from keras_sparse.sklearn._base import CoderEstimator


class SparseFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CoderEstimator):
    """Learns sparse features with a coder, as a scikit-learn transformer.

    It maps rows `(rows, ...)`, in an array, a data frame or a SciPy sparse matrix,
    to float32 features `(rows, features)`: the coder's codes, flattened.

    Args:
        coder: A template, which is never changed: `fit` trains a new coder with its
            settings and compile options, and without its weights. The settings are
            nested parameters, such as `coder__units` or `coder__rule__k`. None
            stands for `SparseAutoAssociator(64, sparsity_rate=1, scaling="feature")`.
        epochs: The passes that `fit` makes. By default enough for 2,000 steps, but
            from 5 to 200.
        batch_size: The rows in a step. By default 128, or less for a small table.
        sparse_output: Whether `transform` gives a CSR matrix of the active units
            alone, and so 0 for the others, whatever their codes.
        random_state: An integer or a `RandomState` that replaces the coder's `seed`.
        verbose: As in `keras.Model.fit`.

    Attributes:
        coder_: The trained coder.
        code_shape_: The shape of one row's codes, before they are flattened.
        history_: What the last `fit` or `partial_fit` logged: a list for each name.
        n_iter_: The number of passes so far; for a stack, of each stage.
        n_features_in_: The length of the input's second axis.
        feature_names_in_: The input's column names, if it had any.

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> coder = ks.models.SparseAutoAssociator(8)
    >>> features = ks.sklearn.SparseFeatures(coder, epochs=2, random_state=0)
    >>> features.set_params(coder__units=12).fit_transform(x).shape
    (64, 12)
    >>> features.inverse_transform(features.transform(x)).shape
    (64, 6)
    """

    def __init__(
        self,
        coder: models.Coder | None = None,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        sparse_output: bool = False,
        random_state: int | np.random.RandomState | None = None,
        verbose: int | str = 0,
    ) -> None:
        self.coder = coder
        self.epochs = epochs
        self.batch_size = batch_size
        self.sparse_output = sparse_output
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train a new coder on `X`, `(rows, ...)`, and ignore `y`.

        `sample_weight`, `(rows,)`, weighs each row's loss.
        """
        # A fit that fails must not leave the old coder beside the new column names.
        if self.__sklearn_is_fitted__():
            del self.coder_
        return self._train(X, sample_weight, partial=False)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Go on training for one pass over `X`, with no decay of the learning rate.

        The first call sets the input scaling, so its rows should be typical.
        """
        return self._train(X, sample_weight, partial=True)

    def _train(self, X: Any, sample_weight: Any, partial: bool) -> Self:
        first = not self.__sklearn_is_fitted__()
        _validation.one_of("sparse_output", self.sparse_output, (False, True))
        X = self._validate(X, reset=first)
        if sample_weight is not None:
            sample_weight = np.asarray(sample_weight)
            if not sample_weight.any():
                raise ValueError("Every `sample_weight` is zero: no row would count.")
        rows, size = _data.ArrayRows(X), self.batch_size
        size = None if size is None else _validation.integer("batch_size", size)
        coder = self._new_coder() if first else self.coder_
        epochs = 1 if partial else self._epochs(coder, X, size)
        history = coder.fit(
            X,
            batch_size=size,
            epochs=epochs,
            verbose=self.verbose,
            partial=partial,
            sample_weight=sample_weight,
        )
        if hasattr(self, "feature_names_in_"):
            coder.feature_names = list(self.feature_names_in_)
        codes = coder.encode(rows.sample(256))
        silent = ~coder.active(codes)
        # Sparse output drops these codes, which are not 0 for every activation.
        self._silent_codes = np.ravel(
            (codes * silent).sum(axis=0) / np.maximum(silent.sum(axis=0), 1)
        ).astype("float32")
        self.code_shape_ = codes.shape[1:]
        self._n_features_out = math.prod(self.code_shape_)
        self.n_iter_: int = epochs if first else self.n_iter_ + epochs
        self.history_ = history.history
        self.coder_: models.Coder = coder
        return self

    def transform(self, X: Any) -> Any:
        """Return the float32 features of `X`, `(rows, features)`."""
        check_is_fitted(self)
        X = self._validate(X, reset=False)
        if self.sparse_output:
            return self.coder_.encode(X, sparse=True)
        return self.coder_.encode(X).reshape(X.shape[0], -1)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Return the rows, `(rows, ...)`, that features `(rows, features)` stand for.

        With `sparse_output`, a 0 stands for that unit's mean code when inactive.
        """
        check_is_fitted(self)
        names = _data.column_names(X) or []
        X = check_array(X, accept_sparse="csr", dtype="float32")
        if X.shape[1] != self._n_features_out:
            rule = f"of shape (rows, {self._n_features_out}), as from `transform`"
            raise _validation.refuse("X", rule, X.shape)
        expected = list(self.get_feature_names_out()) if names else []
        if names != expected and set(names) == set(expected):
            raise ValueError("The columns must be in the order that `transform` gives.")
        codes = X.toarray() if scipy.sparse.issparse(X) else X
        if self.sparse_output:
            codes = np.where(codes == 0, self._silent_codes, codes)
        return self.coder_.decode(codes.reshape(-1, *self.code_shape_))

    def score_samples(self, X: Any) -> np.ndarray:
        """Return how usual each row is, `(rows,)`: the higher, the more so.

        It is minus the coder's `energy` if it has one, and else its squared error.
        """
        check_is_fitted(self)
        X, coder = self._validate(X, reset=False), self.coder_
        return -(coder.energy if coder.can("energy") else coder.reconstruction_error)(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
