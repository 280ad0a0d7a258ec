"""mlfast.dask against the single-machine models, on local threads and on worker processes."""

import os
import pickle
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PowerTransformer

import mlfast

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")
pd = pytest.importorskip("pandas")

from mlfast.dask import fit, gaussian_kernel, persist, predict, transform  # noqa: E402

RNG = np.random.default_rng(0)
X = RNG.normal([0, 0, 0, 1000], size=(3000, 4))
T = np.sin(X[:, 0]) + X[:, 1] + 0.1 * RNG.normal(size=3000)
LABELS = np.array(["low", "middle", "high"])[np.digitize(T, [-1, 1])]
WEIGHTS = RNG.integers(0, 3, 3000) * (np.arange(3000) >= 40.0)
# Uneven, with empty blocks, a single row, and a first block whose weights are all 0.
CHUNKS = (40, 0, 1, 700, 59, 0, 300, 400, 200, 100, 1200)
POINTS = X[100:140]

MODELS = [
    (mlfast.FeatureScaler(), None, 1e-12),
    (mlfast.LinearRegression(), T, 1e-9),
    (mlfast.Ridge(30, fit_intercept=False), np.column_stack([T, T**2]), 1e-9),
    (mlfast.GradientDescentRegressor(alpha=30), T, 1e-9),
    (mlfast.KernelRidge(landmarks=POINTS), T, 1e-6),
    (
        mlfast.KernelLogisticRegression(landmarks=POINTS, C=0.1, class_weight="balanced"),
        LABELS,
        1e-6,
    ),
    (mlfast.LogisticRegression(class_weight={"low": 3}), LABELS, 1e-4),
]
every_model = pytest.mark.parametrize(
    ("model", "y", "tolerance"), MODELS, ids=[type(case[0]).__name__ for case in MODELS]
)


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    """A cluster that restarts no worker. It has three, since two of the tests each end one."""
    local = "127.0.0.1"
    folder = tmp_path_factory.mktemp("workers")
    health_page = {"dashboard_address": f"{local}:0"}  # served even without a dashboard
    options = ["--no-nanny", "--no-dashboard", "--nthreads=1", f"--host={local}"]
    options += [f"--dashboard-address={local}:0", f"--local-directory={folder}"]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "OMP_NUM_THREADS": "1",
        "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s",  # the wait on a dead worker
    }
    with (
        distributed.LocalCluster(
            n_workers=0, host=local, dashboard_address=None, scheduler_kwargs=health_page
        ) as cluster,
        distributed.Client(cluster, set_as_default=False, timeout=60) as client,
    ):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        workers = [subprocess.Popen(command + options, env=environment) for _ in range(3)]
        try:
            client.wait_for_workers(3, timeout=600)
            yield client
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.fixture
def client(remote):
    with remote.as_current():
        yield remote


def lazy(array, chunks=CHUNKS):
    return None if array is None else da.from_array(array, (chunks, *array.shape[1:]))


def outputs(model, rows=X):
    method = next(m for m in ("predict_proba", "predict", "transform") if hasattr(model, m))
    return getattr(model, method)(rows)


def assert_same(model, expected, tolerance, rows=X):
    wanted = outputs(expected, rows)
    assert_allclose(outputs(model, rows), wanted, rtol=0, atol=tolerance * wanted.std())


@every_model
def test_a_cluster_gives_the_single_machine_model(client, tmp_path, model, y, tolerance):
    fitted = fit(clone(model), lazy(X), lazy(y), lazy(WEIGHTS))
    assert_same(fitted, clone(model).fit(X, y, WEIGHTS), tolerance)
    mlfast.save(fitted, tmp_path / "model")
    assert_array_equal(outputs(mlfast.load(tmp_path / "model")), outputs(fitted))


@every_model
def test_filtered_parquet_on_local_threads(tmp_path, model, y, tolerance):
    frame = pd.DataFrame(X, columns=list("abcd"))
    targets = pd.DataFrame(T if y is None else y).add_prefix("y")
    table = frame.join(targets).assign(w=WEIGHTS)
    dd.from_pandas(table, npartitions=6).to_parquet(tmp_path)
    kept = (table.index >= 600) & (table.a < 1)
    stored = dd.read_parquet(tmp_path).map_partitions(lambda p: p[(p.index >= 600) & (p.a < 1)])
    column = list(targets) if targets.shape[1] > 1 else "y0"
    fitted = fit(clone(model), stored[list("abcd")], stored[column], stored["w"])
    expected = clone(model).fit(frame[kept], table[kept][column], WEIGHTS[kept])
    assert_same(fitted, expected, tolerance, frame)
    assert fitted.feature_names_in_.tolist() == list("abcd")


