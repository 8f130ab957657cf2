"""The closed-form steps, against slow ways to the same results."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_sparse import _algebra
from keras_sparse._few_labels import _embedding, _graph, _head, _judge, runner

seeds = given(st.integers(0, 2**16))


def points(seed, count=30, width=5):
    return _algebra.unit(
        np.random.default_rng(seed).standard_normal((count, width), "float32")
    )


@seeds
def test_leave_one_out_equals_refitting(seed):
    kernel, classes = (
        np.exp(_judge.gram(points(seed, 9).astype("float64"))),
        np.arange(9) % 3,
    )
    for ridge, scores in _judge.leave_one_out(kernel, classes).items():
        rest = np.linalg.solve(
            kernel[1:, 1:] + ridge * np.eye(8), np.eye(3)[classes[1:]]
        )
        np.testing.assert_allclose(scores[0], kernel[0, 1:] @ rest, atol=1e-8)


def test_spreading_solves_its_equation_on_the_true_neighbours():
    rows = points(0)
    cosines = _judge.gram(rows) - 9 * np.eye(30)
    edges = np.maximum(cosines, 0) ** 3 * (cosines >= np.sort(cosines)[:, [-10]])
    edges += edges.T
    graph = edges / np.sqrt(np.outer(edges.sum(0), edges.sum(0)))
    found = _graph.spread(_graph.neighbour_graph(rows), rows, 0.9)
    np.testing.assert_allclose(
        found, np.linalg.solve(np.eye(30) - 0.9 * graph, rows), atol=0.03
    )


@seeds
def test_soft_labels_have_the_classes_shares(seed):
    shares = np.float32([0.6, 0.3, 0.1])
    labels = _graph.soft_labels(points(seed, 200, 3), shares)
    np.testing.assert_allclose(labels.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(labels.mean(axis=0), shares, atol=0.02)


def test_the_head_is_kernel_ridge_regression():
    rows, targets = points(0), np.eye(3)[np.arange(20) % 3]
    kernel = _head.Kernel(rows, rows[:20], 2.0)
    steps = kernel.steps(kernel.fit_some(np.arange(20), targets, 0.1))
    exact = np.exp(2 * (rows @ rows[:20].T - 1))
    # The bias is free, which adds one row and one column.
    system = np.block(
        [[exact[:20] + 0.1 * np.eye(20), np.ones((20, 1))], [np.ones(20), 0]]
    )
    *weights, bias = np.linalg.solve(system, np.vstack([targets, np.zeros(3)]))
    np.testing.assert_allclose(
        runner(steps, (5,))(rows), exact @ weights + bias, atol=0.02
    )


@seeds
def test_slow_axes_ignore_what_views_change(seed):
    changed = points(seed, 1)[0]
    axes = _embedding._slow_axes(np.eye(5), np.outer(changed, changed), 0.01, 4)
    np.testing.assert_allclose(changed @ axes, 0, atol=1e-3)


@pytest.mark.parametrize("count", [4, 40])
def test_the_leading_span_holds_the_signal(count):
    rows = points(0, 30, 4) @ points(1, 4, 50) + 1e-3 * points(2, 30, 50)
    axes = _algebra.leading_span(rows, count, np.random.default_rng(0))
    np.testing.assert_allclose(rows @ axes @ axes.T, rows, atol=2e-3)


def test_calibration_finds_the_true_factor():
    random = np.random.default_rng(0)
    scores = random.normal(size=(5000, 4))
    classes = (3 * scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    assert _judge.calibration(scores, classes) == pytest.approx(3, rel=0.07)


def test_class_shares_follow_the_pool_and_not_chance():
    random, labels = np.random.default_rng(0), np.repeat(np.arange(10), 10)

    def estimate(shares):
        # A head that is wrong on 30% of the rows, and then at random.
        found = random.choice(10, 3000, p=0.7 * shares + 0.03)
        return _head._class_shares(np.eye(10)[found], labels, 0.3)

    unequal = np.geomspace(1, 0.1, 10) / np.geomspace(1, 0.1, 10).sum()
    assert np.abs(estimate(unequal) - unequal).sum() < 0.15
    np.testing.assert_allclose(estimate(np.full(10, 0.1)), 0.1, rtol=1e-6)
