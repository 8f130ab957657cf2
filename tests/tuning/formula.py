"""A stand-in for training, with which a search takes milliseconds."""

import math
import warnings

import numpy as np

from keras_sparse import tuning
from keras_sparse.models import SparseAutoAssociator

# Three classes, sorted by class.
Y = np.repeat([0, 1, 2], 40)
X = (np.eye(6)[Y] + np.random.default_rng(0).normal(0, 0.2, (120, 6))).astype("float32")
RATES = {"learning_rate": [0.001, 0.003, 0.01, 0.03]}
RUNS = []


class Formula(tuning.CoderHyperModel):
    """Scores best at a rate of 0.003; is sparser at higher rates; diverges from 1."""

    stop_at = None

    def default_space(self):
        return {"learning_rate": (1e-3, 1e-2)}

    def stop(self):
        raise KeyboardInterrupt

    def train(self, hp, coder, data, budget, **kwargs):
        if len(RUNS) == self.stop_at:
            self.stop()
        rate = coder.learning_rate
        RUNS.append((self.settings(hp), budget, data))
        if rate >= 1:
            raise FloatingPointError("Training diverged. Lower the learning rate.")
        if rate == 0.5:
            warnings.warn("The coder has collapsed: no unit fires.", stacklevel=1)
        if rate == 0.25:
            warnings.warn("Something else.", stacklevel=1)
        coder.build((None, 6))
        coder.set_weights([np.full(w.shape, rate) for w in coder.weights])
        score = abs(math.log10(rate / 0.003))
        return coder, {"score": score, "active_fraction": 1e-4 / rate}


def search(x=X, y=None, coder=None, **options):
    options = {"hypermodel": Formula, "verbose": 0, **options}
    return tuning.search(coder or SparseAutoAssociator(4), x, y, **options)


def grid(**options):
    return search(**{"method": "grid", "space": RATES, **options})


def column(result, name):
    return [row[name] for row in result.trials]