def test_rows_are_matched_by_position_however_they_are_cut():
    expected = mlfast.Ridge().fit(X, T, WEIGHTS)
    unknown = lazy(X)[lazy(np.ones(3000, bool))]
    series = dd.from_pandas(pd.Series(T), npartitions=7)
    for rows in (
        lazy(X),
        da.from_array(X, (999, 3)),
        unknown,
        lazy(X).map_blocks(sparse.csr_array),
    ):
        for y in (T.tolist(), lazy(T, 450), lazy(T, CHUNKS[::-1])[:], series):
            if rows is unknown and getattr(y, "npartitions", 0) == len(CHUNKS):
                with pytest.raises(ValueError, match="known chunk sizes"):
                    fit(mlfast.Ridge(), rows, y)
            else:
                assert_same(fit(mlfast.Ridge(), rows, y, WEIGHTS), expected, 1e-9)


def test_ill_conditioned_and_dependent_columns():
    powers = np.abs(X[:, :1]) ** np.arange(1, 10)
    table = np.column_stack([powers, pd.get_dummies(LABELS).to_numpy(float)])
    model, expected = (
        fit(mlfast.LinearRegression(), lazy(table), lazy(T)),
        mlfast.LinearRegression(),
    )
    assert_same(model, expected.fit(table, T), 1e-9, table)
    assert model.rank_ == expected.rank_ == 11


@pytest.mark.parametrize("gamma", [None, "scale"])
def test_a_count_of_landmarks_is_drawn_from_the_weighted_rows(gamma):
    rows = X - [0, 0, 0, 999]
    model = mlfast.KernelRidge(0.01, landmarks=60, gamma=gamma, random_state=1)
    first, second = (fit(clone(model), lazy(rows), lazy(T), lazy(WEIGHTS)) for _ in range(2))
    assert_array_equal(first.dual_coef_, second.dual_coef_)
    assert len({*map(tuple, first.landmarks_)} & {*map(tuple, rows[WEIGHTS > 0])}) == 60
    assert first.gamma_ == pytest.approx(model.fit(rows, T, WEIGHTS).gamma_, rel=1e-12)
    assert first.score(rows, T) > model.score(rows, T) - 0.01


@pytest.mark.parametrize(("model", "y"), [MODELS[1][:2], MODELS[4][:2]], ids=["linear", "kernel"])
def test_losing_a_worker_changes_no_bit(client, tmp_path, model, y):
    def die_once(block, block_id=None):
        if block_id[0] == 7:
            with (tmp_path / "reads").open("a") as reads:
                reads.write(".")
            if (tmp_path / "reads").stat().st_size == fatal_read:
                os._exit(1)
        return block

    fatal_read = 1 if isinstance(model, mlfast.LinearRegression) else 7
    expected = fit(clone(model), lazy(X), lazy(y))
    before = set(client.run(os.getpid).values())
    survivor = fit(clone(model), lazy(X).map_blocks(die_once, meta=X[:0, :0]), lazy(y))
    assert len(before - set(client.run(os.getpid).values())) == 1
    assert_array_equal(survivor.predict(X), expected.predict(X))


@pytest.mark.parametrize("frame", [False, True])
def test_each_worker_receives_the_model_once(client, tmp_path, frame):
    class Counted(mlfast.LinearRegression):
        def __setstate__(self, state):
            vars(self).update(state)
            with (tmp_path / str(os.getpid())).open("a") as arrivals:
                arrivals.write(".")

    model = Counted().fit(X, T)
    rows = dd.from_pandas(pd.DataFrame(X), npartitions=30) if frame else lazy(X, 100)
    assert_allclose(predict(model, rows).compute(), model.predict(X), atol=1e-12)
    files = [tmp_path / str(pid) for pid in client.run(os.getpid).values()]
    assert {file.read_text() for file in files if file.exists()} == {"."}


