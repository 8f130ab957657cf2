"""Coders on top of each other, trained one at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_sparse import _data, _validation
from keras_sparse._backend import Shape, Tensor, to_numpy
from keras_sparse.layers._scaling import InputScaling, OutputScaling
from keras_sparse.layers._stages import PatchDecoder, StageEncoder
from keras_sparse.models._coder import Coder
from keras_sparse.models._conv_auto_associator import ConvAutoAssociator
from keras_sparse.models._dense_coder import TOTAL_VARIANCE, DenseCoder
from keras_sparse.models._encoder_weights import EncoderWeights
from keras_sparse.models._greedy import GreedyTraining

# The share of the learning rate at which trained stages are tuned together.
JOINT_RATE = 0.1


@keras.saving.register_keras_serializable("keras_sparse")
class Stack(GreedyTraining):
    """Trains coders in turn, in one `fit`, each on the codes of those below it.

    `epochs` counts per stage, while `initial_epoch` and callbacks count all epochs.
    The logs are those of the stage that is learning, which `stage` numbers from 1.
    `EarlyStopping` ends a stage, and a coder that is not `trainable` is passed over.
    `encode` gives the last stage's codes: `(rows, units)`, or `(rows, h, w, units)`
    from a patch stage. See `Coder` for its other methods.

    Args:
        coders: The stages, lowest first. They are trained in place.
        patch_size: For each stage, the side of the patches that it learns from and
            then slides over the image, or None to give it whole rows. One number
            stands for every stage.
        pool_size: The side of the max pooling after a patch stage: one, or one each.
        upper_sparsity: The factor on the `sparsity_rate` of every auto-associator
            above the first stage. Codes are easier to reconstruct than data, and at
            the usual rate they would get denser with each stage. Below 100 units the
            factor shrinks in proportion, down to 1.
        prune: Whether to mask the units of a stage that never fire, before the next
            stage learns. Shapes stay as they are until `pruning.prune`.
        end_to_end_epochs: The epochs, after the last stage's, in which all stages
            learn together to reconstruct the input, at a tenth of `learning_rate`.
        learning_rate: Replaces every stage's. By default each keeps its own.
        seed: Sets the order of rows, and seeds the stages that have no seed.

    Example:

    >>> x = np.random.default_rng(0).random((64, 12, 12, 1))
    >>> coders = [ks.models.EnergyBasedCoder(6), ks.models.SparseAutoAssociator(8)]
    >>> stack = ks.models.Stack(coders, patch_size=[5, None])
    >>> stack.fit(x, epochs=2, verbose=0).history["stage"]
    [1, 1, 2, 2]
    >>> stack.encode(x).shape
    (64, 8)
    """

    def __init__(
        self,
        coders: Sequence[Coder],
        *,
        patch_size: int | Sequence[int | None] | None = None,
        pool_size: int | Sequence[int] = 2,
        upper_sparsity: float = 10.0,
        prune: bool = False,
        end_to_end_epochs: int = 0,
        learning_rate: float | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        coders = _checked(coders)
        rate = coders[0].learning_rate if learning_rate is None else learning_rate
        kwargs |= {"learning_rate": rate, "seed": seed}
        super().__init__(coders[-1].units, 0.0, coders[0].scaling, **kwargs)
        self.coders = coders
        self.patch_size = _per_stage("patch_size", patch_size, len(coders))
        self.pool_size = [
            n or 1 for n in _per_stage("pool_size", pool_size, len(coders))
        ]
        self.upper_sparsity = _validation.number(
            "upper_sparsity", upper_sparsity, "[0, inf)"
        )
        self.prune = bool(prune)
        self.end_to_end_epochs = _validation.integer(
            "end_to_end_epochs", end_to_end_epochs, 0
        )
        for index, coder in enumerate(coders):
            if self.patch_size[index] and not isinstance(coder, DenseCoder):
                rule = f"None for stage {index + 1}, which does not code patches"
                raise _validation.refuse("patch_size", rule, patch_size)
        for index, coder in enumerate(coders):
            if learning_rate is not None:
                coder.learning_rate = learning_rate
            if seed is not None and coder.seed is None:
                coder._base_seed = seed + 100 * (index + 1)
        self._prefers_xla = not any(self.patch_size) and all(
            coder._prefers_xla for coder in coders
        )

    def build(self, input_shape: Shape) -> None:
        shapes = [tuple(input_shape[1:])]
        if self.patch_size[0] or isinstance(self.coders[0], ConvAutoAssociator):
            shapes = [_data.image_shape(shapes[0], smallest=1)]
        encoders, decoders = [], []
        for index, coder in enumerate(self.coders):
            side, pool, given = (
                self.patch_size[index],
                self.pool_size[index],
                shapes[-1],
            )
            if (
                index
                and len(given) != 3
                and (side or isinstance(coder, ConvAutoAssociator))
            ):
                raise ValueError(
                    f"Stage {index + 1} needs feature maps, and the stage below it "
                    f"gives flat codes of shape {given}. Put the dense stages last."
                )
            if side:
                given = (side, side, _data.image_shape(given, side + pool - 1)[-1])
            if not coder.built:
                coder.build((None, *given))
            if not coder.trainable:
                # Keras passes this on only to the layers that exist when it is set.
                coder.trainable = False
            if coder.row_shape != given:
                raise ValueError(
                    f"Stage {index + 1} was built for rows of shape {coder.row_shape}, "
                    f"and would get {given}. If it codes patches, give `patch_size`."
                )
            options = {"seed": self._base_seed + index, "name": f"stage_{index + 1}"}
            encoders.append(StageEncoder(coder.encoder, side, pool, **options))
            decoders.append(
                PatchDecoder(coder.decoder, shapes[-1], pool) if side else coder.decoder
            )
            shapes.append(encoders[-1].compute_output_shape((None, *shapes[-1]))[1:])

        self.row_shape, self._shapes = shapes[0], shapes
        self._encoders, self._decoders = encoders, decoders
        # The stages scale their own input. This checks it, and gives the loss its unit.
        self._scaler = InputScaling(self.scaling, TOTAL_VARIANCE, name="scaling")
        self._output = OutputScaling(self.row_shape, "linear", name="output")
        for layer in (self._scaler, self._output):
            layer.build((None, *self.row_shape))
        self._build_progress()
        self._unexplained.build(math.prod(self.row_shape))

        inputs = keras.Input(self.row_shape, dtype="float32")
        top = self._through(inputs, len(encoders))
        self.encoder = keras.Model(inputs, top, name=f"{self.name}_encoder")
        output = codes = keras.Input(shapes[-1], dtype="float32")
        for decoder in reversed(decoders):
            output = decoder(output)
        self.decoder = keras.Model(codes, output, name=f"{self.name}_decoder")

    def _through(self, x: Tensor, stages: int) -> Tensor:
        for encoder in self._encoders[:stages]:
            x = encoder(x)
        return x

    def _stage_rows(
        self, index: int, x: Tensor, weights: Tensor, training: bool
    ) -> tuple[Tensor, Tensor]:
        below = ops.stop_gradient(self._through(x, index))
        return self._encoders[index].training_rows(below, weights, training)

    def _stage_input(self, x: Tensor, index: int) -> Tensor:
        return self._stage_rows(index, x, ops.ones((ops.shape(x)[0],)), False)[0]

    def _rows_of(self, index: int, rows: _data.Rows) -> _data.Rows:
        if index == 0 and not self.patch_size[0]:
            return rows
        function = self._compiled(self._stage_input, self.row_shape, index)
        return _data.MappedRows(rows, self.row_shape, function, self._growth())

    def _set_scaling(self, rows: _data.Rows) -> None:
        first, own = self.coders[0], self._rows_of(0, rows)
        trained_before = first._is_adapted() and not self._is_adapted()
        if trained_before:
            first._check_like_training(own, training=True)
        super()._set_scaling(rows)
        if not trained_before:
            first.adapt(own)

    def _prepare_stage(self, index: int, rows: _data.Rows) -> _data.Rows:
        if self.prune and index and self.can_shrink(index - 1):
            self._mask_silent(index - 1, rows)
        own = self._rows_of(index, rows)
        if not self.coders[index]._is_adapted():
            self.coders[index].adapt(own)
        return own

    def _mask_silent(self, index: int, rows: _data.Rows) -> None:
        encoder, coder = self._encoders[index], self.coders[index]
        encoder.masked.assign(np.zeros(coder.units))
        function = self._compiled(self._through, self.row_shape, index + 1)
        codes = _data.MappedRows(rows, self.row_shape, function, self._growth())
        peaks, means = _data.peaks_and_means(codes.raw_blocks())
        if (fires := coder.active(peaks)).any():
            encoder.masked.assign(~fires)
            encoder.fill.assign(means)

    def _after_epoch(self, index: int, rows: _data.Rows) -> None:
        for stage, decoder in enumerate(self._decoders):
            if self.patch_size[stage] and index in (stage, len(self.coders)):
                count = max(1, int(2**22 / self._growth() / math.prod(self.row_shape)))
                sample = rows.sample(count)[:count].reshape(-1, *self.row_shape)
                unpooled = self._compiled(self._unpooled, self.row_shape, stage)
                decoder.calibrate(unpooled(sample))

    def _unpooled(self, x: Tensor, index: int) -> Tensor:
        return self._encoders[index].unpooled(self._through(x, index))

    def _learned(self) -> list[keras.Variable]:
        if not self.end_to_end_epochs:
            return []
        own = {id(v) for coder in self.coders for v in coder._learned()}
        # A tied kernel is in both, and a convolutional coder's atoms are in neither.
        both = self.encoder.trainable_variables + self.decoder.trainable_variables
        return list({id(v): v for v in both if id(v) in own}.values())

    def _train_together(self, x: Tensor, weights: Tensor) -> None:
        def objective() -> tuple[Tensor, Tensor]:
            codes = self.encoder(x)
            return self._track_output(x, self.decoder(codes), codes, weights), codes

        self._descend(objective, weights, self._learned(), JOINT_RATE)
        if not (stages := self._stepping_to_sparse()):
            return

        def gaps() -> tuple[Tensor, tuple]:
            total = sum(
                coder._distance_to_sparse(*self._stage_rows(index, x, weights, True))[0]
                for index, coder in stages.items()
            )
            return total, ()

        # Reconstruction alone would undo the sparsity.
        rates = [
            JOINT_RATE * coder._sparsity_step()
            for coder in stages.values()
            for _ in coder._updated_twice()
        ]
        self._descend(gaps, weights, self._updated_twice(), rates, second=True)

    def _stepping_to_sparse(self) -> dict[int, Any]:
        stages = enumerate(self.coders if self.end_to_end_epochs else [])
        return {index: coder for index, coder in stages if coder._updated_twice()}

    def _updated_twice(self) -> list[keras.Variable]:
        return [
            v for c in self._stepping_to_sparse().values() for v in c._updated_twice()
        ]

    def _level(self) -> Any:
        return self.coders[-1]._level()

    def _growth(self) -> float:
        sizes = [
            math.prod(shape[:2]) * max(math.prod(coder.row_shape), coder.units)
            if side
            else math.prod(shape) * coder._growth()
            for coder, side, shape in zip(
                self.coders, self.patch_size, self._shapes, strict=False
            )
        ]
        return max(sizes) / math.prod(self.row_shape)

    def stage_batches(self, x: Any, index: int) -> Iterator[np.ndarray]:
        """Yield the codes of `x` after stage `index`, from 0, a block at a time."""
        index = _validation.one_of("index", index, range(len(self.coders)))
        return self._map(self._through, x, index + 1)

    def get_filters(self, *, decoder: bool = False) -> np.ndarray:
        """Return the first stage's filters, or its decoder's, one per unit of it."""
        return self.coders[0].get_filters(decoder=decoder)

    def export_stages(self) -> list[EncoderWeights]:
        self._require_built()
        exported: list[EncoderWeights] = []
        for index, coder in enumerate(self.coders):
            first, *rest = coder.export_stages()
            if self.patch_size[index]:
                pooling = (self.pool_size[index],) * 2
                first = first._replace(padding="valid", pooling=pooling)
            if index and self.can_shrink(index - 1):
                below = self._encoders[index - 1]
                masked, fill = to_numpy(below.masked) > 0, to_numpy(below.fill)
                first = first.with_constant(masked, fill)
            exported += [first, *rest]
        return exported

    def can_shrink(self, index: int) -> bool:
        """Tell whether stage `index` can lose units, and the next one those inputs."""
        coder, *above = self.coders[index : index + 2]
        return isinstance(coder, DenseCoder) and all(
            isinstance(c, DenseCoder) and c.encoder_network is None for c in above
        )

    def _unit_state(self, index: int) -> list[keras.Variable]:
        """Return the stack's own variables with one entry per unit of a stage."""
        encoder, decoder = self._encoders[index], self._decoders[index]
        unpooling = [decoder.slope, decoder.intercept] if self.patch_size[index] else []
        return [encoder.masked, encoder.fill, *unpooling]

    def select_units(self, units: Sequence[Any], mean_codes: Sequence[Any]) -> Self:
        """Return a new, uncompiled stack with only some units of each stage.

        Args:
            units: For each stage, their indices. They are ignored, and all units
                kept, where `can_shrink` is false.
            mean_codes: For each stage, all its units' mean codes. What the other
                units add on average is folded into the biases.
        """
        coders = []
        for index, coder in enumerate(self.coders):
            if index and self.can_shrink(index - 1):
                coder = coder.select_inputs(units[index - 1], mean_codes[index - 1])
            if self.can_shrink(index):
                means = mean_codes[index]
                if self.patch_size[index]:
                    means = to_numpy(self._decoders[index].unpool(means))
                coder = coder.select_units(units[index], means)
            coders.append(coder._copy() if coder is self.coders[index] else coder)

        small = type(self)(**{**self.get_config(), "coders": coders})
        small.build_from_config(self.get_build_config())
        for index in filter(self.can_shrink, range(len(coders))):
            pairs = zip(small._unit_state(index), self._unit_state(index), strict=True)
            for new, old in pairs:
                new.assign(to_numpy(old)[units[index]])
        small._scaler.set_weights(self._scaler.get_weights())
        small._output.set_weights(self._output.get_weights())
        return small

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        del config["scaling"], config["learning_rate"]
        # The stack builds and compiles its stages itself.
        built = ("build_config", "compile_config", "shared_object_id")
        stages = map(keras.saving.serialize_keras_object, self.coders)
        return {
            **config,
            "coders": [{k: v for k, v in s.items() if k not in built} for s in stages],
            "patch_size": list(self.patch_size),
            "pool_size": list(self.pool_size),
            "upper_sparsity": self.upper_sparsity,
            "prune": self.prune,
            "end_to_end_epochs": self.end_to_end_epochs,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        load = keras.saving.deserialize_keras_object
        coders = [load(c) if isinstance(c, dict) else c for c in config["coders"]]
        return cls(**{**config, "coders": coders})


def _checked(coders: Any) -> list[Any]:
    stages = list(coders) if isinstance(coders, list | tuple) else []
    if not stages or not all(
        isinstance(coder, Coder) and not isinstance(coder, Stack) for coder in stages
    ):
        rule = "a list of one or more coders, none of them a stack"
        raise _validation.refuse("coders", rule, coders)
    if len(set(map(id, stages))) < len(stages):
        raise ValueError(
            "The same coder is in the stack twice. Make a new one for each stage."
        )
    return stages


def _per_stage(name: str, value: Any, count: int) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        raise _validation.refuse(name, f"one number, or {count}: one per stage", value)
    return [None if n is None else _validation.integer(name, n) for n in values]
