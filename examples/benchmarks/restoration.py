"""`restore` beside scikit-image's non-local means and biharmonic fill.

Of the photographs, in the order of their names, the last 20 are the test. Non-local
means is told the true sigma, and tuned for each on the first six, as our defaults were.
The noise is not clipped. It needs the `benchmark` extra.
"""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timing
from matplotlib.figure import Figure
from PIL import Image
from skimage.restoration import denoise_nl_means, inpaint_biharmonic

import keras_sparse as ks

parser = timing.parser(__doc__)
parser.add_argument("--photographs", type=Path, required=True)
args = parser.parse_args()
paths, random = sorted(args.photographs.glob("*.jpg")), np.random.default_rng(0)
side = 24 if args.quick else None
tuning, tests = (
    [np.float32(Image.open(path).convert("L"))[:side, :side] for path in some]
    for some in (paths[:6], paths[-20:])
)


def decibels(found: np.ndarray, clean: np.ndarray) -> float:
    return 20 * np.log10(255 / np.sqrt(np.mean((found.clip(0, 255) - clean) ** 2)))


def noisy(image: np.ndarray, sigma: float, seed: Any = random) -> np.ndarray:
    return image + sigma * np.random.default_rng(seed).standard_normal(
        image.shape, "float32"
    )


def means(sigma: float, side: int, reach: int, strength: float) -> Callable:
    options = {"patch_size": side, "patch_distance": reach, "h": strength * sigma}
    return functools.partial(denoise_nl_means, sigma=sigma, **options)


def tuned(sigma: float) -> dict:
    crops = [image[:256, :256] for image in tuning]
    pairs = [(noisy(crop, sigma, seed), crop) for seed, crop in enumerate(crops)]
    grid = itertools.product((3, 5, 7, 9), (3, 5, 7, 10), (0.4, 0.5, 0.6, 0.7, 0.8, 1))
    best = max(
        grid,
        key=lambda s: np.mean([decibels(means(sigma, *s)(a), b) for a, b in pairs]),
    )
    return {"best": best}


def holed(image: np.ndarray) -> tuple:
    missing = random.random(image.shape) < 0.5
    return image * ~missing, missing


jobs = {
    f"Noise of sigma {sigma}": (
        lambda image, s=sigma: (noisy(image, s),),
        ks.restore.denoise,
        means(
            sigma, *timing.Results(args, "restoration").get(tuned, sigma=sigma)["best"]
        ),
    )
    for sigma in (15, 25, 50)
} | {"Half the pixels missing": (holed, ks.restore.inpaint, inpaint_biharmonic)}
table, figure = [], Figure((9, 4.8), layout="constrained")
for (name, (spoil, *methods)), row in zip(
    jobs.items(), [None, 0, None, 1], strict=True
):
    scores = []
    for clean in tests:
        given = spoil(clean)
        results = [method(*given) for method in methods]
        scores.append([decibels(result, clean) for result in results])
    ours, theirs = np.transpose(scores)
    sizes = [(side or n, side or n) for n in (512, 1620)]
    large = (
        spoil(np.pad(clean, [(0, n) for n in s], "symmetric")[: s[0], : s[1]])
        for s in sizes
    )
    seconds = [
        f"{timing.seconds(functools.partial(methods[0], *image)):.1f}"
        for image in large
    ]
    table.append(
        [
            name,
            f"{ours.mean():.2f}",
            f"{theirs.mean():.2f}",
            timing.spread(ours - theirs),
            np.sum(ours > theirs),
            *seconds,
        ]
    )
    titles = [name, "keras_sparse", "scikit-image"] if row is not None else []
    for column, (title, image) in enumerate(
        zip(titles, [given[0], *results], strict=False)
    ):
        axes = figure.add_subplot(2, 3, 3 * row + column + 1, title=title)
        axes.imshow(
            image[len(image) // 5 :, len(image) // 3 :][:150, :200],
            "gray",
            vmin=0,
            vmax=255,
        )
        axes.axis("off")
timing.print_table(
    [
        "PSNR, dB",
        "Ours",
        "scikit-image",
        "Gain",
        "Images won",
        "Seconds at 512x512",
        "At 1620x1620",
    ],
    table,
)
args.output.mkdir(parents=True, exist_ok=True)
figure.savefig(args.output / "restoration.png", dpi=90)
