"""The vectors that a layer of a model gives."""

import os
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_sparse import _data, _graphs, _validation
from keras_sparse._backend import Tensor

# The keys under which KerasHub and Transformers say which tokens are real.
MASK_KEYS = ("padding_mask", "attention_mask")


class Activations(keras.utils.PyDataset):
    """Shuffled batches of a layer's vectors, as `activations` returns them.

    Attributes:
        vectors: All of them in their first order, a memory map `(vectors, width)`.
        places: Each one's row of the input and its position there, `(vectors, 2)`.

    Example:

    >>> model = keras.Sequential([keras.Input((2, 3)), keras.layers.Dense(5, name="a")])
    >>> ks.datasets.activations(model, "a", np.ones((2, 2, 3))).places.tolist()
    [[0, 0], [0, 1], [1, 0], [1, 1]]
    """

    def __init__(
        self, vectors: np.ndarray, places: np.ndarray, size: int, seed: int
    ) -> None:
        super().__init__()
        self.vectors, self.places, self._size = vectors, places, size
        self._random = np.random.default_rng(seed)
        self.on_epoch_end()

    def __len__(self) -> int:
        return -(-len(self.vectors) // self._size)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.vectors[np.sort(self._order[index * self._size :][: self._size])]

    def on_epoch_end(self) -> None:
        self._order = self._random.permutation(len(self.vectors))


class _WithMask(keras.layers.Layer):
    """Gives its input, and which positions of it Keras's mask keeps."""

    def call(self, inputs: Tensor, mask: Tensor = None) -> tuple:
        kept = keras.ops.ones_like(inputs[..., 0], "bool") if mask is None else mask
        return keras.ops.cast(inputs, "float32"), kept

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor) -> None:
        return None


def activations(
    model: keras.Model,
    layer: Any,
    x: Any,
    *,
    mask: Any = None,
    batch_size: int | None = None,
    rows_at_once: int = 32,
    path: str | os.PathLike | None = None,
    seed: int = 0,
) -> Activations:
    """Return a shuffled stream of a layer's vectors, for a coder's `fit`.

    Each token, or each place of a feature map, gives one vector. Padding is left out:
    whatever `mask`, Keras's own masking, or an input named `padding_mask` or
    `attention_mask` marks. The model runs once, and the vectors go to a file, so memory
    stays flat, and the disk needs 4 bytes a value.

    Args:
        model: Any Keras model.
        layer: One of its layers, or a name. It may be inside a nested model.
        x: The model's input: an array, or a dict or list of arrays.
        mask: True for the positions to keep, `(rows, positions...)`.
        batch_size: The vectors in a batch. By default 1,024, or less if they are few.
        rows_at_once: The rows of `x` that go through the model together.
        path: A new file to keep the raw float32 values in. By default a temporary one.
        seed: Sets the order.

    Example:

    >>> embed = keras.layers.Embedding(9, 6, mask_zero=True)
    >>> model = keras.Sequential([keras.Input((3,), dtype="int32"), embed])
    >>> ks.datasets.activations(model, embed, [[4, 2, 0], [7, 0, 0]]).vectors.shape
    (3, 6)
    """
    layer, x = _graphs.find(model, layer), _graphs.arrays(x)
    size = batch_size and _validation.integer("batch_size", batch_size)
    if mask is None and isinstance(x, dict):
        mask = next((x[key] for key in MASK_KEYS if key in x), None)
    tap, places = _graphs.rewired(model, layer, _WithMask(), x, stop=True), []
    with Path(path).open("xb+") if path else tempfile.TemporaryFile() as file:
        for rows, batch in _graphs.batches(
            x, _validation.integer("rows_at_once", rows_at_once)
        ):
            vectors, kept = tap.predict_on_batch(batch)
            if mask is not None and vectors.ndim > 2:
                if (given := np.asarray(mask[rows], bool)).shape != kept.shape:
                    rule = f"of shape {(None, *kept.shape[1:])}, as the positions are"
                    raise _validation.refuse("mask", rule, np.asarray(mask))
                kept = kept & given
            file.write(_data.finite(vectors[kept]).tobytes())
            places.append(
                np.argwhere(kept.reshape(len(kept), -1)) + np.array([rows.start, 0])
            )
        if not sum(map(len, places)):
            raise ValueError("There are no vectors: `x` is empty, or all padding.")
        file.flush()
        found = np.memmap(file, "float32", "r").reshape(-1, vectors.shape[-1])
    size = size or _data.ArrayRows(found).batch_size(1024)
    return Activations(
        found, np.concatenate(places), size, _validation.integer("seed", seed, 0)
    )
