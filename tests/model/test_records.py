"""A record is the whole of a fitted model's function, wherever it is adopted."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier

import mlfast
from mlfast._estimator.base import fitted_copy, unlabelled
from mlfast._estimator.records import RecordModel, Report
from mlfast._kernel.formula import Laplacian
from mlfast._model.expansion import ExpansionStack
from mlfast._model.linear import LinearStack
from mlfast._solvers.groups.rows import GroupedRows
from tests.catalogue import LABELS, NAMES, TARGETS, X, fitted, make

rng = np.random.default_rng(0)


@pytest.mark.parametrize("name", [name for name in NAMES if isinstance(make(name), RecordModel)])
def test_an_adopted_record_scores_as_its_source(name):
    source, template = fitted(name), make(name)
    report = Report(classes=source.classes_ if is_classifier(source) else None)
    with fitted_copy(template, unlabelled(X.shape[1])) as model:
        model._adopt(source._record(), report)
        if hasattr(source, "_schema"):  # it describes the columns, as their names do
            model._schema = source._schema
    assert_array_equal(model._scores(X), source._scores(X))
    assert not template.__sklearn_is_fitted__()


def test_a_linear_stack_and_its_members_follow_the_formula():
    stack = LinearStack(rng.normal(size=(3, 2, 4)), rng.normal(size=(3, 2)))
    for group in range(3):
        own = group == LABELS
        expected = X[own] @ stack.coef[group].T + stack.intercept[group]
        assert_allclose(stack.scores(X, LABELS)[own], expected)
        assert_allclose(stack.member(group, vector=False).scores(X[own], 1), expected)


def test_a_stack_of_expansions_and_its_members_follow_the_formula():
    gamma, bounds = np.array([0.2, 0.5, 1.0]), np.array([0, 2, 7, 10])
    points, theta, intercept = X[:10], rng.normal(size=(2, 10)), rng.normal(size=(3, 2))
    stack = ExpansionStack(Laplacian(), gamma, points, bounds, theta, intercept)
    for group in range(3):
        own, at = group == LABELS, slice(*bounds[group : group + 2])
        K = np.exp(-gamma[group] * abs(X[own, None] - points[at]).sum(axis=2))
        expected = K @ theta[:, at].T + intercept[group]
        assert_allclose(stack.scores(GroupedRows(LABELS, 3, X), 1)[own], expected)
        assert_allclose(stack.member(group, vector=False).scorer(1)(X[own], 1), expected)


@pytest.mark.parametrize(
    "name", ["FeatureScaler", "Ridge", "KernelRidge", "SVR", "LogisticRegression", "SVC"]
)
def test_a_groups_model_shares_no_array_with_the_stack(name):
    estimator = make(name)
    y = LABELS > 0 if is_classifier(estimator) else TARGETS
    model = mlfast.GroupedModel(estimator, 0).fit(np.c_[np.arange(len(X)) % 2, X], y)
    stacked = arrays_in(model._stages[0]["batch"])
    own = arrays_in(vars(model[1]))
    assert stacked
    assert own
    assert not any(np.shares_memory(a, b) for a in own for b in stacked)


def arrays_in(value):
    if isinstance(value, dict):
        return [array for item in value.values() for array in arrays_in(item)]
    return [value] if isinstance(value, np.ndarray) else []
