"""A page that shows what each unit responds to."""

import base64
import html
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from keras_sparse import _data, _validation
from keras_sparse.datasets import Activations
from keras_sparse.models import Coder
from keras_sparse.plots import _drawing, _mosaic

BINS, CONTEXT, MOST_CHARACTERS, THUMBNAIL = 24, (12, 6), 300, 96
HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70em; margin: 2em auto;
  padding: 0 1em; color: #1c2430; background: white }
section { display: grid; grid-template-columns: 13em minmax(0, 1fr); gap: 2em;
  border-top: 1px solid #d6e3f2; padding: 1em 0 }
h2, figure, ol { margin: 0; padding: 0 }
h2 { font-size: 1.1em } h2 a { color: inherit; text-decoration: none }
small { color: #5a6675 } svg { width: 100%; height: 4em; fill: #2b6ca3; display: block }
.range { display: flex; justify-content: space-between }
li { list-style: none; overflow-wrap: anywhere } li:has(img) { display: inline-block }
li small { display: inline-block; min-width: 3.5em }
img { display: block; height: 72px; margin-right: 8px; image-rendering: pixelated }
mark { background: rgb(255 150 40 / var(--share)); color: inherit }
</style>"""


def report(
    coder: Coder,
    x: Any,
    path: str | os.PathLike,
    *,
    texts: Any = None,
    images: Any = None,
    units: Any = None,
    max_units: int = 200,
    n: int = 6,
    title: str | None = None,
) -> None:
    """Write one HTML file with each unit's firing rate, histogram and top rows.

    The file needs nothing else, and runs no script. It quotes the texts and images, so
    share it only as you would those. Only the active codes are ever held.

    Args:
        coder: A fitted coder whose codes are `(rows, units)`.
        x: Rows, `(rows, tokens, width)`, or the result of `datasets.activations`.
        path: The file.
        texts: For each row, or each row that the activations came from, a string or a
            list with one string per token. Tokens are joined as they are.
        images: For each such row, an image. By default the rows, if they are images.
        units: The units to show. By default they run from the busiest to the rarest.
        max_units: The most to show by default, evenly spaced in that order.
        n: The top rows of each unit. Each row is shown once, at its strongest token.
        title: The heading.

    Example:

    >>> x = np.random.default_rng(0).random((64, 6))
    >>> coder = ks.models.SparseAutoencoder(16, ks.rules.TopK(2))
    >>> history = coder.fit(x, verbose=0)
    >>> ks.plots.report(coder, x, "units.html", texts=[f"Row {i}" for i in range(64)])
    """
    if not isinstance(coder, Coder) or (
        coder.built and len(coder.encoder.output_shape) > 2
    ):
        raise _validation.refuse("coder", "a coder with flat codes", coder)
    title = html.escape(_drawing.heading(title, "What the units respond to"))
    n, limit = _validation.integer("n", n), _validation.integer("max_units", max_units)
    codes, places, count = _codes(coder, x)
    if texts is None and images is None and _data.image_shape(coder.row_shape):
        images = x if isinstance(x, np.ndarray) else None
    show = _shower(texts, images, places, count)

    firings = np.diff(codes.indptr)
    if units is None:
        ranked = np.argsort(-firings, kind="stable")[: np.count_nonzero(firings)]
        units = ranked[
            np.linspace(0, len(ranked) - 1, min(limit, len(ranked)), dtype=int)
        ]
    elif not all(_validation.integer("units", unit, 0) < coder.units for unit in units):
        raise _validation.refuse("units", f"below {coder.units}", units)
    summary = (
        f"{len(units):,} of {coder.units:,} units, on {len(places):,} vectors. "
        f"A vector has {codes.nnz / len(places):.1f} active units, and "
        f"{np.sum(firings == 0):,} never fire."
    )
    parts = [HEAD, f"<title>{title}</title><h1>{title}</h1><p>{summary}</p>"]
    for unit in units:
        own = slice(*codes.indptr[unit : unit + 2])
        at, values = places[codes.indices[own]], codes.data[own]
        parts.append(_section(unit, at, values, len(places), n, show))
    Path(path).expanduser().write_text("\n".join(parts), "utf-8", "xmlcharrefreplace")


def _codes(coder: Coder, x: Any) -> tuple[Any, np.ndarray, int | None]:
    """Return the active codes by unit, each vector's place, and the rows, if known."""
    if isinstance(x, Activations):
        return coder.encode(x.vectors, sparse=True).tocsc(), x.places, None
    if not isinstance(rows := _data.read(x), _data.ArrayRows):
        raise ValueError("`x` must be an array or activations: a stream has no order.")
    codes = coder.encode(rows, sparse=True).tocsc()
    places = np.divmod(np.arange(codes.shape[0]), codes.shape[0] // rows.count)
    return codes, np.transpose(places), rows.count


def _shower(texts: Any, images: Any, places: np.ndarray, count: int | None) -> Callable:
    """Return a function from a row, and a unit's share at its tokens, to HTML."""
    # A pandas column would be indexed by its labels.
    texts = texts.tolist() if hasattr(texts, "tolist") else texts
    for name, given in {"texts": texts, "images": images}.items():
        if given is not None and (
            len(given) <= places[-1, 0] or count not in (None, len(given))
        ):
            raise ValueError(
                f"`{name}` must have an entry for each of the {places[-1, 0] + 1} "
                f"rows. Received {len(given)}."
            )

    has_tokens = places[:, 1].any()

    def show(row: int, shares: dict[int, float]) -> str:
        found = "" if images is None else _image(images[row], row)
        if texts is not None:
            found += f"<bdi>{_text(texts[row], shares)}</bdi>"
        return (
            found
            or f"Row {row}"
            + f", position {max(shares, key=shares.__getitem__)}" * bool(has_tokens)
        )

    return show


def _text(text: Any, shares: dict[int, float]) -> str:
    if isinstance(text, str) or not hasattr(text, "__len__"):
        text = str(text)
        return html.escape(text[:MOST_CHARACTERS]) + "…" * (len(text) > MOST_CHARACTERS)
    if max(shares) >= len(text):
        raise ValueError(
            f"`texts` needs a string for each token. A row has {len(text)}, and "
            f"a vector at position {max(shares)}."
        )
    peak = max(shares, key=shares.__getitem__)
    shown = range(max(0, peak - CONTEXT[0]), min(len(text), peak + CONTEXT[1] + 1))
    words = ((html.escape(str(text[i])), shares.get(i)) for i in shown)
    line = "".join(
        f'<mark style="--share: {s:.2f}">{w}</mark>' if s else w for w, s in words
    )
    return "…" * bool(shown.start) + line + "…" * (shown.stop < len(text))


def _image(pixels: Any, row: int) -> str:
    from PIL import Image

    image = _mosaic.reshaped(_data.finite(_data.numeric(pixels))[None], None)
    if image.ndim != 4:
        raise _validation.refuse("images", "(rows, height, width, channels)", image)
    colours = _mosaic.tiles(_mosaic.stretched(image, image.min(), image.max()))[0]
    picture, file = Image.fromarray(np.uint8(255 * colours)), io.BytesIO()
    picture.thumbnail((THUMBNAIL, THUMBNAIL))
    picture.save(file, "png")
    data = base64.b64encode(file.getvalue()).decode()
    return f'<img alt="Row {row}" title="Row {row}" src="data:image/png;base64,{data}">'


def _section(
    unit: int, at: np.ndarray, values: np.ndarray, total: int, n: int, show: Callable
) -> str:
    """Return one unit's part of the page, given where it fires and how strongly."""
    link = f'<a href="#unit-{unit}">Unit {unit}</a>'
    heading = f'<section id="unit-{unit}"><figure><h2>{link}</h2>'
    if not len(values):
        return f"{heading}<small>Never fires</small></figure></section>"
    low, high = min(0.0, values.min()), values.max()
    counts = np.histogram(values, BINS, (low, high))[0]
    # The square root keeps the rare, strong firings in sight.
    bars = "".join(
        f'<rect x="{i}" y="{1 - h:.2f}" width="0.9" height="{h:.2f}"/>'
        for i, h in enumerate(np.sqrt(counts / counts.max()))
    )
    order = np.argsort(-values, kind="stable")
    best = order[np.sort(np.unique(at[order, 0], return_index=True)[1])[:n]]
    items = []
    for row, value in zip(at[best, 0].tolist(), values[best], strict=True):
        own = at[:, 0] == row
        shares = dict(
            zip(
                at[own, 1].tolist(),
                (values[own] - low) / (high - low or 1),
                strict=True,
            )
        )
        items.append(f"<li><small>{value:.3g}</small> {show(row, shares)}</li>")
    return (
        f"{heading}<small>Fires on {100 * len(values) / total:.3g}%, "
        f"{len(values):,} times</small>"
        f'<svg viewBox="0 0 {BINS} 1" preserveAspectRatio="none">{bars}</svg>'
        f'<small class="range"><span>{low:.3g}</span><span>{high:.3g}</span></small>'
        f"</figure><ol>{''.join(items)}</ol></section>"
    )
