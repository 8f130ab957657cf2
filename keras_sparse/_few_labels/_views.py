"""Changes to an image that may leave its class as it is."""

from collections.abc import Iterable

import numpy as np
from keras import ops

from keras_sparse import _steps
from keras_sparse._backend import Shape, Tensor, to_numpy, whole_on_jax

# The largest shift as a share of the side, change of log scale, and turn in radians.
SHIFT, ZOOM, TURN = 0.1, 0.2, 0.15
# The largest change of contrast. Saturation and brightness change in proportion.
JITTER = 0.4
# These have no random part.
EXACT = ("mirror", "transpose")


@whole_on_jax
def _transformed(x: np.ndarray, transforms: np.ndarray) -> Tensor:
    return ops.image.affine_transform(x, transforms, fill_mode="reflect", **_steps.LAST)


def _crop(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    sides, draws = np.array(x.shape[2:0:-1]), random.uniform(-1, 1, (3, len(x), 2))
    zooms = np.exp(ZOOM * (draws[0, :, :1] + draws[1] / 2))
    cos, sin = np.cos(TURN * draws[0, :, 1]), np.sin(TURN * draws[0, :, 1])
    linear = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2) * zooms[:, None]
    centre = (sides - 1) / 2
    shifts = centre + SHIFT * sides * draws[2] - linear @ centre
    matrices = np.concatenate([linear, shifts[..., None]], axis=2).reshape(-1, 6)
    transforms = np.pad(matrices, [(0, 0), (0, 2)]).astype("float32")
    return to_numpy(_transformed(x, transforms))


def _colour(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    draws = random.uniform(-JITTER, JITTER, (3, len(x), 1, 1, 1)).astype("float32")
    saturation, contrast, brightness = draws
    flat, channels = x.reshape(len(x), -1), x.shape[-1]
    mean, spread = (f(flat, axis=1).reshape(-1, 1, 1, 1) for f in (np.mean, np.std))
    if channels == 3:
        x = x + 2 * saturation * (x - x @ np.full((3, 1), 1 / 3, "float32"))
    return x + contrast * (x - mean) + 2 * brightness * spread


VIEWS = {
    "crop": _crop,
    "colour": _colour,
    "mirror": lambda x, random: x[:, :, ::-1],
    "transpose": lambda x, random: x.transpose(0, 2, 1, 3),
}


def names_for(shape: Shape | None) -> list[str]:
    """Return the views that rows have, given their shape as images."""
    return [n for n in VIEWS if shape and (n != "transpose" or shape[0] == shape[1])]


def view(
    x: np.ndarray,
    shape: Shape | None,
    names: Iterable[str],
    random: np.random.Generator,
) -> np.ndarray:
    """Return the rows, changed by each view in turn."""
    images = x
    for name in names:
        images = VIEWS[name](images.reshape(-1, *shape or ()), random)
    return np.ascontiguousarray(images).reshape(x.shape)
