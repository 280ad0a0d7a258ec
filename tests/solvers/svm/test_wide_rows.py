"""Low precision may find an SVM's answer and settle its labels, but never changes either."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from mlfast import SVC
from mlfast._kernel.tiles.planning import ESTIMATE, SINGLE

KINDS = ["outlier", "offset", "near copies", "tiny", "sparse"]


def draw_rows(seed, kinds, classes, rows):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    X = 0.3 * rng.normal(size=(classes, 64))[y] + rng.normal(size=(rows, 64))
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
)
def test_labels_are_those_of_the_naive_votes(seed, kinds, classes, C):
    X, y, gamma = draw_rows(seed, kinds, classes, 3000)
    model = SVC(C=C, gamma=gamma).fit(X[:1200], y[:1200])
    assert_array_equal(model.predict(X), naive_votes(model, X).argmax(axis=1))


def test_sparse_images_are_settled_in_a_precision_that_computes_no_entry_twice():
    rng = np.random.default_rng(0)
    y = np.arange(3000) % 3
    X = (rng.random((3, 800)) < 0.12)[y] * 0.5 + (rng.random((3000, 800)) < 0.08) * 0.5
    model = SVC(gamma=0.03).fit(X, y)
    assert_array_equal(model.predict(sparse.csr_array(X)), naive_votes(model, X).argmax(axis=1))
    sums = model._cache["machine"]._exact[0]
    assert sums.operator().recomputes_often(SINGLE, 1)
    assert not sums.operator().recomputes_often(ESTIMATE, 1)
