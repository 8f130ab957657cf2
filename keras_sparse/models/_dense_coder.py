"""What the coders with one dense layer of units have in common."""

import math
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np

from keras_sparse import _data, _validation
from keras_sparse._backend import Shape, Tensor, to_numpy
from keras_sparse.layers._readout import Readout
from keras_sparse.layers._scaling import InputScaling, OutputScaling
from keras_sparse.models._coder import Coder
from keras_sparse.models._encoder_weights import EncoderWeights, through_network

# The variance of the scaled input, summed over features. Holding the sum fixed, and
# not each feature's share, lets one set of defaults serve every input width.
TOTAL_VARIANCE = 100.0


class DenseCoder(Coder):
    """A coder whose units each have one filter over the whole row.

    Attributes:
        kept_units: After pruning, each unit's index in the coder first trained.

    Example:

    >>> coder = ks.models.EnergyBasedCoder(8)
    >>> coder.adapt(np.random.default_rng(0).random((64, 5, 5)))
    >>> coder.select_units([0, 3]).get_filters().shape
    (2, 5, 5)
    """

    def __init__(
        self,
        units: int,
        firing_level: float,
        scaling: str | None,
        encoder_network: Any = None,
        kept_units: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, firing_level, scaling, **kwargs)
        if isinstance(encoder_network, dict):
            encoder_network = keras.saving.deserialize_keras_object(encoder_network)
        if not (encoder_network is None or isinstance(encoder_network, keras.Layer)):
            raise _validation.refuse(
                "encoder_network", "a Keras model", encoder_network
            )
        self.encoder_network = encoder_network
        self.kept_units = None if kept_units is None else np.asarray(kept_units)

    def _assemble(
        self,
        input_shape: Shape,
        projection: keras.layers.Dense,
        code_layers: Sequence[keras.Layer],
        readout: Readout,
        output_activation: str = "linear",
    ) -> None:
        """Build the encoder and the decoder around a model's own layers."""
        self.row_shape = tuple(input_shape[1:])
        self._scaler = InputScaling(self.scaling, TOTAL_VARIANCE, name="scaling")
        self._projection, self._readout = projection, readout
        self._flatten = keras.layers.Flatten(
            "channels_last", dtype="float32", name="flatten"
        )
        self._output = OutputScaling(self.row_shape, output_activation, name="output")

        inputs = keras.Input(self.row_shape, dtype="float32")
        codes = projection(self._features(inputs, training=None))
        for layer in code_layers:
            codes = layer(codes)
        self.encoder = keras.Model(inputs, codes, name=f"{self.name}_encoder")
        if readout.tied:
            readout.kernel = projection.kernel
        codes = keras.Input((self.units,), dtype="float32")
        output = self._output(readout(codes))
        self.decoder = keras.Model(codes, output, name=f"{self.name}_decoder")
        self._unexplained.build(math.prod(self.row_shape))

    def _start_from(self, rows: _data.Rows) -> None:
        if self.encoder_network is not None and self.scaling:
            # The filters start at the size that suits the scaled input's variance.
            sample = rows.sample(256).reshape(-1, *self.row_shape)
            energy = np.mean(np.sum(to_numpy(self._features(sample)) ** 2, axis=1))
            kernel = self._projection.kernel
            kernel.assign(kernel * math.sqrt(TOTAL_VARIANCE / (energy or 1)))

    def _initializer(self, stddev: float, stream: int) -> keras.Initializer:
        return keras.initializers.RandomNormal(0, stddev, self._base_seed + stream)

    def _features(self, x: Tensor, training: bool | None = False) -> Tensor:
        """Return what the units' filters are applied to: `(rows, features)`."""
        x = self._scaler(x)
        if self.encoder_network is not None:
            x = through_network(self.encoder_network, x, training)
        return self._flatten(x)

    def _unit_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernel and bias that take `_features` to pre-activations."""
        self._require_built()
        return self._own_weights()

    def _own_weights(self) -> tuple[np.ndarray, np.ndarray]:
        kernel, *bias = self._projection.get_weights()
        return np.array(kernel), np.array(bias[0] if bias else 0 * kernel[0])

    def _unit_state(self) -> list[keras.Variable]:
        """Return any further variables with one entry per unit."""
        return []

    def get_filters(self, *, decoder: bool = False) -> np.ndarray:
        """Return the encoder's filters, or the decoder's, as `(units, *row_shape)`.

        They act on the scaled input. With an `encoder_network`, an encoder's filter is
        the slope of the unit's pre-activation around the mean row.
        """
        filters = self._unit_weights()[0].T
        if decoder:
            filters = to_numpy(self._readout.atoms())
        elif self.encoder_network is not None:
            offset, scale = to_numpy(self._scaler.offset), to_numpy(self._scaler.scale)
            steps = np.eye(offset.size, dtype="float32").reshape(-1, *offset.shape)
            up, down = (self._features(offset + s * scale * steps) for s in (1, -1))
            filters = filters @ to_numpy(up - down).T / 2
        return filters.reshape(self.units, *self.row_shape)

    def _activation(self) -> tuple[str, float, Any]:
        """Return `name, gain, shift` with `codes = name(gain * pre - shift)`."""
        raise NotImplementedError

    def export_stages(self) -> list[EncoderWeights]:
        kernel, bias = self._unit_weights()
        activation, gain, shift = self._activation()
        exported = EncoderWeights(
            to_numpy(self._scaler.offset),
            to_numpy(self._scaler.scale),
            kernel,
            bias,
            activation,
            gain,
            shift,
            self._inference_rule(),
            self._readout.rest,
            TOTAL_VARIANCE / len(kernel) if self.scaling else 1.0,
            network=self.encoder_network,
        )
        return [exported]

    def _inference_rule(self) -> Any:
        """Return the function of codes, if any, that follows the activation."""
        return None

    def _config_for(self, units: int) -> dict[str, Any]:
        """Return the config of this coder with fewer units."""
        return {**self.get_config(), "units": units}

    def _indices(self, units: Any) -> np.ndarray:
        indices = np.asarray(units)
        if not (
            indices.ndim == 1
            and indices.dtype.kind in "iu"
            and len(np.intersect1d(indices, np.arange(self.units))) == len(indices) > 0
        ):
            rule = f"one or more distinct indices below {self.units}"
            raise _validation.refuse("units", rule, units)
        return indices

    def _bias_without(self, removed: np.ndarray, mean_codes: np.ndarray) -> np.ndarray:
        """Return the decoder's bias plus what `removed` units add on average."""
        atoms = to_numpy(self._readout.atoms())[removed]
        usual = mean_codes[removed] - self._readout.rest
        return to_numpy(self._readout.bias) + usual @ atoms

    def select_units(self, units: Any, mean_codes: Any = None) -> Self:
        """Return a new, uncompiled coder with only these units, in this order.

        Args:
            units: Their indices.
            mean_codes: All units' mean codes, `(units,)`. If given, what the other
                units add on average is folded into the decoder's bias.
        """
        kernel, bias = self._unit_weights()
        kept = self._indices(units)
        config = self._config_for(len(kept))
        config["kept_units"] = (
            kept if self.kept_units is None else self.kept_units[kept]
        )
        values = {
            id(self._projection.kernel): kernel[:, kept],
            id(self._projection.bias): bias[kept],
        }
        values |= {id(v): to_numpy(v)[kept] for v in self._unit_state()}
        if mean_codes is not None:
            removed = np.setdiff1d(np.arange(self.units), kept)
            values[id(self._readout.bias)] = self._bias_without(removed, mean_codes)
        return self._copy(config, values)

    def select_inputs(self, inputs: Any, means: np.ndarray) -> Self:
        """Return a new, uncompiled coder for only these entries of the last axis.

        Args:
            inputs: Their indices.
            means: All entries' means. The others are folded into the biases at those.
        """
        (encoder,) = self.export_stages()
        removed = ~np.isin(np.arange(len(means)), inputs)
        positions = np.arange(encoder.offset.size).reshape(self.row_shape)
        features = positions[..., inputs].ravel()
        values = {
            id(variable): to_numpy(variable)[..., inputs]
            for variable in [*self._scaler.weights[:4], *self._output.weights]
        }
        for variable in (self._readout.bias, self._readout.kernel):
            if variable is not self._projection.kernel:
                values[id(variable)] = to_numpy(variable)[..., features]
        values[id(self._projection.kernel)] = self._own_weights()[0][features]
        values |= self._shifted(
            encoder.with_constant(removed, means).bias - encoder.bias
        )
        shape = (*self.row_shape[:-1], len(inputs))
        return self._copy(self.get_config(), values, shape)

    def _shifted(self, change: np.ndarray) -> dict[int, np.ndarray]:
        """Return the new weights, by id, that add `change` to the pre-activations."""
        return {id(self._projection.bias): to_numpy(self._projection.bias) + change}

    def reset_units(self, units: Any, x: Any) -> None:
        """Restart these units, in place, on rows of `x` that are reconstructed badly.

        Each is tuned to one such row, and set to respond as the living units do.

        Args:
            units: Their indices.
            x: A sample of the training rows; about 1,000 of them are used.
        """
        reset = self._indices(units)
        sample = _data.read(x).sample(1024)
        codes, errors = self.encode(sample), self.reconstruction_error(sample) + 1e-30
        features = to_numpy(self._features(sample.reshape(-1, *self.row_shape)))
        kernel, bias = self._own_weights()
        random = np.random.default_rng([self._base_seed, *reset])
        chances = errors.astype("float64") / errors.sum(dtype="float64")
        rows = random.choice(len(sample), len(reset), len(reset) > len(sample), chances)
        filters = features[rows].T
        filters += 0.1 * filters.std() * random.standard_normal(filters.shape)

        # Match the middle and the top of the busier living units' responses.
        firings = self.active(codes).sum(axis=0)
        models = firings >= np.median(firings[firings > 0]) if firings.any() else None
        middle, top = np.quantile(features @ filters, [0.5, 0.99], axis=0)
        goals = np.array([0.0, 2.0])
        if models is not None:
            responses = features @ kernel[:, models] + bias[models]
            goals = np.median(np.quantile(responses, [0.5, 0.99], axis=0), axis=1)
        if not self._projection.use_bias:
            middle, goals[0] = 0 * middle, 0
        gains = (goals[1] - goals[0]) / np.maximum(top - middle, 1e-6)
        kernel[:, reset], bias[reset] = filters * gains, goals[0] - middle * gains

        self._readout.bias.assign(self._bias_without(reset, codes.mean(axis=0)))
        self._projection.set_weights([kernel, bias][: len(self._projection.weights)])
        for variable in self._unit_state():
            value = to_numpy(variable)
            # A silent decoder row leaves the reconstructions as they were.
            typical = value.ndim == 1 and models is not None
            value[reset] = np.median(value[models]) if typical else 0
            variable.assign(value)

    def get_config(self) -> dict[str, Any]:
        kept = None if self.kept_units is None else self.kept_units.tolist()
        config = {**super().get_config(), "units": self.units, "kept_units": kept}
        if self.encoder_network is not None:
            network = keras.saving.serialize_keras_object(self.encoder_network)
            config["encoder_network"] = network
        return config
