"""What the vectors inside a language model are made of.

It trains a sparse autoencoder on one layer of distilgpt2, splices it back in, steers
the model with one unit, and writes a report. It needs `pip install tokenizers`,
in version 1.0 or later.
"""

import argparse
from pathlib import Path

import gpt2
import keras
import numpy as np
from prose import paragraphs

import keras_sparse as ks

MODEL, LAYER, LENGTH = "distilbert/distilgpt2", "block_3", 48

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--texts", type=Path, help="in UTF-8, one a line")
parser.add_argument("--units", type=int, default=2048)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--count", type=int, default=2500, help="the most texts to use")
parser.add_argument("--output", type=Path, default=Path("output"))
parser.add_argument("--quick", action="store_true", help="with a tiny, random model")
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)

texts = args.texts.read_text("utf-8-sig").splitlines() if args.texts else paragraphs()
texts = [text for text in texts if text.strip()][: 40 if args.quick else args.count]
model, tokenize, spell = gpt2.untrained() if args.quick else gpt2.download(MODEL)
tokens = [*map(tokenize, texts)]
ids = keras.utils.pad_sequences(
    tokens, LENGTH + 1, padding="post", truncating="post", value=-1
)
real, ids = ids >= 0, np.maximum(ids, 0)
x = {"token_ids": ids[:, :-1], "padding_mask": real[:, :-1].astype("int32")}
tested = min(64, len(texts) // 5)
test, train = ({k: v[rows] for k, v in x.items()} for rows in np.s_[:tested, tested:])

vectors = ks.datasets.activations(model, LAYER, train)
coder = ks.models.SparseAutoencoder(64 if args.quick else args.units, seed=0)
coder.fit(
    vectors,
    epochs=args.epochs,
    validation_data=ks.datasets.activations(model, LAYER, test),
)

loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
following = model.predict_on_batch(test).argmax(-1) if args.quick else ids[:tested, 1:]
share = ks.transfer.loss_recovered(
    model, LAYER, coder, test, following, loss=loss, sample_weight=real[:tested, 1:]
)
print(f"The spliced model recovers {share:.1%} of the next-token loss")

# Silence the strongest unit at the last token of one text.
last = int(test["padding_mask"][0].sum())
first = {name: values[:1, :last] for name, values in test.items()}
unit = int(
    coder.encode(ks.datasets.activations(model, LAYER, first).vectors)[-1].argmax()
)
silenced = ks.transfer.splice(model, LAYER, coder, scale={unit: 0.0}, keep_error=True)
print("After", repr("".join(spell(i) for i in tokens[0][:last])))
for name, variant in {"The model": model, f"Without unit {unit}": silenced}.items():
    chances = np.asarray(keras.ops.softmax(variant.predict_on_batch(first)[0, -1]))
    likeliest = np.argsort(-chances)[:4].tolist()
    print(f"{name} expects", *(f"{spell(i)!r} {chances[i]:.0%}" for i in likeliest))

words = [[spell(i) for i in row[:LENGTH]] for row in tokens[tested:]]
ks.plots.report(coder, vectors, args.output / "units.html", texts=words)
ks.interop.save_sae(coder, args.output / "sae")
print(f"Saved units.html, and the autoencoder for SAELens, in {args.output}")
