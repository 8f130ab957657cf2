"""Each coder's hypermodel, which adds only what is worth searching."""

import copy
import re
from collections.abc import Callable
from typing import Any

from keras_sparse.models import (
    Coder,
    ConvAutoAssociator,
    EnergyBasedCoder,
    PrototypeCoder,
    SparseAutoAssociator,
    Stack,
)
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


class ConvAutoAssociatorHyperModel(CoderHyperModel):
    """Searches a `ConvAutoAssociator`. See `CoderHyperModel` for the arguments.

    Example:

    >>> coder = ks.models.ConvAutoAssociator((8, 16))
    >>> list(ks.tuning.ConvAutoAssociatorHyperModel(coder).space)
    ['learning_rate', 'rate', 'weight_decay']
    """

    coder_class = ConvAutoAssociator

    def default_space(self) -> dict[str, Any]:
        rates = {"learning_rate": (7e-4, 4e-3), "rate": (0.1, 0.5)}
        return rates | {"weight_decay": (0.2, 2.0)}


class PrototypeCoderHyperModel(CoderHyperModel):
    """Searches a `PrototypeCoder`. See `CoderHyperModel` for the arguments.

    Example:

    >>> list(ks.tuning.PrototypeCoderHyperModel(ks.models.PrototypeCoder(8)).space)
    ['learning_rate', 'rate', 'whitening']
    """

    coder_class = PrototypeCoder

    def default_space(self) -> dict[str, Any]:
        return super().default_space() | {"rate": (0.01, 0.15), "whitening": (0.4, 1.0)}


class StackHyperModel(CoderHyperModel):
    """Searches a `Stack`: by default, what each stage's own hypermodel would.

    A stage's setting is named like `"stage_2.units"`, and `"learning_rate"` sets every
    stage's. See `CoderHyperModel` for the arguments.

    Example:

    >>> stack = ks.models.Stack([ks.models.PrototypeCoder(8)])
    >>> list(ks.tuning.StackHyperModel(stack).space)
    ['stage_1.learning_rate', 'stage_1.rate', 'stage_1.whitening']
    """

    coder_class = Stack

    def _by_stage(self, read: Callable[[CoderHyperModel], dict]) -> dict[str, Any]:
        return {
            f"stage_{number}.{name}": value
            for number, coder in enumerate(self.template.coders, start=1)
            for name, value in read(hypermodel_for(coder)(coder)).items()
        }

    def own_settings(self) -> dict[str, Any]:
        own = super().own_settings() | {"learning_rate": self.template.learning_rate}
        del own["coders"]
        return own | self._by_stage(lambda stage: stage.own_settings())

    def default_space(self) -> dict[str, Any]:
        space = self._by_stage(lambda stage: stage.default_space())
        for name in space:
            if name.endswith(".sparsity_rate") and not name.startswith("stage_1."):
                # The stack multiplies these by `upper_sparsity`.
                space[name] = (0.03, 0.15)
        return space

    def _coder(self, settings: dict[str, Any]) -> Coder:
        stages, own = copy.deepcopy(self.config["coders"]), {}
        for name, value in settings.items():
            if match := re.fullmatch(r"stage_(\d+)\.(\w+)", name):
                stages[int(match[1]) - 1]["config"][match[2]] = value
            else:
                own[name] = value
        return super()._coder({**own, "coders": stages})


def hypermodel_for(coder: Coder) -> type[CoderHyperModel]:
    """Return the hypermodel that knows this kind of coder, or else the base class."""
    kinds = (
        SparseAutoAssociatorHyperModel,
        EnergyBasedCoderHyperModel,
        ConvAutoAssociatorHyperModel,
        PrototypeCoderHyperModel,
        StackHyperModel,
    )
    known = (kind for kind in kinds if isinstance(coder, kind.coder_class))
    return next(known, CoderHyperModel)


def paper_grid(coder: Coder, labelled: bool) -> dict[str, Any]:
    """Return the grid of the sparse auto-associator's paper."""
    space: dict[str, Any] = {"learning_rate": PAPER_RATES}
    if getattr(coder, "corruption", 0):
        space["corruption"] = CORRUPTIONS
    return space | ({"fine_tune_rate": None} if labelled else {})
