"""A convolutional auto-associator, kept sparse by the winners rule."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_sparse import _backend, _data, _validation, rules
from keras_sparse._backend import Shape, Tensor, to_numpy
from keras_sparse.layers._map_readout import MapReadout
from keras_sparse.layers._scaling import InputScaling, OutputScaling
from keras_sparse.layers._windows import Tiling, windows_at
from keras_sparse.models._coder import Coder
from keras_sparse.models._encoder_weights import EncoderWeights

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
        kernel_size: The side of every filter, an odd number.
        pool_size: The side of the last stage's pooling windows, which overlap by
            half. The other stages pool 2x2.
        scaling: `"global"` centres each channel and divides all by one scale,
            `"feature"` gives each its own, and None leaves the input as it is.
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

    _remedy = "Lower the learning rate or the weight decay, or raise `rate`."
    _prefers_xla = False

    def __init__(
        self,
        filters: Sequence[int] = (32, 128),
        *,
        rate: float = 0.25,
        kernel_size: int = 5,
        pool_size: int = 4,
        scaling: str | None = "global",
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
        kwargs |= {"learning_rate": learning_rate, "seed": seed}
        super().__init__(counts[-1], 0.0, scaling, **kwargs)
        self.filters, self.rule = tuple(counts), rules.Winners(rate)
        self.kernel_size = _validation.integer("kernel_size", kernel_size)
        if not self.kernel_size % 2:
            raise _validation.refuse("kernel_size", "odd", kernel_size)
        self.pool_size = _validation.integer("pool_size", pool_size)
        if self.pool_size % 2 and self.pool_size > 1:
            raise _validation.refuse("pool_size", "even, or 1", pool_size)
        self.weight_decay = _validation.number("weight_decay", weight_decay, "[0, inf)")

    def _default_optimizer(self) -> keras.optimizers.Optimizer:
        return keras.optimizers.AdamW(self.learning_rate, self.weight_decay)

    def build(self, input_shape: Shape) -> None:
        stages, side = len(self.filters), self.kernel_size
        self.row_shape = _data.image_shape(input_shape[1:], smallest=2**stages)
        channels = self.row_shape[-1]
        self._scaler = InputScaling(self.scaling, channels, name="scaling")
        self._scaler.build((None, channels))
        options = {"dtype": self.dtype_policy, "data_format": "channels_last"}

        size, margin = np.array(self.row_shape[:2]), 0
        self._stages = []
        for index, count in enumerate(self.filters):
            # Padding is for the image's own edge, and for maps that would get small.
            padded = index == 0 or (size.min() - side + 1) >> (stages - 1 - index) < 6
            margin += 2**index * (side // 2) * padded
            size = size if padded else size - side + 1
            convolution = layers.Conv2D(
                count,
                side,
                padding="same" if padded else "valid",
                kernel_initializer=keras.initializers.LecunNormal(
                    self._base_seed + index
                ),
                name=f"conv_{index + 1}",
                **options,
            )
            window = stride = 2
            if index < stages - 1:
                size //= 2
            else:
                window = min(self.pool_size, int(size.min()) // 2 * 2)
                stride = max(1, window // 2)
            pooling = layers.MaxPooling2D(window, stride, **options)
            # Pooling first gives the same function, on fewer values.
            relu = layers.ReLU(dtype=self.dtype_policy)
            self._stages.append((convolution, pooling, relu))

        inputs = keras.Input((None, None, channels), dtype="float32")
        self.encoder = keras.Model(
            inputs, self._through(inputs, stages), name=f"{self.name}_encoder"
        )
        self._build_decoders(size.tolist(), int(margin), window, stride)
        self._unexplained.build(math.prod(self.row_shape))

    def _build_decoders(
        self, size: list, margin: int, window: int, stride: int
    ) -> None:
        """Build one for the winners in maps of `size`, and one for the pooled codes."""
        step = 2 ** (len(self.filters) - 1)
        seen = (2 * step - 1) * (self.kernel_size - 1) + step
        start = keras.initializers.RandomNormal(0, 1e-3, self._base_seed + 50)
        self._painter = MapReadout(self.row_shape, seen, step, margin, start)
        self._painter.build((None, *size, self.units))
        self._tiling = Tiling(*size)
        self._weakest = self.add_weight(
            (self.units,),
            "zeros",
            "float32",
            trainable=False,
            autocast=False,
            name="weakest",
        )

        seen += (window - 1) * step
        self._readout = MapReadout(
            self.row_shape, seen, step * stride, margin, name="readout"
        )
        self._output = OutputScaling(self.row_shape, "linear", name="output")
        pooled = [(side - window) // stride + 1 for side in size]
        codes = keras.Input((*pooled, self.units), dtype="float32")
        output = self._output(self._readout(codes))
        self.decoder = keras.Model(codes, output, name=f"{self.name}_decoder")
        # The least height and width that leave one place in the codes.
        self._smallest = min(self.row_shape[:2]) - (min(size) - window) * step

    def _set_scaling(self, rows: _data.Rows) -> None:
        super()._set_scaling(rows)
        # Codes at their mean stand for the mean image, which shared atoms cannot paint.
        sample = rows.sample(max(16, 2**22 // math.prod(self.row_shape)))
        mean = sample.mean(axis=0, dtype="float64")
        self._output.origin.assign(mean.reshape(self.row_shape))

    def _start_from(self, rows: _data.Rows) -> None:
        sample = rows.sample(64)[:64].reshape(-1, *self.row_shape)
        self._readout.rest.assign(
            ops.mean(ops.cast(self.encoder(sample), "float32"), 0)
        )

    def _through(self, x: Tensor, stages: int) -> Tensor:
        x = self._scaler(x)
        for stage in self._stages[:stages]:
            for layer in stage:
                x = layer(x)
        return x

    def _growth(self) -> float:
        widest = max(count / 4**index for index, count in enumerate(self.filters))
        # Convolutions are fastest on blocks several times the usual size.
        return widest / self.row_shape[-1] / 4

    def _encoded_shape(self, shape: Shape) -> Shape:
        image = (*shape, 1) if len(shape) == 2 else shape
        if image[2:] == self.row_shape[2:] and min(image[:2]) >= self._smallest:
            return _data.image_shape(shape, self._smallest)
        return self._fed_shape(shape)

    def _level(self) -> Any:
        return self._weakest

    def _values_at(self, below: Tensor, position: tuple) -> Tensor:
        """Compute the last convolution at the winners alone, `(units, winners)`.

        The backward pass then touches a few hundredths of what a dense one would.
        """
        convolution, side = self._stages[-1][0], self.kernel_size
        if convolution.padding == "same":
            edge = (side // 2, side // 2)
            below = ops.pad(below, [(0, 0), edge, edge, (0, 0)])
        image, down, across = position
        corners = (image * below.shape[1] + down) * below.shape[2] + across
        windows = windows_at(ops.cast(below, "float32"), corners, side)
        filters = ops.transpose(ops.reshape(convolution.kernel, (-1, self.units)))
        windows = ops.reshape(windows, (self.units, -1, filters.shape[1]))
        products = ops.matmul(windows, filters[..., None])[..., 0]
        return ops.relu(products + convolution.bias[:, None])

    def _objective(self, x: Tensor, weights: Tensor) -> tuple[Tensor, Any]:
        convolution, pooling, relu = self._stages[-1]
        below = self._through(x, -1)
        maps = ops.stop_gradient(convolution(below))
        tiles, places, won, weakest = self.rule.locate(self._tiling.split(maps))
        position = self._tiling.position(tiles, places)
        values = self._values_at(below, position) * ops.cast(won, "float32")
        painted = self._painter.paint(values, position, ops.shape(x)[0])
        misses = ops.sum(ops.square(painted - self._scaler(x)), axis=(1, 2, 3))
        # The codes' own decoder only reads them: the encoder learns from the winners.
        codes = ops.cast(relu(pooling(maps)), "float32")
        loss = self._track_output(x, self.decoder(codes), codes, weights)
        return loss + ops.mean(misses * weights), (
            ops.relu(weakest),
            ops.mean(codes, axis=0),
        )

    def _train_batch(self, x: Tensor, weights: Tensor) -> None:
        variables = self._learned()
        rates = [READOUT_RATE if v is self._readout.kernel else 1.0 for v in variables]
        weakest, mean = self._descend(
            lambda: self._objective(x, weights), weights, variables, rates
        )
        (mean,) = _backend.batch_mean([mean], weights)
        for running, value in [(self._weakest, weakest), (self._readout.rest, mean)]:
            running.assign_add(RUNNING_RATE * (value - running))

    def get_filters(self, *, decoder: bool = False) -> np.ndarray:
        """Return the first stage's filters, `(filters[0], side, side, channels)`.

        With `decoder=True`, return the atom that each of the `units` paints.
        """
        self._require_built()
        if decoder:
            return to_numpy(self._painter.kernel)
        return np.moveaxis(to_numpy(self._stages[0][0].kernel), -1, 0)

    def export_stages(self) -> list[EncoderWeights]:
        self._require_built()
        offset, scale = to_numpy(self._scaler.offset), to_numpy(self._scaler.scale)
        exported = []
        for convolution, pooling, _ in self._stages:
            kernel, bias = convolution.get_weights()
            window = kernel.shape[:3]
            exported.append(
                EncoderWeights(
                    np.broadcast_to(offset, window),
                    np.broadcast_to(scale, window),
                    kernel.reshape(-1, len(bias)),
                    bias,
                    "relu",
                    padding=convolution.padding,
                    pooling=(pooling.pool_size[0], pooling.strides[0]),
                )
            )
            offset, scale = np.zeros((), "float32"), np.ones((), "float32")
        exported[-1] = exported[-1]._replace(rest=to_numpy(self._readout.rest))
        return exported

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "filters": list(self.filters),
            "rate": self.rule.rate,
            "kernel_size": self.kernel_size,
            "pool_size": self.pool_size,
            "weight_decay": self.weight_decay,
        }
