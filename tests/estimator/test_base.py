"""The estimator base and fit monitoring, on an estimator with a scripted solver."""

import copy
import pickle
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from mlfast._estimator.base import Regressor, atomic_fit

X = np.arange(12.0).reshape(4, 3)


class Halving(Regressor):
    """Halves its residual at each step, and predicts the mean."""

    def __init__(self, max_iter=20, tol=1e-3, max_time=None, verbose=False, failure=None):
        self.max_iter = max_iter
        self.tol = tol
        self.max_time = max_time
        self.verbose = verbose
        self.failure = failure

    @atomic_fit
    def fit(self, X, y):
        self.mean_ = self._check_targets(y, len(self._check_fit_input(X))).mean()
        if self.failure:
            raise self.failure
        watcher = self._progress.watcher
        self.watched_ = watcher is not None
        for step in range(1, self.max_iter + 1):
            self.n_iter_, residual = step, 0.5**step
            if residual <= self.tol or (watcher and watcher.report(self.n_iter_, residual)):
                break
        self._conclude(residual <= self.tol, "Raise max_iter.")
        return self

    def predict(self, X):
        n_rows = len(self._check_input(X))
        return np.full(
            n_rows, self._cached("unpicklable", lambda: (self.mean_, threading.Lock()))[0]
        )


@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
def test_a_failed_fit_changes_nothing(failure):
    fitted = Halving().fit(X, X[:, 0]).set_params(failure=failure)
    fresh = Halving(failure=failure)
    for model in (fitted, fresh):
        before = vars(model).copy()
        with pytest.raises(failure):
            model.fit(X[:, :2], X[:, 1])
        assert vars(model) == before
    with pytest.raises(NotFittedError):
        fresh.predict(X)


def test_a_refit_keeps_only_what_the_user_set():
    table = pd.DataFrame(X, columns=list("abc"))
    model = Halving().fit(table, X[:, 0])
    model.predict(table)
    model.note_ = "mine"
    assert model.fit(X, X[:, 1]).predict(X)[0] == X[:, 1].mean()
    assert not hasattr(model, "feature_names_in_")
    assert model.note_ == "mine"


def test_copies_leave_the_cache_behind():
    model = Halving().fit(X, X[:, 0])
    expected = model.predict(X)
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), copy.copy(model)):
        assert not twin._cache
        assert (twin.predict(X) == expected).all()


@pytest.mark.parametrize("verbose", [False, 0])
def test_nothing_watches_by_default(verbose):
    assert not Halving(verbose=verbose).fit(X, X[:, 0]).watched_


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 0}])
def test_the_warning_names_the_limit_and_points_at_the_caller(limit):
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))) as caught:
        model = Halving(**limit).fit(X, X[:, 0])
    assert (model.n_iter_, model.converged_) == (1, False)
    assert caught[0].filename == __file__


def test_a_warning_raised_as_an_error_fails_the_fit():
    model = Halving(max_iter=1)
    with warnings.catch_warnings(action="error"), pytest.raises(ConvergenceWarning):
        model.fit(X, X[:, 0])
    assert not hasattr(model, "mean_")


def test_the_bar_goes_to_standard_error(capsys):
    Halving(verbose=True).fit(X, X[:, 0])
    out, err = capsys.readouterr()
    first, *_, last = err.splitlines()
    assert out == ""
    assert first.startswith(f"Halving [#{'.' * 23}]   5%")
    assert last.startswith(f"Halving [{'#' * 24}] 100%")


@pytest.mark.parametrize("bad", [{"max_time": -1}, {"max_time": "1"}, {"verbose": "no"}])
def test_bad_monitoring_parameters(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Halving(**bad).fit(X, X[:, 0])


@pytest.mark.parametrize(
    "given", [{"mean_": 1.0}, {"n_features_in_": 3, "converged_": True}, {"feature_names_in_": []}]
)
def test_what_a_fit_sets_is_its_own_though_the_user_set_it_first(given):
    model = Halving()
    vars(model).update(given, note_="mine")
    expected = Halving().fit(X, X[:, 0])._fitted_state()
    assert model.fit(X, X[:, 0])._fitted_state() == expected
