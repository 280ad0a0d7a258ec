"""`max_time`, a callback and Ctrl-C each end a long fit promptly, for every model that can stop."""

import os
import signal
import sys
import threading
import time
from functools import cache

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.callback import FitCallback
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

import mlfast
from tests.catalogue import in_domain, make, names_taking, outputs

pytestmark = pytest.mark.resources

# With a wide margin for a busy machine. Each of these fits takes far longer when it runs on.
PROMPT = 3.0
HARD = {"C": 1000, "tol": 1e-12, "learning_steps": 500}
LONG = {
    "GradientDescentRegressor": {"learning_rate": 1e-12, "max_iter": 10**9},
    "KernelRidge-landmarks": {"landmarks": 3000},
    "KernelLogisticRegression-landmarks": {"landmarks": 3000},
    "LinearSVC": {"loss": "hinge"},
}
# These take long only if the columns are about as many as the rows, and the penalty is weak.
SQUARE = ("Lasso", "ElasticNet", "Poisson", "Gamma", "Tweedie", "Quantile")
WEAK = {"alpha": 1e-6, "eps": 1e-5}
# That is solved directly, as `Ridge` is.
NAMES = [name for name in names_taking("max_time") if name != "KernelRidge-linear"]


@cache
def table(columns, classes, rows=100_000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, (X[:, :classes] + rng.normal(size=(len(X), classes))).argmax(axis=1)


def long_fit(name, **parameters):
    """Return a model, and a table that takes it long. Linear models need many classes for that."""
    if name.startswith(SQUARE):
        model, (X, y) = make(name, **HARD | WEAK | parameters), table(2500, 2, 2600)
        return model, X, in_domain(model, 8 * X[:, 0] * y)
    model = make(name, **HARD | LONG.get(name, {}) | parameters)
    is_linear = name.startswith(("LogisticRegression", "LinearSVC", "SVC-linear"))
    X, y = table(100, 25) if is_linear else table(8, 2)
    return model, X, y if is_classifier(model) else X[:, 0] * y if is_regressor(model) else None


def seconds_to_fit(model, X, y):
    started = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - started


class StopAtOnce(FitCallback):
    def on_fit_task_end(self, estimator, context):
        return True


@pytest.mark.parametrize("name", NAMES)
def test_max_time(name):
    model, X, y = long_fit(name, max_time=0.1)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        assert seconds_to_fit(model, X, y) < PROMPT
    assert not model.converged_
    assert np.isfinite(outputs(model, X[:20])).all()


@pytest.mark.parametrize("seconds", [0, 0.15])
@pytest.mark.parametrize("name", ["LogisticRegression", "LinearSVC"])
def test_a_stopped_fit_to_a_wide_table_is_as_good_as_one_step(name, seconds):
    rng = np.random.default_rng(0)
    X = sparse.random_array((60_000, 10_000), density=0.003, format="csr", random_state=rng)
    y = (X @ rng.normal(size=(10_000, 10))).argmax(axis=1)
    with pytest.warns(ConvergenceWarning):
        stopped, one_step = (
            make(name, tol=1e-12, **limit).fit(X[3000:], y[3000:]).score(X[:3000], y[:3000])
            for limit in ({"max_time": seconds}, {"max_iter": 1})
        )
    assert stopped > one_step - 0.03 > 0.3


@pytest.mark.parametrize("name", ["LogisticRegressionCV", "LassoCV"])
def test_a_stopped_search_sets_up_no_more_folds(name):
    X, y = table(2500, 2, 2600)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        assert seconds_to_fit(make(name, cv=400, max_time=0), X, y) < PROMPT


def test_a_stopped_l1_fit_to_a_wide_table_is_no_worse_than_a_constant():
    rng = np.random.default_rng(0)
    X = sparse.random_array((60_000, 10_000), density=0.003, format="csr", random_state=rng)
    y = (X @ rng.normal(size=(10_000, 10))).argmax(axis=1)
    with pytest.warns(ConvergenceWarning):
        model = mlfast.LogisticRegression(l1_ratio=1, max_time=0).fit(X, y)
    assert log_loss(y, model.predict_proba(X)) <= np.log(10)


@pytest.mark.parametrize("name", NAMES)
def test_a_callback(name):
    model, X, y = long_fit(name)
    assert seconds_to_fit(model.set_callbacks(StopAtOnce()), X, y) < PROMPT
    assert not model.converged_


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
@pytest.mark.parametrize("name", NAMES)
def test_ctrl_c(name):
    model, X, y = long_fit(name)
    timer = threading.Timer(0.15, os.kill, (os.getpid(), signal.SIGINT))
    started = time.perf_counter()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    finally:
        timer.cancel()
    assert time.perf_counter() - started < PROMPT


@pytest.mark.parametrize(
    "name", ["LogisticRegression", "LogisticRegression-l1", "LinearSVC", "SVC-linear"]
)
def test_a_linear_classifier_with_no_time_still_learns_something(name):
    model, X, y = long_fit(name, max_time=0, C=1)
    with pytest.warns(ConvergenceWarning):
        assert model.fit(X, y).score(X[:2000], y[:2000]) > 0.08  # twice what chance gives


def test_many_learning_steps_do_not_trip_the_default_max_iter():
    X = table(8, 2)[0][:60, :2]
    assert mlfast.KernelRegressor(learning_steps=200, random_state=0).fit(X, X[:, 0]).converged_
