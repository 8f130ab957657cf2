"""Maps codes to unit vectors in which the views of a row are close together.

Each projection is a slow feature analysis: it keeps the directions in which rows differ
most from each other, relative to how a row differs from its own views.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from keras_sparse import _algebra, _data, _steps
from keras_sparse._few_labels import _views
from keras_sparse._few_labels._encoder import Encoder, runner
from keras_sparse._few_labels._features import Features
from keras_sparse._few_labels._judge import Judge, gram
from keras_sparse._training._logs import Progress

# The most unlabelled rows that are used, and pairs of a row and a view of each kind.
POOL_ROWS, PAIRS = 30_000, 15_000
# The rows for the principal axes, within so many values, and to try views on.
AXES_ROWS, SAMPLE_VALUES, TRIAL_ROWS = 5000, 2**27, 1500
# Where rows are few, each is seen in up to so many views.
MOST_REPEATS = 12
AXES, SLOW_AXES = 1200, 400
# Up to so many axes are shortened to this share of the variance, or they alone would
# decide which rows are neighbours.
CAPPED_AXES, LARGEST_SHARE = 16, 0.04
# What is added to the covariance of the views' differences, in its mean eigenvalues,
# times the number of pairs. The largest leaves the views no say.
SHRINKAGES, BENT_SHRINKAGE = (1e3, 1e4, 1e7), 1.5e3
# Exact views say more than random ones, which also lose a part of the picture.
EXACT_WEIGHT = 2.0
# Data is symmetric if a view's mean change is less than this share of a single row's.
ASYMMETRY = 0.01
# The second projection reads `exp(SHARPNESS * cosine)` with each of some centres.
CENTRES, ROWS_PER_CENTRE, SHARPNESS, BENT_AXES = 2000, 8, 4.0, 250


class Embedding(NamedTuple):
    """The steps from codes to unit vectors, the rows' vectors, and what was chosen."""

    steps: list
    labelled: np.ndarray
    unlabelled: np.ndarray
    choices: dict[str, Any]


def embed(
    encoder: Encoder,
    labelled: _data.ArrayRows | None,
    classes: np.ndarray,
    unlabelled: _data.Rows | None,
    verbose: Any = 0,
) -> Embedding:
    """Learn the map from either kind of rows, or both. Classes only make choices."""
    return _Learner(encoder, labelled, classes, unlabelled, verbose).run()


