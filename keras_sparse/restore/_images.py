"""Denoising and inpainting, after Elad and Aharon (2006) and Mairal et al. (2008)."""

import functools
import math
from typing import Any

import numpy as np

from keras_sparse import _algebra, _data, _pursuit, _validation
from keras_sparse._backend import Shape
from keras_sparse.models import Coder
from keras_sparse.restore import _guesses, _patches

UNITS, SIDE, COLOUR_SIDE, MOST_CHANNELS = 256, 8, 6, 16
# In deviations of the noise: the penalty that atoms are learned with.
NOISY_L1 = 2.5
# The share of the patches of pure noise that get no atom.
QUIET_SHARE = 0.9
# In deviations of the patches: the penalty for learning, and the error for filling in.
CLEAN_L1, FILLING_ERROR = 0.5, 0.1
# A patch with gaps gets at most one atom for this many of its values.
VALUES_PER_ATOM = 5
# In sides of a patch: how deep in a hole the atoms count in full, and not at all.
TRUSTED_DEPTHS = (0.3, 0.8)


class _Image:
    """An image as float32 `(height, width, channels)`, of mean 0 and variance 1."""

    def __init__(self, image: Any, missing: Any = None) -> None:
        self.given = given = _data.numeric(image)
        if (
            given.ndim not in (2, 3)
            or not given.size
            or math.prod(given.shape[2:]) > MOST_CHANNELS
        ):
            rule = f"one image, with any channels last and at most {MOST_CHANNELS}"
            raise _validation.refuse("image", rule, given)
        values = np.atleast_3d(given)
        self.known = np.ones(values.shape, bool)
        if missing is not None:
            missing = _data.numeric(missing)
            if missing.shape not in (
                given.shape,
                given.shape[:2],
                (*given.shape[:2], 1),
            ):
                raise _validation.refuse(
                    "missing", f"of shape {given.shape[:2]}, or the image's", missing
                )
            self.known &= np.atleast_3d(missing) == 0
            if not self.known.any(axis=(0, 1)).all():
                raise ValueError("Every pixel is `missing`, in a channel or in all.")
        if not np.isfinite(values[self.known]).all():
            raise ValueError(
                "The image holds NaN or infinite values. To fill them in, give them "
                "to `inpaint` as `missing`."
            )
        self.mean = values.mean(dtype="float64", where=self.known)
        self.unit = float(values.std(dtype="float64", where=self.known)) or 1.0
        self.values = np.where(self.known, (values - self.mean) / self.unit, 0).astype(
            "float32"
        )

    def window(self, atoms: np.ndarray | None) -> Shape:
        """Return the sides of a patch."""
        sides, side = (
            self.values.shape[:2],
            SIDE if self.values.shape[2] == 1 else COLOUR_SIDE,
        )
        window = (side, side) if atoms is None else atoms.shape[1:3]
        if np.less(sides, window).any():
            raise _validation.refuse(
                "image",
                f"at least {window[0]}x{window[1]}, with its channels last",
                self.given,
            )
        return window

    def distinct_channels(self) -> tuple[list[int], list[int]]:
        """Return the channels that vary and copy no other, and each one's original."""
        planes = np.moveaxis(self.values, -1, 0)
        originals = [
            next(i for i, other in enumerate(planes) if np.array_equal(plane, other))
            for plane in planes
        ]
        return sorted({i for i in originals if np.ptp(planes[i])}), originals

    def like_given(self, values: np.ndarray) -> np.ndarray:
        """Return restored values in the image's own units, shape and dtype."""
        values = values.reshape(self.given.shape) * np.float64(self.unit) + self.mean
        if (dtype := self.given.dtype).kind in "iu":
            values = np.clip(np.rint(values), np.iinfo(dtype).min, np.iinfo(dtype).max)
        return values > 0.5 if dtype.kind == "b" else values.astype(dtype)


