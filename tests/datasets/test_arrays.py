"""`load` on the shipped sample, and on IDX, .amat and .npz files."""

import gzip
import struct
import tracemalloc
from importlib.resources import files

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from keras_sparse.datasets import load

X = np.random.default_rng(0).integers(256, size=(7, 6, 5), dtype=np.uint8)
Y = np.array([2, 0, 1, 1, 0, 3, 2], np.uint8)
DIGITS = np.random.default_rng(1).random((3, 28, 28)).round(4)
IDX_NAMES = "{split}-{kind}-idx{rank}-ubyte"


def idx_bytes(values, code=8):
    header = struct.pack(f">HBB{values.ndim}I", 0, code, values.ndim, *values.shape)
    return header + values.tobytes()


def write_idx(folder, pattern=IDX_NAMES, case=str.lower, test="t10k", x=X, code=8):
    for split, rows in [("train", slice(5)), (test, slice(5, None))]:
        for kind, rank, data in [
            ("images", 3, idx_bytes(x[rows], code)),
            ("labels", 1, idx_bytes(Y[rows])),
        ]:
            path = folder / case(pattern.format(split=split, kind=kind, rank=rank))
            path.write_bytes(gzip.compress(data) if pattern.endswith("gz") else data)


def write_npz(folder, x=X, y=Y, **changes):
    contents = {"x_train": x[:5], "y_train": y[:5], "x_test": x[5:], "y_test": y[5:]}
    np.savez(folder / "data.npz", **contents | changes)
    return folder / "data.npz"


def write_amat(folder, stem, images, **options):
    rows = np.column_stack([images.reshape(3, 784), [7, 0, 9]])
    np.savetxt(folder / f"{stem}_train.amat", rows[:2], **options)
    np.savetxt(folder / f"{stem}_test.AMAT", rows[2:], **options)


def assert_clean(data):
    assert data.x_train.dtype == data.x_test.dtype == np.float32
    assert data.y_train.dtype == data.y_test.dtype == np.int64
    assert_allclose(data.x_train, X[:5, ..., None] / 255, atol=1e-6)
    assert_allclose(data.x_test, X[5:, ..., None] / 255, atol=1e-6)
    assert_array_equal(data.y_train, Y[:5])
    assert_array_equal(data.y_test, Y[5:])
    assert data.class_names == ["0", "1", "2", "3"]


def test_sample_is_balanced_shuffled_and_labelled_correctly():
    data = load("MNIST_sample")
    assert "x_train=(10000, 28, 28, 1)" in repr(data)
    assert (data.x_train.min(), data.x_train.max()) == (0, 1)
    assert np.bincount(data.y_train).tolist() == [1000] * 10
    assert np.bincount(data.y_test).tolist() == [200] * 10
    assert len(set(data.y_train[:100])) == 10
    means = np.stack([data.x_train[data.y_train == k].mean(0) for k in range(10)])
    distances = [((data.x_test - mean) ** 2).sum((1, 2, 3)) for mean in means]
    assert (np.argmin(distances, axis=0) == data.y_test).mean() > 0.78


def test_sample_is_small_and_credited():
    package = files("keras_sparse.datasets")
    assert len((package / "mnist_sample.npz").read_bytes()) <= 2_000_000
    assert "CC BY-SA 3.0" in (package / "mnist_sample.NOTICE").read_text()


@pytest.mark.parametrize(
    ("pattern", "case", "test"),
    [
        (IDX_NAMES, str.lower, "t10k"),
        (IDX_NAMES + ".gz", str.upper, "t10k"),
        ("{split}-{kind}.idx{rank}-ubyte", str.title, "t10k"),
        ("{split}_{kind}_idx{rank}_ubyte.gz", str.lower, "test"),
        ("contest-images-" + IDX_NAMES + ".gz", str.lower, "test"),
    ],
)
def test_idx_spellings(tmp_path, pattern, case, test):
    write_idx(tmp_path, pattern, case, test)
    (tmp_path / "._train-images-idx3-ubyte").write_bytes(b"resource fork")
    assert_clean(load(tmp_path))


def test_idx_of_floats_beside_their_archives(tmp_path):
    write_idx(tmp_path, x=(X / 255).astype(">f4"), code=13)
    write_idx(tmp_path, IDX_NAMES + ".gz")
    assert_clean(load(str(tmp_path)))


