"""What a coder's file holds beside its settings and weights.

Files of 0.1.0 have neither `trainable` nor `variables`, and load as they were.
"""

from typing import Any

import keras

from keras_sparse import _backend


def _parts(coder: Any) -> list[keras.Layer]:
    """Return the layers that can be frozen on their own, each after its owner."""
    halves = [half for c in dict.fromkeys([coder, *coder.stages]) for half in c.layers]
    return [part for half in halves for part in (half, *half.layers)]


def build_config(coder: Any) -> dict[str, Any]:
    """Return a built coder's input shape, columns and frozen layers."""
    return {
        "row_shape": list(coder.row_shape),
        "feature_names": coder.feature_names and list(coder.feature_names),
        "trainable": [part.trainable for part in _parts(coder)],
    }


def build_from(coder: Any, config: dict[str, Any]) -> None:
    """Undo `build_config`."""
    coder.build((None, *config["row_shape"]))
    coder.feature_names = config["feature_names"]
    for part, trainable in zip(
        _parts(coder), config.get("trainable", ()), strict=False
    ):
        if part.trainable != trainable:
            part.trainable = trainable


def compile_config(coder: Any, optimizer: Any) -> dict[str, Any]:
    """Return the `compile` options, and which weights the optimizer has state for."""
    places = {id(weight): place for place, weight in enumerate(coder.weights)}
    return {
        **coder.compile_options,
        "optimizer": keras.optimizers.serialize(optimizer),
        "variables": [[places[id(v)] for v in known] for known in optimizer.known()],
    }


def compile_from(coder: Any, config: dict[str, Any]) -> None:
    """Undo `compile_config`."""
    options = dict(config)
    with _backend.scope(coder):
        optimizer = keras.optimizers.get(options.pop("optimizer"))
        if (places := options.pop("variables", None)) is not None and coder.built:
            # Built as it was, even if that was for nothing, to match the saved state.
            optimizer.build(*([coder.weights[i] for i in known] for known in places))
    coder.compile(optimizer, **options)