def test_predict_and_transform_are_lazy_and_keep_the_index():
    def unreadable(block):
        raise OSError("The block was read.")

    scaler = mlfast.FeatureScaler().fit(X)
    model = make_pipeline(mlfast.FeatureScaler(), MODELS[5][0].__class__(landmarks=20)).fit(
        X, LABELS
    )
    assert predict(model, lazy(X).map_blocks(unreadable, meta=X[:0, :0])).shape == (3000,)
    unknown = lazy(X)[lazy(T > 0)]
    assert_array_equal(predict(model, unknown).compute(), model.predict(X[T > 0]))
    probabilities = predict(model, da.from_array(X, (500, 3)), method="predict_proba")
    assert probabilities.shape == (3000, 3)
    assert_allclose(probabilities.compute(), model.predict_proba(X), atol=1e-9)
    scaled, expected = transform(scaler, lazy(X)), scaler.transform(X)
    scaler.fit(2 * X)
    assert_array_equal(scaled.compute(), expected)

    frame = pd.DataFrame(X, np.arange(3000) * 2, list("abcd"))
    rows = dd.from_pandas(frame, npartitions=5)
    scaler, ridge = scaler.fit(frame).set_output(transform="pandas"), mlfast.Ridge().fit(frame, T)
    pd.testing.assert_frame_equal(transform(scaler, rows).compute(), scaler.transform(frame))
    assert_allclose(
        rows.assign(p=predict(ridge, rows)).compute().p, ridge.predict(frame), atol=1e-12
    )
    with pytest.raises(ValueError, match="same order"):
        predict(ridge, rows[list("bacd")])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gaussian_kernel(dtype):
    A, B = X[:90].astype(dtype), POINTS.astype(dtype)
    rows, frame = da.from_array(A, ((30, 0, 60), 2)), dd.from_pandas(pd.DataFrame(A), npartitions=4)
    for left in (rows, frame):
        for right, points in ((B, B), (lazy(B, 15), B), (None, A)):
            result = gaussian_kernel(left, right, sigma=2)
            direct = np.exp(-((A[:, None] - points) ** 2).sum(2, float) / 8)
            assert result.dtype == dtype
            assert_allclose(result.compute(), direct, atol=1e-5 if dtype is np.float32 else 1e-12)
    with pytest.raises(ValueError, match="gamma and sigma"):
        gaussian_kernel(rows, B)


def test_errors_name_the_cause_and_leave_the_model_alone():
    model = mlfast.Ridge().fit(X, T)
    coef, holed = model.coef_, X.copy()
    holed[45, 2] = np.nan
    kernel, classifier = clone(MODELS[4][0]), clone(MODELS[5][0])
    cases = [
        (
            make_pipeline(model),
            lazy(X),
            T,
            None,
            "Pipeline cannot be fitted on Dask.*use KernelRidge",
        ),
        (mlfast.KernelRidge(), lazy(X), T, None, "needs landmarks="),
        (model, X, T, None, "X must be a Dask array"),
        (model, lazy(T), T, None, "two dimensions"),
        (model, lazy(X), None, None, "requires y"),
        (model, lazy(X), T[1:], None, "y has 2999 rows"),
        (model, lazy(holed), T, None, r"block 3 .*NaN.*X\[4, 2\]"),
        (kernel, lazy(holed), T, None, "block 3 .*NaN"),
        (model, lazy(X), T, -WEIGHTS, "sample_weight must not be negative"),
        (model, lazy(X), T, 0, "zero for every"),
        (kernel, lazy(X), T, 0, "zero for every"),
        (model, lazy(X)[:0], T[:0], None, "no rows"),
        (classifier, lazy(X), T, None, "continuous"),
        (classifier, lazy(X), np.ones(3000), None, "one class"),
        (classifier, lazy(X), np.where(T > 2, None, LABELS), None, "missing"),
    ]
    for estimator, rows, y, weights, message in cases:
        with pytest.raises((TypeError, ValueError), match=message):
            fit(estimator, rows, y, weights)
    assert model.coef_ is coef


TABLE = pd.DataFrame({"a": X[:, 0], "t": 3 * X[:, 0], "w": WEIGHTS, "k": np.arange(3000) % 50})


def test_named_columns_keep_their_rows_through_a_shuffle():
    table = dd.from_pandas(TABLE, 4).shuffle("k").drop(columns="k")
    # Landmarks that nearly coincide would magnify the last bits of γ, which follow the rows' order.
    spread = pd.DataFrame({"a": np.linspace(-3, 3, 9)})
    for model in (mlfast.Ridge(), mlfast.KernelRidge(landmarks=spread)):
        expected = clone(model).fit(TABLE[["a"]], TABLE.t, TABLE.w)
        assert_same(fit(model, table, "t", "w"), expected, 1e-6, TABLE[["a"]])
    assert fit(mlfast.Ridge(), table, ["t", "w"]).coef_.shape == (2, 1)
    assert fit(mlfast.LinearRegression(), table[["a"]], table.t).coef_ == pytest.approx(3)
    with pytest.raises(ValueError, match="y='price' is not among"):
        fit(mlfast.Ridge(), table, "price")


def test_rows_that_may_have_parted_are_refused():
    table = dd.from_pandas(TABLE, 4)
    shuffled = table.shuffle("k")
    for rows, y in [
        (shuffled[["a"]].values, shuffled.t.values),
        (shuffled[["a"]], shuffled.t.values),
        (shuffled[["a"]], shuffled.t.compute().to_numpy()),
        (table[["a"]].persist(), table.t.map_partitions(lambda part: part[::-1]).persist()),
    ]:
        with pytest.raises(ValueError, match="give the column's name"):
            fit(mlfast.LinearRegression(), rows, y)


