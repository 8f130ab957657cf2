"""Files that earlier versions saved still open. Add to them; never remake them."""

from pathlib import Path

import keras
import numpy as np
import pytest

import keras_sparse  # noqa: F401  (registers the classes)

FILES = sorted((Path(__file__).parent / "saved").glob("*/*.keras"))


@pytest.mark.parametrize("path", FILES, ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_saved_coder_gives_its_codes(path):
    coder = keras.models.load_model(path)
    with np.load(path.with_suffix(".npz")) as expected:
        codes = coder.encode(expected["x"])
        np.testing.assert_allclose(codes, expected["codes"], atol=1e-4)
        np.testing.assert_allclose(coder.decode(codes), expected["output"], atol=1e-3)
        assert (
            keras.ops.convert_to_numpy(coder.optimizer.iterations) == expected["steps"]
        )
