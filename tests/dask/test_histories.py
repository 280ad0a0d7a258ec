"""Whatever the history of X and y, `fit` gives the model of the fit in memory, or refuses."""

import itertools
import os
import random
import subprocess
import sys
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest

import mlfast

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")
pd = pytest.importorskip("pandas")

from mlfast.dask import fit, persist  # noqa: E402

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(RNG.normal(size=(480, 14))).add_prefix("x")
ROWS["t"] = 3 * ROWS.x0 - ROWS.x1 + ROWS.x5
ROWS["k"] = RNG.integers(0, 20, 480)
ROWS["id"] = 7 * RNG.permutation(480) + RNG.integers(0, 7, 480)
LOOKUP = pd.DataFrame({"k": np.arange(20)[::-1], "z": 1.0})
# Dask joins Parquet files into fewer partitions for y than for this many columns.
FEATURES = ["x0", "x1", "x2", "x3", "x4"]

SOURCES = {
    "pandas": lambda folder: dd.from_pandas(ROWS, 4),
    "parquet": lambda folder: dd.read_parquet(folder / "parquet"),
    "csv": lambda folder: dd.read_csv(folder / "*.csv"),
}
SHUFFLES = {
    "none": lambda table, folder: table,
    "disk": lambda table, folder: table.shuffle("k", shuffle_method="disk"),
    "tasks": lambda table, folder: table.shuffle("k", shuffle_method="tasks"),
    "merge": lambda table, folder: table.merge(dd.from_pandas(LOOKUP, 3), on="k", broadcast=False),
    "broadcast": lambda table, folder: table.merge(
        dd.from_pandas(LOOKUP, 2), on="k", broadcast=True
    ),
    "small left": lambda table, folder: dd.from_pandas(LOOKUP, 1).merge(table, on="k"),
    "merge with a file": lambda table, folder: table.shuffle("k").merge(
        dd.read_parquet(folder / "lookup.parquet"), on="k"
    ),
    "random function": lambda table, folder: table.map_partitions(
        lambda part: part.sample(frac=1, ignore_index=True)
    ),
    "sort": lambda table, folder: table.sort_values("k"),
    "repeated index": lambda table, folder: table.set_index("k", divisions=[0, 5, 12, 19]),
    "unique index": lambda table, folder: table.set_index("id", divisions=[0, 900, 2000, 3360]),
    "groupby": lambda table, folder: table.groupby("id").mean(split_out=3),
}
TABLE_STEPS = {
    "none": lambda table: table,
    "filter": lambda table: table[table.x2 > -1],
    "reset": lambda table: table.reset_index(drop=True),
    "repartition": lambda table: table.repartition(npartitions=2),
    "renumber": lambda table: (
        table.repartition(npartitions=1).reset_index(drop=True).repartition(npartitions=3)
    ),
    "persist": lambda table: table.persist(),
}


def sized(part):
    return part.values.compute_chunk_sizes()


LATER_STEPS = {
    "frame": lambda part: part,
    "frame arithmetic": lambda part: part * 1.0,
    "values": lambda part: part.values,
    "astype": lambda part: part.values.astype("f4"),
    "arithmetic": lambda part: part.values * 1.0,
    "rechunk": lambda part: sized(part).rechunk({0: 100}),
    "slice": lambda part: sized(part)[::-1],
    "frame again": lambda part: dd.from_dask_array(sized(part)),
}


def from_memory(part):
    return da.from_array(np.asarray(part.compute()), 100)


def optimised(part):
    """Return a step on persisted blocks, which the optimiser has moved inside its tasks."""
    held = part.persist()
    result = (held * 1).optimize() if hasattr(held, "optimize") else dask.optimize(held * 1)[0]
    vars(result)["held"] = held  # an optimised graph does not keep its futures alive
    return result


HOLDINGS = {
    "lazy": lambda X, y: (X, y),
    "X": lambda X, y: (X.persist(), y),
    "y": lambda X, y: (X, y.persist()),
    "apart": lambda X, y: (X.persist(), y.persist()),
    "one call": dask.persist,
    "apart, optimised": lambda X, y: (optimised(X), optimised(y)),
    "y computed": lambda X, y: (X.persist(), y.compute()),
    "X from memory": lambda X, y: (from_memory(X), y.persist()),
    "mlfast": lambda X, y: persist(*(getattr(part, "values", part) for part in (X, y))),
}
HISTORIES = random.Random(0).sample(
    [*itertools.product(SOURCES, SHUFFLES, TABLE_STEPS, LATER_STEPS, HOLDINGS)], 200
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    dd.from_pandas(ROWS, 8).to_parquet(folder / "parquet", write_index=False)
    dd.from_pandas(ROWS, 4).to_csv(folder / "*.csv", index=False)
    LOOKUP.to_parquet(folder / "lookup.parquet")
    return folder


@contextmanager
def cluster(folder):
    """Run the scheduler apart: in this process, it can deadlock with the optimiser of frames."""
    options = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    options += [f"--scheduler-file={folder / 'scheduler.json'}"]
    commands = [
        ["distributed.cli.dask_scheduler", "--port=0"],
        # One worker, since a shuffle on disk needs one disk.
        [
            "distributed.cli.dask_worker",
            "--no-nanny",
            "--nthreads=3",
            f"--local-directory={folder}",
        ],
    ]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    processes = [
        subprocess.Popen([sys.executable, "-m", *command, *options], env=environment)
        for command in commands
    ]
    try:
        with distributed.Client(scheduler_file=folder / "scheduler.json", timeout=60):
            yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module", params=["threads", "cluster"])
def scheduler(request, folder):
    with cluster(folder) if request.param == "cluster" else nullcontext():
        yield


def is_fitted(folder, source, shuffle, table_step, later_step, holding):
    """Tell whether `fit` takes a history. If so, its model must be right."""
    table = TABLE_STEPS[table_step](SHUFFLES[shuffle](SOURCES[source](folder), folder))
    X, y = map(LATER_STEPS[later_step], (table[FEATURES], table.t))
    try:
        X, y = HOLDINGS[holding](X, y)
        if any(map(lacks_partitions, (X, y))):
            pytest.skip("Dask has persisted fewer partitions of these files than it counts")
        model = fit(mlfast.LinearRegression(), X, y)
    except ValueError as error:
        if "one frame" not in str(error):
            raise
        return False
    rows = ROWS[ROWS.x2 > -1] if table_step == "filter" else ROWS
    expected = mlfast.LinearRegression().fit(rows[FEATURES], rows.t)
    assert model.coef_ == pytest.approx(expected.coef_, abs=1e-5)
    return True


def lacks_partitions(part):
    if not hasattr(part, "expr"):
        return False
    held = part.expr.find_operations(dd.dask_expr.io.FromGraph)
    return any(len(step.operand("keys")) != step.npartitions for step in held)


@pytest.mark.slow
@pytest.mark.parametrize("history", HISTORIES, ids="-".join)
def test_a_fit_is_right_or_refused(scheduler, folder, history):
    _, shuffle, table_step, _, holding = history
    one_run = shuffle == "none" or table_step == "persist"
    assert is_fitted(folder, *history) or not (one_run and holding in ("lazy", "mlfast"))
