"""Two devices, and two processes, must give what one device gives."""

import socket
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

SCRIPT = Path(__file__).with_name("devices.py")


def run(*argument_lists):
    processes = [
        subprocess.Popen(
            [sys.executable, SCRIPT, *map(str, arguments)],
            stderr=subprocess.PIPE,
            text=True,
        )
        for arguments in argument_lists
    ]
    try:
        for process in processes:
            errors = process.communicate(timeout=600)[1]
            assert process.returncode == 0, errors[-3000:]
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def assert_match(one, two):
    names = [name.removeprefix("one ") for name in one if name.startswith("one ")]
    assert {"dense val_loss", "convolutional codes"} < set(names)
    for name in names:
        expected, found = one[f"one {name}"], two[f"two {name}"]
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=2e-4, err_msg=name)


@pytest.mark.slow
def test_weights_state_and_logs_match_one_device(tmp_path):
    run([tmp_path / "local.npz", 2])
    local = dict(np.load(tmp_path / "local.npz"))
    assert_match(local, local)
    if keras.backend.backend() != "jax":
        return
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    run(*([tmp_path / f"{index}.npz", 1, 2, index, port] for index in range(2)))
    for index in range(2):
        assert_match(local, dict(np.load(tmp_path / f"{index}.npz")))
