"""The closed-form steps from codes to classes, clusters and typical rows."""

from keras_sparse._few_labels._clusters import k_means, typical_rows
from keras_sparse._few_labels._embedding import embed
from keras_sparse._few_labels._encoder import Encoder, runner, takes_lists
from keras_sparse._few_labels._head import fit_head

__all__ = [
    "Encoder",
    "embed",
    "fit_head",
    "k_means",
    "runner",
    "takes_lists",
    "typical_rows",
]
