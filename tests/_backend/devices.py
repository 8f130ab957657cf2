"""Trains a few models on some devices, in a process of its own, and saves the results.

Arguments: the output file, the number of devices, and for several processes their
number, this one's index and the coordinator's port.
"""

import contextlib
import sys

import keras
import numpy as np
from helpers import (
    CONV,
    DICTIONARY,
    EBC,
    EXPERTS,
    PROTOTYPES,
    RBM,
    SAA,
    SAE,
    Stack,
    images,
)

import keras_sparse as ks

ON_JAX = keras.backend.backend() == "jax"


def make_devices(count, cluster):
    if ON_JAX:
        import jax

        jax.config.update("jax_num_cpu_devices", count)
        if cluster:
            address = f"127.0.0.1:{cluster[2]}"
            jax.distributed.initialize(
                address,
                *cluster[:2],
                cluster_detection_method="deactivate",
                coordinator_bind_address=address,
            )
    else:
        import tensorflow as tf

        parts = [tf.config.LogicalDeviceConfiguration()] * count
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, parts)


def spread():
    """Return the scope in which to make models that use every device."""
    if ON_JAX:
        keras.distribution.set_distribution(keras.distribution.DataParallel())
        return contextlib.nullcontext
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope


def results(scope):
    """Return every weight and log after fits whose last batch is a single row."""
    found, x = {}, images(33, (8, 8, 1))
    penalty = ks.regularizers.Selectivity(0.3, weight=0.1)
    options = {"activation": "sigmoid", "activity_regularizer": penalty, "seed": 0}
    models = {
        "dense": lambda: Stack(
            [EBC(6), SAA(5, "stochastic", 0.2, **options)], patch_size=[3, None], seed=0
        ),
        "convolutional": lambda: Stack(
            [CONV((2, 3), kernel_size=3), PROTOTYPES(4)], seed=0
        ),
        "autoencoder": lambda: SAE(8, ks.rules.JumpReLU(2), dropout=0.2, seed=0),
        "densities": lambda: Stack(
            [RBM(6, sparsity="targets"), EXPERTS(5), DICTIONARY(4, steps=1)], seed=0
        ),
    }
    for name, make in models.items():
        with scope():
            model = make()
            # XLA would draw other noise on one TensorFlow device than on two.
            model.compile(jit_compile=ON_JAX)
        logs = model.fit(x, batch_size=16, verbose=0, validation_data=x[:7]).history
        found |= {f"{name} {key}": values for key, values in logs.items()}
        found |= {f"{name} {i}": w for i, w in enumerate(model.get_weights())}
        found[f"{name} codes"] = model.encode(x)
        found[f"{name} output"] = model.predict(x, verbose=0)
    return found


if __name__ == "__main__":
    devices, *cluster = map(int, sys.argv[2:])
    make_devices(devices, cluster)
    found = {}
    if not cluster:
        found = {f"one {k}": v for k, v in results(contextlib.nullcontext).items()}
    found |= {f"two {k}": v for k, v in results(spread()).items()}
    np.savez(sys.argv[1], **found)
