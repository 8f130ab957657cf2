"""Clusters of unit vectors, and the rows that are typical of them."""

import numpy as np

from keras_sparse import _algebra

TRIES, ROUNDS = 10, 20


def k_means(
    points: np.ndarray, count: int, seed: int, tries: int = TRIES
) -> np.ndarray:
    """Return the unit centres of the best of several tries."""
    from sklearn.cluster import kmeans_plusplus

    starts = (
        kmeans_plusplus(points, count, random_state=seed + i)[0] for i in range(tries)
    )
    found = (_algebra.spherical_k_means(points, start, ROUNDS) for start in starts)
    return max(found, key=lambda centres: _memberships(points, centres)[1].sum())


def _memberships(
    points: np.ndarray, centres: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    members = _algebra.nearest(points, centres)
    return members, np.vecdot(points, centres[members])


def typical_rows(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return the most central row of each of `count` clusters, largest first."""
    members, cosines = _memberships(points, k_means(points, count, seed, 1))
    order = np.argsort(-cosines, kind="stable")
    clusters, first = np.unique(members[order], return_index=True)
    chosen = order[first][np.argsort(-np.bincount(members)[clusters], kind="stable")]
    # Copies of a row leave clusters empty. The worst served rows take their places.
    return np.append(chosen, order[~np.isin(order, chosen)][::-1])[:count]
