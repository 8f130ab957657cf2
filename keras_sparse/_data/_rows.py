"""What all sources of rows have in common."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_sparse import _backend, _validation
from keras_sparse._backend import BLOCKS_AHEAD, Shape
from keras_sparse._data._batches import finite

BLOCK_VALUES = 2**20


class Rows:
    """Rows of input, whatever holds them.

    Attributes:
        shape: The shape of one row.
        columns: A data frame's column names, or None.
        endless: Whether the rows are known never to end.
        one_shot: Whether they can be read only once.
        has_target: Whether they come with other rows to reconstruct.
    """

    shape: Shape
    columns: list[str] | None = None
    endless = one_shot = has_target = False
    block_rows = BLOCK_VALUES

    def raw_blocks(self) -> Iterator[np.ndarray]:
        """Yield all rows, in their own dtype and unchecked."""
        raise NotImplementedError

    def survey(self) -> Iterator[np.ndarray]:
        """Yield all rows if they can be read again, else a prefix; none is used up."""
        return self.raw_blocks()

    def sample_blocks(self, count: int) -> Iterator[np.ndarray]:
        """Yield at most about `count` random rows of the survey, always the same."""
        raise NotImplementedError

    def sample(self, count: int) -> np.ndarray:
        """Return the rows of `sample_blocks`, as finite float32."""
        return finite(np.concatenate(list(self.sample_blocks(count))))

    def glance(self, count: int) -> np.ndarray:
        """As `sample`, but the first rows where a random draw would read them all."""
        return self.sample(count)

    def steps(self, batch_size: int) -> int | None:
        """Return the number of batches in a pass, if that is known."""
        raise NotImplementedError

    def batches(self, batch_size: int, random: Any) -> Iterator[tuple]:
        """Yield a pass of `(x, weights[, target])`, shuffled given a generator."""
        raise NotImplementedError

    def targets(self) -> np.ndarray:
        """Return some of the rows to reconstruct, given `has_target`."""
        raise NotImplementedError

    def allow_for(self, growth: float) -> None:
        """Keep blocks small enough for each row to grow `growth` times."""
        width = max(growth, 1) * math.prod(self.shape)
        self.block_rows = min(self.block_rows, max(1, int(BLOCK_VALUES / width)))

    def batch_size(self, usual: int) -> int:
        """Return the batch size to use when none is given."""
        return usual

    def vectors(self) -> "Rows":
        """Return rows of one vector each, from the last axis of these."""
        raise NotImplementedError

    def split(self, share: float) -> tuple["Rows", "Rows"]:
        """Hold out the last `share` of the rows, as Keras does, without copying."""
        raise ValueError("A stream cannot be split: give `validation_data` instead.")

    def check_finite(self) -> None:
        """Refuse NaN and infinity now, where looking ahead is cheap."""

    def check_passes(self, passes: int, steps: int | None, name: str) -> None:
        """Refuse to read for ever, or to read twice what can be read only once."""
        if steps is None and (self.endless or (self.one_shot and passes > 1)):
            kind = "an endless data set" if self.endless else "epochs over a generator"
            raise _validation.refuse(name, f"given for {kind}", steps)

    def join(self, results: Iterator[np.ndarray]) -> np.ndarray:
        """Concatenate what was computed from each block."""
        output = np.array(next(results))
        for result in results:
            # Growing in place needs half the memory of concatenating.
            output.resize(
                (len(output) + len(result), *output.shape[1:]), refcheck=False
            )
            output[-len(result) :] = result
        return output

    def blocks(self, shape: Shape) -> Iterator[np.ndarray]:
        """Yield all rows as finite float32 of this row shape, in reused buffers."""
        if self.endless:
            raise ValueError("The data set never ends: give a part, as with `.take`.")
        return self._buffered(shape)

    def map(self, function: _backend.Compiled, shape: Shape) -> Iterator[np.ndarray]:
        """Yield a `function` of each of the `blocks`, in order."""
        return function.each(self.blocks(shape))

    def _buffered(self, shape: Shape) -> Iterator[np.ndarray]:
        buffers = [np.empty(0, "float32")] * (BLOCKS_AHEAD + 1)
        for turn, block in zip(itertools.cycle(range(len(buffers))), self.raw_blocks()):
            if block.size > buffers[turn].size:
                buffers[turn] = _backend.aligned_empty((block.size,))
            out = buffers[turn][: block.size].reshape(block.shape)
            yield finite(block, out).reshape(-1, *shape)
