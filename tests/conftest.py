"""Shared fixtures, the choice of cases, and Hypothesis examples that are the same on every run."""

import math
import os
import signal
import zlib
from collections import defaultdict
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

# A larger product of parameters is thinned to about this many cases, unless --products is given.
MOST_CASES = 24

DATA = Path(os.environ.get("MLFAST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_addoption(parser):
    parser.addoption("--products", action="store_true", help="run every case of a large product")
    parser.addoption(
        "--small-solvers",
        action="store_true",
        help="let the small solvers take the tables of the general solvers' tests",
    )
    parser.addoption(
        "--sample",
        type=int,
        metavar="N",
        help="run one in N of the cases of each test function, and at least one; always the same",
    )


def pytest_configure(config):
    if step := config.getoption("sample"):
        settings.register_profile("sample", settings.default, max_examples=max(40 // step, 5))
        settings.load_profile("sample")


@pytest.hookimpl(trylast=True)  # after -k, -m and --deselect
def pytest_collection_modifyitems(config, items):
    functions = defaultdict(list)
    for item in sorted(items, key=lambda item: zlib.crc32(item.nodeid.encode())):
        functions[item.nodeid.partition("[")[0]].append(item)
    kept = set()
    for cases in functions.values():
        if step := config.getoption("sample"):
            cases = cases[: math.ceil(len(cases) / step)]
        elif len(cases) > MOST_CASES and not config.getoption("products"):
            cases = _covering(cases)
        kept.update(cases)
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def _covering(cases):
    """Return a few cases of a product, among which each parameter takes each of its values."""
    if len(list(cases[0].iter_markers("parametrize"))) < 2:
        return cases
    seen, kept = set(), []
    for case in cases:
        values = {(name, id(value)) for name, value in case.callspec.params.items()}
        if len(kept) < MOST_CASES or not values <= seen:
            kept.append(case)
            seen |= values
    return kept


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


@pytest.fixture
def public_table(data_file):
    """Return a function that gives a shuffled raw table, its target, and the rows to train on."""

    def split(name):
        pytest.importorskip("pyarrow")
        table = pytest.importorskip("pandas").read_parquet(data_file(f"../tables/{name}.parquet"))
        table = table.iloc[np.random.default_rng(0).permutation(len(table))]
        return table.drop(columns="target"), table.target, min(5000, 2 * len(table) // 3)

    return split
