"""Kernel ridge regression on the labels, and on soft labels for the other rows."""

from typing import Any

import numpy as np

from keras_sparse import _algebra, _steps
from keras_sparse._few_labels import _graph, _judge
from keras_sparse._few_labels._embedding import Embedding
from keras_sparse._few_labels._encoder import Encoder, runner

# The most labelled rows, and other rows, that a new row is compared with.
LABELLED_LANDMARKS, OTHER_LANDMARKS = 1500, 1000
SHARPNESSES, FOLDS = (1.0, 2.0, 4.0), 10
# How far scores spread over the graph, and how much the head on soft labels counts.
REACHES, SHARES = (0.9, 0.99, 0.3), (1.0, 0.5)
SOFT_RIDGE, ROUNDS, FEWEST_UNLABELLED = 3.0, 2, 50
# Up to this many labels a class count as few.
FEW_LABELS = 30
# With this many signals for each label, a short reach needs only to do no harm.
LARGE_POOL = 10
# The variance of a class's predicted log share, times its labels, over the error rate.
SHARE_NOISE = 0.7
# The factor from scores to logits where no label can be held out.
USUAL_CALIBRATION = 4.0


class Kernel:
    """Features whose products are about `exp(sharpness * (cosine - 1))` (Nyström).

    Attributes:
        features: Those of the `points`, centred.
    """

    def __init__(
        self, points: np.ndarray, landmarks: np.ndarray, sharpness: float
    ) -> None:
        from scipy import linalg

        self._near = _steps.similarities(landmarks, sharpness)
        own = np.exp(sharpness * (_judge.gram(landmarks.astype("float64")) - 1))
        factor = linalg.cholesky(own + 1e-3 * np.eye(len(own)))
        self._basis = linalg.solve_triangular(factor, np.eye(len(own)))
        steps = [*self._near, _steps.Affine(self._basis, np.zeros(len(own)))]
        self.features = runner(steps, points.shape[1:])(points)
        self._mean = self.features.mean(axis=0)
        self.features -= self._mean
        self._inverse: Any = None

    def fit_some(
        self, rows: np.ndarray, targets: np.ndarray, ridge: float
    ) -> np.ndarray:
        """Return the weights, with the bias as a last row, that fit these rows."""
        x, bias = self.features[rows].astype("float64"), targets.mean(axis=0)
        x -= (mean := x.mean(axis=0))
        weights = _algebra.ridge_regression(x, targets - bias, ridge)
        return np.vstack([weights, bias - mean @ weights]).astype("float32")

    def fit_all(self, targets: np.ndarray) -> np.ndarray:
        """As `fit_some`, for soft labels on every row."""
        x = self.features
        if self._inverse is None:
            self._inverse = np.linalg.inv(
                x.T @ x + SOFT_RIDGE * np.eye(x.shape[1])
            ).astype("float32")
        return np.vstack([self._inverse @ (targets.T @ x).T, targets.mean(axis=0)])

    def scores(self, weights: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """Return the rows' scores under these weights."""
        return self.features[rows] @ weights[:-1] + weights[-1]

    def steps(self, weights: np.ndarray) -> list:
        """Return the steps from unit vectors to those scores."""
        bias = weights[-1] - self._mean @ weights[:-1]
        return [*self._near, _steps.Affine(self._basis @ weights[:-1], bias)]


def teach_itself(
    kernel: Kernel, graph: Any, weights: np.ndarray, reach: float, shares: np.ndarray
) -> np.ndarray:
    """Return the weights that fit the soft labels from `weights` and the graph."""
    for _ in range(ROUNDS):
        scores = kernel.scores(weights)
        scores = _graph.spread(graph, scores - shares, reach)
        weights = kernel.fit_all(_graph.soft_labels(scores, shares))
    return weights


def _class_shares(scores: np.ndarray, classes: np.ndarray, error: float) -> np.ndarray:
    """Estimate the classes' shares: the labels' own, unless the scores object."""
    counts = np.bincount(classes)
    expected = counts / counts.sum()
    found = np.bincount(scores.argmax(axis=1), minlength=len(counts)) + 1
    ratios = np.log(found / found.sum() / expected)
    noise = SHARE_NOISE * error / counts
    signal = max(0.0, np.mean(ratios**2 - noise))
    # The head's errors blur the shares, so the true ones are further apart.
    shares = expected * np.exp((1 + error) * ratios * signal / (signal + noise + 1e-9))
    return (shares / shares.sum()).astype("float32")


def _folds(classes: np.ndarray) -> list[np.ndarray]:
    """Return the rows to hold out in turn. A class's only label is never among them."""
    order = np.random.default_rng(0).permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    order = order[np.bincount(classes)[classes[order]] > 1]
    return [order[start::FOLDS] for start in range(min(FOLDS, len(order)))]


def fit_head(
    embedding: Embedding, classes: np.ndarray, encoder: Encoder
) -> tuple[list, float, dict]:
    """Return the steps from unit vectors to scores, their factor, and a report."""
    known, others = embedding.labelled, embedding.unlabelled
    # Labels spread among images even where too few are left to check that.
    trust_graph = bool(encoder.image_shape)
    judge, sharpness, ridge = _judge.Judge(classes), SHARPNESSES[0], _judge.RIDGES[1]
    if judge.can_tell:
        products = _judge.gram(known[judge.rows])
        tried = {
            (s, r): loss
            for s in SHARPNESSES
            for r, loss in judge.by_ridge(products, s).items()
        }
        sharpness, ridge = _judge.best([(sharpness, ridge), *tried], tried.__getitem__)
    random, points = np.random.default_rng(0), np.concatenate([known, others])
    chosen = random.permutation(len(others))[:OTHER_LANDMARKS] + len(known)
    landmarks = points[np.append(_judge.in_turns(classes)[:LABELLED_LANDMARKS], chosen)]
    kernel, targets = (
        Kernel(points, landmarks, sharpness),
        np.eye(classes.max() + 1)[classes],
    )

    # Each way to fit gives weights for all labels, and then for each fold's.
    folds = _folds(classes) if judge.can_tell else []
    kept = [
        np.delete(np.arange(len(known)), fold) for fold in [np.empty(0, int), *folds]
    ]
    fits = {
        (0.0, 0.0): np.array(
            [kernel.fit_some(rows, targets[rows], ridge) for rows in kept]
        )
    }
    plain, truth = fits[0.0, 0.0], classes[np.concatenate(folds)] if folds else classes

    def held_out(way: tuple) -> np.ndarray:
        return np.concatenate([*map(kernel.scores, fits[way][1:], folds)])

    def error(way: tuple) -> float:
        return float(np.mean(held_out(way).argmax(axis=1) != truth))

    if len(others) >= FEWEST_UNLABELLED and (folds or trust_graph):
        graph = _graph.neighbour_graph(points)
        doubt = error((0.0, 0.0)) if folds else 0.5
        shares = _class_shares(kernel.scores(plain[0]), classes, doubt)
        for reach in REACHES if folds else REACHES[:1]:
            taught = np.array(
                [teach_itself(kernel, graph, w, reach, shares) for w in plain]
            )
            fits |= {
                (reach, share): plain + share * (taught - plain) for share in SHARES
            }
    # Spreading has to prove itself, but for images. It reaches far if labels are few.
    is_few = len(known) <= FEW_LABELS * targets.shape[1]
    usual = (REACHES[0], SHARES[0]) if is_few else (REACHES[-1], SHARES[-1])

    def loss(way: tuple) -> np.ndarray:
        # Mostly the error: soft labels make a head surer, also where it is wrong.
        scores = held_out(way)
        return (scores.argmax(axis=1) != truth) + _judge.losses(scores, truth) / 4

    if encoder.is_signal and len(fits) > 1 and len(others) >= LARGE_POOL * len(known):
        mild = [(0.0, 0.0), (REACHES[-1], SHARES[-1])]
        usual, trust_graph = _judge.best(mild, loss, margin=0), True
    ways = sorted(fits, key=lambda way: way != usual or not trust_graph)
    way = _judge.best(ways if folds else ways[:1], loss)
    report: dict[str, Any] = {
        "sharpness": sharpness,
        "ridge": ridge,
        "spreading": way[0],
        "soft_share": way[1],
    }
    report["cross_validated_error"] = error(way) if folds else None
    factor = _judge.calibration(held_out(way), truth) if folds else USUAL_CALIBRATION
    return kernel.steps(fits[way][0]), factor, report
