"""Callbacks for the stock `fit`."""

from keras_sparse.callbacks._filter_snapshots import FilterSnapshots
from keras_sparse.callbacks._freeze_layers import FreezeLayers
from keras_sparse.callbacks._revive_dead_units import ReviveDeadUnits
from keras_sparse.callbacks._sparsity_schedule import SparsitySchedule

__all__ = ["FilterSnapshots", "FreezeLayers", "ReviveDeadUnits", "SparsitySchedule"]