TERABYTE = struct.pack(">HBB3I", 0, 8, 3, 10**6, 1000, 1000) + bytes(100)


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (idx_bytes(X[:5])[:-1], "truncated"),
        (idx_bytes(X[:5])[:9], "truncated"),
        (b"", "truncated"),
        (TERABYTE, "1,000,000,000,000 bytes"),
        (idx_bytes(X[:5]) + b"\0", "holds more"),
        (b"<html>404</html>", "not an IDX header"),
    ],
    ids=["body", "header", "empty", "terabyte", "long", "html"],
)
def test_broken_idx_is_refused_without_allocating(tmp_path, suffix, content, cause):
    write_idx(tmp_path, IDX_NAMES + suffix)
    path = tmp_path / f"train-images-idx3-ubyte{suffix}"
    path.write_bytes(gzip.compress(content) if suffix else content)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"train-images.*{cause}"):
            load(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_interrupted_gzip_is_refused(tmp_path):
    write_idx(tmp_path, IDX_NAMES + ".gz")
    path = tmp_path / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(ValueError, match=r"t10k-images.*ended before"):
        load(tmp_path)


def test_missing_and_surplus_idx_files(tmp_path):
    write_idx(tmp_path)
    (tmp_path / "t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(FileNotFoundError, match="labels for the test split"):
        load(tmp_path)
    write_idx(tmp_path, "fashion-" + IDX_NAMES)
    with pytest.raises(ValueError, match=r"more than one.*fashion-train-images"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("stem", "stored", "options"),
    [
        ("mnist", DIGITS, {}),
        ("mnist", DIGITS, {"delimiter": "\t", "newline": " \r\n\r\n"}),
        ("mnist", DIGITS, {"encoding": "utf-8-sig"}),
        ("mnist_background_random", DIGITS.swapaxes(1, 2), {}),
        ("MNIST_Background_Images", DIGITS.swapaxes(1, 2), {}),
    ],
)
def test_amat_digits_are_upright(tmp_path, stem, stored, options):
    write_amat(tmp_path, stem, stored, **options)
    data = load(tmp_path)
    assert_allclose(data.x_train, DIGITS[:2, ..., None], atol=1e-6)
    assert_allclose(data.x_test, DIGITS[2:, ..., None], atol=1e-6)
    assert (data.y_train.tolist(), data.y_test.tolist()) == ([7, 0], [9])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("0 " * 784, "rows have 784"),
        ("0 " * 785 + "\n0 0", "number of columns changed"),
        ("0,5 " * 785, "'0,5'"),
    ],
    ids=["empty", "no label", "cut short", "decimal comma"],
)
def test_broken_amat_names_the_file_and_cause(tmp_path, text, cause):
    write_amat(tmp_path, "mnist", DIGITS)
    (tmp_path / "mnist_train.amat").write_text(text)
    with pytest.raises(ValueError, match=f"mnist_train.amat.*{cause}"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, Y),
        (X[..., None], Y[:, None]),
        (X.astype(np.int64), Y.astype(float)),
        (X.astype(np.float16), Y.astype(str)),
        (X.astype(">u2"), Y.astype(bytes)),
        (X.astype(np.uint16) * 257, np.eye(4)[Y]),
        (np.asfortranarray(X / 255), Y),
    ],
)
def test_npz_in_any_dtype_and_scale(tmp_path, x, y):
    assert_clean(load(write_npz(tmp_path, x, y)))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"x": X / 127.5 - 1}, "scale is unclear"),
        ({"x": X / 16}, "scale is unclear"),
        ({"x": np.where(X > 9, X, np.nan)}, "NaN"),
        ({"x_test": X[5:] / 255}, "mixes images"),
        ({"x_test": X[5:, :5]}, "test images of shape"),
        ({"x": X.reshape(7, 30)}, "Reshape flat rows"),
        ({"x": X[:, None]}, "channels first"),
        ({"y": Y - 1.0}, "label -1"),
        ({"y": Y / 2}, r"label 0\.5"),
        ({"y_test": Y}, "each of the 2 images in the test split"),
        ({"y": Y.astype(object)}, "allow_pickle=False"),
    ],
)
def test_unclear_npz_names_the_cause(tmp_path, changes, cause):
    with pytest.raises(ValueError, match=cause) as error:
        load(write_npz(tmp_path, **changes))
    assert "data.npz" in str(error.value)


def test_npz_keys(tmp_path):
    np.savez(tmp_path / "a.npz", X_train=X > 99, X_Test=X[:0] > 99)
    data = load(tmp_path / "a.npz")
    assert_array_equal(data.x_train[..., 0], X > 99)
    assert (data.y_train, data.y_test, data.class_names) == (None, None, [])
    np.savez(tmp_path / "b.npz", images=X)
    with pytest.raises(ValueError, match=r"needs the arrays x_train.*\['images'\]"):
        load(tmp_path / "b.npz")


def test_a_file_that_is_no_archive_is_refused(tmp_path):
    for name, cause in [("a.npz", "not a zip file"), ("a.amat", "give the folder")]:
        (tmp_path / name).write_text("1 2 3")
        with pytest.raises(ValueError, match=cause):
            load(tmp_path / name)


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(
    x=arrays(np.uint8, (7, 4, 5, 3)),
    size=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    color_mode=st.sampled_from(["grayscale", "rgb"]),
)
def test_any_format_stays_in_range(tmp_path_factory, x, size, color_mode):
    x[:, 0, 0] = 255
    path = write_npz(tmp_path_factory.mktemp("npz"), x)
    images = load(path, size=size, color_mode=color_mode).x_train
    assert images.shape == (5, *size, 3 if color_mode == "rgb" else 1)
    assert images.dtype == np.float32
    assert 0 <= images.min() <= images.max() <= 1


@pytest.mark.parametrize(
    "arguments",
    [
        {"source": None},
        {"source": ""},
        {"size": 0},
        {"size": (8, 8, 3)},
        {"color_mode": "grey"},
        {"test_fraction": 1},
        {"seed": -1},
    ],
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=f"`{next(iter(arguments))}` must be"):
        load(**{"source": "mnist_sample"} | arguments)