ROWS = pd.DataFrame({"a": X[:, 0], "t": 3 * X[:, 0], "k": np.arange(3000) % 50})
ROWS["id"] = np.random.default_rng(1).permutation(3000) ** 2
DATED = ROWS.assign(id=pd.to_datetime(ROWS.id, unit="s"))
LOOKUP = pd.DataFrame({"k": np.arange(50)[::-1], "z": 1.0})


def merged(table, **options):
    return table.merge(dd.from_pandas(LOOKUP, 4), on="k", **options)


def numbered(table):
    return table.assign(row=(0 * table.k + 1).cumsum()).set_index("row", sorted=True)


def persisted_in_every_way(table):
    rows, column = table[["a"]], table.t
    return [(rows.persist(), column), (rows, column.persist()), (rows.persist(), column.persist())]


def slope(rows, y, weights=None):
    return fit(mlfast.LinearRegression(), rows, y, weights).coef_[0]


@pytest.mark.parametrize(
    "reorder",
    [
        merged,
        lambda table: merged(table).query("k < 9"),
        lambda table: merged(table).repartition(npartitions=1),
        lambda table: table.set_index("k"),
        lambda table: table.shuffle("k").reset_index(drop=True),
        lambda table: table.sort_values("k").reset_index(drop=True),
        lambda table: table.groupby("id").mean(split_out=3).reset_index(),
        lambda table: numbered(merged(table)),
        lambda table: numbered(merged(table)).query("row % 3 > 0"),
    ],
)
def test_two_runs_of_a_shuffle_are_refused(reorder):
    table = reorder(dd.from_pandas(ROWS, 4))
    for rows, column in persisted_in_every_way(table):
        with pytest.raises(ValueError, match=r"X and y .*give the column's name"):
            slope(rows, column)
    with pytest.raises(ValueError, match="X and sample_weight"):
        slope(table[["a", "t"]].persist(), "t", table.t.abs())
    for one_run in (table, table.persist()):
        assert slope(one_run[["a"]], one_run.t, one_run.t.abs()) == pytest.approx(3)


def test_an_index_that_vouches_for_the_rows_must_agree():
    table = dd.from_pandas(DATED, 4).set_index("id")
    other_rows = table.t.persist().map_partitions(lambda part: part.shift(freq="1s"))
    with pytest.raises(ValueError, match="y has its rows in another order"):
        slope(table[["a"]], other_rows)


@pytest.mark.parametrize("scheduler", ["threads", "cluster"])
def test_a_column_computed_from_the_persisted_table_is_fitted(scheduler, request, tmp_path):
    if scheduler == "cluster":
        request.getfixturevalue("client")
    dd.from_pandas(ROWS, 4).to_parquet(tmp_path, write_index=False)
    files = dd.read_parquet(tmp_path)
    for table in files[files.k > 3].sample(frac=0.7), files.map_partitions(mix):
        table = table.persist()
        column = table.t.compute()
        assert slope(table[["a"]], column) == pytest.approx(3)
        assert slope(table[["a"]].fillna(0), table[["t"]].compute()) == pytest.approx(3)
    another_run = files.map_partitions(mix).t.compute()
    assert another_run.index.equals(column.index)
    for pair in (table[["a"]], another_run), (table.shuffle("k")[["a"]], column):
        with pytest.raises(ValueError, match="Nothing shows"):
            slope(*pair)


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="cached_property has no lock")
@pytest.mark.parametrize("action", [fit, predict, transform], ids=lambda action: action.__name__)
def test_no_frame_is_read_while_the_scheduler_builds_a_graph(client, monkeypatch, action):
    """The two threads could deadlock."""
    built = threading.Event()
    build, check_rows = distributed.scheduler._materialize_graph, mlfast.dask._blocks.check_rows

    def slow_build(*args, **kwargs):
        time.sleep(0 if built.is_set() else 0.3)
        graph = build(*args, **kwargs)
        built.set()
        return graph

    def check_when_built(*args):
        assert built.is_set()
        return check_rows(*args)

    model = make_pipeline(mlfast.FeatureScaler(), mlfast.Ridge()).fit(ROWS[["a"]], ROWS.t)
    monkeypatch.setattr(distributed.scheduler, "_materialize_graph", slow_build)
    for module in mlfast.dask._blocks, mlfast.dask._apply:
        monkeypatch.setattr(module, "check_rows", check_when_built)
    action(model if action is predict else model[0], dd.from_pandas(ROWS[["a"]], 4).persist())


def as_array(frame):
    return frame.to_dask_array(lengths=True)


