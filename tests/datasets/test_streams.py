"""`stream`, and `load` through the real TFDS loader with no network."""

import socket
import struct
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from keras_sparse.datasets import load, stream

tf = pytest.importorskip("tensorflow")
tfds = pytest.importorskip("tensorflow_datasets")

DIGITS = np.random.default_rng(0).integers(256, size=(10, 28, 28, 1), dtype=np.uint8)


@pytest.fixture(scope="module", autouse=True)
def _offline():
    def refuse(*args, **kwargs):
        pytest.fail("reached for the network")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", refuse)
        patch.setattr(socket.socket, "connect", refuse)
        # TFDS asks its bucket for metadata, through TensorFlow's own sockets.
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        yield


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    """Have `load` prepare TFDS's own MNIST builder from ten local "digits"."""
    root = tmp_path_factory.mktemp("tfds")
    files = {}
    for split, rows in [("train", slice(7)), ("test", slice(7, 10))]:
        labels = np.arange(10, dtype=np.uint8)[rows]
        files[f"{split}_data"] = root / f"{split}_data"
        files[f"{split}_labels"] = root / f"{split}_labels"
        header = struct.pack(">4I", 2051, len(labels), 28, 28)
        files[f"{split}_data"].write_bytes(header + DIGITS[rows].tobytes())
        header = struct.pack(">2I", 2049, len(labels))
        files[f"{split}_labels"].write_bytes(header + labels.tobytes())
    with pytest.MonkeyPatch.context() as patch:
        module = "tensorflow_datasets.image_classification.mnist"
        patch.setattr(f"{module}._TRAIN_EXAMPLES", 7)
        patch.setattr(f"{module}._TEST_EXAMPLES", 3)
        manager = tfds.download.DownloadManager
        patch.setattr(manager, "download_and_extract", lambda *_: files)
        load("mnist", data_dir=root)
    return root


@pytest.fixture
def folder(tmp_path):
    for i, digit in enumerate(DIGITS):
        (tmp_path / str(i % 2)).mkdir(exist_ok=True)
        Image.fromarray(digit[..., 0]).save(tmp_path / f"{i % 2}/{i}.png")
    return tmp_path


def gather(batches):
    columns = zip(*batches.as_numpy_iterator(), strict=True)
    return [np.concatenate(column) for column in columns]


def test_tfds_mnist(data_dir):
    data = load("MNIST:3.0.1", data_dir=data_dir, download=False)
    assert (data.x_train.dtype, data.y_train.dtype) == (np.float32, np.int64)
    assert (sorted(data.y_train), sorted(data.y_test)) == ([*range(7)], [7, 8, 9])
    assert_allclose(data.x_train, DIGITS[data.y_train] / 255, atol=1e-6)
    assert_allclose(data.x_test, DIGITS[data.y_test] / 255, atol=1e-6)
    assert data.class_names == list("0123456789")


def test_tfds_photographs_without_labels_sizes_or_a_test_split(tmp_path):
    photos = [
        (i, {"photo": np.full((5 + i, 6, 3), 50 * i, np.uint8)}) for i in range(5)
    ]
    features = tfds.features.FeaturesDict({"photo": tfds.features.Image()})
    tfds.dataset_builders.store_as_tfds_dataset(
        "holiday", "1.0.0", features, {"train": photos}, data_dir=tmp_path
    )
    with pytest.raises(ValueError, match="Pass `size"):
        load("holiday", data_dir=tmp_path)
    data = load("holiday", data_dir=tmp_path, size=(4, 3), color_mode="grayscale")
    assert (data.x_train.shape, data.x_test.shape) == ((4, 4, 3, 1), (1, 4, 3, 1))
    levels = np.concatenate([data.x_train, data.x_test]).mean((1, 2, 3))
    assert_allclose(np.sort(levels), np.arange(5) * 50 / 255, atol=1e-6)
    assert (data.y_train, data.y_test, data.class_names) == (None, None, [])
    data = load("holiday", data_dir=tmp_path, size=4, test_fraction=0)
    assert (len(data.x_train), data.x_test.shape) == (5, (0, 4, 4, 3))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("./mnist", "no file or folder"),
        (Path("mnist"), "no file or folder"),
        ("mnist.npz", "no file or folder"),
        ("data/mnsit", "no file or folder"),
        ("dtaa/mnist", "neither a file or folder"),
        ("MNIST/raw", "neither a file or folder.*no config 'raw'"),
        ("mnist_sampel", "Did you mean 'mnist_sample'"),
        ("kmnist", "not prepared"),
    ],
)
def test_mistyped_sources_stay_offline(tmp_path, monkeypatch, source, cause):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match=cause):
        load(source, data_dir=tmp_path / "tfds", download=False)


