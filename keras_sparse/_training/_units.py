"""Selects and resets the units of a coder in which each has one filter over the row.

Such a coder has the `dense_abilities`, a `Dense` named `projection`, a `Readout` named
`readout`, and the methods `unit_state`, `shifted` and `settings_for`.
"""

import math
from typing import Any

import numpy as np
from keras import ops

from keras_sparse import _algebra, _data, _steps, _validation
from keras_sparse._backend import Tensor, to_numpy

# The ridge on the regression of removed units on kept ones, in mean variances.
RIDGE = 1e-3
# A tied coder is untied if refitting its decoder gains this share of its output.
WORTH_UNTYING = 1e-3
# A unit with this share of the mean unit's firings is silent. It is woken in full once
# that mean is large enough for silence to be no chance.
SILENT_SHARE, TELLING_FIRINGS = 1 / 16, 8.0


def dense_abilities(coder: Any) -> frozenset[str]:
    """Return what such a coder can do."""
    if coder.decoder_network is not None:
        return frozenset({"target", "patches"})
    own_inputs = ["select_inputs"] * (coder.encoder_network is None)
    return frozenset({"target", "patches", "select_units", "reset_units", *own_inputs})


def _filters(coder: Any) -> _steps.Affine:
    """Return the step that takes the features to the units' pre-activations."""
    return next(s for s in coder.encoder_steps() if isinstance(s, _steps.Affine))


def _features(coder: Any, rows: np.ndarray) -> np.ndarray:
    rows = rows.reshape(-1, *coder.row_shape)
    return to_numpy(coder.run_encoder(rows, until=coder.projection)).astype("float32")


def scale_filters_to_network(coder: Any, rows: _data.Rows) -> None:
    """Size the first filters for an `encoder_network`'s output, not the input."""
    if coder.encoder_network is not None and coder.scaling:
        scale = coder.encoder_steps()[0]
        energy = np.mean(np.sum(_features(coder, coder.sample(rows, 256)) ** 2, axis=1))
        kernel = coder.projection.kernel
        kernel.assign(
            kernel * math.sqrt(scale.variance * scale.offset.size / (energy or 1))
        )


def penalties(*models: Any) -> Any:
    """Return the sum of the regularizers' losses in those models that are not None."""
    return sum(
        ops.cast(v, "float32") for model in models if model for v in model.losses
    )


def wake_silent_units(coder: Any, firings: Tensor, rates: float) -> None:
    """Raise the biases of units that hardly fire, by up to so many learning `rates`."""
    if (bias := coder.projection.bias).trainable:
        usual = ops.mean(firings)
        step = (
            rates
            * coder.optimizer.step_size()
            * ops.minimum(usual / TELLING_FIRINGS, 1.0)
        )
        bias.assign_add(ops.where(firings > SILENT_SHARE * usual, 0.0, step))


def _checked(coder: Any, units: Any) -> np.ndarray:
    indices = np.asarray(units)
    if not (
        indices.ndim == 1
        and indices.dtype.kind in "iu"
        and len(np.intersect1d(indices, np.arange(coder.units))) == len(indices) > 0
    ):
        rule = f"one or more distinct indices below {coder.units}"
        raise _validation.refuse("units", rule, units)
    return indices


def _remade(coder: Any, values: dict, row_shape: Any, **settings: Any) -> Any:
    """Return a clone with the same weights, but for the lists in `values`, by id."""
    copy = coder.clone(**settings)
    copy.build((None, *row_shape))
    copy.feature_names = coder.feature_names if row_shape == coder.row_shape else None
    copy.kept_units = coder.kept_units
    copy.set_weights(
        [w for v in coder.weights for w in values.get(id(v), [to_numpy(v)])]
    )
    return copy


def _refitted(atoms: np.ndarray, kept: np.ndarray, codes: np.ndarray) -> tuple:
    """Return the change to the kept atoms that best paints what the others did."""
    spread = codes - codes.mean(axis=0, dtype="float64")
    known = spread[:, kept]
    lost = spread @ atoms - known @ atoms[kept]
    ridge = RIDGE * np.sum(known**2) / min(known.shape) + 1e-12
    change = _algebra.ridge_regression(known, lost, ridge)
    return change, np.sum((known @ change) ** 2) / (np.sum((spread @ atoms) ** 2) or 1)


def select_units(coder: Any, units: Any, means: Any, codes: Any) -> Any:
    """As `Coder.select_units`."""
    kept, filters = _checked(coder, units), _filters(coder)
    projection, readout = coder.projection, coder.readout
    settings, atoms = coder.settings_for(kept), to_numpy(readout.atoms())
    kernel, new_atoms = filters.kernel.reshape(-1, coder.units)[:, kept], atoms[kept]
    if codes is not None and len(kept) < coder.units:
        change, gain = _refitted(atoms, kept, np.asarray(codes))
        if readout.tied and gain > WORTH_UNTYING:
            settings["tied"] = False
        new_atoms = new_atoms + change * (not settings.get("tied", readout.tied))
    bias = to_numpy(readout.bias)
    if means is not None:
        usual = np.asarray(means) - readout.rest
        bias = bias + usual @ atoms - usual[kept] @ new_atoms

    values = {id(v): [to_numpy(v)[kept]] for v in coder.unit_state()}
    values[id(readout.kernel)] = [new_atoms]
    values |= {
        id(projection.kernel): [kernel],
        id(projection.bias): [filters.bias[kept]],
    }
    values[id(readout.bias)] = [new_atoms] * ("tied" in settings) + [bias]
    small = _remade(coder, values, coder.row_shape, **settings)
    small.kept_units = kept if coder.kept_units is None else coder.kept_units[kept]
    return small