def _atoms_of(coder: Any, channels: int) -> np.ndarray | None:
    """Return what a coder's units paint, `(units, height, width, channels)`."""
    if coder is None:
        return None
    if not isinstance(coder, Coder):
        raise _validation.refuse("coder", "a fitted coder", coder)
    atoms = coder.get_filters(decoder=True) * coder.stages[0].scaling_step().scale
    if (
        atoms.ndim == 2
        and channels * (side := math.isqrt(atoms.shape[1] // channels)) ** 2
        == atoms.shape[1]
    ):
        atoms = atoms.reshape(-1, side, side, channels)
    atoms = atoms[..., None] if atoms.ndim == 3 else atoms
    if atoms.ndim != 4 or atoms.shape[-1] != channels or atoms[0].size == channels:
        raise ValueError(
            f"The coder must be fitted on patches with {channels} channels, "
            f"as from `sample_patches`. Its atoms have shape {atoms.shape[1:]}."
        )
    return atoms


def _flat_atoms(atoms: Any, image: np.ndarray, window: Shape, l1: float) -> np.ndarray:
    """Return a coder's atoms without their means, or learn some from the image."""
    if atoms is not None:
        return _algebra.unit(_patches.centred(atoms)[0])
    draw = functools.partial(
        _patches.sample, image, window, random=np.random.default_rng(0)
    )
    return _pursuit.learn_atoms(draw, UNITS, l1)


def _wiener(
    noisy: np.ndarray, guide: np.ndarray, window: Shape, noise: float
) -> np.ndarray:
    """Keep each frequency of each patch as far as it is above noise in `guide`."""
    from scipy import fft

    shape = (*window, noisy.shape[-1])
    waves = fft.dctn(
        np.eye(math.prod(shape), dtype="float32").reshape(-1, *shape),
        axes=(1, 2, 3),
        norm="ortho",
    )
    waves = waves.reshape(len(waves), -1)

    def estimate(
        patches: np.ndarray, guides: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, means = _patches.centred(patches)
        powers = (_patches.centred(guides)[0] @ waves) ** 2
        shares = powers / (powers + noise**2)
        return (rows @ waves * shares) @ waves.T + means, 1 / (
            1 + np.vecdot(shares, shares)
        )

    return _patches.blend([noisy, guide], window, estimate)


def denoise(image: Any, sigma: float | None = None, coder: Any = None) -> np.ndarray:
    """Return an image without its white noise, in its own units, shape and dtype.

    Each patch is rebuilt from as few atoms as bring it within the noise, and the
    overlapping patches are averaged. That guides a Wiener filter, which brings back
    faint texture. It works in tiles, on images of any size.

    Args:
        image: `(height, width)` or `(height, width, channels)`, of any scale.
        sigma: The noise's standard deviation, in the image's units. By default it is
            estimated from the image.
        coder: One fitted on patches of clean images, whose atoms to use. By default
            they are learned from the noisy image.

    Example:

    >>> clean = np.add.outer(np.arange(40.0), np.arange(40.0))
    >>> noisy = clean + np.random.default_rng(0).normal(0, 5, clean.shape)
    >>> bool(np.std(ks.restore.denoise(noisy) - clean) < 2)
    True
    """
    from scipy import stats

    own = _Image(image)
    channels = own.values.shape[-1]
    window = own.window(atoms := _atoms_of(coder, channels))
    # Opaque alpha, or grey stored as colour, would pass for an image without noise.
    distinct, originals = own.distinct_channels()
    if coder is None and 0 < len(distinct) < channels:
        result = own.given.copy()
        result[..., distinct] = denoise(result[..., distinct], sigma)
        return result[..., originals]
    if sigma is None:
        noise = _guesses.noise_level(own.values[..., distinct or [0]], own.window(None))
    else:
        noise = _validation.number("sigma", sigma, "[0, inf)") / own.unit
    # Less than this is lost in float32.
    if noise < 1e-4:
        return own.given.copy()
    dictionary = _pursuit.Dictionary(
        _flat_atoms(atoms, own.values, window, NOISY_L1 * noise)
    )
    tolerance = noise**2 * stats.chi2.ppf(
        QUIET_SHARE, (math.prod(window) - 1) * channels
    )

    def estimate(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, means = _patches.centred(patches)
        codes = dictionary.pursuit(rows, None, tolerance)
        return codes @ dictionary.atoms + means, np.ones(len(rows), "float32")

    guide = _patches.blend([own.values], window, estimate)
    return own.like_given(_wiener(own.values, guide, window, noise))


def inpaint(image: Any, missing: Any, coder: Any = None) -> np.ndarray:
    """Return an image with its missing pixels filled in, and the others as they were.

    Each patch is rebuilt from the atoms that fit its known pixels. That suits scattered
    pixels, scratches and text. The middle of a wide hole gets only a smooth fill.

    Args:
        image: `(height, width)` or `(height, width, channels)`, of any scale. What it
            holds at the missing pixels is ignored, and may be NaN.
        missing: True, or not zero, where a pixel is to be filled: `(height, width)`, or
            the image's shape.
        coder: One fitted on patches of whole images, whose atoms to use. By default
            they are learned from the image.

    Example:

    >>> clean = np.sin(np.add.outer(np.arange(40.0), np.arange(40.0)) / 2)
    >>> missing = np.random.default_rng(0).random(clean.shape) < 0.3
    >>> filled = ks.restore.inpaint(np.where(missing, np.nan, clean), missing)
    >>> bool(np.std(filled - clean) < 0.05)
    True
    """
    from scipy import ndimage

    own = _Image(image, np.asarray(missing))
    window = own.window(atoms := _atoms_of(coder, own.values.shape[-1]))
    if own.known.all():
        return own.given.copy()
    filled = _guesses.smooth_fill(own.values, own.known)
    spread = float(_patches.sample(filled, window, 4096).std()) + 1e-6
    dictionary = _pursuit.Dictionary(
        _flat_atoms(atoms, filled, window, CLEAN_L1 * spread)
    )

    def estimate(
        patches: np.ndarray, known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        (rows, means), known = (
            _patches.centred(patches),
            known.reshape(len(known) * known.shape[1], -1),
        )
        shares = known.mean(axis=1, dtype="float32")
        # A patch with too few known pixels keeps the smooth fill.
        needed = (shares < 1) & (shares > 0.1)
        if needed.any():
            errors = shares[needed] * rows.shape[1] * (FILLING_ERROR * spread) ** 2
            most = max(1, rows.shape[1] // VALUES_PER_ATOM)
            codes = dictionary.pursuit(rows[needed], most, errors, known[needed])
            rows[needed] = codes @ dictionary.atoms
        return rows + means, shares**2 + 1e-3

    # Atoms that reach far into a hole do worse there than the smooth fill.
    depths = ndimage.distance_transform_edt(~own.known) / min(window)
    trust = np.interp(depths, TRUSTED_DEPTHS, (1, 0))
    filled += trust * (_patches.blend([filled, own.known], window, estimate) - filled)
    return np.where(
        own.known.reshape(own.given.shape), own.given, own.like_given(filled)
    )
