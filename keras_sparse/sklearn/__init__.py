"""scikit-learn estimators around any coder."""

from keras_sparse.sklearn._features import SparseFeatures
from keras_sparse.sklearn._few_labels import FewLabelClassifier, SparseClusters

__all__ = ["FewLabelClassifier", "SparseClusters", "SparseFeatures"]
