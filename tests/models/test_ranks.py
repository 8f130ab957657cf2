"""Convolution, pooling and patches at any rank, and with sizes that differ by axis."""

import itertools

import keras
import numpy as np
import pytest
from helpers import CONV, SAA, Stack, array, eager, filters_of, images

import keras_sparse as ks

# A row's shape, a filter's sides and a pooling window's.
LAYOUTS = {
    "signals": ((20, 2), (3,), (2,)),
    "oblongs": ((10, 14, 2), (3, 5), (2, 4)),
    "volumes": ((6, 8, 6, 1), (3, 1, 3), (2, 2, 1)),
}
layouts = pytest.mark.parametrize(
    ("shape", "size", "pool"), LAYOUTS.values(), ids=LAYOUTS
)


def slide(function, x, size, strides):
    """Apply `function` to each `(rows, *size, channels)` window, one by one."""
    counts = (np.subtract(x.shape[1:-1], size) // strides + 1).tolist()
    starts = np.array(list(itertools.product(*map(range, counts)))) * strides
    results = [function(x[:, *map(slice, at, at + size)]) for at in starts]
    return np.stack(results, 1).reshape(len(x), *counts, -1)


def max_pool(x, size, strides):
    return slide(lambda w: w.reshape(len(w), -1, w.shape[-1]).max(1), x, size, strides)


def assert_travels(coder, x, folder):
    codes, net = coder.encode(x), ks.transfer.classifier(coder, 2)
    copied = keras.Model(net.input, net.get_layer("codes").output)
    np.testing.assert_allclose(array(copied(x)), codes, atol=1e-4)
    assert coder.decode(codes).shape == x.shape
    coder.save(folder / "coder.keras")
    loaded = keras.models.load_model(folder / "coder.keras")
    np.testing.assert_array_equal(loaded.encode(x), codes)


@layouts
def test_a_convolutional_coder(shape, size, pool, tmp_path):
    x = images(16, shape)
    coder = eager(CONV([3], kernel_size=size, pool_size=pool, rank=len(size), seed=0))
    coder.fit(x, verbose=0)
    (filters,), scale = filters_of(coder), coder.encoder_steps()[0]
    edges = [(0, 0), *((side // 2,) * 2 for side in size), (0, 0)]
    padded = np.pad((x - scale.offset) / scale.scale, edges)
    maps = slide(lambda w: np.tensordot(w, filters.kernel, len(shape)), padded, size, 1)
    expected = max_pool(
        maps + filters.bias, pool, np.maximum(1, np.floor_divide(pool, 2))
    )
    np.testing.assert_allclose(coder.encode(x), np.maximum(expected, 0), atol=1e-4)
    assert_travels(coder, x, tmp_path)


@layouts
@pytest.mark.slow
def test_a_patch_stage(shape, size, pool, tmp_path):
    x, options = images(16, shape), {"patch_size": [size], "pool_size": [pool]}
    stack = eager(Stack([SAA(3)], rank=len(size), **options))
    stack.fit(x, verbose=0)
    maps = slide(lambda w: array(stack.coders[0].encoder(w)), x, size, 1)
    np.testing.assert_allclose(stack.encode(x), max_pool(maps, pool, pool), atol=1e-5)
    assert_travels(stack, x, tmp_path)
