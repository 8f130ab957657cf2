"""A hypermodel by the name of each coder. The coder itself tells what to search."""

from keras_sparse.tuning._hypermodel import CoderHyperModel


class SparseAutoAssociatorHyperModel(CoderHyperModel):
    """Searches a `SparseAutoAssociator`. See `CoderHyperModel` for the arguments.

    Example:

    >>> coder = ks.models.SparseAutoAssociator(8, rule=None, corruption=0.2)
    >>> list(ks.tuning.SparseAutoAssociatorHyperModel(coder, 10).space)
    ['learning_rate', 'weight_decay', 'corruption', 'fine_tune_rate']
    """


class EnergyBasedCoderHyperModel(CoderHyperModel):
    """Searches an `EnergyBasedCoder`. See `CoderHyperModel` for the arguments.

    Example:

    >>> coder = ks.models.EnergyBasedCoder(8)
    >>> list(ks.tuning.EnergyBasedCoderHyperModel(coder).space)
    ['learning_rate', 'saturation', 'l1', 'l2']
    """


class ConvAutoAssociatorHyperModel(CoderHyperModel):
    """Searches a `ConvAutoAssociator`. See `CoderHyperModel` for the arguments.

    Example:

    >>> coder = ks.models.ConvAutoAssociator((8, 16))
    >>> list(ks.tuning.ConvAutoAssociatorHyperModel(coder).space)
    ['learning_rate', 'rate', 'weight_decay']
    """


class PrototypeCoderHyperModel(CoderHyperModel):
    """Searches a `PrototypeCoder`. See `CoderHyperModel` for the arguments.

    Example:

    >>> list(ks.tuning.PrototypeCoderHyperModel(ks.models.PrototypeCoder(8)).space)
    ['learning_rate', 'rate', 'whitening']
    """


class StackHyperModel(CoderHyperModel):
    """Searches a `Stack`: by default, what it would search of each stage.

    A stage's setting is named like `"stage_2.units"`, and `"learning_rate"` sets every
    stage's. See `CoderHyperModel` for the arguments.

    Example:

    >>> stack = ks.models.Stack([ks.models.PrototypeCoder(8)])
    >>> list(ks.tuning.StackHyperModel(stack).space)
    ['stage_1.learning_rate', 'stage_1.rate', 'stage_1.whitening']
    """
