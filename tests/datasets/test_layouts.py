"""Which folders are splits, classes, wrappers and unlabelled images."""

import pytest
from test_folders import classes, fill, levels

from keras_sparse.datasets import load


def pets(*folders):
    return [f"{folder}/{pet}/a.png" for folder in folders for pet in ("cat", "dog")]


@pytest.mark.parametrize(
    "folders",
    [
        ("training_set", "test_set"),
        ("train/train", "test/test"),
        ("data/train", "data/test"),
        ("seg_train/seg_train", "seg_test/seg_test", "seg_pred/seg_pred"),
        ("archive/v2/TrainImages", "archive/v2/ValImages"),
        ("train/images", "test"),
        ("trainset", "testset", "valset"),
        ("Train 2019", "pets-validation"),
        ("train", "test1", "train_extra"),
        ("train/train", "train/test"),
    ],
)
def test_splits_are_found_under_any_wrapping(tmp_path, folders):
    fill(tmp_path, *pets(*folders))
    data = load(tmp_path)
    assert classes(data, "train") == {0: "cat", 1: "dog"}
    assert classes(data, "test") == {2: "cat", 3: "dog"}
    assert data.x_unlabelled is None


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (pets("train/train"), ["cat", "dog"]),
        (pets("data/train"), ["cat", "dog"]),
        (pets("a/b/c"), ["cat", "dog"]),
        (["data/train/cat/a.png"], ["cat"]),
        (["training_set/cat/a.png", "test_set/cat/a.png"], ["cat"]),
        ([*pets("train"), "test/cat/deep/a.png"], ["cat", "dog"]),
        (["cat/images/a.png", "dog/images/a.png"], ["cat", "dog"]),
        (["cat/a/1.png", "cat/b/1.png", "dog/c/1.png", "dog/d/1.png"], ["cat", "dog"]),
        (["cat/a.png", "cat/old/a.png", "dog/a.png", "dog/old/a.png"], ["cat", "dog"]),
        (["train/a.png", "valley/a.png"], ["train", "valley"]),
        (
            ["bus/a.png", "test_tube/a.png", "train/a.png"],
            ["bus", "test_tube", "train"],
        ),
        (["valid/a.png", "invalid/a.png"], ["invalid", "valid"]),
        ([*pets("train/pet"), "train/bus/a.png", "test/bus/a.png"], ["bus", "pet"]),
        (["my_test/images/a.png"], []),
        (["data/images/a.png"], []),
        (["train_images/a.png", "test_images/a.png"], []),
        (["train/train/a.png", "test1/test1/a.png"], []),
    ],
)
def test_classes(tmp_path, names, expected):
    fill(tmp_path, *names)
    assert load(tmp_path).class_names == expected


@pytest.mark.parametrize(
    "names",
    [
        pets("apprentissage", "essai"),
        pets("data/a/a", "data/b/b"),
        pets("train", "holdout"),
        pets("train_a", "train_b", "test"),
        pets("train", "test1", "test2"),
        pets("train/day", "train/night", "test/day", "test/night"),
        [*pets("a"), "b/cat/a.png"],
        [*pets("a", "b"), "a/stray.png", "b/stray.png"],
        [*pets("known"), "pool/a.png"],
        [*pets("train"), "test/unknown/a.png"],
        [*pets("data"), "data/stray.png", "docs/a.png"],
        pets("data/train", "data/test", "old"),
        ["cat/a.png", "dog/a.png", "test/a.png"],
        ["coder/a.png", "tester/a.png", "trainer/a.png"],
        ["train/cat/a.png", "holdout/cat/a.png"],
        ["cat/train/a.png", "cat/test/a.png", "dog/train/a.png", "dog/test/a.png"],
        ["train_images/a.png", "train_masks/a.png", "test_images/a.png"],
    ],
)
def test_an_ambiguous_layout_is_shown(tmp_path, names):
    fill(tmp_path, *names)
    with pytest.raises(ValueError, match="`splits=") as error:
        load(tmp_path)
    assert all(f"{name.split('/')[0]}/" in str(error.value) for name in names)


def test_splits_are_taken_as_given(tmp_path):
    fill(tmp_path, *pets("a", "b"))
    assert classes(load(tmp_path, splits=("b", "a")), "test") == {0: "cat", 1: "dog"}
    assert load(tmp_path, splits=".").class_names == ["a", "b"]
    with pytest.raises(FileNotFoundError, match="typo"):
        load(tmp_path, splits=("a", "typo"))
    for splits in [("a", "a"), (".", "a"), (), 3]:
        with pytest.raises(ValueError, match="`splits` must be"):
            load(tmp_path, splits=splits)


def test_a_labelled_validation_folder_beats_a_test_folder_without_labels(tmp_path):
    fill(tmp_path, *pets("train", "val"), "test/test/a.png")
    assert classes(load(tmp_path), "test") == {2: "cat", 3: "dog"}


@pytest.mark.parametrize(
    ("names", "unlabelled"),
    [
        ([*pets("."), "1.png", "2.png"], None),
        ([*pets("data"), "1.png", "data/2.png"], None),
        ([*pets("train"), "train/1.png", "train/2.png", *pets("val"), "x.png"], None),
        ([*pets("train/a"), "train/1.png", "train/a/2.png", *pets("test")], None),
        ([*pets("train"), "test/x/1.png", "train/x/2.png", *pets("test")], "x"),
        ([*pets("."), "Unlabeled/1.png", "Unlabeled/more/2.png"], None),
        ([*pets("."), "1.png", "pool/2.png"], "pool"),
        ([*pets("data/train"), "data/pool/1.png", "data/pool/2.png"], "pool"),
        ([*pets("."), "../pool/1.png", "../pool/2.png"], "{}/pool"),
        ([*pets("train"), "1.png", "pool/2.png", *pets("test")], "."),
    ],
)
def test_unlabelled_images(tmp_path, names, unlabelled):
    (tmp_path / "pets").mkdir()
    fill(tmp_path / "pets", *names)
    data = load(
        tmp_path / "pets", unlabelled=unlabelled and unlabelled.format(tmp_path)
    )
    assert classes(data, "train") == {0: "cat", 1: "dog"}
    assert levels(data.x_unlabelled) == [2, 3]


def test_a_linked_unlabelled_folder_is_no_class(tmp_path):
    fill(tmp_path, *pets("pets"), "pool/1.png")
    (tmp_path / "pets/more").symlink_to(tmp_path / "pool")
    data = load(tmp_path / "pets", unlabelled=tmp_path / "pool")
    assert (data.class_names, levels(data.x_unlabelled)) == (["cat", "dog"], [2])


def test_unlabelled_images_can_be_left_unread(tmp_path):
    fill(tmp_path, *pets("."))
    (tmp_path / "broken.png").touch()
    assert load(tmp_path, unlabelled=False).x_unlabelled is None


def test_options_that_cannot_apply_are_refused(tmp_path):
    fill(tmp_path, *pets("."))
    with pytest.raises(FileNotFoundError, match="typo"):
        load(tmp_path, unlabelled="typo")
    for source, name in [("mnist_sample", "unlabelled"), (tmp_path, "label")]:
        with pytest.raises(ValueError, match=f"`{name}` must be"):
            load(source, **{name: "cat"})
