"""Image files whose pixels do not show the picture as they are stored."""

import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from PIL.TiffImagePlugin import SAMPLEFORMAT

from keras_sparse.datasets import load, sample_patches

STROKE = np.eye(8, dtype=np.uint8)


def draw(path, ink, mode="RGBA", hidden=None):
    """Write a stroke, with the colour `hidden` or its own where it is transparent."""
    image = Image.fromarray(STROKE)
    image.putpalette([*(hidden or ink), *ink])
    image.info["transparency"] = 0
    if mode == "L":
        image = image.convert("RGBA").convert("L")
        image.info["transparency"] = hidden[0]
    elif mode != "P":
        image = image.convert("RGBA").convert(mode)
    image.save(path)


def grey(folder, **options):
    data = load(folder, test_fraction=0, color_mode="grayscale", **options)
    return data.x_train[..., 0]


@pytest.mark.parametrize(
    ("name", "mode", "hidden"),
    [
        ("a.png", "RGBA", None),
        ("a.png", "RGBA", (9, 200, 9)),
        ("a.png", "LA", None),
        ("a.png", "P", None),
        ("a.png", "L", (99, 99, 99)),
        ("a.gif", "P", (9, 200, 9)),
        ("a.tif", "RGBA", None),
    ],
)
@pytest.mark.parametrize(("ink", "paper"), [(255, 0), (240, 0), (0, 1), (128, 1)])
def test_strokes_of_any_shade_show(tmp_path, name, mode, hidden, ink, paper):
    draw(tmp_path / name, (ink,) * 3, mode, hidden)
    expected = np.where(STROKE, ink / 255, paper)
    assert_allclose(grey(tmp_path)[0], expected, atol=1e-6)
    assert_allclose(sample_patches(tmp_path, 8, 1)[0, ..., 0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("inks", "paper"),
    [
        (["red", "yellow"], 0),
        (["white", "grey"], 0),
        (["white", "black"], 0.5),
        (["white", "black", "grey"], 0.25),
    ],
)
def test_both_splits_share_a_background_that_hides_nothing(tmp_path, inks, paper):
    for i, ink in enumerate(inks):
        folder = tmp_path / ("test" if i else "train")
        folder.mkdir(exist_ok=True)
        draw(folder / f"{i}.png", Image.new("RGB", (1, 1), ink).getpixel((0, 0)))
    data = load(tmp_path)
    x = np.concatenate([data.x_train, data.x_test])
    assert_allclose(x[:, 0, 1], paper, atol=0.005)


def test_a_white_shape_with_an_outline_stays_on_white(tmp_path):
    shape = np.pad(np.full((20, 20), 255, np.uint8), 2)
    alpha = np.pad(np.full((22, 22), 255, np.uint8), 1)
    Image.fromarray(np.dstack([shape, alpha])).save(tmp_path / "a.png")
    assert grey(tmp_path)[0].diagonal()[:3].tolist() == [1, 0, 1]


def test_strokes_of_every_shade_need_a_background(tmp_path):
    for ink in range(0, 256, 5):
        draw(tmp_path / f"{ink}.png", (ink,) * 3)
    with pytest.raises(ValueError, match=r"\.png would be blank.*`background="):
        load(tmp_path)
    assert_allclose(grey(tmp_path, background=0.2)[:, 0, 1], 0.2)
    assert not sample_patches(tmp_path, 8, 1, background=0)[0, 0, 1].any()


def save_signed(path, values, dtype):
    pixels = np.array([values], dtype)
    image = Image.fromarray(pixels if dtype == "i4" else pixels.view(f"u{dtype[1]}"))
    image.save(path, tiffinfo={SAMPLEFORMAT: 2})


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4"])
def test_signed_pixels_do_not_wrap_around(tmp_path, dtype):
    save_signed(tmp_path / "a.tif", [-100, 0, 100], dtype)
    with pytest.raises(ValueError, match=r"a\.tif.*from -100 to 100"):
        load(tmp_path)


@pytest.mark.parametrize("dtype", ["i2", "i4"])
def test_wide_signed_pixels_do_not_turn_black(tmp_path, dtype):
    save_signed(tmp_path / "a.tif", [0, 13107], dtype)
    assert_allclose(grey(tmp_path), [[[0, 0.2]]])
    save_signed(tmp_path / "a.tif", [0, 255], dtype)
    with pytest.raises(ValueError, match=r"a\.tif.*from 0 to 255"):
        load(tmp_path)


def test_signed_bytes_are_not_swapped(tmp_path):
    strip = zlib.compress(np.array([-256, 258], ">i2").tobytes())
    tags = {256: 2, 257: 1, 258: 16, 259: 8, 262: 1, 273: 110, 279: len(strip), 339: 2}
    table = b"".join(struct.pack(">HHIHH", k, 3, 1, v, 0) for k, v in tags.items())
    header = struct.pack(">2sHIH", b"MM", 42, 8, len(tags))
    (tmp_path / "a.tif").write_bytes(header + table + bytes(4) + strip)
    with pytest.raises(ValueError, match=r"a\.tif.*without compression"):
        load(tmp_path)
