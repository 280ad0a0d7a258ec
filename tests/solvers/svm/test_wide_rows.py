"""Low precision may find an SVM's answer and settle its labels, but never changes either."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone

from mlfast import SVC
from mlfast._kernel.tiles.planning import ESTIMATE, SINGLE

KINDS = ["outlier", "offset", "near copies", "tiny", "sparse"]


def draw_rows(seed, kinds, classes, rows, features):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    X = 0.3 * rng.normal(size=(classes, features))[y] + rng.normal(size=(rows, features))
    if "sparse" in kinds:
        X *= rng.random(X.shape) < 0.2
    if "near copies" in kinds:
        X[1::3] = X[::3][: len(X[1::3])] * (1 + 1e-6)
    gamma = 1 / X.var(axis=0).sum()
    if "outlier" in kinds:
        X[::401, 3] = 1e6
    if "offset" in kinds:
        X[:, :2] += 1e4
    unit = 1e-15 if "tiny" in kinds else 1
    return X * unit, y, gamma / unit**2


def naive_votes(model, X):
    K = np.exp(-model.gamma * cdist(X, model.support_vectors_, "sqeuclidean"))
    owners = np.arange(len(model.classes_)).repeat(model.n_support_)
    votes = np.zeros((len(X), len(model.classes_)))
    pairs = zip(*np.triu_indices(len(model.classes_), 1), model.intercept_, strict=True)
    for i, j, intercept in pairs:
        weights = (owners == i) * model.dual_coef_[j - 1] + (owners == j) * model.dual_coef_[i]
        wins = (K @ weights + intercept > 0) == (len(model.classes_) > 2)
        votes[:, i] += wins
        votes[:, j] += ~wins
    return votes


@settings(max_examples=15)
@given(
    st.integers(0, 99),
    st.sets(st.sampled_from(KINDS), max_size=2),
    st.sampled_from([2, 3, 6]),
    st.sampled_from([0.3, 1e6]),
    st.sampled_from([64, 131]),
)
def test_labels_are_those_of_the_naive_votes(seed, kinds, classes, C, features):
    X, y, gamma = draw_rows(seed, kinds, classes, 3000, features)
    model = SVC(C=C, gamma=gamma).fit(X[:1200], y[:1200])
    assert_array_equal(model.predict(X), naive_votes(model, X).argmax(axis=1))


@settings(max_examples=12)
@given(
    st.integers(0, 99),
    st.sets(st.sampled_from(KINDS), max_size=2),
    st.sampled_from([0.3, 10, 1e6]),
    st.sampled_from([131, 530]),
    st.sampled_from([1e-3, 1e-7]),
    st.sampled_from([0.6, 200]),
)
def test_every_row_is_within_tol_in_float64(seed, kinds, C, features, tol, cache_size):
    X, y, gamma = draw_rows(seed, kinds, 2, 1500, features)
    y[::7] ^= 1
    model = SVC(C=C, gamma=gamma, tol=tol, cache_size=cache_size).fit(X, y)
    beta, signs = np.zeros(len(y)), 2.0 * y - 1
    beta[model.support_] = model.dual_coef_[0]
    residuals = signs - np.exp(-gamma * cdist(X, X, "sqeuclidean")) @ beta
    gap = residuals[beta < C * y].max() - residuals[beta > C * (y - 1)].min()
    assert gap <= tol + 1e-13 * abs(beta).sum() or not model.converged_
    assert model.converged_ or tol < C * 1e-12
    assert_array_equal(model.dual_coef_, clone(model).set_params(n_jobs=1).fit(X, y).dual_coef_)


def test_pairs_of_classes_take_turns_at_the_cache_on_any_threads():
    X, y, gamma = draw_rows(0, [], 4, 2400, 520)
    first, second = (SVC(gamma=gamma, cache_size=8, n_jobs=n).fit(X, y) for n in (1, 8))
    assert_array_equal(first.dual_coef_, second.dual_coef_)
    assert_array_equal(first.predict(X + 0.5), naive_votes(first, X + 0.5).argmax(axis=1))


def test_sparse_images_are_settled_in_a_precision_that_computes_no_entry_twice():
    rng = np.random.default_rng(0)
    y = np.arange(3000) % 3
    X = (rng.random((3, 800)) < 0.12)[y] * 0.5 + (rng.random((3000, 800)) < 0.08) * 0.5
    model = SVC(gamma=0.03).fit(X, y)
    assert_array_equal(model.predict(sparse.csr_array(X)), naive_votes(model, X).argmax(axis=1))
    sums = model._cache["machine"]._exact[0]
    assert sums.operator().recomputes_often(SINGLE, 1)
    assert not sums.operator().recomputes_often(ESTIMATE, 1)
