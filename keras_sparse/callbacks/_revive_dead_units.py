"""Gives dead units another chance."""

import keras

from keras_sparse import _validation
from keras_sparse._backend import Logs


class ReviveDeadUnits(keras.callbacks.Callback):
    """After each epoch, restarts a coder's units that did not fire during it.

    Each is tuned to a training row that the coder reconstructs badly. The restart
    waits for the next epoch to begin, so a fit never ends on fresh units, and the
    epoch's logs gain `revived_units`. In a stack it acts on each dense stage in turn.

    Args:
        until: The share of the fit's epochs after which units are left alone, since
            new ones would have too little time to learn.

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> coder = ks.models.SparseAutoAssociator(16)
    >>> revive = ks.callbacks.ReviveDeadUnits()
    >>> history = coder.fit(x, epochs=4, callbacks=[revive], verbose=0)
    >>> len(history.history["revived_units"])
    4
    """

    def __init__(self, *, until: float = 0.75) -> None:
        super().__init__()
        self.until = _validation.number("until", until, "(0, 1]")

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if not any(c.can("reset_units") for c in getattr(self.model, "stages", [])):
            raise ValueError("ReviveDeadUnits works on a coder with dense units.")
        self._dead: list[int] = []

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        stage = self.model.training_stage
        done = epoch - stage.epochs.start
        in_time = 0 < done <= self.until * len(stage.epochs)
        if not (in_time and stage.coder.can("reset_units")):
            self._dead = []
        if self._dead:
            stage.coder.reset_units(self._dead, stage.sample)
        self._revived, self._counted = len(self._dead), False

    def _count(self) -> None:
        if not self._counted:
            self._dead = self.model.training_stage.coder.silent_units().tolist()
        self._counted = True

    def on_test_begin(self, logs: Logs | None = None) -> None:
        # Validation is about to reset the counts of the training rows.
        self._count()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._count()
        if logs is not None:
            logs["revived_units"] = self._revived
