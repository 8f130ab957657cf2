import gc
import os
from pathlib import Path

import hypothesis
import keras
import pytest
from helpers import EBC, SAA, table

import keras_sparse as ks

hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=15, database=None
)
hypothesis.settings.load_profile("quick")
# The tests spend their time compiling, not running.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true",
)
# The spare BLAS threads of `pytest -n`'s workers would spin on each other's cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Scripts that tests start in a new process import the helpers too.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
)


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(autouse=True)
def _short_collections():
    yield
    # Compiled graphs outlive their test, and every later collection would scan them.
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def digits():
    return ks.datasets.load("mnist_sample")


@pytest.fixture(scope="session", params=[SAA, EBC], ids=["saa", "ebc"])
def fitted(request):
    """A coder fitted on `table()`. Tests share it, and must not change it."""
    coder = request.param(12, seed=0)
    coder.fit(table(), epochs=8, verbose=0)
    return coder
