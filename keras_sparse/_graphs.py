"""Finds a layer inside any Keras model, and taps or changes what it gives."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_sparse import _validation
from keras_sparse._backend import Tensor


def all_layers(model: keras.Layer) -> Iterator[keras.Layer]:
    """Yield the layers of a model, and of the models among those."""
    for layer in model.layers if isinstance(model, keras.Model) else ():
        yield layer
        yield from all_layers(layer)


def find(model: Any, layer: Any) -> keras.Layer:
    """Return the layer of a model that `layer` is, or names."""
    if not isinstance(model, keras.Model):
        raise _validation.refuse("model", "a Keras model", model)
    found = {id(c): c for c in all_layers(model) if c is layer or c.name == layer}
    if len(found) != 1:
        names = [candidate.name for candidate in all_layers(model)]
        raise _validation.refuse("layer", f"exactly one of the model's {names}", layer)
    return found.popitem()[1]


def _graph(model: keras.Model, x: Any) -> keras.Model:
    """Return the model as a functional one, for input like `x`."""
    if getattr(model, "inputs", None) and not isinstance(model, keras.Sequential):
        return model
    if x is None and not getattr(model, "inputs", None):
        raise ValueError("The model has no known input shape: give a sample as `x`.")

    def symbol(part: Any) -> Any:
        if isinstance(part, np.ndarray):
            # JAX narrows 64-bit types, and warns if it is asked for one.
            part = keras.ops.convert_to_tensor(part[:1])
        return keras.Input(
            part.shape[1:], dtype=keras.backend.standardize_dtype(part.dtype)
        )

    known = getattr(model, "inputs", None)
    inputs = symbol(known[0]) if known else keras.tree.map_structure(symbol, x)
    if not isinstance(model, keras.Sequential):
        # On a symbolic input, a subclass's `call` lays out its graph of layers.
        return keras.Model(inputs, model.call(inputs))
    outputs = inputs
    for layer in model.layers:
        outputs = layer(outputs)
    return keras.Model(inputs, outputs)


def rewired(
    model: keras.Model, layer: keras.Layer, change: Callable, x: Any, stop: bool
) -> keras.Model:
    """Return a model of the same layers, with `change` applied to one's output.

    With `stop`, what `change` gives is the new model's output.
    """
    seen: list[Tensor] = []

    def call(operation: Any, *args: Any, **kwargs: Any) -> Tensor:
        is_owner = any(inner is layer for inner in all_layers(operation))
        if not (is_owner or operation is layer):
            return operation(*args, **kwargs)
        if is_owner:
            inner = rewired(operation, layer, change, args[0], stop)
            seen.append(inner(*args, **kwargs))
        elif keras.tree.is_nested(output := operation(*args, **kwargs)):
            raise _validation.refuse("layer", "one with a single output", layer.name)
        else:
            seen.append(change(output))
        return operation(*args, **kwargs) if stop else seen[-1]

    graph = _graph(model, x)
    # A subclass with arguments of its own could not be cloned.
    graph = keras.Model(graph.input, graph.output)
    graph = keras.models.clone_model(
        graph, clone_function=lambda o: o, call_function=call
    )
    if len(seen) != 1:
        raise ValueError(f"The model calls {layer.name!r} {len(seen)} times, not once.")
    return keras.Model(graph.input, seen[0] if stop else graph.output)


def arrays(x: Any) -> Any:
    """Return a model's input as an array, or a dict or tuple of arrays."""
    if hasattr(x, "keys") and not hasattr(x, "shape"):
        return {name: np.asarray(x[name]) for name in x}
    is_several = isinstance(x, list | tuple) and hasattr(x[0], "shape") and len(x) < 8
    return [*map(np.asarray, x)] if is_several else np.asarray(x)


def batches(x: Any, size: int) -> Iterator[tuple[slice, Any]]:
    """Yield the rows of `arrays(x)` in batches, each after its slice."""
    for start in range(0, len(keras.tree.flatten(x)[0]), size):
        rows = slice(start, start + size)
        yield rows, keras.tree.map_structure(lambda part, rows=rows: part[rows], x)