@pytest.mark.parametrize(
    "hold",
    [
        lambda part: part.persist().values,
        lambda part: part.values.astype("f4").persist(),
        lambda part: as_array(part).rechunk(500).persist(),
        lambda part: as_array(part).map_blocks(np.array).persist(),
        lambda part: dask.optimize(part.values.persist() * 1)[0],
        lambda part: dd.from_dask_array(as_array(part)).persist(),
    ],
)
def test_what_was_persisted_apart_may_hide_a_shuffle(hold):
    table = merged(dd.from_pandas(ROWS, 4))
    rows = hold(table[["a"]])
    for column in hold(table.t), table.t.compute(), lazy(table.t.compute().to_numpy()):
        with pytest.raises(ValueError, match="Nothing shows"):
            slope(rows, column)


def test_a_frame_that_is_persisted_twice_has_two_runs_under_one_name():
    table = merged(dd.from_pandas(ROWS, 4))
    (rows,) = dask.optimize(table.persist()[["a"]].values)
    (column,) = dask.optimize(table.persist().t.values)
    with pytest.raises(ValueError, match="Nothing shows"):
        slope(rows, column)


def test_a_merge_with_a_file_does_not_pass_for_the_file(tmp_path):
    LOOKUP.to_parquet(tmp_path / "lookup")
    table = dd.from_pandas(ROWS, 4).shuffle("k").merge(dd.read_parquet(tmp_path / "lookup"), on="k")
    with pytest.raises(ValueError, match="Nothing shows"):
        slope(table[["a"]].values.persist(), table.t.values.persist())


def test_persisted_blocks_that_show_their_order_are_fitted(tmp_path):
    table = dd.from_pandas(ROWS, 4)
    for one in table, merged(table).persist():
        for rows, column in (one[["a"]], one.t), (one[["a"]].values, one.t.values):
            assert slope(rows.persist(), column.persist()) == pytest.approx(3)
    table.to_parquet(tmp_path)
    files = dd.read_parquet(tmp_path, filters=[("k", ">", 3)])
    assert slope(files[["a", "k"]].values.persist(), files.t.values.persist()) == pytest.approx(3)
    assert slope(*dask.persist(lazy(X), lazy(3 * X[:, 0]))) == pytest.approx(3)


def test_arrays_that_mlfast_persists_are_fitted():
    rows, column = persist(lazy(X).rechunk(700) * 2, lazy(6 * X[:, 0]) + 1)
    assert all(isinstance(block, np.ndarray) for block in rows.dask.values())
    assert slope(rows, column, WEIGHTS) == pytest.approx(3)
    lazy_table = merged(dd.from_pandas(ROWS, 4))
    one, other = (
        persist(table[["a"]].values * 2, table.t.values * 2)
        for table in (lazy_table.persist(), lazy_table.persist())
    )
    assert slope(*one) == pytest.approx(3)
    with pytest.raises(ValueError, match="Nothing shows"):
        slope(one[0], other[1])
    with pytest.raises(ValueError, match="X and argument 2"):
        persist(lazy_table[["a"]].values, lazy_table.t.values)
    with pytest.raises(TypeError, match=r"table\.persist"):
        persist(lazy_table)


def mix(part):
    return part.sample(frac=1, ignore_index=True)


@pytest.mark.parametrize("scheduler", ["threads", "cluster"])
def test_arrays_share_one_run_of_a_random_function(scheduler, request, tmp_path):
    if scheduler == "cluster":
        request.getfixturevalue("client")
    source = dd.from_pandas(ROWS, 4)
    source.to_parquet(tmp_path)
    for table in (
        source.map_partitions(mix),
        dd.read_parquet(tmp_path).query("k > 3").map_partitions(mix).assign(one=1),
        dd.from_map(mix, [ROWS[:1000], ROWS[1000:]]),
    ):
        rows, column = table[["a"]].values, table.t.values
        assert slope(rows, column) == pytest.approx(3)
        assert slope(*persist(rows, column)) == pytest.approx(3)
        assert slope(as_array(table[["a"]]), as_array(table.t).rechunk(700)) == pytest.approx(3)
    both = lazy(ROWS[["a", "t"]].to_numpy()).map_blocks(lambda block: np.random.permutation(block))  # noqa: NPY002
    assert slope(*persist(both[:, :1], both[:, 1])) == pytest.approx(3)
    assert slope(*dask.optimize(both[:, :1]), *dask.optimize(both[:, 1])) == pytest.approx(3)


def test_a_shared_run_is_new_to_the_scheduler(client):
    table = dd.from_pandas(ROWS, 4).map_partitions(mix)
    rows, column = as_array(table[["a"]]), as_array(table.t)
    earlier = rows.persist()
    distributed.wait(earlier)
    assert slope(rows, column) == pytest.approx(3)
    assert slope(*persist(rows, column)) == pytest.approx(3)
    assert slope(rows.rechunk(700, method="p2p"), column) == pytest.approx(3)


