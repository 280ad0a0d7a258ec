"""Shared fixtures, and a Hypothesis profile that draws the same examples on every run."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from mlfast._runtime import cpu

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A job started in the background ignores SIGINT, which the tests of Ctrl-C send.
signal.signal(signal.SIGINT, signal.default_int_handler)

DATA = Path(os.environ.get("MLFAST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def data_file():
    """Return a function from a public data file's name to its path; it skips if there is none."""

    def find(name):
        if not (DATA / name).exists():
            pytest.skip(f"{name} is not in the directory that MLFAST_DATA names")
        return DATA / name

    return find


@pytest.fixture(scope="session")
def dataset(data_file):
    """Return a function from a set's name to its X, y and any X_test, y_test; X is float64."""

    def load(name):
        with np.load(data_file(f"{name}.npz")) as arrays:
            parts = {key: arrays[key] for key in arrays}
        floats = {key: parts[key].astype(float, order="C") for key in parts if key.startswith("X")}
        return SimpleNamespace(**(parts | floats))

    return load


@pytest.fixture(params=cpu.AVAILABLE)
def isa(request):
    """Run the test once for each instruction set that this processor has."""
    before = cpu.isa_name()
    cpu.limit_isa(request.param)
    yield
    cpu.limit_isa(before if before in cpu.AVAILABLE else "baseline")