def _slow_axes(
    spread: np.ndarray, changes: np.ndarray, shrinkage: float, count: int
) -> np.ndarray:
    """Return the axes with the most `spread` per change, scaled to equal changes."""
    from scipy import linalg

    variances, axes = linalg.eigh(spread, _shrunk(changes, shrinkage), driver="gvd")
    variances, axes = (
        np.maximum(variances[::-1][:count], 1e-30),
        axes[:, ::-1][:, :count],
    )
    return _capped(axes, variances, len(variances) // 8)


def _capped(axes: np.ndarray, variances: np.ndarray, most: int) -> np.ndarray:
    """Return the axes, strongest first, with at `most` so many of them shortened."""
    cap, least = variances[0], variances[min(CAPPED_AXES, most)]
    for _ in range(10):
        cap = max(least, LARGEST_SHARE * np.minimum(variances, cap).sum())
    return (axes * np.sqrt(np.minimum(1, cap / variances))).astype("float32")


def _evened_axes(spread: np.ndarray) -> np.ndarray:
    """Return the principal axes, with a few shortened if there are many that matter."""
    variances, axes = (np.flip(part, -1) for part in np.linalg.eigh(spread))
    variances = np.maximum(variances, 1e-30)
    needed = np.searchsorted(np.cumsum(variances), 0.9 * variances.sum())
    return _capped(axes, variances, int(needed) // 8)


def _shrunk(changes: np.ndarray, shrinkage: float) -> np.ndarray:
    level = np.trace(changes) / len(changes) or 1
    return changes / level + shrinkage * np.eye(len(changes), dtype="float32")


def _slow_products(
    rows: np.ndarray, changes: np.ndarray, shrinkage: float
) -> np.ndarray:
    from scipy import linalg

    factor = linalg.cholesky(_shrunk(changes, shrinkage), lower=True)
    return gram(linalg.solve_triangular(factor, rows.T, lower=True).T)


def _moments(rows: np.ndarray) -> np.ndarray:
    return rows.T @ rows / len(rows)


def _changes(pairs: list[tuple], lift: Callable) -> Any:
    return sum(weight * _moments(lift(a) - lift(b)) for weight, a, b in pairs)


class _Learner:
    """One run of `embed`."""

    def __init__(
        self,
        encoder: Encoder,
        labelled: Any,
        classes: np.ndarray,
        unlabelled: Any,
        verbose: Any,
    ) -> None:
        self.encoder, self.labelled, self.unlabelled = encoder, labelled, unlabelled
        self.verbose, self.random = verbose, np.random.default_rng(0)
        self.room = max(64, SAMPLE_VALUES // math.prod(encoder.code_shape))
        self.judge = Judge(classes, self.room // 2)
        self.judged = labelled and labelled.subset(self.judge.rows)
        self.views = _views.names_for(encoder.image_shape)
        self.count = (
            0
            if unlabelled is None
            else sum(map(len, unlabelled.sample_blocks(POOL_ROWS)))
        )

    def _draw(self, count: int, repeat: bool = False) -> Iterator[np.ndarray]:
        """Yield `count` rows, unlabelled ones first. To `repeat` is to crop anew."""
        own = min(count, self.count)
        known = min(count - own, self.labelled.count if self.labelled else 0)
        turns = (
            min(MOST_REPEATS, count // (own + known)) if repeat and self.views else 1
        )
        for turn in range(turns):
            for source, number in [(self.unlabelled, own), (self.labelled, known)]:
                for rows in self.encoder.cut(
                    source.sample_blocks(number) if number else ()
                ):
                    yield self._view(rows, ["crop"] * bool(turn))

    def _view(self, rows: np.ndarray, names: list[str]) -> np.ndarray:
        return _views.view(rows, self.encoder.image_shape, names, self.random)

    def _each(
        self, title: str, blocks: Iterator[np.ndarray], total: int | None = None
    ) -> Iterator:
        bar, done = Progress(total, self.verbose, title), 0
        for block in blocks:
            yield block
            bar.show(done := done + len(block), {})
        bar.steps = None
        bar.show(done, {}, final=True)

    def run(self) -> Embedding:
        steps, choices = self._compress()
        project = runner(steps, self.encoder.code_shape)
        self.project: Callable = lambda rows: project(self.encoder(rows))
        known = np.empty((0, len(steps[-1].bias)), "float32")
        if self.labelled:
            known = np.concatenate(
                [*map(self.project, self.encoder.cut(self.labelled.raw_blocks()))]
            )
        judged = known[self.judge.rows]
        choices["views"] = views = self._choose_views(judged)
        points, pairs = self._pairs(views)
        if pairs:
            changes = _changes(pairs, np.asarray)
            options: list = [round(s / len(pairs[0][1]), 3) for s in SHRINKAGES]
            shrinkage = self.judge.choose(
                options, lambda s: _slow_products(judged, changes, s)
            )
            axes = _slow_axes(_moments(points), changes, shrinkage, SLOW_AXES)
            choices["shrinkage"] = shrinkage
        else:
            axes = np.eye(known.shape[1], dtype="float32")
            if self.encoder.is_signal:
                # The strongest axes are often the speaker, the device or the day.
                # They may as well be the classes, so neither way is presumed.
                options = [axes, _evened_axes(_moments(points))]
                axes = self.judge.choose(options, lambda a: gram(judged @ a), margin=0)
                choices["evened"] = axes is options[1]
        last = steps.pop()
        steps += [
            _steps.Affine(last.kernel @ axes, last.bias @ axes),
            _steps.Normalise(),
        ]
        known, points = (_algebra.unit(rows @ axes) for rows in (known, points))
        pairs = [
            (w, *(_algebra.unit(rows @ axes) for rows in both)) for w, *both in pairs
        ]

        is_bent = False
        if pairs and len(points) >= 250 * ROWS_PER_CENTRE:
            bend = self._bend(points, pairs)
            bent = runner(bend, points.shape[1:])
            ways = {True: bent(known[self.judge.rows]), False: known[self.judge.rows]}
            if is_bent := self.judge.choose(ways, lambda on: gram(ways[on])):
                steps, known, points = steps + bend, bent(known), bent(points)
        choices |= {"second_projection": is_bent, "unlabelled_rows": self.count}
        return Embedding(steps, known, points[: self.count], choices)

    def _compress(self) -> tuple[list, dict]:
        """Return the steps from codes to their principal components."""
        first = self.encoder.cut(self.judged.raw_blocks() if self.judged else ())
        others = self._draw(min(500, self.room // 2)) if self.count else ()
        blocks = self._each("Choosing the pooling", itertools.chain(first, others))
        features = Features(
            self.encoder, np.concatenate([*map(self.encoder, blocks)]), self.judge
        )
        pool, scale = runner(features.steps, self.encoder.code_shape), features.scale
        width = len(scale.offset)
        count = min(AXES_ROWS, max(64, SAMPLE_VALUES // width))
        rows, filled = np.empty((count, width), "float32"), 0
        for block in self._each("Finding the principal axes", self._draw(count, True)):
            part = rows[filled : filled + len(block)]
            part[:] = pool(self.encoder(block))[: len(part)] - scale.offset
            part /= scale.scale
            filled += len(part)
        axes = _algebra.leading_span(rows[:filled], AXES, self.random)
        step = _steps.Affine(axes, np.zeros(axes.shape[1])).after(scale)
        return [
            *features.steps,
            step._replace(kernel=step.kernel.astype("float32")),
        ], features.choices

    def _choose_views(self, judged: np.ndarray) -> list[str]:
        """Start from the data's own symmetries, and let the labels object."""
        found: dict[str, list] = {name: [] for name in self.views}
        for rows in (
            self._each("Trying views", self._draw(TRIAL_ROWS, True)) if found else ()
        ):
            points = self.project(rows)
            for name, parts in found.items():
                parts.append(self.project(self._view(rows, [name])) - points)
        chosen, changes = [], {}
        for name, parts in found.items():
            moves = np.concatenate(parts)
            changes[name] = _moments(moves) * (
                EXACT_WEIGHT if name in _views.EXACT else 1
            )
            drift = np.sum(moves.mean(axis=0) ** 2) / (
                np.mean(np.vecdot(moves, moves)) or 1
            )
            chance = 3 / min(
                len(moves), self.count + (self.labelled.count if self.labelled else 0)
            )
            is_symmetric = name not in _views.EXACT or drift < ASYMMETRY + chance
            # Left from right, or red from green, may be what the classes are about.
            if name == "crop" or (
                is_symmetric and (self.judge.can_tell or not self.labelled)
            ):
                chosen.append(name)

        def products(names: list[str]) -> np.ndarray:
            if not names:
                return gram(judged)
            return _slow_products(
                judged, np.sum([changes[name] for name in names], 0), 1.0
            )

        for name in reversed(self.views):
            toggled = [n for n in self.views if (n in chosen) != (n == name)]
            chosen = self.judge.choose([chosen, toggled], products)
        return chosen

    def _pairs(self, views: list[str]) -> tuple[np.ndarray, list[tuple]]:
        """Return all rows' components, and for each kind a weight, rows and views."""
        exact = [name for name in views if name in _views.EXACT]
        total = min(
            POOL_ROWS, self.count + (self.labelled.count if self.labelled else 0)
        )
        wanted = max(total, 2 * TRIAL_ROWS)
        points, kinds = [], {1.0: [], EXACT_WEIGHT: []}  # type: ignore[var-annotated]
        for rows in self._each(
            "Encoding rows and their views", self._draw(wanted, bool(views))
        ):
            points.append(found := self.project(rows))
            size = math.ceil(len(rows) * min(1, PAIRS / total))
            if loose := [name for name in views if name not in exact]:
                flips = [name for name in exact if self.random.random() < 0.5]
                viewed = self.project(self._view(rows[:size], loose + flips))
                kinds[1.0].append((found[:size], viewed))
            if exact:
                some = self.random.permutation(exact)[
                    : self.random.integers(len(exact)) + 1
                ]
                viewed = self.project(self._view(rows[-size:], list(some)))
                kinds[EXACT_WEIGHT].append((found[-size:], viewed))
        pairs = [
            (w, *map(np.concatenate, zip(*p, strict=True)))
            for w, p in kinds.items()
            if p
        ]
        return np.concatenate(points), pairs

    def _bend(self, points: np.ndarray, pairs: list[tuple]) -> list:
        """Return the steps that add a second, nonlinear projection to the first."""
        count = min(CENTRES, len(points) // ROWS_PER_CENTRE)
        centres = _algebra.spherical_k_means(
            points, self.random.permutation(points)[:count], 1
        )
        near = _steps.similarities(centres, SHARPNESS)
        lift = runner(near, points.shape[1:])
        lifted = lift(self.random.permutation(points)[:PAIRS])
        lifted -= (mean := lifted.mean(axis=0))
        spread = _moments(lifted)
        del lifted
        changes = _changes(pairs, lift)
        axes = _slow_axes(spread, changes, BENT_SHRINKAGE / len(pairs[0][1]), BENT_AXES)
        second = [*near, _steps.Affine(axes, -mean @ axes), _steps.Normalise()]
        return [_steps.Branches([[], second]), _steps.Normalise()]
