"""A wide top-k coder on the shipped digits, with and without `ReviveDeadUnits`."""

import numpy as np
import timing

import keras_sparse as ks

seeds, epochs = (1, 2) if timing.parser(__doc__).parse_args().quick else (3, 12)
data = ks.datasets.load("mnist_sample")
for label, callbacks in {
    "left alone": [],
    "revived": [ks.callbacks.ReviveDeadUnits()],
}.items():
    runs = []
    for seed in range(seeds):
        coder = ks.models.SparseAutoAssociator(
            512, ks.rules.TopK(4), activation="relu", sparsify="forward", seed=seed
        )
        logs = coder.fit(
            data.x_train, epochs=epochs, callbacks=callbacks, verbose=0
        ).history
        held_out = coder.evaluate(data.x_test, verbose=0, return_dict=True)
        runs.append(
            [logs["dead_units"][-1] / coder.units, held_out["unexplained_variance"]]
        )
    (dead, unexplained), spread = np.mean(runs, axis=0), np.std(runs, 0, ddof=seeds > 1)
    print(
        f"{label}: {dead:.1%} ± {spread[0]:.1%} dead, held-out unexplained variance "
        f"{unexplained:.3f} ± {spread[1]:.3f}",
        flush=True,
    )
