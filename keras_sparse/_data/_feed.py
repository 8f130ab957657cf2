"""The one way in which rows reach a step: as groups of checked float32 batches."""

import itertools
import math
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keras_sparse._backend import Group, Shape, aligned_empty
from keras_sparse._data._arrays import ArrayRows
from keras_sparse._data._batches import finite
from keras_sparse._data._rows import Rows

# The most batches, and values, in a group.
GROUP_STEPS, GROUP_VALUES = 64, 2**21
# A shuffled epoch this long fills its last batch with its first rows, since a short
# batch would be compiled on its own.
FILLED_STEPS = 64


class Feed:
    """Gives the batches of each epoch, in buffers that are used again.

    Args:
        rows: What to read.
        shape: The shape to give each row.
        batch_size: The rows in a batch, unless they come in batches.
        steps: The batches in an epoch. By default it is one pass.
        seed: With the epoch, sets the order of rows. None leaves them in order.
    """

    def __init__(
        self,
        rows: Rows,
        shape: Shape,
        batch_size: int,
        steps: int | None = None,
        seed: int | None = None,
    ) -> None:
        self.rows, self.shape, self.batch_size = rows, shape, batch_size
        self._steps, self._seed = steps, seed
        self._rest: Iterator[tuple] | None = None
        self._buffers: dict[tuple, tuple] = {}

    @property
    def steps(self) -> int | None:
        """The number of batches in an epoch, if it is known."""
        return self._steps or self.rows.steps(self.batch_size)

    def groups(
        self, epoch: int | None = None, most: int | None = None
    ) -> Iterator[Group]:
        """Yield an epoch in groups of `most` steps, or as many as is fastest.

        Epochs of so many `steps` go on where the last one stopped. Without an `epoch`,
        as in validation, they start from the first row.
        """
        if self._steps:
            if self._rest is None or epoch is None:
                self._rest = self._endless(epoch or 0)
            return self._grouped(itertools.islice(self._rest, self._steps), most)
        random = self._random(epoch or 0)
        if isinstance(self.rows, ArrayRows):
            return self._cut(self.rows, random, most)
        return self._grouped(self.rows.batches(self.batch_size, random), most)

    def _random(self, number: int) -> Any:
        return (
            None if self._seed is None else np.random.default_rng([self._seed, number])
        )

    def _endless(self, epoch: int) -> Iterator[tuple]:
        # An array resumes at the very batch at which an unbroken fit would be.
        done = epoch * (self._steps or 0) if isinstance(self.rows, ArrayRows) else 0
        first, skipped = divmod(done, self.rows.steps(self.batch_size) or 1)
        for number in itertools.count(first):
            batches = self.rows.batches(self.batch_size, self._random(number))
            yield from itertools.islice(batches, skipped, None)
            if self.rows.one_shot or self.rows.steps(self.batch_size) == 0:
                warnings.warn(
                    "The input ran out of data: the fit ends here.", stacklevel=2
                )
                return
            skipped = 0

    def _room(self, size: int, parts: int, most: int | None) -> tuple:
        """Return the buffers for a group of batches of `size` rows."""
        if (size, parts, most) not in self._buffers:
            if len(self._buffers) > 4:
                self._buffers.popitem()
            fitting = min(GROUP_STEPS, GROUP_VALUES // (size * math.prod(self.shape)))
            # The first size is taken for the usual one. Any other goes singly.
            usual = next(iter(self._buffers), [size])[0] == size
            places = (most or max(1, fitting)) if usual else 1
            shapes = [self.shape, (), self.shape][:parts]
            buffers = tuple(aligned_empty((places, size, *shape)) for shape in shapes)
            self._buffers[size, parts, most] = buffers
        return self._buffers[size, parts, most]

    def _cut(self, rows: ArrayRows, random: Any, most: int | None) -> Iterator[Group]:
        """As `_grouped`, with one copy for a whole group. `check_finite` has run."""
        order = rows.order(random)
        if random and len(order) >= FILLED_STEPS * self.batch_size:
            order = np.resize(order, rows.steps(self.batch_size) * self.batch_size)
        while len(order):
            size = min(self.batch_size, len(order))
            arrays = self._room(size, 2 + rows.has_target, most)
            steps = min(len(arrays[0]), len(order) // size)
            taken, order = np.split(order, [steps * size])
            rows.copy_rows(taken, *(a.reshape(-1, *a.shape[2:]) for a in arrays))
            yield Group(arrays, steps)

    def _grouped(self, batches: Iterable[tuple], most: int | None) -> Iterator[Group]:
        for kind, run in itertools.groupby(batches, lambda b: (len(b[0]), len(b))):
            arrays, steps = self._room(*kind, most), 0
            for batch in run:
                for part, array in zip(batch, arrays, strict=True):
                    part = np.asarray(part)
                    out = array[steps]
                    finite(part.reshape(out.shape) if part.ndim else part, out)
                steps += 1
                if steps == len(arrays[0]):
                    yield Group(arrays, steps)
                    steps = 0
            if steps:
                yield Group(arrays, steps)
