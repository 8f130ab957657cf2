"""First guesses that need no dictionary: the noise's strength, and a smooth fill."""

import numpy as np

from keras_sparse.restore import _patches

PATCHES, ROUNDS = 60_000, 4
SMOOTHINGS = 20


def noise_level(image: np.ndarray, window: tuple) -> float:
    """Estimate the deviation of white noise, from the plainest patches' weakest axes.

    After Liu, Tanaka and Okutomi (2013), and Chen, Zhu and Heng (2015).
    """
    from scipy import stats

    patches = _patches.sample(image, window, PATCHES)
    sizes, free = np.vecdot(patches, patches), patches.shape[1] - image.shape[-1]
    # Blown highlights and blank margins have lost their noise.
    patches, sizes = patches[sizes > 1e-9], sizes[sizes > 1e-9]
    plain, variance = patches, 0.0
    for _ in range(ROUNDS if len(patches) else 0):
        variances = np.linalg.eigvalsh(plain.T @ plain / len(plain))[-free:]
        # Noise alone leaves as many variances above their mean as below.
        while len(variances) > 2 and variances.mean() > np.median(variances):
            variances = variances[:-1]
        variance = max(0.0, variances.mean())
        plain = patches[sizes < variance * stats.chi2.isf(1e-4, free)]
        if len(plain) < 50 * free:
            break
    return float(np.sqrt(variance))


def _bent(image: np.ndarray) -> np.ndarray:
    """Return the gradient of half the sum of the squared Laplacian."""
    for _ in range(2):
        wide = np.pad(image, [(1, 1), (1, 1), (0, 0)], "edge")
        image = (
            wide[:-2, 1:-1]
            + wide[2:, 1:-1]
            + wide[1:-1, :-2]
            + wide[1:-1, 2:]
            - 4 * image
        )
    return image


def smooth_fill(image: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return the image with the unknown values that bend it least, by multigrid."""
    if known.all():
        return image
    height, width, channels = image.shape
    edges = [(0, height % 2), (0, width % 2), (0, 0)]
    sums, counts = (
        np.pad(v, edges)
        .reshape(-(-height // 2), 2, -1, 2, channels)
        .sum(axis=(1, 3), dtype="float32")
        for v in (np.where(known, image, 0), known)
    )
    coarse = smooth_fill(sums / np.maximum(counts, 1), counts > 0)
    image = np.where(known, image, coarse.repeat(2, 0).repeat(2, 1)[:height, :width])
    # Conjugate gradients. A direct solve would need far more memory than the image.
    direction = rest = -_bent(image) * ~known
    for _ in range(SMOOTHINGS):
        change, size = _bent(direction) * ~known, np.vdot(rest, rest) + 1e-20
        step = size / (np.vdot(direction, change) + 1e-10)
        image, rest = image + step * direction, rest - step * change
        direction = rest + np.vdot(rest, rest) / size * direction
    return image
