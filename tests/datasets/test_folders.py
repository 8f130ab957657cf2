"""`load` on folders of images as people have them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from keras_sparse.datasets import load

GREY = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5
COLOUR = np.dstack([GREY, 255 - GREY, GREY // 2])


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def fill(root, *names):
    """Write flat images whose grey level is their position in `names`."""
    for level, name in enumerate(names):
        save(root / name, np.full((4, 4), level, np.uint8))


def levels(images):
    return (images[:, 0, 0, 0] * 255).round().astype(int).tolist()


def classes(data, split):
    x, y = getattr(data, f"x_{split}"), getattr(data, f"y_{split}")
    return dict(zip(levels(x), [data.class_names[k] for k in y], strict=True))


def test_one_mapping_for_both_splits_in_natural_order(tmp_path):
    train = ["Train/1/a.png", "Train/2/a.png", "Train/10/deep/a.png"]
    fill(tmp_path, *train, "TEST/10/a.png", "TEST/3/a.png", "val/1/a.png")
    data = load(tmp_path)
    assert data.class_names == ["1", "2", "3", "10"]
    assert classes(data, "train") == {0: "1", 1: "2", 2: "10"}
    assert classes(data, "test") == {3: "10", 4: "3"}


def test_accents_spaces_and_litter(tmp_path):
    fill(
        tmp_path,
        "train/caf\u00e9 noir/\u00e9t\u00e9 1.PNG",
        "valid/cafe\u0301 noir/a.png",
        "train/.ipynb_checkpoints/a.png",
        "train/__MACOSX/a.png",
    )
    for name in ["Thumbs.db", ".DS_Store", "._a.png", "notes.txt"]:
        (tmp_path / "train/caf\u00e9 noir" / name).write_text("litter")
    (tmp_path / "train/empty").mkdir()
    data = load(tmp_path)
    assert data.class_names == ["caf\u00e9 noir"]
    assert (levels(data.x_train), levels(data.x_test)) == ([0], [1])


def test_split_is_seeded_stratified_disjoint_and_shuffled(tmp_path):
    fill(tmp_path, *(f"{'bus' if i < 10 else 'train'}/{i}.png" for i in range(30)))
    data = load(tmp_path)
    assert data.class_names == ["bus", "train"]
    assert np.bincount(data.y_test).tolist() == [2, 4]
    assert sorted(levels(data.x_train) + levels(data.x_test)) == list(range(30))
    assert_array_equal(data.y_train, np.array(levels(data.x_train)) >= 10)
    assert (np.diff(data.y_train) < 0).any()
    assert_array_equal(load(tmp_path).x_train, data.x_train)
    assert set(levels(load(tmp_path, seed=1).x_test)) != set(levels(data.x_test))


def test_small_classes_still_give_a_test_split(tmp_path):
    fill(tmp_path, *(f"train/{i // 2}/{i}.png" for i in range(20)))
    data = load(tmp_path)
    assert len(data.x_test) == 4
    assert set(data.y_train) == set(range(10))


def test_unlabelled_images_keep_the_order_of_their_names(tmp_path):
    fill(tmp_path, "1.png", "2.png", "10.png")
    data = load(tmp_path, test_fraction=0)
    assert levels(data.x_train) == [0, 1, 2]
    assert data.x_test.shape == (0, 4, 4, 1)
    assert (data.y_train, data.y_test, data.class_names) == (None, None, [])


def test_only_the_test_folder_is_unlabelled(tmp_path):
    fill(tmp_path, "train/cat/a.png", "test/a.png")
    data = load(tmp_path)
    assert (data.y_train.tolist(), data.y_test) == ([0], None)


def test_a_link_loop_adds_no_images(tmp_path):
    fill(tmp_path, "cat/a.png", "dog/a.png")
    (tmp_path / "cat/again").symlink_to(tmp_path / "cat")
    assert classes(load(tmp_path), "train") == {0: "cat", 1: "dog"}


def test_every_pixel_format_gives_the_same_picture(tmp_path):
    opaque = np.full_like(GREY, 255)
    save(tmp_path / "1.png", GREY)
    save(tmp_path / "2.png", GREY.astype(np.uint16) * 257)
    save(tmp_path / "3.png", np.dstack([GREY, opaque]))
    save(tmp_path / "4.tif", (GREY / 255).astype(np.float32))
    save(tmp_path / "5.JPG", GREY, quality=100)
    assert load(tmp_path).x_train.shape[1:] == (6, 8, 1)
    save(tmp_path / "6.png", np.dstack([GREY, GREY, GREY, opaque]))
    save(tmp_path / "7.gif", GREY)
    save(tmp_path / "8.bmp", COLOUR)

    x = load(tmp_path, test_fraction=0).x_train
    assert_allclose(x[:7], np.tile(GREY[..., None] / 255, (7, 1, 1, 3)), atol=0.005)
    assert_allclose(x[7], COLOUR / 255, atol=1e-6)
    x = load(tmp_path, test_fraction=0, color_mode="grayscale").x_train
    assert_array_equal(x[5], x[0])
    assert_allclose(x[7, ..., 0], COLOUR @ [0.299, 0.587, 0.114] / 255, atol=1e-6)


def test_transparency_is_laid_over_white(tmp_path):
    save(tmp_path / "ink.png", np.dstack([0 * COLOUR, GREY]))
    assert_allclose(load(tmp_path).x_train[0, ..., 0], 1 - GREY / 255, atol=1e-6)


@pytest.mark.parametrize("name", ["phone.jpeg", "scan.tif"])
def test_exif_rotation(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    options = {"quality": 100} if name.endswith("jpeg") else {}
    save(tmp_path / name, np.rot90(GREY), exif=exif, **options)
    assert_allclose(load(tmp_path).x_train[0, ..., 0], GREY / 255, atol=0.01)


def test_different_sizes_need_size(tmp_path):
    save(tmp_path / "a.png", GREY)
    save(tmp_path / "b.png", np.kron([[0, 255]], np.ones((30, 20))).astype(np.uint8))
    with pytest.raises(ValueError, match=r"b\.png has size \(30, 40\).*Pass `size"):
        load(tmp_path)
    x = load(tmp_path, size=(6, 8)).x_train[..., 0]
    assert_allclose(x[0], GREY / 255, atol=1e-6)
    assert_allclose(x[1, 0], [0, 0, 0, 0.125, 0.875, 1, 1, 1], atol=0.01)


@pytest.mark.parametrize("kept", [0, 20, 60])
def test_a_broken_image_is_named(tmp_path, kept):
    for name in ["a.png", "b.png"]:
        save(tmp_path / name, np.random.default_rng(0).permutation(COLOUR))
    (tmp_path / "b.png").write_bytes((tmp_path / "a.png").read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"Cannot read .*b\.png"):
        load(tmp_path)


def test_float_image_of_unknown_scale_is_named(tmp_path):
    save(tmp_path / "depth.tif", GREY.astype(np.float32))
    with pytest.raises(ValueError, match=r"depth\.tif.*from 0 to 235"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["train/Cat/a.png", "test/cat/a.png"], "differ only in letter case"),
        ([], "holds no images"),
    ],
)
def test_unclear_layouts(tmp_path, names, cause):
    fill(tmp_path, *names)
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        load(tmp_path)


def test_each_row_names_its_file(tmp_path):
    names = [f"{folder}/{n}.png" for folder in ("a", "b", "unlabelled") for n in "123"]
    fill(tmp_path, *names)
    data = load(tmp_path, test_fraction=0.3)
    for split in ("train", "test", "unlabelled"):
        files = [p.relative_to(tmp_path).as_posix() for p in data.files[split]]
        assert files == [names[level] for level in levels(getattr(data, f"x_{split}"))]
    assert ".png" not in repr(data)
    assert load("mnist_sample").files == {}
