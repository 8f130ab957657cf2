"""Dictionaries of whitened patches, after Coates, Lee and Ng (2011)."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _algebra, _backend, _data, _steps, _validation
from keras_sparse._backend import Batch, Shape, Tensor, to_numpy
from keras_sparse._training import Coder, Phase
from keras_sparse.layers._map_readout import MapReadout
from keras_sparse.layers._patch_codes import Enlarge, PatchBank, PatchCodes
from keras_sparse.layers._patch_design import PLACES, layout, whitening
from keras_sparse.layers._scaling import InputScaling, scaling_for

# The solves take this many patches, within so many values, from at most so many rows.
PATCHES, PATCH_VALUES, SAMPLE_ROWS = 40_000, 2**24, 2000
PATCHES_IN_A_STEP, ROUNDS = 8, 4
# The side of what `decode` paints for each cell, and the ridge on its weights.
TILE, RIDGE = 3, 0.1


@keras.saving.register_keras_serializable("keras_sparse")
class PatchCoder(Coder):
    """Codes each patch of an image or a signal by the atoms that it resembles.

    Patches are whitened and brought to about unit length, and spherical k-means finds
    the atoms. A patch's code is the amount by which each cosine exceeds a threshold.
    `encode` maps images `(rows, height, width, channels)`, of any size, to the mean
    codes in a grid of overlapping cells, `(rows, *cells, units)`. `fit(x)` is a
    complete fit. The logs describe the patches' codes, before pooling, and `decode`
    gives only the blurred picture that pooling has left. See `Coder` for the rest.

    With `rank=1` the rows are signals, `(rows, steps, channels)`. `fit`, `evaluate` and
    `encode` then also take a list of `(steps, channels)` arrays of unequal lengths.

    Args:
        units: The number of atoms.
        patch_size: The side of a patch in pixels, or one for each axis. By default the
            atoms are shared among three sizes, or six for signals, which follow the
            size of the rows.
        rate: The share of the atoms that are active in a patch.
        cells: The number of cells along a side, or one for each axis.
        rank: The number of sides: 1 for signals, 2 for images and 3 for volumes.
        scaling: `"global"` centres each channel and divides all by one scale,
            `"feature"` gives each its own, and None leaves the input as it is.
            `"auto"` is `"feature"` for signals, and otherwise `"global"`.
        learning_rate: The rate of the default optimizer. Each epoch refines the atoms
            on a few patches of every row.
        seed: Makes the atoms and the order of rows repeatable.

    Example:

    >>> x = ks.datasets.load("mnist_sample").x_train[:64]
    >>> coder = ks.models.PatchCoder(32, seed=0)
    >>> history = coder.fit(x, verbose=0)
    >>> coder.encode(x).shape
    (64, 5, 5, 32)
    """

    abilities = frozenset({"any_size", "one_pass"})
    remedy = "Raise `units` or `rate`."
    prefers_xla = False

    def __init__(
        self,
        units: int = 1024,
        *,
        patch_size: int | Sequence[int] | None = None,
        rate: float = 0.12,
        cells: int | Sequence[int] = 5,
        rank: int = 2,
        scaling: str | None = "auto",
        learning_rate: float = 1e-3,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            units,
            scaling=scaling_for(scaling, rank),
            learning_rate=learning_rate,
            seed=seed,
            **kwargs,
        )
        self.rank: int = _validation.one_of("rank", rank, _steps.CONVOLUTIONS)
        self.patch_size = (
            None
            if patch_size is None
            else _validation.sizes("patch_size", patch_size, rank)
        )
        self.rate = _validation.number("rate", rate, "(0, 1)")
        self.cells = _validation.sizes("cells", cells, rank)
        if rank == 1:
            self.abilities |= {"unequal_lengths"}

    def build(self, input_shape: Shape) -> None:
        self.row_shape = *sides, channels = self.shape_for(tuple(input_shape[1:]))
        self._scaler = InputScaling(self.scaling, channels, name="scaling")
        self._scaler.build((None, channels))
        banks = []
        for index, (units, *sizes) in enumerate(
            layout(self.units, self.patch_size, np.array(sides))
        ):
            size, shrink, strides = np.array(sizes).tolist()
            seed = self.base_seed + index
            banks.append(PatchBank(units, size, shrink, strides, self.cells, seed=seed))
        self._codes = PatchCodes(banks, name="patches")
        self._codes.build((None, *self.row_shape))
        small = (*(TILE * count for count in self.cells), channels)
        self._readout = MapReadout(
            small, TILE, TILE, 0, trainable=False, name="readout"
        )
        self._output = Enlarge(tuple(sides), name="output")
        width = sum(bank.width for bank in banks)
        self.assemble([self._scaler, self._codes], [self._readout, self._output], width)

    def shape_for(self, shape: Shape, any_size: bool = False) -> Shape:
        # Signals are padded, so none is too short.
        if not self.built:
            least = 1 if self.rank == 1 else self.patch_size or 2
            return _data.map_shape(shape, self.rank, least)
        *sides, channels = (*shape, 1) if len(shape) == self.rank else shape
        if any_size and len(sides) == self.rank and channels == self.row_shape[-1]:
            if self.rank == 1:
                return (*sides, channels)
            return _data.map_shape(shape, self.rank, self._reach())
        return super().shape_for(shape)

    def _reach(self) -> np.ndarray:
        """Return the sides of the largest patch, in pixels."""
        return np.max(
            [np.multiply(b.size, b.shrink) for b in self._codes.banks], axis=0
        )

    def set_scaling(self, rows: _data.Rows) -> None:
        self._scaler.adapt(rows, None)
        self._output.set_weights(self._scaler.get_weights()[:2])

    def _on_sample(
        self, rows: _data.Rows, count: int, function: Any, *settings: Any
    ) -> np.ndarray:
        """Return what a function of scaled rows makes of `count` random ones."""
        run = self.functions.of_rows(self._scaled, self.row_shape, function, *settings)
        blocks = (
            _data.finite(b).reshape(-1, *self.row_shape)
            for b in rows.sample_blocks(count)
        )
        most = int(np.clip(2**19 // math.prod(self.row_shape[:-1]), 1, 32))
        return np.concatenate(
            [run(b[i : i + most]) for b in blocks for i in range(0, len(b), most)]
        )

    def _scaled(self, x: Tensor, function: Any, *settings: Any) -> Tensor:
        return function(self._scaler(self.tamed(x)), *settings)

    def _patches(self, bank: PatchBank, rows: _data.Rows) -> np.ndarray:
        """Return a sample of flat patches, in random order."""
        count = min(
            PATCHES, PATCH_VALUES // (math.prod(bank.size) * self.row_shape[-1])
        )
        most = min(SAMPLE_ROWS, max(1, count // 8))
        each = -(-count // sum(map(len, rows.sample_blocks(most))))
        each = min(each, self.row_shape[0] if self.rank == 1 else PLACES)
        patches = self._on_sample(rows, most, bank.patches, each, self.base_seed)
        return np.random.default_rng(0).permutation(patches)

    def start_from(self, rows: _data.Rows) -> None:
        random = np.random.default_rng(self.base_seed)
        for index, bank in enumerate(self._codes.banks):
            patches = self._patches(bank, rows)
            # Few banks need to see the level: the others see shape alone.
            sees_level = not (index % 2 if self.rank == 1 else index)
            kernel, bias = whitening(patches, bank, sees_level, random)
            bank.whiten.set_weights([kernel.reshape(bank.whiten.kernel.shape), bias])
            points = _points(bank, patches)
            # Faint patches, such as a blank background, would all start as one atom.
            chances = np.vecdot(points, points).astype("float64") ** 2 + 1e-12
            is_short = bank.units > len(points)
            starts = points[
                random.choice(
                    len(points), bank.units, is_short, chances / chances.sum()
                )
            ]
            _set_atoms(bank, starts + 0.01 * random.normal(size=starts.shape))
        self._settle(rows)

    def follow(self, rows: _data.Rows) -> None:
        # New axes leave the old atoms without a meaning.
        super().follow(rows)
        self.start_from(rows)

    def plan(self, rows: _data.Rows, epochs: int) -> list[Phase]:
        adapt, steps = super().plan(rows, epochs)
        is_still = not (
            self.learning_rate or (self.compiled and self.optimizer.is_scheduled())
        )
        if is_still or not (epochs and self.learned()):
            return [adapt, steps]
        steps.after_epoch = (lambda: self._settle(rows),)
        return [adapt, Phase(self, rows, solve=self._cluster, restarts=True), steps]

    def _cluster(self, rows: _data.Rows) -> None:
        for bank in self._codes.banks:
            points = _points(bank, self._patches(bank, rows))
            atoms = to_numpy(bank.directions()).T
            _set_atoms(bank, _algebra.spherical_k_means(points, atoms, ROUNDS))

    def _settle(self, rows: _data.Rows) -> None:
        """Set what follows from the atoms: the thresholds, and then the decoder."""
        for bank in self._codes.banks:
            points = _points(bank, self._patches(bank, rows)[:2048])
            cosines = points @ to_numpy(bank.directions())
            bank.atoms.bias.assign(
                np.full(bank.units, -np.quantile(cosines, 1 - self.rate))
            )
        small = _steps.Cells(self._readout.image_shape[:-1])
        codes, pictures = (self._on_sample(rows, 256, f) for f in (self._codes, small))
        self._readout.solve(codes, pictures, RIDGE)

    def _measure(self, batch: Batch, training: bool) -> tuple[Tensor, tuple]:
        """Return the k-means error of random patches, having logged it."""
        x, parts = self._scaler(batch.x), []
        for bank in self._codes.banks:
            seed = bank.seed_generator if training else 0
            points = bank.points(bank.patches(x, PATCHES_IN_A_STEP, seed))
            atoms = bank.directions()
            cosines = ops.matmul(points, atoms / ops.norm(atoms, axis=0))
            errors = ops.sum(points * points, axis=-1) - ops.max(cosines, axis=-1) ** 2
            parts.append((points, errors[:, None], cosines + bank.atoms.bias))
        points, errors, codes = (
            ops.concatenate(v, -1) for v in zip(*parts, strict=True)
        )
        errors, weights = (
            ops.sum(errors, -1),
            ops.repeat(batch.weights, PATCHES_IN_A_STEP),
        )
        loss = ops.mean(errors * weights)
        self.log(Batch(points, points, weights), loss, errors, codes)
        return loss, ()

    def targets(self, x: Tensor) -> Tensor:
        # What is logged are whitened patches already.
        return x

    def train_batch(self, batch: Batch) -> None:
        self.descend(lambda: self._measure(batch, True), batch)

    def test_batch(self, batch: Batch) -> None:
        self._measure(batch, False)

    def sides_for(self, codes: Shape) -> Shape:
        """Return the sides in training, since all sizes give codes of one shape."""
        return self.row_shape[:-1]

    def paint(self, codes: Tensor, sides: Shape) -> Tensor:
        """Decode to images of other `sides` than those in training."""
        return _steps.Cells(sides)(
            self._readout(codes) * self._output.unit + self._output.origin
        )

    def learned(self) -> list[keras.Variable]:
        return [b.atoms.kernel for b in self._codes.banks if b.atoms.kernel.trainable]

    def growth(self) -> float:
        # Convolutions are fastest on blocks of some sixteen rows.
        places = math.prod(self.row_shape[:-1])
        places = places if self.rank == 1 else min(PLACES, places)
        return self.units * places / math.prod(self.row_shape) / 16

    def get_filters(self, *, decoder: bool = False) -> np.ndarray:
        """Return the filters, or the patches that the atoms stand for, in pixels.

        They are `(units, *sides, channels)`, with zeros around the smaller ones. Those
        of signals stay at their bank's resolution, since some span a whole row.
        """
        self.require()
        banks, found = self._codes.banks, []
        window = [max(b.size[0] for b in banks)] if self.rank == 1 else self._reach()
        for bank in banks:
            whiten, *rest = _steps.describe([bank.whiten, bank.atoms])
            if decoder:
                back = np.linalg.pinv(whiten.kernel.reshape(-1, bank.width + 1), 1e-5).T
                whiten = whiten._replace(kernel=back.reshape(whiten.kernel.shape))
            shrunk = [_steps.Pool(bank.shrink, bank.shrink, True)] * (self.rank > 1)
            found.append(_steps.folded([*shrunk, whiten, *rest], window).kernel)
        return np.moveaxis(np.concatenate(found, axis=-1), -1, 0)

    def transfer_rate(self) -> float:
        # Whitening magnifies the smallest change in its own kernel.
        return 0.01

    def search_space(self) -> dict[str, Any]:
        return {"rate": (0.04, 0.3)}

    def get_config(self) -> dict[str, Any]:
        names = ("units", "patch_size", "rate", "cells", "rank")
        return super().get_config() | {name: getattr(self, name) for name in names}


def _points(bank: PatchBank, patches: np.ndarray) -> np.ndarray:
    return _backend.briefly(bank.points, bank, patches.shape[1:])(patches)


def _set_atoms(bank: PatchBank, atoms: np.ndarray) -> None:
    kernel = np.pad(_algebra.unit(atoms).T, [(0, 1), (0, 0)])
    bank.atoms.kernel.assign(kernel.reshape(bank.atoms.kernel.shape))
