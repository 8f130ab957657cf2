"""Spreads scores over the graph of nearest neighbours."""

from typing import Any

import numpy as np
from keras import ops

from keras_sparse import _algebra
from keras_sparse._backend import to_numpy
from keras_sparse._few_labels._judge import softmax

NEIGHBOURS = 10
# The factor on standardised scores that makes them the logits of soft labels.
SHARPENING = 3.0


def neighbour_graph(points: np.ndarray) -> Any:
    """Return the symmetric, normalised graph of unit vectors, as a sparse matrix."""
    from scipy import sparse

    count, k = len(points), min(NEIGHBOURS, len(points) - 1)
    every, found = ops.convert_to_tensor(points.T), []
    for part in _algebra.blocks(count, count // 2 + 1):
        found.append(
            [*map(to_numpy, ops.top_k(ops.matmul(points[part], every), k + 1))]
        )
    cosines, indices = (np.concatenate(v).ravel() for v in zip(*found, strict=True))
    starts = (k + 1) * np.arange(count + 1)
    edges = sparse.csr_array(
        (np.maximum(cosines, 0) ** 3, indices, starts), (count, count)
    )
    edges = edges + edges.T - 2 * sparse.diags_array(edges.diagonal())
    scale = sparse.diags_array(np.maximum(edges.sum(axis=1), 1e-12) ** -0.5)
    return (scale @ edges @ scale).astype("float32").tocsr()


def spread(graph: Any, scores: np.ndarray, reach: float, steps: int = 20) -> np.ndarray:
    """Solve `(1 - reach * graph) y = scores`, by conjugate gradients."""
    rest = scores.astype("float32")
    found, direction, size = np.zeros_like(rest), rest.copy(), np.vecdot(rest.T, rest.T)
    goal = 1e-4 * size
    for _ in range(steps):
        image = direction - reach * (graph @ direction)
        step = size / (np.einsum("ij,ij->j", direction, image) + 1e-30)
        found += step * direction
        rest -= step * image
        size, before = np.einsum("ij,ij->j", rest, rest), size
        if np.all(size <= goal):
            break
        direction = rest + size / (before + 1e-30) * direction
    return found


def soft_labels(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return sharpened probabilities whose means are the `shares` (Sinkhorn)."""
    labels = softmax(SHARPENING * scores / (scores.std(axis=1, keepdims=True) + 1e-20))
    factors = np.ones(len(shares), "float32")
    for _ in range(20):
        factors = len(labels) * shares / (labels.T @ (1 / (labels @ factors)) + 1e-20)
    labels *= factors
    return labels / labels.sum(axis=1, keepdims=True)
