import formula
import pytest


@pytest.fixture(autouse=True)
def _forget_runs():
    formula.RUNS.clear()
