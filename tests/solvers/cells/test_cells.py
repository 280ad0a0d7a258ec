"""Cells against naive NumPy, and the large models that are made of them."""

import pickle
import warnings
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

import mlfast
from mlfast import KernelClassifier, KernelRegressor
from mlfast._kernel.formula import RADIAL_KERNELS
from mlfast._model.cells import Cells
from mlfast._solvers.cells.expansions import CellFitter, CellPoints
from mlfast._solvers.cells.partition import partition, paths
from tests.catalogue import outputs
from tests.runtime.test_pool import cores


def distances(parts, Z):
    """Return each row's distance from each cell."""
    if len(parts.members) == 1:
        return np.zeros((len(Z), 1))
    planes, sides = paths(len(parts.members))
    heights = (Z @ parts.axes.T - parts.thresholds)[:, planes] * sides
    return np.linalg.norm(np.maximum(heights, 0), axis=2)


@given(
    rows=st.integers(1, 300),
    features=st.integers(1, 9),
    size=st.integers(6, 70),
    scores=st.integers(1, 3),
    name=st.sampled_from(sorted(RADIAL_KERNELS)),
    is_lattice=st.booleans(),
)
def test_cells_fit_and_predict_as_naive_ones_do(rows, features, size, scores, name, is_lattice):
    rng = np.random.default_rng(rows)
    Z = rng.normal(size=(rows, features))
    Z = np.unique(Z.round(), axis=0) if is_lattice else Z
    targets, ridges = rng.normal(size=(len(Z), scores)), rng.uniform(0.01, 1, len(Z))
    parts, kernel = partition(Z, size, 0, 2), RADIAL_KERNELS[name].of_unit_width()
    first_held = len(Z) * 3 // 4
    fitter = CellFitter(CellPoints(kernel, Z, parts.members), targets, ridges, first_held, 2)
    fitter.fit(0, len(parts.members))
    new = np.vstack([rng.normal(size=(600, features)), Z, np.full(features, 1e100)])
    assert (distances(parts, Z).min(axis=1) < 1e-12).all()
    weights = np.maximum(1 - distances(parts, new) / parts.reaches, 0) ** 2
    K = mlfast.kernel_matrix(new, Z, kernel=name, sigma=1)
    for theta, end in (fitter.theta, len(Z)), (fitter.trial_theta, first_held):
        expected = np.zeros((len(new), scores))
        for cell, members in enumerate(parts.members):
            seen = members[members < end]
            system = K[600 + seen][:, seen] + np.diag(ridges[seen])
            expected += weights[:, [cell]] * (K[:, seen] @ np.linalg.solve(system, targets[seen]))
        found = Cells(parts, theta).scorer(kernel, Z)(new, 2)
        assert_allclose(found, expected / weights.sum(axis=1, keepdims=True), atol=1e-8)


rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (11_000, 3))
SIGNAL = np.sin(9 * X[:, 0] * X[:, 1]) + X[:, 2]
Y = SIGNAL + rng.normal(0, 0.1, len(X))
TARGETS = {
    "quantity": Y,
    "count": rng.poisson(5 * np.exp(SIGNAL)) * 1.0,
    "separable": np.digitize(Y, [-1, 0.5]),
    "noisy": rng.random(len(X)) < 1 / (1 + np.exp(-2 * SIGNAL)),
}
TEST = slice(8000, None)
QUICK = {"learning_steps": 15, "random_state": 0}


def fit(name, rows, **options):
    kind = KernelRegressor if TARGETS[name].dtype == float else KernelClassifier
    return kind(**QUICK | options).fit(X[:rows], TARGETS[name][:rows])


@cache
def large(name):
    return fit(name, 6001)


def error(model, name):
    y = TARGETS[name][TEST]
    if y.dtype == float:
        return np.sqrt(np.mean((model.predict(X[TEST]) - y) ** 2))
    return log_loss(y, model.predict_proba(X[TEST]))


@pytest.mark.parametrize("name", TARGETS)
def test_the_error_does_not_jump_where_cells_take_over(name):
    exact = fit(name, 6000)
    assert len(large(name).landmarks_) < 500 < len(exact.landmarks_)
    assert error(large(name), name) < 1.06 * error(exact, name)


def test_a_smooth_target_of_many_columns_gets_more_than_cells_can_see():
    rng = np.random.default_rng(1)
    X, centres = rng.normal(size=(8000, 12)), rng.normal(size=(300, 12))
    y = 3 * mlfast.kernel_matrix(X, centres, gamma=0.2) @ rng.normal(size=300)
    model = KernelRegressor(kernel="matern52", **QUICK)
    exact, beyond = (1 - model.fit(X[:m], y[:m]).score(X[6001:], y[6001:]) for m in (6000, 6001))
    assert beyond < 1.15 * exact


def test_cells_are_continuous_and_their_intervals_hold():
    model = large("quantity")
    assert error(model, "quantity") < 0.7 * error(fit("quantity", 6001, landmarks=387), "quantity")
    coarse, fine = (
        abs(np.diff(model.predict(np.linspace([-2, -1, -2], [2, 1.5, 2], steps)))).max()
        for steps in (4000, 40_000)
    )
    assert fine < 0.15 * coarse
    low, high = model.predict_interval(X[TEST]).T
    assert 0.87 < np.mean((low <= Y[TEST]) & (Y[TEST] <= high)) < 0.94


def test_any_threads_give_the_same_bits():
    with cores(16):
        model = fit("quantity", 6001)
        assert_array_equal(model.predict(X), large("quantity").predict(X))
    assert_array_equal(fit("quantity", 6001, n_jobs=1).predict(X), model.predict(X))


@pytest.mark.parametrize("name", ["count", "separable"])
def test_cells_are_stored_and_exported(name, tmp_path):
    model = large(name)
    mlfast.save(model, tmp_path / "model")
    for copy in mlfast.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(outputs(copy, X[TEST]), outputs(model, X[TEST]))
    graph = pytest.importorskip("mlfast.onnx").to_onnx(model, X[:1])
    session = pytest.importorskip("onnxruntime").InferenceSession(graph.SerializeToString())
    expected = getattr(model, "predict_proba", model.predict)(X[-100:])
    assert_allclose(session.run(None, {"X": X[-100:]})[expected.ndim - 1], expected, atol=1e-8)


def test_few_distinct_rows_and_few_groups():
    flags = X[:8000] > 0
    y = flags.sum(axis=1) % 2 + Y[:8000] - SIGNAL[:8000]
    model = KernelRegressor(**QUICK).fit(flags, y, groups=np.arange(8000) % 7)
    assert_allclose(model.predict(flags), flags.sum(axis=1) % 2, atol=0.02)
    assert len(pickle.dumps(model)) < 200_000


def test_a_fit_with_no_time_is_usable_and_says_so(capsys):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = fit("quantity", 8000, max_time=0, verbose=True)
    assert [each.category for each in caught] == [ConvergenceWarning]
    assert "KernelRegressor [" in capsys.readouterr().err
    assert not model.converged_
    assert model.score(X[TEST], Y[TEST]) > 0.5