@pytest.mark.parametrize("kind", ["folder", "npz", "tfds"])
def test_stream_gives_what_load_gives(folder, data_dir, kind):
    y = np.arange(10)
    archive = folder / "digits.npz"
    np.savez(archive, x_train=DIGITS, y_train=y, x_test=DIGITS[:3], y_test=y[:3])
    source = {"folder": folder, "npz": archive, "tfds": "mnist"}[kind]
    options = {"size": (8, 6), "color_mode": "rgb", "seed": 3, "data_dir": data_dir}
    data = load(source, **options)

    test = stream(source, "test", batch_size=2, **options)
    assert test.element_spec[0] == tf.TensorSpec((None, 8, 6, 3), tf.float32)
    assert test.class_names == data.class_names
    x, y = gather(test)
    assert_array_equal(x, data.x_test)
    assert_array_equal(y, data.y_test)

    train = stream(source, batch_size=3, **options)
    assert len(train) == -(-len(data.x_train) // 3)
    (x, y), (next_epoch, _) = gather(train), gather(train)
    assert not np.array_equal(x, next_epoch)
    order, loaded = (np.argsort(a.sum((1, 2, 3))) for a in (x, data.x_train))
    assert_array_equal(x[order], data.x_train[loaded])
    assert_array_equal(y[order], data.y_train[loaded])
    assert_array_equal(gather(stream(source, **options))[0], x)


def test_stream_decodes_late_and_names_a_broken_file(folder):
    batches = stream(folder / "0", batch_size=5, shuffle=False, test_fraction=0)
    assert_allclose(next(iter(batches)), DIGITS[::2] / 255, atol=1e-6)
    (folder / "0/8.png").write_bytes(b"")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"8\.png"):
        list(batches)


def test_stream_refuses_an_unknown_split():
    with pytest.raises(ValueError, match="`split` must be one of"):
        stream("mnist_sample", "validation")


def test_stream_of_unlabelled_images(folder):
    for source in [folder, "mnist_sample"]:
        with pytest.raises(ValueError, match="no unlabelled images"):
            stream(source, "unlabelled")
    batch = next(iter(stream(folder, "unlabelled", unlabelled="1")))
    assert_allclose(batch, DIGITS[1::2] / 255, atol=1e-6)


def store(data_dir, keys=("label",), **splits):
    """Store "pets", in which the k-th of `keys` is each given label plus k."""
    labels = {key: tfds.features.ClassLabel(num_classes=9) for key in keys}
    features = tfds.features.FeaturesDict(
        {"image": tfds.features.Image(shape=(28, 28, 1)), **labels}
    )
    rows = {
        split: [
            (i, {"image": DIGITS[i], **{key: y + k for k, key in enumerate(keys)}})
            for i, y in enumerate(ys)
        ]
        for split, ys in splits.items()
    }
    tfds.dataset_builders.store_as_tfds_dataset(
        "pets", "1.0.0", features, rows, data_dir=data_dir
    )


def test_tfds_label_is_the_first_by_name_or_the_one_asked_for(tmp_path):
    store(tmp_path, "fedcbagh", train=[0])
    assert load("pets:1.0.0", data_dir=tmp_path).y_train.tolist() == [5]
    assert load("pets:1.0.0", data_dir=tmp_path, label="e").y_train.tolist() == [1]
    with pytest.raises(ValueError, match="`label` must be one of 'a', 'b'"):
        load("pets", data_dir=tmp_path, label="z")


def test_tfds_splits_without_labels(tmp_path):
    store(tmp_path, train=[0], test=[-1] * 2, validation=[1], pool=[-1] * 3, more=[2])
    data = load("pets", data_dir=tmp_path)
    assert (data.y_test.tolist(), len(data.x_unlabelled)) == ([1], 5)
    batches = stream("pets", "unlabelled", data_dir=tmp_path)
    assert_array_equal(next(iter(batches)), data.x_unlabelled)

    options = {"data_dir": tmp_path, "splits": ("train", "test"), "unlabelled": "more"}
    data = load("pets", **options)
    assert (data.y_test, len(data.x_test), len(data.x_unlabelled)) == (None, 2, 6)
    assert_array_equal(next(iter(stream("pets", "test", **options))), data.x_test)
    with pytest.raises(ValueError, match="`unlabelled` must be one of"):
        load("pets", data_dir=tmp_path, unlabelled="typo")


def test_tfds_unlabelled_split_beside_the_only_other(tmp_path):
    store(tmp_path, (), photos=[0] * 5, unlabeled=[0] * 2)
    data = load("pets", data_dir=tmp_path)
    assert (len(data.x_train), len(data.x_test), len(data.x_unlabelled)) == (4, 1, 2)
    assert load("pets", data_dir=tmp_path, unlabelled=False).x_unlabelled is None


@pytest.mark.parametrize("name", ["mnist", "holiday"])
def test_a_remote_data_dir_is_passed_on_as_it_is(monkeypatch, name):
    def builder(name, data_dir):
        raise LookupError(data_dir)

    monkeypatch.setattr(tfds, "builder", builder)
    remote = type(tfds.core.Path("gs://bucket"))
    monkeypatch.setattr(remote, "is_dir", lambda p: str(p) == "gs://bucket/x/holiday")
    with pytest.raises(LookupError, match=r"^gs://bucket/x$"):
        load(name, data_dir="gs://bucket/x")