def select_inputs(coder: Any, inputs: Any, means: np.ndarray) -> Any:
    """As `Coder.select_inputs`."""
    raw = _filters(coder).after(scale := coder.encoder_steps()[0])
    removed = ~np.isin(np.arange(len(means)), inputs)
    change = raw.holding(removed, means).reading(scale).bias - _filters(coder).bias
    features = (
        np.arange(scale.offset.size).reshape(coder.row_shape)[..., inputs].ravel()
    )
    statistics = coder.encoder.get_layer("scaling").weights[:4]
    statistics += coder.decoder.get_layer("output").weights
    values = {id(v): [to_numpy(v)[..., inputs]] for v in statistics}
    for variable in (coder.readout.bias, coder.readout.kernel):
        axis = 0 if variable is coder.projection.kernel else -1
        values[id(variable)] = [to_numpy(variable).take(features, axis)]
    values[id(coder.projection.kernel)] = [to_numpy(coder.projection.kernel)[features]]
    values |= {id(v): [to_numpy(v) + by] for v, by in coder.shifted(change)}
    return _remade(coder, values, (*coder.row_shape[:-1], len(inputs)))


def reset_units(coder: Any, units: Any, x: Any) -> None:
    """As `Coder.reset_units`."""
    reset, projection, readout = _checked(coder, units), coder.projection, coder.readout
    sample = coder.sample(_data.read(x), 1024)
    codes, errors = coder.encode(sample), coder.reconstruction_error(sample) + 1e-30
    features, kernel = _features(coder, sample), to_numpy(projection.kernel)
    bias = to_numpy(projection.bias) if projection.use_bias else np.zeros(coder.units)
    random = np.random.default_rng([coder.base_seed, *reset])
    chances = errors.astype("float64") / errors.sum(dtype="float64")
    rows = random.choice(len(sample), len(reset), len(reset) > len(sample), chances)
    filters = features[rows].T
    filters += 0.1 * filters.std() * random.standard_normal(filters.shape)

    # Match the middle and the top of the busier living units' responses.
    firings = coder.active(codes).sum(axis=0)
    models = firings >= np.median(firings[firings > 0]) if firings.any() else None
    middle, top = np.quantile(features @ filters, [0.5, 0.99], axis=0)
    goals = np.array([0.0, 2.0])
    if models is not None:
        responses = features @ kernel[:, models] + bias[models]
        goals = np.median(np.quantile(responses, [0.5, 0.99], axis=0), axis=1)
    if not projection.use_bias:
        middle, goals[0] = 0 * middle, 0
    gains = (goals[1] - goals[0]) / np.maximum(top - middle, 1e-6)
    kernel[:, reset], bias[reset] = filters * gains, goals[0] - middle * gains

    usual = codes.mean(axis=0)[reset] - readout.rest
    readout.bias.assign(
        to_numpy(readout.bias) + usual @ to_numpy(readout.atoms())[reset]
    )
    projection.set_weights([kernel, bias][: len(projection.weights)])
    for variable in coder.unit_state() + [readout.kernel] * (not readout.tied):
        value = to_numpy(variable)
        # A silent decoder row leaves the reconstructions as they were.
        typical = value.ndim == 1 and models is not None
        value[reset] = np.median(value[models]) if typical else 0
        variable.assign(value)


def input_filters(coder: Any) -> np.ndarray:
    """Return the first filters, `(units, ...)`; through a network, their slopes."""
    scale, *steps = coder.encoder_steps()
    filters = np.moveaxis(_filters(coder).kernel, -1, 0)
    if isinstance(steps[0], _steps.Network):
        offset = scale.offset
        moves = np.eye(offset.size, dtype="float32").reshape(-1, *offset.shape)
        up, down = (_features(coder, offset + s * scale.scale * moves) for s in (1, -1))
        filters = (filters @ (up - down).T / 2).reshape(-1, *offset.shape)
    return filters


def output_filters(coder: Any) -> np.ndarray:
    """Return what each unit paints; through a network, when it alone is fully on."""
    if coder.decoder_network is None:
        layer = coder.decoder.layers[1]
        return to_numpy(layer.atoms() if hasattr(layer, "atoms") else layer.kernel)
    codes = np.where(np.eye(coder.units + 1, coder.units), 1.0, coder.rest())
    painted = to_numpy(coder.targets(coder.decode(codes)))
    return (painted[:-1] - painted[-1]) / (1 - coder.rest())
