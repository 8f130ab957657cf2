"""Pictures of what a coder has learned.

Each function but `report` returns a Matplotlib figure that pyplot knows nothing of:
save it with `figure.savefig(path)`, or leave it as the result of a notebook cell.
"""

from keras_sparse.plots._activity import activity
from keras_sparse.plots._filters import filter_pairs, filters
from keras_sparse.plots._parts import parts
from keras_sparse.plots._report import report
from keras_sparse.plots._samples import samples
from keras_sparse.plots._spike_trains import spike_trains

__all__ = [
    "activity",
    "filter_pairs",
    "filters",
    "parts",
    "report",
    "samples",
    "spike_trains",
]
