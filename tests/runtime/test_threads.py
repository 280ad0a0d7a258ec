"""The library inside a batch pipeline: threads, forks, interrupts, deadlines and little memory."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import sysconfig
import textwrap
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context, get_config
from sklearn.base import is_classifier
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import ConvergenceWarning

import mlfast
from mlfast._runtime import threads
from tests.catalogue import NAMES, fitted, in_domain, make, outputs

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS or glibc")


@cache
def table(n_rows, n_features):
    X = np.random.default_rng(0).normal(size=(n_rows, n_features))
    return X, np.sin(X[:, 0]) + X[:, 1] + 0.3 * X[::-1, 2]


def fit_on(model, n_rows, n_features):
    X, y = table(n_rows, n_features)
    y = np.digitize(y, [-0.5, 0.5]) if is_classifier(model) else in_domain(model, y)
    return model.fit(X, y)


def pooled_job(name, n_jobs=None):
    """Fit and predict on enough rows that the work is split between threads."""
    n_rows = 900 if name.startswith(("SV", "One", "Kernel", "Landmark")) else 60_000
    return outputs(fit_on(make(name, n_jobs=n_jobs), n_rows, 8), table(n_rows, 8)[0])


def run_script(code, seconds=90):
    """Run code in a new interpreter, where a crash or a hang fails only this test."""
    prelude = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=seconds, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("name", NAMES)
def test_same_bits_for_any_n_jobs_and_any_number_of_callers(name):
    expected = pooled_job(name, 1)
    assert_array_equal(pooled_job(name), expected)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(pooled_job, [name] * 3, [None, 2, -1]):
            assert_array_equal(result, expected)


@pytest.mark.parametrize("name", NAMES)
def test_threads_race_to_the_first_prediction_of_a_shared_model(name):
    model, start = fitted(name), threading.Barrier(8)

    def predict(_):
        start.wait()
        return outputs(model)

    expected = outputs(fitted(name))
    with ThreadPoolExecutor(8) as pool:
        for result in pool.map(predict, range(8)):
            assert_array_equal(result, expected)


@pytest.fixture
def sixteen_cores(monkeypatch):
    monkeypatch.setattr(threads, "_cores", lambda second, allowed: 16)


@pytest.mark.resources
@pytest.mark.parametrize(
    ("model", "shape", "growth"),
    [
        (mlfast.KernelRidgeCV(alphas=1, gammas=3, cv=2), (100, 150_000), 1.5),
        (mlfast.KernelRidgeCV(alphas=1, gammas=3, cv=2, landmarks=20), (5000, 1000), 1.5),
        (mlfast.SVCCV(Cs=1, gammas=6, cv=2), (100, 100_000), 4.5),
        (mlfast.KernelRegressor(learning_steps=3), (300, 1000), 1.5),
    ],
    ids=["ridge", "landmarks", "svm", "self-tuning"],
)
def test_fits_side_by_side_do_not_multiply_a_large_table(sixteen_cores, model, shape, growth):
    X, peaks = np.random.default_rng(0).normal(size=shape), []
    for n_jobs in (1, 16):
        tracemalloc.start()
        model.set_params(n_jobs=n_jobs).fit(X, np.arange(len(X)) % 2)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < growth * peaks[0]


def test_workers_have_the_callers_configuration(sixteen_cores):
    seen = set()

    def note(*_):
        time.sleep(0.02)
        seen.add((threading.get_ident(), get_config()["working_memory"]))
        return 0

    class Noting(DummyRegressor):
        def fit(self, X, y):
            note()
            return super().fit(X, y)

    grouped = mlfast.GroupedModel(Noting(), 0)
    with config_context(working_memory=7):
        for search in (mlfast.KernelRidgeCV(alphas=1), mlfast.SVCCV(Cs=1)):
            fit_on(search.set_params(cv=2, scoring=note), 60, 3)
        grouped.fit(np.c_[np.arange(4000) % 4, np.ones(4000)], np.arange(4000.0))
    assert len(seen) > 1
    assert {memory for _, memory in seen} == {7}


def test_a_scorers_error_does_not_depend_on_the_threads(sixteen_cores):
    def refuse(model, X, y):
        time.sleep(0.05 * (model.gamma == 1))
        raise ValueError(f"gamma {model.gamma}")

    for n_jobs in (1, 16):
        search = mlfast.KernelRidgeCV(alphas=1, gammas=[1, 2, 3], cv=2, scoring=refuse)
        with pytest.raises(ValueError, match=r"gamma 1\.0$"):
            fit_on(search.set_params(n_jobs=n_jobs), 60, 3)


@pytest.mark.parametrize("backend", ["threading", "loky", "multiprocessing"])
@pytest.mark.resources
def test_joblib_backends(backend):
    # These use no BLAS, whose thread count joblib changes in its workers.
    code = f"""
        import joblib, numpy as np
        from tests.runtime.test_threads import pooled_job
        names = ["SVC", "FeatureScaler"] * 2
        expected = [pooled_job(name) for name in names]
        jobs = map(joblib.delayed(pooled_job), names)
        print(*map(np.array_equal, joblib.Parallel(2, backend={backend!r})(jobs), expected))
    """
    assert run_script(code) == ["True"] * 4


@posix
def test_fork_while_another_thread_is_fitting():
    code = """
        import os, signal, threading, time
        import numpy as np
        from tests.runtime.test_threads import pooled_job
        names = ["SVC", "SVC-linear", "FeatureScaler", "Ridge", "KernelRidge"]
        expected = {name: pooled_job(name) for name in names}
        done = threading.Event()

        def keep_fitting():
            while not done.is_set():
                for name in names:
                    assert np.array_equal(pooled_job(name), expected[name])
            print("parent")

        thread = threading.Thread(target=keep_fitting, daemon=True)
        thread.start()
        for name in names * 2:
            time.sleep(0.013)
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(not np.array_equal(pooled_job(name), expected[name]))
            print(os.waitpid(child, 0)[1])
        done.set()
        thread.join()
    """
    assert run_script(code, 60) == ["0"] * 10 + ["parent"]


@posix
def test_fork_waits_for_blas():
    code = """
        import os, threading, time
        import numpy as np
        from mlfast._runtime.blas import blas_call
        A, done = np.ones((500, 500)), threading.Event()

        def multiply():
            while not done.is_set():
                with blas_call(), blas_call():
                    A @ A

        threads = [threading.Thread(target=multiply) for _ in range(2)]
        for thread in threads:
            thread.start()
        for _ in range(10):
            time.sleep(0.007)
            if not (child := os.fork()):
                with blas_call():
                    os._exit(int((A @ A).max() != 500))
            print(os.waitpid(child, 0)[1])
        done.set()
    """
    assert run_script(code, 20) == ["0"] * 10


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_the_gil_stays_off():
    for name in NAMES:
        outputs(fitted(name))
    assert not sys._is_gil_enabled()


# Each would run for several seconds at least.
LONG_CALLS = {
    "gaussian_kernel_dot": lambda: mlfast.gaussian_kernel_dot(
        table(200_000, 8)[0], *table(200_000, 8), gamma=0.1
    ),
    "gradient_descent": lambda: mlfast.gradient_descent(
        *table(200_000, 8), learning_rate=1e-12, max_iter=10**9
    ),
    "SVC": lambda: fit_on(make("SVC", C=1000), 200_000, 8),
    "SVR": lambda: fit_on(make("SVR", C=1000), 200_000, 8),
    "SVCCV": lambda: fit_on(make("SVCCV"), 200_000, 8),
    "KernelRidge": lambda: fit_on(make("KernelRidge"), 200_000, 8),
    "KernelLogisticRegression": lambda: fit_on(make("KernelLogisticRegression"), 200_000, 8),
}


@posix
@pytest.mark.resources
@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_stops_a_long_call(name):
    expected = pooled_job("SVC")
    table(200_000, 8)
    timer = threading.Timer(0.4, os.kill, (os.getpid(), signal.SIGINT))
    started = time.perf_counter()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            LONG_CALLS[name]()
    finally:
        timer.cancel()
    assert time.perf_counter() - started < 5
    assert_array_equal(pooled_job("SVC"), expected)


@pytest.mark.resources
@pytest.mark.parametrize("name", [name for name in LONG_CALLS if name in NAMES])
def test_max_time_stops_a_long_fit_in_another_thread(name):
    model = make(name, max_time=0.1, C=1000, alpha=1e-4)
    with pytest.warns(ConvergenceWarning, match="max_time"), ThreadPoolExecutor(1) as pool:
        pool.submit(fit_on, model, 20_000, 8).result(timeout=20)
    assert not model.converged_
    assert np.isfinite(outputs(model, table(20_000, 8)[0][:50])).all()


@linux
@pytest.mark.resources
def test_a_failed_allocation_is_a_memory_error():
    code = """
        import resource, warnings
        import numpy as np, psutil
        from tests.runtime.test_threads import fit_on, fitted, make, outputs, pooled_job, table
        warnings.simplefilter("ignore")
        names = "FeatureScaler LandmarkFeatures SVC SVR OneClassSVM KernelRidge".split()
        models = {name: fitted(name) for name in names}
        expected = {name: outputs(model) for name, model in models.items()}
        for name in names:
            pooled_job(name)  # BLAS exits if it cannot make its buffers, so let it make them now
        X, _ = table(3_000_000, 4)
        _, ceiling = resource.getrlimit(resource.RLIMIT_AS)
        for name, model in models.items():
            for spare in (1, 30, 60):
                cap = psutil.Process().memory_info().vms + (spare << 20)
                resource.setrlimit(resource.RLIMIT_AS, (cap, ceiling))
                try:
                    model.transform(X) if name == "FeatureScaler" else fit_on(model, *X.shape)
                except MemoryError:
                    resource.setrlimit(resource.RLIMIT_AS, (ceiling, ceiling))
                    print(np.array_equal(outputs(model), expected[name]))
    """
    assert run_script(code) == ["True"] * 18


@linux
@pytest.mark.slow
@pytest.mark.resources
def test_ten_thousand_jobs_from_32_threads():
    shared = {name: fitted(name) for name in NAMES}
    expected = {name: outputs(model) for name, model in shared.items()}

    def job(number):
        name = NAMES[number // 2 % len(NAMES)]
        return np.array_equal(outputs(shared[name] if number % 2 else fitted(name)), expected[name])

    psutil, resident = pytest.importorskip("psutil"), []
    with ThreadPoolExecutor(32) as pool:
        for _ in range(5):
            assert all(pool.map(job, range(2000)))
            gc.collect()
            ctypes.CDLL(None).malloc_trim(0)  # free memory that the arenas hold is no leak
            resident.append(psutil.Process().memory_info().rss)
    # The first rounds fill the allocator's per-thread arenas.
    assert resident[-1] - resident[1] < 20 << 20, resident


@pytest.mark.resources
def test_predictions_with_one_job_use_one_thread():
    """Other threads' processor time shows their work, however busy the machine is."""
    script = """
        import time
        import numpy as np
        import mlfast

        rng = np.random.default_rng(0)
        X, labels = rng.normal(size=(200, 200)), np.arange(200) % 8
        models = [
            mlfast.KernelRidge(kernel="linear"),
            mlfast.KernelLogisticRegression(kernel="linear"),
            mlfast.KernelRidge(),
            mlfast.Ridge(),
            mlfast.LogisticRegression(),
            mlfast.SVC(),
            mlfast.SVC(kernel="linear"),
            mlfast.SVC(kernel="precomputed"),
            mlfast.SVR(kernel="linear"),
        ]
        for model in models:
            model.set_params(n_jobs=1).fit(X @ X.T / 200, labels)
        rows = rng.normal(size=(10_000, 200))
        time.sleep(0.5)  # BLAS's threads spin for a while after a call
        for model in models:
            before = time.process_time() - time.thread_time()
            for count in (2500, 2500, 10_000):
                model.predict(rows[:count])
            time.sleep(0.02)
            assert time.process_time() - time.thread_time() - before < 5e-4, model
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True, timeout=120)


def test_no_class_holds_a_lock_that_a_forked_child_would_wait_for():
    for path in Path(mlfast.__file__).parent.rglob("*.py"):
        assert "@cached_property" not in path.read_text(encoding="utf-8"), path
