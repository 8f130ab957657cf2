"""A convolutional auto-associator, kept sparse by the winners rule."""

import math
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import layers, ops

from keras_sparse import _backend, _data, _steps, _validation, rules
from keras_sparse._backend import Batch, Shape, Tensor, to_numpy
from keras_sparse._training import Coder
from keras_sparse.layers import _windows
from keras_sparse.layers._map_readout import MapReadout
from keras_sparse.layers._scaling import scaling_for
from keras_sparse.layers._whitened_filters import WhitenedFilters

# The share of each batch in the running means of the codes and the weakest winners.
RUNNING_RATE = 0.1
# Dense codes add up to much more than winners do, so their decoder steps less far.
READOUT_RATE = 0.25


@keras.saving.register_keras_serializable("keras_sparse")
class ConvAutoAssociator(Coder):
    """Learns to paint whole images from a few peaks of its feature maps.

    Each stage is a convolution, max pooling and a ReLU. In training `rules.Winners`
    keeps a few values of the last stage's maps, and a linear decoder reconstructs the
    image from those. `encode` maps images `(rows, height, width, channels)`, of any
    size, to pooled maps `(rows, h, w, units)` with the rule off. A unit is active
    where it is strong enough to have won. A second linear decoder learns to read the
    pooled maps: it gives `decode`, `predict` and the logs. See `Coder` for the rest.

    Args:
        filters: The number of filters of each stage. The last is `units`.
        rate: The share of the images in which each unit wins: lower is sparser.
        kernel_size: The side of every filter, an odd number, or one for each axis.
        pool_size: The side of the last stage's pooling windows, which overlap by
            half. The other stages pool by 2. One for all axes, or one each.
        rank: The number of sides: 1 for signals, `(rows, steps, channels)`, 2 for
            images and 3 for volumes.
        whiten: Whether the first filters read whitened patches, and the winners paint
            the whitened image. Otherwise photographs give mostly blurs of colour.
        scaling: `"global"` centres each channel and divides all by one scale,
            `"feature"` gives each its own, and None leaves the input as it is.
            `"auto"` is `"feature"` for signals, and otherwise `"global"`.
        learning_rate: The rate of the default optimizer, AdamW.
        weight_decay: Its decay on the kernels, which keeps the filters smooth.
        seed: Makes the initial weights and the order of rows repeatable.

    Example:

    >>> x = ks.datasets.load("mnist_sample").x_train[:64]
    >>> coder = ks.models.ConvAutoAssociator((8, 16), seed=0)
    >>> history = coder.fit(x, verbose=0)
    >>> coder.encode(x).shape
    (64, 4, 4, 16)
    """

    abilities = frozenset({"target", "any_size"})
    remedy = "Lower the learning rate or the weight decay, or raise `rate`."
    prefers_xla = False

    def __init__(
        self,
        filters: Sequence[int] = (32, 128),
        *,
        rate: float = 0.25,
        kernel_size: int | Sequence[int] = 5,
        pool_size: int | Sequence[int] = 4,
        rank: int = 2,
        whiten: bool = True,
        scaling: str | None = "auto",
        learning_rate: float = 2e-3,
        weight_decay: float = 0.7,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        counts = [
            _validation.integer("filters", n) for n in keras.tree.flatten(filters)
        ]
        if not counts:
            raise _validation.refuse("filters", "one or more integers", filters)
        super().__init__(
            counts[-1],
            scaling=scaling_for(scaling, rank),
            learning_rate=learning_rate,
            seed=seed,
            **kwargs,
        )
        self.filters, self.rule = tuple(counts), rules.Winners(rate)
        self.rank: int = _validation.one_of("rank", rank, _steps.CONVOLUTIONS)
        self.kernel_size = _validation.sizes("kernel_size", kernel_size, rank)
        if not all(side % 2 for side in self.kernel_size):
            raise _validation.refuse("kernel_size", "odd", kernel_size)
        self.pool_size = _validation.sizes("pool_size", pool_size, rank)
        if any(side % 2 and side > 1 for side in self.pool_size):
            raise _validation.refuse("pool_size", "even, or 1", pool_size)
        self.whiten = bool(whiten)
        self.weight_decay = _validation.number("weight_decay", weight_decay, "[0, inf)")

    def make_layers(self) -> tuple[list, list]:
        options = {"dtype": self.dtype_policy, **_steps.LAST}
        size, side = np.array(self.row_shape[:-1]), np.array(self.kernel_size)
        margin, last, chain = 0 * side, len(self.filters) - 1, []
        for index, count in enumerate(self.filters):
            # Padding is for the image's own edge, and for maps that would get small.
            padded = index == 0 or (size - side + 1).min() >> (last - index) < 6
            margin += 2**index * (side // 2) * padded
            size = size if padded else size - side + 1
            start = keras.initializers.LecunNormal(self.base_seed + index)
            own = {"kernel_initializer": start, "name": f"conv_{index + 1}"}
            if self.whiten and not index:
                own["dtype"] = self.dtype_policy
                self._top = WhitenedFilters(count, self.kernel_size, **own)
            else:
                own |= {"padding": "same" if padded else "valid", **options}
                self._top = _steps.CONVOLUTIONS[self.rank](
                    count, self.kernel_size, **own
                )
            window = stride = np.full(self.rank, 2)
            if index < last:
                size //= 2
            else:
                window = np.minimum(self.pool_size, size.min() // 2 * 2)
                stride = np.maximum(1, window // 2)
            pool = _steps.MAX_POOLS[self.rank](
                window.tolist(), stride.tolist(), **options
            )
            # Pooling first gives the same function, on fewer values.
            chain += [self._top, pool, layers.ReLU(dtype=self.dtype_policy)]
        self._after_top = chain[-2:]

        # One decoder is for the winners in maps of `size`, and one for the codes.
        step = 2**last
        seen = (2 * step - 1) * (side - 1) + step
        start = keras.initializers.RandomNormal(0, 1e-3, self.base_seed + 50)
        self._painter = MapReadout(self.row_shape, seen, step, margin, start)
        self._painter.build((None, *size.tolist(), self.units))
        self._tiling = _windows.Tiling(size.tolist())
        fixed = {"trainable": False, "autocast": False, "name": "weakest"}
        self._weakest = self.add_weight((self.units,), "zeros", "float32", **fixed)
        seen += (window - 1) * step
        self._readout = MapReadout(
            self.row_shape, seen, step * stride, margin, name="readout"
        )
        # The least sides that leave one place in the codes.
        self._smallest = self.row_shape[:-1] - (size - window) * step
        return chain, [self._readout]

    def shape_for(self, shape: Shape, any_size: bool = False) -> Shape:
        if not self.built:
            return _data.map_shape(shape, self.rank, 2 ** len(self.filters))
        *sides, channels = (*shape, 1) if len(shape) == self.rank else shape
        is_map = len(sides) == self.rank and channels == self.row_shape[-1]
        if any_size and is_map and np.all(sides >= self._smallest):
            return _data.map_shape(shape, self.rank)
        return super().shape_for(shape)

    def set_scaling(self, rows: _data.Rows) -> None:
        super().set_scaling(rows)
        # Codes at their mean stand for the mean image, which shared atoms cannot paint.
        sample = self.sample(rows, max(16, 2**22 // math.prod(self.row_shape)))
        self._output.origin.assign(sample.mean(axis=0, dtype="float64"))

    def _first(self) -> Any:
        return self.encoder.get_layer("conv_1")

    def start_from(self, rows: _data.Rows) -> None:
        sample = self.sample(rows, 64)
        if self.whiten:
            count = min(256, max(8, 2**17 // math.prod(self._first().window)))
            window = np.minimum(self.kernel_size, self.row_shape[:-1])
            edges = [(0, 0), *((0, n) for n in self.kernel_size - window), (0, 0)]
            maps = np.pad(to_numpy(self._scaler(sample)), edges)
            patches = _windows.random_windows(maps, self.kernel_size, count, 0)
            self._first().adapt(to_numpy(patches).reshape(len(patches), -1))
        codes = ops.cast(self.encoder(sample), "float32")
        self._readout.rest.assign(ops.mean(codes, axis=0))

    def _values_at(self, below: Tensor, position: tuple) -> Tensor:
        """Compute the last convolution at the winners alone, `(units, winners)`.

        The backward pass then touches a few hundredths of what a dense one would.
        """
        if self._top.padding == "same":
            edges = [(side // 2, side // 2) for side in self.kernel_size]
            below = ops.pad(below, [(0, 0), *edges, (0, 0)])
        corners = _windows.flat(position[0], position[1], below.shape[1:-1])
        windows = _windows.windows_at(
            ops.cast(below, "float32"), corners, self.kernel_size
        )
        kernel, bias = (
            ops.cast(weight, "float32") for weight in (self._top.kernel, self._top.bias)
        )
        filters = ops.transpose(ops.reshape(kernel, (-1, self.units)))
        windows = ops.reshape(windows, (self.units, -1, filters.shape[1]))
        return ops.relu(ops.matmul(windows, filters[..., None])[..., 0] + bias[:, None])

    def _objective(self, batch: Batch) -> tuple[Tensor, Any]:
        below, (pool, relu) = self._scaler(batch.x), self._after_top
        for layer in self._chain()[1:-3]:
            below = _backend.apply_in_training(layer, below)
        maps = ops.stop_gradient(_backend.apply_in_training(self._top, below))
        tiles, places, won, weakest = self.rule.locate(self._tiling.split(maps))
        position = self._tiling.position(tiles, places)
        values = self._values_at(below, position) * ops.cast(won, "float32")
        painted = self._painter.paint(values, position, ops.shape(below)[0])
        target = self._scaler(batch.target)
        target = self._first().whiten(target) if self.whiten else target
        misses = ops.square(painted - target)
        errors = ops.sum(misses, axis=tuple(range(1, self.rank + 2)))
        # The codes' own decoder only reads them: the encoder learns from the winners.
        codes = ops.cast(relu(pool(maps)), "float32")
        loss = self.track(batch, self.decoder(codes), codes)
        loss += ops.mean(errors * batch.weights)
        return loss, (ops.relu(weakest), ops.mean(codes, axis=0))

    def train_batch(self, batch: Batch) -> None:
        weakest, mean = self.descend(
            lambda: self._objective(batch),
            batch,
            lambda v, _: READOUT_RATE if v is self._readout.kernel else 1.0,
        )
        (mean,) = _backend.batch_mean([mean], batch.weights)
        for running, value in [(self._weakest, weakest), (self._readout.rest, mean)]:
            running.assign_add(RUNNING_RATE * (value - running))

    def sides_for(self, codes: Shape) -> Shape:
        """Return the sides of the images that give codes of this shape."""
        more = np.subtract(codes[:-1], self._readout.rest.shape[:-1])
        return tuple((self.row_shape[:-1] + more * self._readout.stride).tolist())

    def paint(self, codes: Tensor, sides: Shape) -> Tensor:
        """Decode to images of other `sides` than those in training."""
        # The mean image and the mean maps have one size, so their own means stand in.
        places = tuple(range(self.rank))
        rest, origin, unit = (
            ops.mean(v, places) for v in (self._readout.rest, *self._output.weights)
        )
        return (
            self._readout.spread(ops.cast(codes, "float32") - rest, sides) * unit
            + origin
        )

    def learned(self) -> list[keras.Variable]:
        # The order of the optimizer's state in a file: filters, atoms, then readout.
        parts = (self.encoder, self._painter, self._readout)
        return [variable for part in parts for variable in part.trainable_variables]

    def default_optimizer(self, rate: float) -> keras.optimizers.Optimizer:
        return keras.optimizers.AdamW(rate, self.weight_decay)

    def growth(self) -> float:
        widths = (n / 2 ** (self.rank * index) for index, n in enumerate(self.filters))
        # Convolutions are fastest on blocks several times the usual size.
        return max(widths) / self.row_shape[-1] / 4

    def firing_level(self) -> Any:
        return self._weakest

    def rest(self) -> np.ndarray:
        return to_numpy(self._readout.rest)

    def get_filters(self, *, decoder: bool = False) -> np.ndarray:
        """Return the first stage's filters, `(filters[0], *kernel_size, channels)`.

        With `decoder=True`, return the atom that each of the `units` paints.
        """
        self.require()
        return to_numpy(self._painter.kernel) if decoder else super().get_filters()

    def search_space(self) -> dict[str, Any]:
        rates = {"learning_rate": (7e-4, 4e-3), "rate": (0.1, 0.5)}
        return rates | {"weight_decay": (0.2, 2.0)}

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "filters": list(self.filters),
            "rate": self.rule.rate,
            "kernel_size": self.kernel_size,
            "pool_size": self.pool_size,
            "rank": self.rank,
            "whiten": self.whiten,
            "weight_decay": self.weight_decay,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        # The format of 0.1.0 has no whitening.
        return cls(**{"whiten": False, **config})
