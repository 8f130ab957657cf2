"""Coders on top of each other, trained one at a time."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_sparse import _data, _steps, _validation
from keras_sparse._backend import Batch, Shape, Tensor, to_numpy
from keras_sparse._training import TOTAL_VARIANCE, Coder, Phase
from keras_sparse.layers._scaling import InputScaling, OutputScaling
from keras_sparse.layers._stages import PatchDecoder, StageEncoder

# The share of the learning rate at which trained stages are tuned together.
JOINT_RATE = 0.1
# A stage with fewer units needs most of them, and would lose them to the full factor.
NARROW_STAGE = 100


@keras.saving.register_keras_serializable("keras_sparse")
class Stack(Coder):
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
            stands for every stage, and a stage's own may be a tuple of sides.
        pool_size: The side of the max pooling after a patch stage: one, or one each.
        rank: The number of sides of what a first patch stage slides over: 1 for
            signals, 2 for images and 3 for volumes.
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
    [1.0, 1.0, 2.0, 2.0]
    >>> stack.encode(x).shape
    (64, 8)
    """

    abilities = frozenset({"stages"})

    def __init__(
        self,
        coders: Sequence[Coder],
        *,
        patch_size: int | Sequence[Any] | None = None,
        pool_size: int | Sequence[Any] = 2,
        rank: int = 2,
        upper_sparsity: float = 10.0,
        prune: bool = False,
        end_to_end_epochs: int = 0,
        learning_rate: float | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        coders = _checked(coders)
        options = {
            "scaling": coders[0].scaling,
            "learning_rate": coders[0].learning_rate,
        }
        super().__init__(coders[-1].units, **options, seed=seed, **kwargs)
        self.coders = coders
        self._sides = coders[0].rank or _validation.one_of(
            "rank", rank, _steps.MAX_POOLS
        )
        self.patch_size = self._per_stage("patch_size", patch_size)
        self.pool_size: list = [n or 1 for n in self._per_stage("pool_size", pool_size)]
        self.upper_sparsity = _validation.number(
            "upper_sparsity", upper_sparsity, "[0, inf)"
        )
        self.prune = bool(prune)
        self.end_to_end_epochs = _validation.integer(
            "end_to_end_epochs", end_to_end_epochs, 0
        )
        for index, coder in enumerate(coders):
            if self.patch_size[index] and not coder.can("patches"):
                rule = f"None for stage {index + 1}, which does not code patches"
                raise _validation.refuse("patch_size", rule, patch_size)
        if learning_rate is not None:
            self.learning_rate = learning_rate
        for index, coder in enumerate(coders):
            if seed is not None and coder.seed is None:
                coder.base_seed = seed + 100 * (index + 1)
        self.rank = self._sides if self.patch_size[0] else coders[0].rank
        self.prefers_xla = not any(self.patch_size) and all(
            c.prefers_xla for c in coders
        )

    def _per_stage(self, name: str, value: Any) -> list[Any]:
        count = len(self.coders)
        values = value if isinstance(value, list | tuple) else [value] * count
        if len(values) != count:
            raise _validation.refuse(
                name, f"one number, or {count}: one per stage", value
            )
        return [
            n if n is None else _validation.sizes(name, n, self._sides) for n in values
        ]

    def build(self, input_shape: Shape) -> None:
        shapes = [self.shape_for(tuple(input_shape[1:]))]
        encoders, decoders = [], []
        for index, coder in enumerate(self.coders):
            patch, pool, given = (
                self.patch_size[index],
                self.pool_size[index],
                shapes[-1],
            )
            if len(given) != self._sides + 1 and (patch or coder.rank):
                raise ValueError(
                    f"Stage {index + 1} needs feature maps, and the stage below it "
                    f"gives flat codes of shape {given}. Put the dense stages last."
                )
            if patch:
                least = np.add(patch, pool) - 1
                given = (*patch, _data.map_shape(given, self._sides, least)[-1])
            if not coder.built:
                coder.build((None, *given))
            if coder.row_shape != given:
                raise ValueError(
                    f"Stage {index + 1} was built for rows of shape {coder.row_shape}, "
                    f"and would get {given}. If it codes patches, give `patch_size`."
                )
            options = {"seed": self.base_seed + index, "name": f"stage_{index + 1}"}
            encoders.append(StageEncoder(coder.encoder, patch, pool, **options))
            decoder = coder.decoder
            decoders.append(
                PatchDecoder(decoder, shapes[-1], pool) if patch else decoder
            )
            shapes.append(encoders[-1].compute_output_shape((None, *shapes[-1]))[1:])

        self.row_shape, self._shapes = shapes[0], shapes
        self._encoders, self._decoders = encoders, decoders
        # The stages scale their own input. This checks it, and gives the loss its unit.
        self._scaler = InputScaling(self.scaling, TOTAL_VARIANCE, name="scaling")
        self._output = OutputScaling(self.row_shape, "linear", name="output")
        for layer in (self._scaler, self._output):
            layer.build((None, *self.row_shape))
        fixed = {"trainable": False, "name": "epochs_cut"}
        self.epochs_cut = self.add_weight((len(shapes),), "zeros", "float32", **fixed)
        self.assemble(encoders, decoders[::-1])

    # Training.

    def plan(self, rows: _data.Rows, epochs: int) -> list[Phase]:
        if not any(coder.trainable for coder in self.coders):
            raise ValueError("No stage of the stack is trainable.")
        phases, below_learns = [Phase(self, rows, solve=self._prepare)], False
        for index, coder in enumerate(self.coders):
            own, calibrate = (
                self._rows_of(index, rows),
                self._calibration(rows, [index]),
            )
            if self.prune and index and self.can_shrink(index - 1):
                mask = functools.partial(self._mask_silent, index - 1)
                phases.append(Phase(self, rows, solve=mask, restarts=True))
            if below_learns and coder.trainable and coder.adapted:
                phases.append(Phase(coder, own, solve=coder.follow, restarts=True))
            for phase in coder.plan(own, epochs if coder.trainable else 0):
                phase.index = index
                if self.patch_size[index]:
                    phase.after_epoch = (*phase.after_epoch, calibrate)
                phase.view = functools.partial(self._stage_batch, index)
                phases.append(phase)
            if not coder.trainable:
                phases.append(Phase(self, rows, solve=calibrate, restarts=True))
            is_scheduled = coder.compiled and coder.optimizer.is_scheduled()
            below_learns |= bool(
                epochs and coder.trainable and (is_scheduled or coder.learning_rate)
            )
        together = Phase(self, rows, self.end_to_end_epochs, index=len(self.coders))
        together.after_epoch = (self._calibration(rows, range(len(self.coders))),)
        return [*phases, together]

    def _prepare(self, rows: _data.Rows) -> None:
        self.adapt_once(rows)
        for index, coder in enumerate(self.coders):
            if coder.can("scale_sparsity"):
                coder.scale_sparsity(self.sparsity_factor(index))

    def sparsity_factor(self, index: int) -> float:
        """Return the factor that the stack puts on a stage's `sparsity_rate`."""
        share = min(1.0, self.coders[index].units / NARROW_STAGE)
        return (
            max(share * self.upper_sparsity, min(1.0, self.upper_sparsity))
            if index
            else 1.0
        )

    def set_scaling(self, rows: _data.Rows) -> None:
        first, own = self.coders[0], self._rows_of(0, rows)
        if first.adapted and not self.adapted:
            first.check_scale(own)
        else:
            first.adapt(own)
        super().set_scaling(rows)

    def _through(self, x: Tensor, stages: int) -> Tensor:
        return self.run_encoder(x, until=[*self._encoders, None][stages])

    def _stage_batch(self, index: int, batch: Batch, training: bool) -> Batch:
        below = ops.stop_gradient(self._through(batch.x, index))
        return self._encoders[index].training_rows(below, batch.weights, training)

    def _stage_input(self, x: Tensor, index: int) -> Tensor:
        return self._stage_batch(
            index, Batch(x, x, ops.ones(ops.shape(x)[:1])), False
        ).x

    def _rows_of(self, index: int, rows: _data.Rows) -> _data.Rows:
        """Return the rows that a stage learns from."""
        if index == 0 and not self.patch_size[0]:
            return rows

        def function(x: np.ndarray) -> np.ndarray:
            return self.functions.of_rows(self._stage_input, self.row_shape, index)(x)

        count = self._encoders[index].rows_per_row((None, *self._shapes[index]))
        shape = self.coders[index].row_shape
        return _data.MappedRows(
            rows, self.row_shape, function, shape, self.growth(), count
        )

    def _mask_silent(self, index: int, rows: _data.Rows) -> None:
        encoder, coder = self._encoders[index], self.coders[index]
        encoder.masked.assign(np.zeros(coder.units))
        function = self.functions.of_rows(self._through, self.row_shape, index + 1)
        shape = self._shapes[index + 1]
        codes = _data.MappedRows(rows, self.row_shape, function, shape, self.growth())
        peaks, means = _data.peaks_and_means(codes.raw_blocks(), coder.strengths)
        if (fires := coder.active(peaks)).any():
            encoder.masked.assign(~fires)
            encoder.fill.assign(means)

    def _calibration(self, rows: _data.Rows, stages: Sequence[int]) -> Any:
        """Return a function that fits the unpooling of the patch stages among these."""

        def calibrate(*_: Any) -> None:
            count = max(1, int(2**22 / self.growth() / math.prod(self.row_shape)))
            for index in filter(self.patch_size.__getitem__, stages):
                unpooled = self.functions.of_rows(self._unpooled, self.row_shape, index)
                self._decoders[index].calibrate(unpooled(self.sample(rows, count)))

        return calibrate

    def _unpooled(self, x: Tensor, index: int) -> Tensor:
        return self._encoders[index].unpooled(self._through(x, index))

    def learned(self) -> list[keras.Variable]:
        own = {
            id(v) for c in self.coders for v in c.learned() if self.end_to_end_epochs
        }
        # A tied kernel is in both, and a convolutional coder's atoms are in neither.
        both = self.encoder.trainable_variables + self.decoder.trainable_variables
        return list({id(v): v for v in both if id(v) in own}.values())

    def updated_twice(self) -> list[keras.Variable]:
        return [
            v for c in self.coders for v in c.updated_twice() if self.end_to_end_epochs
        ]

    def train_batch(self, batch: Batch) -> None:
        def error() -> tuple[Tensor, tuple]:
            codes = self.encoder(batch.x)
            return self.track(batch, self.decoder(codes), codes), ()

        def gaps() -> tuple[Tensor, dict]:
            total, rates = 0.0, dict[int, Tensor]()
            for index, coder in enumerate(self.coders):
                if coder.updated_twice():
                    own = self._stage_batch(index, batch, True)
                    gap, (_, own_rates) = coder.distance_to_sparse(own)
                    total += gap
                    rates |= {key: JOINT_RATE * rate for key, rate in own_rates.items()}
            return total, rates

        self.descend(error, batch, lambda variable, _: JOINT_RATE)
        # Reconstruction alone would undo the sparsity.
        if self.updated_twice():
            self.descend(gaps, batch, lambda v, rates: rates[id(v)], second=True)

    @property
    def joint_optimizer(self) -> Any:
        """The optimizer of the end-to-end epochs. Its rate reaches every stage."""
        return self._optimizer

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        """As `Coder.compile`. Each stage gets a copy of an optimizer that is given."""
        super().compile(optimizer, loss, **kwargs)
        self._optimizer.followers = lambda: self.coders
        is_given = optimizer is not None and optimizer is not self._optimizer
        for coder in self.coders:
            if is_given or not coder.compiled:
                coder.compile(self._optimizer.fresh() if is_given else None)

    def build_optimizer(self) -> None:
        super().build_optimizer()
        for coder in self.coders:
            # A stage that is compiled next would be built for nothing.
            if coder.compiled:
                coder.build_optimizer()

    # Using it.

    def firing_level(self) -> Any:
        return self.coders[-1].firing_level()

    def strengths(self, codes: Any) -> Any:
        return self.coders[-1].strengths(codes)

    def rest(self) -> Any:
        return self.coders[-1].rest()

    def growth(self) -> float:
        sizes = [
            math.prod(shape[:-1]) * max(math.prod(coder.row_shape), coder.units)
            if patch
            else math.prod(shape) * coder.growth()
            for coder, patch, shape in zip(
                self.coders, self.patch_size, self._shapes, strict=False
            )
        ]
        return max(sizes) / math.prod(self.row_shape)

    def stage_batches(self, x: Any, index: int) -> Iterator[np.ndarray]:
        """Yield the codes of `x` after stage `index`, from 0, a block at a time."""
        index = _validation.one_of("index", index, range(len(self.coders)))
        return self.map_rows(self._through, x, index + 1)

    def get_filters(self, *, decoder: bool = False) -> np.ndarray:
        """Return the first stage's filters, or its decoder's, one per unit of it."""
        return self.coders[0].get_filters(decoder=decoder)

    def encoder_steps(self) -> list[Any]:
        self.require()
        steps = []
        for index, coder in enumerate(self.coders):
            own: list[Any] = coder.encoder_steps()
            if index and self.can_shrink(index - 1):
                masked, fill = self._encoders[index - 1].get_weights()[:2]
                own[1] = own[1].after(own[0]).holding(masked > 0, fill).reading(own[0])
            if self.patch_size[index]:
                pool = self.pool_size[index]
                own = [*_steps.slid(own, self._sides), _steps.Pool(pool, pool)]
            steps += own
        return steps

    def can_shrink(self, index: int) -> bool:
        """Tell whether stage `index` can lose units, and the next one those inputs."""
        coder, *above = self.coders[index : index + 2]
        return coder.can("select_units") and all(c.can("select_inputs") for c in above)

    def select_units(
        self, units: Any, mean_codes: Any = None, codes: Any = None
    ) -> Self:
        """Return a new stack with only some units of each stage.

        Args:
            units: For each stage, their indices. They are ignored, and all units
                kept, where `can_shrink` is false.
            mean_codes: For each stage, all its units' mean codes. What the other
                units add on average is folded into the biases.
            codes: For each stage, its codes on some rows, to refit its decoder on.
        """
        coders = []
        for index, coder in enumerate(self.coders):
            if index and self.can_shrink(index - 1):
                coder = coder.select_inputs(units[index - 1], mean_codes[index - 1])
            if self.can_shrink(index):
                means, sample = mean_codes[index], codes and codes[index]
                if self.patch_size[index]:
                    means, sample = to_numpy(self._decoders[index].unpool(means)), None
                coder = coder.select_units(units[index], means, sample)
            if coder is self.coders[index]:
                coder = coder.clone()
                coder.build_from_config(self.coders[index].get_build_config())
                coder.set_weights(self.coders[index].get_weights())
            coders.append(coder)

        small = self.clone(coders=coders)
        small.build_from_config(self.get_build_config())
        for index in filter(self.can_shrink, range(len(coders))):
            pairs = zip(
                small._unit_state_of(index), self._unit_state_of(index), strict=True
            )
            for new, old in pairs:
                new.assign(to_numpy(old)[units[index]])
        # The scaling of the input and the output comes last among the weights.
        for new, old in zip(small.weights[-8:], self.weights[-8:], strict=True):
            new.assign(to_numpy(old))
        return small

    def _unit_state_of(self, index: int) -> list[keras.Variable]:
        """Return the stack's own variables with one entry per unit of a stage."""
        encoder, decoder = self._encoders[index], self._decoders[index]
        unpooling = [decoder.slope, decoder.intercept] if self.patch_size[index] else []
        return [encoder.masked, encoder.fill, *unpooling]

    def transfer_rate(self) -> float:
        return min(super().transfer_rate(), *(c.transfer_rate() for c in self.coders))

    def search_space(self) -> dict[str, Any]:
        # The stack multiplies the upper stages' rates by `upper_sparsity`.
        upper = {"sparsity_rate": (0.03, 0.15)}
        return {
            f"stage_{index + 1}.{name}": upper.get(name, values) if index else values
            for index, coder in enumerate(self.coders)
            for name, values in coder.search_space().items()
        }

    def clone(self, **overrides: Any) -> Self:
        if "coders" not in overrides:
            overrides["coders"] = [coder.clone() for coder in self.coders]
        return super().clone(**overrides)

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        return config and {
            **config,
            "stages": [c.get_compile_config() for c in self.coders],
        }

    def compile_from_config(self, config: dict[str, Any]) -> None:
        own = dict(config)
        for coder, stage in zip(self.coders, own.pop("stages"), strict=True):
            coder.compile_from_config(stage)
        super().compile_from_config(own)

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
            "rank": self._sides,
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
