"""The elastic distortions of Simard, Steinkraus and Platt (2003)."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sparse import _backend, _validation
from keras_sparse._backend import Tensor
from keras_sparse.layers._seeded import SeededLayer


def blur_matrix(size: int, sigma: float) -> np.ndarray:
    """The matrix that blurs one axis with a Gaussian, reading zeros past its ends."""
    distance = np.subtract.outer(np.arange(size), np.arange(size))
    reach = np.arange(-int(6 * sigma) - 1, int(6 * sigma) + 2)
    total = np.exp(-0.5 * (reach / sigma) ** 2).sum()
    return (np.exp(-0.5 * (distance / sigma) ** 2) / total).astype("float32")


@_backend.fused
def warp(images: Tensor, shifts: Tensor) -> Tensor:
    """Read `images` bilinearly at each pixel plus `shifts`, `(2, batch, h, w)`."""
    _, height, width, channels = images.shape
    rows = ops.clip(
        shifts[0] + ops.arange(height, dtype="float32")[:, None], 0, height - 1
    )
    columns = ops.clip(shifts[1] + ops.arange(width, dtype="float32"), 0, width - 1)
    top = ops.minimum(ops.floor(rows), height - 2)
    left = ops.minimum(ops.floor(columns), width - 2)
    down, across = (rows - top)[..., None], (columns - left)[..., None]

    first_pixel = ops.arange(ops.shape(images)[0], dtype="int32") * (height * width)
    corner = ops.cast(top, "int32") * width + ops.cast(left, "int32")
    corner = corner + first_pixel[:, None, None]
    pixels = ops.reshape(images, (-1, channels))

    def along_row(start: Tensor) -> Tensor:
        near, far = (ops.take(pixels, start + step, axis=0) for step in (0, 1))
        return near + across * (far - near)

    upper, lower = along_row(corner), along_row(corner + width)
    return upper + down * (lower - upper)


@keras.saving.register_keras_serializable("keras_sparse")
class RandomElasticDistortion(SeededLayer):
    """Warps each image by its own smooth random field; the identity at inference.

    The vertical and horizontal shifts are independent: each is uniform noise in
    (-1, 1), blurred by a Gaussian and multiplied by `alpha`. Points that fall
    outside the image take the nearest edge's value. The defaults are Simard's for
    28x28 digits. Like Keras's other `Random*` layers it also works in
    `tf.data.Dataset.map`, and distorts unless `training` is false.

    Args:
        alpha: The factor on the blurred noise, in pixels.
        sigma: The Gaussian's standard deviation, in pixels.
        seed: Makes the distortions repeatable.

    Input and output shape: `(batch, height, width, channels)`, or one such image.

    Example:

    >>> layer = ks.layers.RandomElasticDistortion(34, 4, seed=0)
    >>> tuple(layer(np.ones((2, 28, 28, 1)), training=True).shape)
    (2, 28, 28, 1)
    """

    def __init__(
        self,
        alpha: float = 34.0,
        sigma: float = 4.0,
        *,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        # bfloat16 cannot hold a fraction of a pixel.
        super().__init__(seed=seed, **{**kwargs, "autocast": False})
        self.alpha = _validation.number("alpha", alpha, "[0, inf)")
        self.sigma = _validation.number("sigma", sigma, "(0, inf)")

    def __call__(self, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        call = super().__call__
        return _backend.in_any_pipeline(lambda x: call(x, *args, **kwargs), inputs)

    def build(self, input_shape: _backend.Shape) -> None:
        sides = input_shape[-3:-1]
        if len(input_shape) not in (3, 4) or None in sides or min(sides) < 2:
            rule = "(batch, height, width, channels), with known sides of at least 2"
            raise _validation.refuse("input_shape", rule, input_shape)
        if len(input_shape) == 3 and input_shape[-1] > 4:
            # Far more likely a batch of grey images than one many-channel image.
            rule = "given a channel axis, as in images[..., None]"
            raise _validation.refuse("input_shape", rule, input_shape)

    def call(self, inputs: Tensor, training: bool = True) -> Tensor:
        if not training:
            return ops.cast(inputs, self.compute_dtype)
        height, width, channels = inputs.shape[-3:]
        images = ops.reshape(ops.cast(inputs, "float32"), (-1, height, width, channels))
        noise = _backend.uniform_like(images, self.seed_generator, (2, height, width))
        shifts = ops.einsum(
            "bahw,wv->abvh", 2 * noise - 1, self.alpha * blur_matrix(width, self.sigma)
        )
        shifts = ops.einsum("abvh,hu->abuv", shifts, blur_matrix(height, self.sigma))
        warped = ops.reshape(warp(images, shifts), ops.shape(inputs))
        return ops.cast(warped, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "alpha": self.alpha, "sigma": self.sigma}
