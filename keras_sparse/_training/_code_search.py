"""Minimises `E = |z - start|^2 / 2 + |x - s(z) @ atoms|^2 / 2` over each row's `z`.

Here `s(z) = sigmoid(beta * z @ mixing - thresholds)`, where `mixing` is the fixed
kernel of a topographic map, or is left out.
"""

from typing import Any, NamedTuple

from keras import ops

from keras_sparse import _backend
from keras_sparse._backend import Tensor
from keras_sparse._steps import shrink

# The number of rows over which the cost of a Gram matrix is assumed to be shared.
USUAL_ROWS = 128
# So few steps run faster written out than in a loop.
UNROLLED_STEPS = 3
POWER_STARTS, POWER_STEPS = 4, 6


class Point(NamedTuple):
    """Where each row's search stands."""

    z: Tensor
    codes: Tensor
    # The squared reconstruction error, and half its gradient in the codes.
    error: Tensor
    slope: Tensor
    energy: Tensor


class CodeSearch:
    """One batch's energy, with the two solvers that descend it.

    Args:
        x: The rows to reconstruct, less the decoder's bias: `(rows, features)`.
        start: The encoder's output, `(rows, units)`.
        atoms: The decoder's kernel, `(units, features)`.
        thresholds: The logistic's biases, for each unit or each entry.
        beta: The logistic's gain.
        mixing: A symmetric `(units, units)` matrix, or None.
        network: Any function that the codes go through before they meet the atoms.
    """

    def __init__(
        self,
        x: Tensor,
        start: Tensor,
        atoms: Tensor,
        thresholds: Tensor,
        beta: float,
        mixing: Tensor | None,
        network: Any = None,
    ) -> None:
        self.x, self.start, self.atoms = x, start, atoms
        self.thresholds, self.beta, self.mixing = thresholds, beta, mixing
        self.network = network
        self.gram: Tensor = None

    def _mix(self, values: Tensor, power: int = 1) -> Tensor:
        return values if self.mixing is None else ops.matmul(values, self.mixing**power)

    def _painted(self, codes: Tensor) -> Tensor:
        return ops.matmul(ops.cast(self.network(codes), "float32"), self.atoms)

    def _error(self, codes: Tensor) -> Tensor:
        return ops.sum(
            ops.square(self._painted(codes) - self.x), axis=-1, keepdims=True
        )

    def at(self, z: Tensor) -> Point:
        """Evaluate the energy at `z`."""
        codes = ops.sigmoid(self.beta * self._mix(z) - self.thresholds)
        if self.network:
            error, slope = _backend.with_slope(self._error, codes)
            slope /= 2
        elif self.gram is None:
            misses = ops.matmul(codes, self.atoms) - self.x
            error = ops.sum(misses * misses, axis=-1, keepdims=True)
            slope = ops.einsum("rf,uf->ru", misses, self.atoms)
        else:
            slope = ops.matmul(codes, self.gram) - self.overlap
            cross = ops.sum(codes * (slope - self.overlap), axis=-1, keepdims=True)
            error = self.norms + cross
        distance = ops.sum(ops.square(z - self.start), axis=-1, keepdims=True)
        return Point(z, codes, error, slope, (distance + error) / 2)

    def _gradient(self, point: Point) -> tuple[Tensor, Tensor]:
        """Return the energy's gradient in `z`, and the logistic's derivative."""
        derivative = self.beta * point.codes * (1 - point.codes)
        return point.z - self.start + self._mix(derivative * point.slope), derivative

    def _try(self, point: Point, move: Tensor) -> tuple[Point, Tensor]:
        """Move the rows whose energy that lowers, and say which those are."""
        trial = self.at(point.z - move)
        better = trial.energy < point.energy
        parts = zip(trial, point, strict=True)
        return Point(*(ops.where(better, new, old) for new, old in parts)), better

    def fast(self, steps: int) -> tuple[Point, Point]:
        """Take diagonal Gauss-Newton steps; return the first point and the last."""
        atoms, units, features = self.atoms, self.start.shape[1], self.x.shape[1]
        if self.network:
            # For the curvature, a unit's atom is what it paints alone.
            alone = self._painted(ops.eye(units + 1, units, dtype="float32"))
            atoms = alone[:-1] - alone[-1]
        # Products with the Gram matrix cost less, unless units far outnumber features.
        elif units / USUAL_ROWS + 1 + (steps + 1) * units / features < 2 * (steps + 1):
            self.gram = ops.einsum("uf,vf->uv", self.atoms, self.atoms)
            self.overlap = ops.einsum("rf,uf->ru", self.x, self.atoms)
            self.norms = ops.sum(self.x * self.x, axis=-1, keepdims=True)
        strengths = ops.sum(atoms * atoms, axis=-1)

        def step(_: Tensor, state: tuple[Point, Tensor]) -> tuple[Point, Tensor]:
            point, size = state
            gradient, derivative = self._gradient(point)
            curvature = 1 + self._mix(derivative * derivative * strengths, power=2)
            move = size * ops.clip(gradient / curvature, -3 / self.beta, 3 / self.beta)
            point, better = self._try(point, move)
            return point, ops.where(better, ops.minimum(size * 1.25, 1.0), size / 2)

        first = self.at(self.start)
        sizes = ops.full_like(first.energy, 0.7)
        state = (first, sizes)
        if steps > UNROLLED_STEPS:
            return first, ops.fori_loop(0, steps, step, state)[0]
        for index in range(steps):
            state = step(index, state)
        return first, state[0]

    def gradient_descent(self, steps: int) -> tuple[Point, Point]:
        """Take the paper's steps: 0.1 times the gradient, times 0.8 every tenth."""

        def step(index: Tensor, point: Point) -> Point:
            size = 0.1 * ops.power(0.8, ops.cast(index // 10, "float32"))
            return self._try(point, size * self._gradient(point)[0])[0]

        first = self.at(self.start)
        return first, ops.fori_loop(0, steps, step, first)


def fista(
    x: Tensor, start: Tensor, atoms: Tensor, l1: float, signed: bool, steps: int
) -> Tensor:
    """Return codes after some accelerated steps down `|x - z D|^2 / 2 + l1 |z|_1`."""
    gram, overlap = (ops.einsum("rf,uf->ru", rows, atoms) for rows in (atoms, x))
    # Power iteration comes at the largest eigenvalue from below, hence the margin.
    axes = gram[:POWER_STARTS]
    for _ in range(POWER_STEPS):
        axes = ops.matmul(ops.normalize(axes), gram)
    size = 1 / ops.maximum(1.1 * ops.max(ops.norm(axes, axis=-1)), 1.0)

    def step(index: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        codes, ahead = state
        moved = ahead + size * (overlap - ops.matmul(ahead, gram))
        new, count = shrink(moved, size * l1, signed), ops.cast(index, "float32")
        return new, new + count / (count + 3) * (new - codes)

    return ops.fori_loop(0, steps, step, (start, start))[0]
