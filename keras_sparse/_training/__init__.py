"""`Coder`, and all that it takes to train and run one."""

from keras_sparse._training._coder import TOTAL_VARIANCE, Coder
from keras_sparse._training._plan import Phase
from keras_sparse._training._units import (
    dense_abilities,
    penalties,
    scale_filters_to_network,
    wake_silent_units,
)

__all__ = [
    "TOTAL_VARIANCE",
    "Coder",
    "Phase",
    "dense_abilities",
    "penalties",
    "scale_filters_to_network",
    "wake_silent_units",
]
