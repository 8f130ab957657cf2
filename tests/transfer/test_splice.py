"""A model's activations, a coder spliced into it, and the report on its units."""

from html.parser import HTMLParser

import keras
import numpy as np
import pytest
from helpers import SAE, adapted, array, images
from keras import layers

import keras_sparse as ks

IDS = np.array([[3, 1, 4, 0], [2, 5, 0, 0], [6, 6, 1, 2]] * 4)
REAL = IDS > 0


class Subclassed(keras.Model):
    def __init__(self, parts):
        super().__init__()
        self.parts = parts

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return x


def language_model(kind):
    """Return a model, its input, and its layers."""
    parts = [
        layers.Embedding(7, 6, mask_zero=kind != "nested"),
        layers.Dense(6, name="middle"),
        layers.Dense(7, "softmax"),
    ]
    ids = keras.Input((None,), dtype="int32", name="token_ids")
    if kind == "nested":
        inputs = {
            "token_ids": ids,
            "padding_mask": keras.Input((None,), dtype="bool", name="padding_mask"),
        }
        kept = keras.ops.cast(inputs["padding_mask"], "float32")[..., None]
        backbone = keras.Model(inputs, parts[1](parts[0](ids) * kept))
        model = keras.Model(inputs, parts[2](backbone(inputs)))
        return model, {"token_ids": IDS, "padding_mask": REAL}, parts
    model = Subclassed(parts) if kind == "subclass" else keras.Sequential([ids, *parts])
    model(IDS)
    return model, IDS, parts


@pytest.mark.parametrize("kind", ["sequential", "nested", "subclass"])
def test_activations_and_splicing(kind, tmp_path):
    model, x, (embed, middle, head) = language_model(kind)
    vectors = array(middle(embed(IDS)))[REAL]
    stream = ks.datasets.activations(model, "middle", x, rows_at_once=4, batch_size=8)
    np.testing.assert_allclose(stream.vectors, vectors, atol=1e-6)
    np.testing.assert_array_equal(stream.places, np.argwhere(REAL))
    shuffled = np.concatenate([stream[index] for index in range(len(stream))])
    assert not np.array_equal(shuffled, stream.vectors)
    np.testing.assert_array_equal(np.sort(shuffled, 0), np.sort(stream.vectors, 0))

    coder = adapted(SAE(8, ks.rules.TopK(2), seed=0), stream)
    codes = coder.encode(vectors)
    unit = int(codes.sum(axis=0).argmax())
    changed = coder.decode(codes * np.where(np.arange(8) == unit, 3, 1))
    for keep_error in (False, True):
        spliced = ks.transfer.splice(
            model, middle, coder, scale={unit: 3}, keep_error=keep_error, x=x
        )
        expected = array(head(changed + keep_error * (vectors - coder.decode(codes))))
        np.testing.assert_allclose(
            spliced.predict_on_batch(x)[REAL], expected, atol=1e-5
        )
    spliced.save(tmp_path / "spliced.keras")
    loaded = keras.models.load_model(tmp_path / "spliced.keras")
    np.testing.assert_allclose(loaded.predict_on_batch(x)[REAL], expected, atol=1e-5)


def test_the_loss_recovered_equals_numpy():
    model, x, (embed, middle, head) = language_model("sequential")
    vectors = array(middle(embed(IDS)))
    y, coder = (
        array(head(vectors)).argmax(-1),
        adapted(SAE(8, ks.rules.TopK(2)), vectors),
    )
    own, spliced, zeroed = (
        -np.log(np.take_along_axis(array(head(v)), y[..., None], -1))[REAL].sum()
        for v in (vectors, coder.predict(vectors, verbose=0), 0 * vectors)
    )
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy())
    found = ks.transfer.loss_recovered(model, "middle", coder, x, y, sample_weight=REAL)
    assert found == pytest.approx((zeroed - spliced) / (zeroed - own), abs=1e-3)


def test_mistakes_are_named(tmp_path):
    model, x, _ = language_model("sequential")
    with pytest.raises(ValueError, match="'middle'"):
        ks.datasets.activations(model, "Middle", x)
    with pytest.raises(ValueError, match="`mask` must be"):
        ks.datasets.activations(model, "middle", x, mask=REAL[:, :2])
    (tmp_path / "mine").write_text("kept")
    with pytest.raises(FileExistsError):
        ks.datasets.activations(model, "middle", x, path=tmp_path / "mine")
    with pytest.raises(ValueError, match=r"rows of shape \(5,\)"):
        ks.transfer.splice(model, "middle", adapted(SAE(4, None), images(9, (5,))))


class Page(HTMLParser):
    """The tags of a file, and its text by the tag that it follows."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], {}
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.setdefault(self.tags[-1] if self.tags else "", []).append(data)


def test_the_report_marks_the_strongest_token_and_keeps_text_as_text(tmp_path):
    model, x, _ = language_model("sequential")
    stream, path = ks.datasets.activations(model, "middle", x), tmp_path / "a.html"
    coder = adapted(SAE(8, ks.rules.TopK(1), seed=0), stream)
    words = np.array([f"<script>&{i}é" for i in range(7)])[IDS]
    codes = coder.encode(stream.vectors)
    unit = int(codes[0].argmax())
    ks.plots.report(coder, stream, path, texts=words, units=[unit], n=1, title="<img>")
    page = Page(path)
    assert not {"script", "img"} & set(page.tags)
    assert words[REAL][codes[:, unit].argmax()] in page.texts["mark"]
    assert f"{np.sum(codes[:, unit] > 0)} times" in page.texts["small"][0]
    assert page.tags.count("li") == 1
    with pytest.raises(ValueError, match="each of the 12 rows"):
        ks.plots.report(coder, stream, path, texts=words[:5])


def test_the_report_shows_rows_that_are_images(tmp_path):
    coder = adapted(SAE(8, ks.rules.TopK(4), seed=0), x := images(30, (8, 8, 3)))
    ks.plots.report(coder, x, tmp_path / "a.html", max_units=2, n=3)
    assert Page(tmp_path / "a.html").tags.count("img") == 6
