"""Each coder's hypermodel, which adds only what is worth searching."""

from typing import Any

from keras_sparse.models import Coder, EnergyBasedCoder, SparseAutoAssociator
from keras_sparse.tuning._hypermodel import CoderHyperModel

CORRUPTIONS = [0.0, 0.1, 0.2, 0.4]
PAPER_RATES = [1e-4, 5e-4, 1e-3, 5e-3, 0.01, 0.05, 0.1, 0.5]


class SparseAutoAssociatorHyperModel(CoderHyperModel):
    """Searches a `SparseAutoAssociator`. See `CoderHyperModel` for the arguments.

    Example:

    >>> coder = ks.models.SparseAutoAssociator(8, rule=None, corruption=0.2)
    >>> list(ks.tuning.SparseAutoAssociatorHyperModel(coder, 10).space)
    ['learning_rate', 'weight_decay', 'corruption', 'fine_tune_rate']
    """

    coder_class = SparseAutoAssociator

    def default_space(self) -> dict[str, Any]:
        space = super().default_space()
        if self.template.rule is not None and self.template.sparsify == "target":
            space["sparsity_rate"] = (0.1, 0.6)
        return space | {"weight_decay": (0.1, 3.0), "corruption": CORRUPTIONS}


class EnergyBasedCoderHyperModel(CoderHyperModel):
    """Searches an `EnergyBasedCoder`. See `CoderHyperModel` for the arguments.

    Example:

    >>> coder = ks.models.EnergyBasedCoder(8)
    >>> list(ks.tuning.EnergyBasedCoderHyperModel(coder).space)
    ['learning_rate', 'saturation', 'l1', 'l2']
    """

    coder_class = EnergyBasedCoder

    def default_space(self) -> dict[str, Any]:
        space = {"saturation": (1e3, 1e9), "l1": (1e-5, 5e-4), "l2": (5e-5, 2e-3)}
        return super().default_space() | space


def hypermodel_for(coder: Coder) -> type[CoderHyperModel]:
    """Return the hypermodel that knows this kind of coder, or else the base class."""
    kinds = (SparseAutoAssociatorHyperModel, EnergyBasedCoderHyperModel)
    known = (kind for kind in kinds if isinstance(coder, kind.coder_class))
    return next(known, CoderHyperModel)


def paper_grid(coder: Coder, labelled: bool) -> dict[str, Any]:
    """Return the grid of the sparse auto-associator's paper."""
    space: dict[str, Any] = {"learning_rate": PAPER_RATES}
    if getattr(coder, "corruption", 0):
        space["corruption"] = CORRUPTIONS
    return space | ({"fine_tune_rate": None} if labelled else {})