def test_two_runs_of_a_random_function_are_refused():
    source = dd.from_pandas(ROWS, 4)
    table = source.map_partitions(mix, meta=ROWS[:0], required_columns=[])
    for action in slope, persist:
        with pytest.raises(ValueError, match=r"own copy of mix.*give the column's name"):
            action(table[["a"]].values, table[["t"]].values)
    table = dd.from_map(lambda part, columns=ROWS.columns: mix(part)[columns], [ROWS, ROWS])
    with pytest.raises(ValueError, match="own copy of lambda"):
        slope(table[["a"]].values, table.t.values)
    table = source.map_partitions(mix)
    with pytest.raises(ValueError, match="Nothing shows"):
        slope(*persist(table[["a"]].values), *persist(table.t.values))


@pytest.mark.parametrize("scheduler", ["threads", "cluster"])
def test_an_earlier_run_of_a_random_function_is_refused(scheduler, request):
    if scheduler == "cluster":
        request.getfixturevalue("client")
    source = dd.from_pandas(ROWS, 4)
    both = lazy(ROWS[["a", "t"]].to_numpy())
    mixed = both.map_blocks(lambda block: np.random.default_rng().permutation(block))
    pairs = [(mixed[:, :1], mixed[:, 1].compute()), (lazy(mixed[:, :1].compute()), mixed[:, 1])]
    for table in (
        source.map_partitions(mix),
        source.map_partitions(lambda part: mix(part.loc[1000:])),  # its first block is empty
        dd.from_map(mix, [ROWS[:1000], ROWS[1000:]]),
        dd.from_delayed([dask.delayed(mix)(ROWS)]),
    ):
        pairs.append((table[["a"]], table.t.compute().to_numpy()))
        pairs.append((table[["a"]].values, table.t.compute().to_numpy()))
    for rows, column in pairs:
        with pytest.raises(ValueError, match="gives other rows each time it runs"):
            slope(rows, column)
    with pytest.raises(ValueError, match=r"X and sample_weight.*other rows each time"):
        slope(mixed[:, :1], mixed[:, 1], np.arange(3000.0))
    seeded = source.map_partitions(lambda part: part.sample(frac=1, random_state=0))
    weights = lazy(np.ones(3000)).persist()
    assert slope(seeded[["a"]].values, seeded.t.values, weights) == pytest.approx(3)
    assert slope(seeded[["a"]], seeded.t.compute().to_numpy()) == pytest.approx(3)


def test_a_random_function_is_found_however_it_is_called():
    def shuffle(block):
        np.random.default_rng().shuffle(block)
        return block

    rows, column = ROWS[["a"]].to_numpy(), ROWS.t.to_numpy()
    table = dd.from_pandas(ROWS, 4).map_partitions(lambda part: part.dropna())
    for pair in (
        (table[["a"]].map_partitions(mix), table.t),
        (da.concatenate([rows[:900], da.asarray(rows[900:]).map_blocks(shuffle)]), column),
        (dd.from_pandas(ROWS[["a"]], 4).map_overlap(mix, 0, 0), column),
        (dd.from_delayed([dask.delayed(ROWS[["a"]]).sample(frac=1)]), column),
        (da.apply_along_axis(shuffle, 0, lazy(rows.copy()), dtype=float, shape=(3000,)), column),
        (lazy(rows.copy()).map_blocks(shuffle, dtype=float), column),
    ):
        with pytest.raises(ValueError, match="gives other rows each time it runs"):
            slope(*pair)


def test_a_function_that_works_in_place_counts_once():
    def double(block):
        block *= 2
        return block

    rows, column = lazy(ROWS[["a"]].to_numpy(copy=True)), ROWS.t.to_numpy()
    assert slope(rows.map_blocks(lambda block: block.astype(np.longdouble)), column) == (
        pytest.approx(3)
    )
    assert slope(rows.map_blocks(double, dtype=float), column) == pytest.approx(1.5)
    assert slope(dd.from_pandas(ROWS[["a"]], 4).map_partitions(double), column) == (
        pytest.approx(1.5)
    )


def test_a_function_that_only_one_side_runs_is_fitted():
    table = dd.from_pandas(ROWS, 4)
    doubled = table[["a"]].map_partitions(lambda part: 2 * part)
    assert slope(doubled.values, table.t.values) == pytest.approx(1.5)
    assert slope(doubled.values, ROWS.t.to_numpy()) == pytest.approx(1.5)
    scaled = transform(mlfast.FeatureScaler().fit(ROWS[["a"]]), table[["a"]])
    assert slope(scaled.values, table.t.values) == pytest.approx(3 * ROWS.a.std(ddof=0))


def test_the_scheduler_shows_what_a_name_hides(client):
    table = merged(dd.from_pandas(ROWS, 4))
    rows, column = (as_array(part).map_blocks(np.array) for part in (table[["a"]], table.t))
    with pytest.raises(ValueError, match="Nothing shows"):
        slope(rows.persist(), column.persist())
    assert slope(lazy(X).persist(), lazy(3 * X[:, 0]).persist()) == pytest.approx(3)


