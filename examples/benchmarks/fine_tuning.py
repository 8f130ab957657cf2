"""`transfer.classifier`'s defaults beside a linear classifier on frozen codes.

On the shipped digits, with 100 labels. The linear classifier reads codes of unit
length, and its penalty is chosen on 1,000 more labelled digits.
"""

import keras
import numpy as np
import timing
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import keras_sparse as ks

quick = timing.parser(__doc__).parse_args().quick
data = ks.datasets.load("mnist_sample")
x, y = data.x_train[: 1300 if quick else None], data.y_train[: 1300 if quick else None]
keras.utils.set_random_seed(0)
coders = {"SparseAutoAssociator(784)": ks.models.SparseAutoAssociator(784)}
if not quick:
    convolutions = ks.models.ConvAutoAssociator((32, 128))
    coders["Stack"] = ks.models.Stack([convolutions, ks.models.PrototypeCoder(1024)])
for coder in coders.values():
    coder.fit(x, epochs=1 if quick else 5, verbose=0)
if not quick:
    coders["Its ConvAutoAssociator alone"] = convolutions

rows = []
for name, coder in coders.items():
    train, test = (coder.encode(v).reshape(len(v), -1) for v in (x, data.x_test))
    train, test = (normalize(v - train.mean(axis=0)) for v in (train, test))
    errors = []
    for draw in range(1 if quick else 5):
        order = np.random.default_rng(draw).permutation(len(y) - 1000)
        few = np.concatenate([order[y[order] == digit][:10] for digit in range(10)])
        probes = (
            LogisticRegression(C=c).fit(train[few], y[few]) for c in (1, 30, 1000)
        )
        probe = max(probes, key=lambda model: model.score(train[-1000:], y[-1000:]))
        net = ks.transfer.classifier(coder, 10)
        net.fit(x[few], y[few], epochs=1 if quick else 30, verbose=0)
        tuned = net.evaluate(data.x_test, data.y_test, 500, verbose=0)[1]
        errors.append([100 * (1 - tuned), 100 * (1 - probe.score(test, data.y_test))])
    rows.append([name, *map(timing.spread, np.transpose(errors))])
timing.print_table(["Test error, %", "Fine-tuned", "Frozen and linear"], rows)
