"""The large arrays of a fit follow scikit-learn's `working_memory`."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context

import mlfast
from mlfast._runtime.budget import budget, with_working_memory
from mlfast._runtime.pool import parallel_map


@pytest.mark.resources
@pytest.mark.parametrize(
    "model",
    [
        mlfast.KernelRidge(tol=1e-9),
        mlfast.KernelLogisticRegression(tol=1e-9, max_time=600),
        mlfast.KernelRidgeCV(alphas=[0.1, 1], gammas=[0.01, 0.02], cv=2, tol=1e-9),
    ],
    ids=lambda model: type(model).__name__,
)
def test_less_memory_gives_the_same_model(model):
    X = np.random.default_rng(0).normal(size=(3000, 40))
    peaks, outputs = [], []
    for mebibytes in (1024, 32):
        with config_context(working_memory=mebibytes):
            tracemalloc.start()
            model.fit(X, (X[:, 0] > 0) * 1.0)
            peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
            tracemalloc.stop()
        outputs.append(getattr(model, "decision_function", model.predict)(X[:50] + 0.1))
    assert peaks[1] < 48 < peaks[0]
    assert_allclose(*outputs, atol=1e-6)


@pytest.mark.parametrize(("mebibytes", "size"), [(1024, 1024), (2048, 2048), (0.5, 16), (0, 16)])
def test_workers_and_their_fits_have_the_callers_budget(mebibytes, size):
    seen = []

    def inner_fit(_):
        with_working_memory(1024, lambda: seen.append(budget(1024)))

    with_working_memory(mebibytes, parallel_map, inner_fit, range(8), 4)
    assert seen == [size] * 8
    assert budget(1024) == 1024
