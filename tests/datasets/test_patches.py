"""`sample_patches`, and the MNIST variants that are built on it."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from keras_sparse.datasets import Data, load, mnist_variant, sample_patches
from keras_sparse.datasets._patches import _collect, _cut

NOISE = np.random.default_rng(0).integers(256, size=(3, 40, 50), dtype=np.uint8)
SIZES = (60, 20, 40)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    shape=st.tuples(*(st.integers(*r) for r in [(1, 3), (4, 7), (4, 7), (1, 4)])),
    size=st.integers(1, 4),
    dtype=st.sampled_from(["i2", ">u2", "f2", "f8"]),
    seed=st.integers(0, 2**32),
)
def test_patches_are_windows_of_the_images(shape, size, dtype, seed):
    images = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    patches = sample_patches(images, size, 9, seed=seed)
    assert (patches.shape, patches.dtype) == ((9, size, size, shape[3]), np.float32)
    for patch in patches:
        n, top, left, _ = np.unravel_index(int(patch[0, 0, 0]), shape)
        assert_array_equal(patch, images[n, top : top + size, left : left + size])


def test_every_position_is_equally_likely():
    corners = sample_patches(np.arange(50).reshape(2, 5, 5), 3, 18_000)[:, 0, 0, 0]
    _, counts = np.unique(corners, return_counts=True)
    assert_allclose(counts, np.full(18, 1000), rtol=0.12)


def test_seed_scale_and_mean():
    patches = sample_patches(NOISE, 5, 200)
    assert patches.max() == 255
    assert_array_equal(sample_patches(NOISE[..., None] * 1.0, 5, 200), patches)
    assert_array_equal(
        sample_patches(NOISE, 5, 200, color_mode="rgb"), patches.repeat(3, -1)
    )
    assert not np.array_equal(sample_patches(NOISE, 5, 200, seed=1), patches)
    centred = patches - patches.mean((1, 2, 3), keepdims=True)
    assert_allclose(sample_patches(NOISE, 5, 200, remove_mean=True), centred, atol=1e-4)


@pytest.mark.parametrize("count", [1, 500])
def test_min_std_finds_rare_patches(count):
    images = np.zeros((1, 40, 40))
    images[0, 20, 20] = 1
    patches = sample_patches(images, 3, count, min_std=0.3)
    assert_array_equal(patches.sum((1, 2, 3)), np.ones(count))


@pytest.mark.parametrize("size", [(4,), (2, 5), (2, 3, 4)])
def test_cutting_works_at_any_rank(size):
    shape = (2, *(side + 2 for side in size), 3)
    rows = np.arange(np.prod(shape)).reshape(shape)
    rng = np.random.default_rng(0)
    patches = _collect(lambda n: _cut(rows, size, None, rng, n), 20, 0.5, rng)
    assert patches.shape == (20, *size, 3)
    for patch in patches:
        n, *corner, _ = np.unravel_index(int(patch.flat[0]), shape)
        assert_array_equal(patch, rows[n, *map(slice, corner, np.add(corner, size))])


@pytest.mark.parametrize("name", ["phone.png", "scan.tif"])
def test_oblong_patches_fit_a_rotated_photograph(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(NOISE[0])).save(tmp_path / name, exif=exif)
    patch = sample_patches(tmp_path, (40, 50), 1)[0, ..., 0]
    assert_allclose(patch, NOISE[0] / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("min_std", "corners"), [(0, [104, 67, 173, 52, 93]), (80, [80, 80, 210, 10, 24])]
)
def test_a_seed_keeps_its_patches_between_releases(min_std, corners):
    patches = sample_patches(NOISE, 12, 5000, min_std=min_std)
    assert patches[::1000, 0, 0, 0].tolist() == corners


@pytest.mark.parametrize("min_std", [0, 74])
def test_patches_are_held_once(min_std):
    tracemalloc.start()
    try:
        patches = sample_patches(NOISE, 12, 50_000, min_std=min_std)
        assert tracemalloc.get_traced_memory()[1] < 1.4 * patches.nbytes
    finally:
        tracemalloc.stop()


def test_a_memory_map_is_not_copied(tmp_path):
    images = np.memmap(tmp_path / "big", np.uint8, "w+", shape=(64, 1000, 1000))
    tracemalloc.start()
    try:
        assert sample_patches(images, 8, 100).shape == (100, 8, 8, 1)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_folder_is_sampled_by_area_and_mixed(tmp_path):
    (tmp_path / "more").mkdir()
    Image.new("L", (13, 13), 51).save(tmp_path / "grey.PNG")
    Image.new("RGB", (33, 13), "red").save(tmp_path / "more/red.png")
    colours = sample_patches(tmp_path, 4, 2000)[:, 0, 0]
    assert_allclose(np.unique(colours, axis=0), [[0.2, 0.2, 0.2], [1, 0, 0]])
    assert (colours[:500, 0] == 1).mean() == pytest.approx(0.75, abs=0.06)
    greys = sample_patches(str(tmp_path), 4, 50, color_mode="grayscale")
    assert greys.shape == (50, 4, 4, 1)
    assert_allclose(np.unique(greys), [0.2, 0.299], atol=1e-6)
    with pytest.raises(ValueError, match=r"at most 13.*grey\.PNG"):
        sample_patches(tmp_path, 14, 1)
    with pytest.raises(FileNotFoundError, match="typo"):
        sample_patches(tmp_path / "typo", 4, 1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"size": 41}, "at most 40"),
        ({"size": (3, 51)}, r"at most \(40, 50\)"),
        ({"size": (3, 3, 3)}, "`size` must be"),
        ({"count": 0}, "`count` must be"),
        ({"min_std": 200}, "Too few patches"),
        ({"images": NOISE[:0]}, "empty"),
        ({"images": NOISE[0]}, "batch of images"),
        ({"images": np.moveaxis(NOISE, 0, -1)}, "single image"),
        ({"images": NOISE * np.nan}, "NaN"),
        ({"images": NOISE * 1j}, "real numbers"),
    ],
)
def test_impossible_requests(changes, cause):
    with pytest.raises(ValueError, match=cause):
        sample_patches(**{"images": NOISE, "size": 3, "count": 10} | changes)


@pytest.fixture(scope="module")
def digits():
    data = load("mnist_sample")
    x, y = data.x_test, data.y_test
    return Data(x[:100], y[:100], x[100:120], y[100:120], data.class_names)


def labelled(data, *splits):
    return sorted(
        (x.tobytes(), y)
        for split in splits
        for x, y in zip(
            getattr(data, f"x_{split}"), getattr(data, f"y_{split}"), strict=True
        )
    )


def test_basic_splits_the_pooled_digits(digits):
    basic = mnist_variant("basic", digits, sizes=SIZES)
    assert (len(basic.x_train), len(basic.x_val), len(basic.x_test)) == SIZES
    assert labelled(basic, "train", "val", "test") == labelled(digits, "train", "test")
    other = mnist_variant("basic", digits, sizes=SIZES, seed=1)
    assert labelled(other, "val") != labelled(basic, "val")


def test_bg_rand_is_the_maximum_with_uniform_noise():
    basic, noisy = (
        mnist_variant(name, "mnist_sample", sizes=(1000, 1, 1))
        for name in ["basic", "bg-rand"]
    )
    assert_array_equal(noisy.y_train, basic.y_train)
    assert (noisy.x_train >= basic.x_train).all()
    assert noisy.x_train[basic.x_train == 0].std() == pytest.approx(12**-0.5, abs=0.01)
    half_lit = abs(basic.x_train - 0.5) < 0.1
    unchanged = (noisy.x_train == basic.x_train)[half_lit]
    assert unchanged.mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("form", ["uint8", "float", "colour", "folder"])
def test_bg_img_uses_only_patches_with_contrast(digits, tmp_path, form):
    busy = NOISE[0, :28, :28]
    photographs = np.stack([busy, busy // 8])
    for i, photograph in enumerate(photographs):
        Image.fromarray(photograph).save(tmp_path / f"{i}.png")
    backgrounds = {
        "uint8": photographs,
        "float": photographs / 255,
        "colour": photographs[..., None].repeat(3, -1),
        "folder": tmp_path,
    }[form]
    basic = mnist_variant("basic", digits, sizes=SIZES)
    blended = mnist_variant("bg-img", digits, sizes=SIZES, backgrounds=backgrounds)
    assert blended.x_test.dtype == np.float32
    expected = np.maximum(basic.x_test, busy[..., None] / 255)
    assert_allclose(blended.x_test, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("rotated", {}, "`name` must be one of"),
        ("bg-img", {"sizes": SIZES}, "`backgrounds` must be"),
        ("basic", {}, r"120 digits.*\(10000, 2000, 50000\)"),
        ("basic", {"sizes": (60, 20)}, "`sizes` must be"),
    ],
)
def test_impossible_variants(digits, name, options, cause):
    with pytest.raises(ValueError, match=cause):
        mnist_variant(name, digits, **options)