def test_arrays_of_a_shuffled_frame_are_refused_in_another_process(remote, tmp_path):
    table = merged(dd.from_pandas(ROWS, 4))
    parts = [as_array(table[["a"]]), as_array(table.t)]
    (tmp_path / "arrays").write_bytes(pickle.dumps([part.persist() for part in parts]))
    remote.publish_dataset(apart=[remote.persist(part * 2) for part in parts])
    program = """
import pathlib, pickle, sys, distributed, mlfast.dask, pytest
def check(arrays):
    with pytest.raises(ValueError, match="Nothing shows"):
        mlfast.dask.fit(mlfast.LinearRegression(), *arrays)
check(pickle.loads(pathlib.Path(sys.argv[1]).read_bytes()))
with distributed.Client(sys.argv[2]) as client:
    check(client.get_dataset("apart"))
assert "dask.dataframe" not in sys.modules
"""
    command = [sys.executable, "-c", program, tmp_path / "arrays", remote.scheduler.address]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        assert subprocess.run(command, env=environment).returncode == 0
    finally:
        remote.unpublish_dataset("apart")


def test_a_program_without_frames_may_persist_its_arrays_apart():
    program = """
import dask.array as da, distributed, mlfast.dask
X = da.random.default_rng(0).normal(size=(100, 2), chunks=30).rechunk(40)
def check():
    for _ in range(2):
        model = mlfast.dask.fit(mlfast.LinearRegression(), X.persist(), (3 * X[:, 0]).persist())
        assert abs(model.coef_[0] - 3) < 1e-9
check()
with distributed.Client(
    processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None,
    scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
):
    check()
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", program], env=environment).returncode == 0


@pytest.mark.parametrize(
    "merge",
    [
        lambda table: merged(table, shuffle_method="tasks", broadcast=False),
        lambda table: merged(table, broadcast=True),
        lambda table: dd.from_pandas(LOOKUP, 1).merge(table, on="k"),
    ],
)
def test_a_repeatable_merge_of_other_partitions_is_refused(merge, tmp_path):
    """To persist a few columns of Parquet files, Dask joins the files into fewer partitions."""
    wide = ROWS.join(pd.DataFrame(np.tile(X, 3)).add_prefix("spare"))
    dd.from_pandas(wide, 8).to_parquet(tmp_path, write_index=False)
    table = merge(dd.read_parquet(tmp_path))
    for pair in (table[["a"]].persist(), table.t), (table[["a"]].values, table.t.values):
        with pytest.raises(ValueError, match="Nothing shows"):
            slope(*pair)


@pytest.mark.parametrize(
    "step",
    [
        lambda table: table.merge(LOOKUP, on="k").persist(),
        lambda table: merged(table).persist(),
        lambda table: table.groupby("id").mean(),
        lambda table: table.set_index("id"),
        lambda table: table.set_index("id").query("k > 3").repartition(npartitions=3),
    ],
)
def test_rows_whose_order_is_known_are_fitted(step):
    for rows, column in persisted_in_every_way(step(dd.from_pandas(DATED, 4))):
        assert slope(rows, column) == pytest.approx(3)


def test_files_with_no_index_and_a_shuffle_on_the_side_keep_their_order(tmp_path):
    dd.from_pandas(ROWS, 4).to_csv(tmp_path / "*.csv", index=False)
    table = dd.read_csv(tmp_path / "*.csv").dropna()
    for rows, column in persisted_in_every_way(table):
        assert slope(rows, column) == pytest.approx(3)
    assert slope(table[["a"]], table.t, table.k / table.k.nunique()) == pytest.approx(3)


def test_order_on_a_cluster(client):
    with dask.config.set({"array.rechunk.method": "p2p", "dataframe.shuffle.method": "p2p"}):
        rechunked = da.from_array(X, (-1, 1)).rechunk((500, -1))
        assert_same(fit(mlfast.Ridge(), rechunked, T), mlfast.Ridge().fit(X, T), 1e-9)
        table = merged(dd.from_pandas(ROWS, 4))
        rows, column = (client.persist(part.optimize()) for part in (table[["a"]], table.t))
        arrays = client.persist([table[["a"]].values, table.t.values])
        for pair in (rows, column), (rows, table.t), map(dd.from_dask_array, arrays):
            with pytest.raises(ValueError, match="Nothing shows"):
                slope(*pair)
        held = client.persist(table.optimize())
        assert slope(held[["a"]], held.t) == pytest.approx(3)
        assert slope(*persist(held[["a"]].values, held.t.values)) == pytest.approx(3)


def test_a_masked_y_is_missing():
    y = np.ma.masked_where(np.arange(3000) == 800, T.round())
    for model in (mlfast.Ridge(), clone(MODELS[4][0]), clone(MODELS[5][0])):
        for given in (y, lazy(y), lazy(y, 450)):
            with pytest.raises(ValueError, match="missing value"):
                fit(model, lazy(X), given)


def test_wild_rows_do_not_set_gamma():
    rows = np.where(np.arange(3000)[:, None] % 500 == 77, -9999, X)
    model = fit(clone(MODELS[4][0]), lazy(rows), T, WEIGHTS)
    assert model.gamma_ == pytest.approx(clone(model).fit(rows, T, WEIGHTS).gamma_, rel=1e-10)
    assert model.gamma_ == pytest.approx(0.25, rel=0.1)


@pytest.mark.parametrize("row", [45, 40], ids=["among others", "alone in a block"])
@pytest.mark.parametrize("several", [False, True], ids=["one cell", "several columns"])
def test_logistic_regression_converges_past_sentinel_values(row, several):
    marked = X.copy()
    if several:
        y = LABELS
        marked[row, 0] = marked[100::250, 1] = marked[170::300, 2] = 99_999_999
    else:
        y = T > 0
        marked[row, 1] = 1e12
    model = fit(mlfast.LogisticRegression(), lazy(marked), y)
    expected = mlfast.LogisticRegression().fit(marked, y)
    assert model.converged_
    assert expected.converged_
    assert_same(model, expected, 1e-3, marked)


@pytest.mark.parametrize(("model", "y"), [case[:2] for case in MODELS[:4]])
def test_the_scaler_and_the_regressions_read_the_rows_once(model, y):
    reads = []
    counted = lazy(X, 1000).map_blocks(lambda rows: reads.append(1) or rows, meta=X[:0])
    fit(clone(model), counted, y)
    assert len(reads) == (3 if y is None else 7)  # two runs of each end show that y may be paired


def test_frames_of_points_are_checked_by_name():
    frame = TABLE[["a", "t"]]
    rows, swapped = dd.from_pandas(frame, 2), frame[["t", "a"]][:5]
    for points in (swapped, dd.from_pandas(swapped, 1)):
        with pytest.raises(ValueError, match="Y has t where X has a"):
            gaussian_kernel(rows, points, gamma=1)
    with pytest.raises(ValueError, match="landmarks has t where X has a"):
        fit(mlfast.KernelRidge(landmarks=swapped), rows, T)
    holed = dd.from_pandas(frame.assign(t=np.nan), 2)
    with pytest.raises(ValueError, match="column 't'"):
        gaussian_kernel(holed, frame[:5], gamma=1).compute()
    with pytest.raises(ValueError, match="column 't'"):
        fit(mlfast.Ridge(), holed, T)


@pytest.mark.parametrize(
    "step", [OneHotEncoder(), FunctionTransformer(np.log), PowerTransformer("box-cox")]
)
def test_pipelines_that_refuse_a_made_up_row(step, tmp_path):
    frame = pd.DataFrame({"a": 2 + np.arange(300) % 7, "b": 5 + np.arange(300) % 3})
    labels = np.where(frame.a > 4, "many", "few").astype(object)
    for data, rows in [
        (frame.to_numpy(), lazy(frame.to_numpy(), (0, 100, 200))),
        (frame, dd.from_pandas(frame, 3)),
    ]:
        model = make_pipeline(clone(step), mlfast.SVC()).fit(data, labels)
        assert predict(model, rows).compute().tolist() == labels.tolist()
        features = transform(model[:1], rows).compute(), model[0].transform(data)
        assert_allclose(*(f.toarray() if sparse.issparse(f) else f for f in features))
    rows.assign(label=predict(model, rows)).to_parquet(tmp_path)
    assert pd.read_parquet(tmp_path).label.tolist() == labels.tolist()


def test_indexes_that_show_another_order_are_refused():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=400), "id": rng.permutation(400)})
    table["y"] = 3 * table.x
    shuffled, one_part = table.sample(300, random_state=0), dd.from_pandas(table, npartitions=1)
    for X, y in [
        (dd.from_pandas(shuffled[["x"]], npartitions=4), shuffled.y),
        (
            one_part[["x"]].sample(frac=0.5, random_state=0),
            one_part.y.sample(frac=0.5, random_state=1),
        ),
        (one_part.set_index("id")[["x"]], one_part.y),
    ]:
        with pytest.raises(ValueError, match="another order"):
            mlfast.dask.fit(mlfast.LinearRegression(), X, y)
    renumbered = dd.from_pandas(shuffled[["x"]].reset_index(drop=True), npartitions=4)
    model = mlfast.dask.fit(mlfast.LinearRegression(), renumbered, shuffled.y)
    assert model.coef_ == pytest.approx([3])
