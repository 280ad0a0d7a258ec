import time
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.datasets import load_svmlight_file
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

import mlfast
from mlfast import SVC, SVR, FeatureScaler, OneClassSVM

X = np.random.default_rng(0).normal(size=(300, 4))
y = ((X[:, :2] ** 2).sum(1) > 1.4) * 1
t = np.sin(X[:, 0]) + X[:, 1]
four = y + 2 * (X[:, 2] > 0)
unseen = np.random.default_rng(1).normal(size=(50, 4))


def rbf(A, B, gamma=0.25):
    return np.exp(-gamma * cdist(A, B, "sqeuclidean"))


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def gap(model, X, target, lower, upper, epsilon=0):
    """The largest violation of the optimality conditions, in float64 by direct differences."""
    coefs = np.zeros(len(X))
    coefs[model.support_] = dense(model.dual_coef_)[0]
    assert ((lower <= coefs) & (coefs <= upper)).all()
    vectors, used = X[model.support_], coefs[model.support_]
    z = np.concatenate([rbf(part, vectors, model.gamma_) @ used for part in np.array_split(X, 20)])
    residual = target - z - model.intercept_
    gain = (residual + np.where(coefs < 0, epsilon, -epsilon))[coefs < upper].max(initial=0)
    loss = (residual + np.where(coefs > 0, -epsilon, epsilon))[coefs > lower].min(initial=0)
    return gain - loss


def svc_gap(model, X, y, weights=1):
    sign = np.where(y == model.classes_[1], 1.0, -1.0)
    limit = sign * model.C * weights
    assert abs(model.dual_coef_.sum()) <= 1e-10 * abs(limit).sum()
    return gap(model, X, sign, np.minimum(limit, 0), np.maximum(limit, 0))


def test_primal_objective_is_the_minimum_that_a_qp_solver_finds():
    m, C, sign = 30, 3.0, 2.0 * y[:30] - 1
    M = rbf(X[:m], X[:m])
    # The variables are θ₀, θ and a slack for each row.
    margins = np.c_[sign, sign[:, None] * M, np.eye(m)]
    best = optimize.minimize(
        lambda v: C * v[-m:].sum() + v[1:-m] @ M @ v[1:-m] / 2,
        np.r_[np.zeros(m + 1), np.ones(m)],
        jac=lambda v: np.r_[0, M @ v[1:-m], np.full(m, C)],
        bounds=[(None, None)] * (m + 1) + [(0, None)] * m,
        constraints=optimize.LinearConstraint(margins, lb=1),
        method="SLSQP",
        options={"ftol": 1e-13, "maxiter": 2000},
    )
    model = SVC(C=C, gamma=0.25, tol=1e-10).fit(X[:m], y[:m])
    theta = np.zeros(m)
    theta[model.support_] = model.dual_coef_[0]
    hinge = np.maximum(1 - sign * (model.intercept_ + M @ theta), 0)
    assert C * hinge.sum() + theta @ M @ theta / 2 == pytest.approx(best.fun, rel=1e-7)


@pytest.mark.parametrize("shrinking", [True, False])
@pytest.mark.parametrize(("features", "density"), [(3, 1), (40, 1), (60, 0.1), (600, 0.01)])
def test_every_row_is_optimal_beyond_one_working_set(isa, features, density, shrinking):
    rng = np.random.default_rng(features)
    A = rng.normal(size=(1501, features)) * (rng.random((1501, features)) < density)
    labels = A.sum(axis=1) + rng.normal(size=1501) > 0
    model = SVC(C=5, shrinking=shrinking).fit(A, labels)
    assert svc_gap(model, A, labels) <= 1.001e-3


@pytest.mark.parametrize("cache_size", [0.001, 3.2, 200])  # none, a third of the columns, and all
@pytest.mark.parametrize(("features", "density"), [(140, 1), (400, 0.1), (5000, 0.008)])
def test_the_cache_changes_no_optimum(features, density, cache_size):
    rng = np.random.default_rng(features)
    shares = density * np.where(np.arange(features) < 9, 50, 1)  # a few features are common
    A = rng.normal(size=(1501, features)) * (rng.random((1501, features)) < shares)
    labels = A[:, :9].sum(axis=1) > 0
    model = SVC(C=5, cache_size=cache_size).fit(A, labels)
    gram = A @ A[model.support_].T
    squares = (A**2).sum(axis=1)
    K = np.exp(-model.gamma_ * (squares[:, None] + squares[model.support_] - 2 * gram))
    margins = (2 * labels - 1) * (K @ model.dual_coef_[0] + model.intercept_)
    assert np.delete(margins, model.support_[abs(model.dual_coef_[0]) == 5]).min() >= 1 - 1e-3
    assert margins[model.support_].max() <= 1 + 1e-3


@pytest.mark.parametrize("rows", [250, 1000, 2400])  # a pair is one working set, or several
@pytest.mark.parametrize("cache_size", [1.5, 200])
@pytest.mark.parametrize(("features", "density"), [(300, 1), (400, 0.1), (5000, 0.008)])
def test_each_pair_of_classes_has_a_cache_of_its_own(rows, features, density, cache_size):
    rng = np.random.default_rng(rows)
    A = rng.normal(size=(rows, features)) * (rng.random((rows, features)) < density)
    labels = (A @ rng.normal(size=(features, 3))).argmax(axis=1)
    options = {"C": 5, "decision_function_shape": "ovo", "cache_size": cache_size}
    model = SVC(**options).fit(A, labels)
    assert (model.dual_coef_ == SVC(n_jobs=1, **options).fit(A, labels).dual_coef_).all()
    K = rbf_kernel(A, gamma=model.gamma_)
    peer = svm.SVC(kernel="precomputed", tol=1e-7, **options).fit(K, labels)
    assert abs(model.decision_function(A) - peer.decision_function(K)).max() < 5e-3


@pytest.mark.parametrize(("features", "density"), [(3, 1), (40, 1), (60, 0.1), (600, 0.01)])
@pytest.mark.parametrize("classes", [1, 2, 4])
@pytest.mark.parametrize("apart", [0, 300])
def test_a_batch_gets_the_labels_of_float64_even_at_the_boundary(
    isa, features, density, classes, apart
):
    rng = np.random.default_rng(features)
    A = rng.normal(size=(1200, features)) * (rng.random((1200, features)) < density)
    labels = (A @ rng.normal(size=(features, 4)) + rng.normal(size=(1200, 4))).argmax(axis=1)
    A[:600, 0] += apart
    model = (SVC if classes > 1 else OneClassSVM)(gamma=1 / (features * density))
    model.fit(A, labels % classes)

    def few_at_a_time(rows):
        return np.concatenate([model.predict(part) for part in np.array_split(rows, 12)])

    own = few_at_a_time(A)
    here, there = A[:-1][own[:-1] != own[1:]][:100], A[1:][own[:-1] != own[1:]][:100]
    side = model.predict(here)
    for _ in range(32):  # far closer than float32 can tell apart
        middle = (here + there) / 2
        same = (model.predict(middle) == side)[:, None]
        here, there = np.where(same, middle, here), np.where(same, there, middle)
    rows = np.r_[here, there, A, 1e30 * A[:5], 1e200 * A[:5]]
    assert (model.predict(rows) == few_at_a_time(rows)).all()
    assert any(expansions for expansions, _ in model._cache["machine"]._rough.values())


@given(
    seed=st.integers(0, 2**32),
    rows=st.integers(4, 900),
    log_c=st.integers(-3, 3),
    gamma=st.sampled_from([0.01, 0.5, 30]),
    tol=st.sampled_from([1e-2, 1e-3, 1e-7]),
    offset=st.sampled_from([0, 1e9]),
)
def test_optimality_with_weights_repeats_and_far_clusters(seed, rows, log_c, gamma, tol, offset):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(rows, 2)).round(1) + offset * rng.integers(2, size=(rows, 1))
    target = np.sin(A[:, 0]) + rng.normal(size=rows).round()
    labels, weights = np.r_[0, 1, target[2:] > 0], np.r_[1, 1, rng.integers(4, size=rows - 2) / 3]
    options, slack = {"gamma": gamma, "tol": tol}, tol * 1.001 + 1e-10
    model = SVC(C=10.0**log_c, **options).fit(A, labels, weights)
    assert svc_gap(model, A, labels, weights) <= slack
    model = SVR(C=10.0 ** min(log_c, 1), **options).fit(A, target, weights)
    scale = max(np.ptp(target), 0.1)  # at least what tol is a share of
    assert gap(model, A, target, -model.C * weights, model.C * weights, 0.1) <= slack * scale
    model = OneClassSVM(nu=0.3, **options).fit(A, None, weights)
    assert gap(model, A, 0, 0, weights) <= slack + 2e-12 * weights.sum()
    assert model.dual_coef_.sum() == pytest.approx(0.3 * weights.sum())


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid", "precomputed", rbf])
@pytest.mark.parametrize(
    ("name", "target"), [("SVC", y), ("SVC", four), ("SVR", t), ("OneClassSVM", None)]
)
def test_agrees_with_scikit_learn(kernel, name, target):
    options = {"kernel": kernel, "tol": 1e-6, "gamma": 0.25, "coef0": 0.5}
    if kernel == "sigmoid":  # it is nearly convex only for small arguments
        options |= {"gamma": 0.01, "coef0": -0.5}
    if name == "SVC":
        options |= {"decision_function_shape": "ovo", "class_weight": {0: 2.0}}
    A, B = (rbf(X, X), rbf(unseen, X)) if kernel == "precomputed" else (X + 1, unseen + 1)
    if kernel == "linear" and name == "SVC":
        A, B = np.c_[A, X[:, :2] ** 2], np.c_[B, unseen[:, :2] ** 2]
    ours, theirs = (getattr(module, name)(**options).fit(A, target) for module in (mlfast, svm))
    method = "predict" if name == "SVR" else "decision_function"
    np.testing.assert_allclose(getattr(ours, method)(B), getattr(theirs, method)(B), atol=1e-3)
    for attribute in ("support_", "n_support_", "dual_coef_", "intercept_", "coef_"):
        assert hasattr(ours, attribute) == hasattr(theirs, attribute)
        if hasattr(theirs, attribute):
            expected = getattr(theirs, attribute)
            assert getattr(ours, attribute).dtype == expected.dtype
            np.testing.assert_allclose(getattr(ours, attribute), expected, atol=0.02)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)


@pytest.mark.parametrize("break_ties", [False, True])
def test_votes_agree_with_scikit_learn(break_ties):
    labels = np.array(list("edcba"))[np.random.default_rng(2).integers(5, size=300)]
    options = {"tol": 1e-8, "gamma": "scale", "break_ties": break_ties}
    ours, theirs = SVC(**options).fit(X, labels), svm.SVC(**options).fit(X, labels)
    np.testing.assert_array_equal(ours.predict(unseen), theirs.predict(unseen))
    expected = theirs.decision_function(unseen)
    np.testing.assert_allclose(ours.decision_function(unseen), expected, atol=1e-4)


def test_each_pair_is_the_two_class_model():
    options = {"gamma": 0.3, "tol": 1e-9, "decision_function_shape": "ovo"}
    z = SVC(**options).fit(X, four).decision_function(unseen)
    for column, pair in zip(z.T, combinations(range(4), 2), strict=True):
        rows = np.isin(four, pair)
        alone = SVC(**options).fit(X[rows], four[rows])
        np.testing.assert_allclose(column, -alone.decision_function(unseen), atol=1e-7)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("width", [4, 50, 5000])
def test_sparse_fit_has_scikit_learns_sparse_attributes(kernel, width):
    A = sparse.csr_matrix(np.pad(X * (abs(X) > 0.3), ((0, 0), (0, width - 4))))
    ours = SVC(kernel=kernel, gamma=0.3, tol=1e-8).fit(A, four)
    theirs = svm.SVC(kernel=kernel, gamma=0.3, tol=1e-8).fit(A, four)
    for attribute in ["support_vectors_", "dual_coef_"] + ["coef_"] * (kernel == "linear"):
        assert sparse.issparse(getattr(ours, attribute))
    for rows in (A, A.toarray()):
        assert np.mean(ours.predict(rows) == theirs.predict(A)) > 0.99


@pytest.mark.parametrize("gamma", [None, "scale", "auto"])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_gamma_from_the_data(gamma, store):
    A = np.c_[X * (X > 0), np.zeros(300), X[:, 0] + 1e6]
    weights = np.arange(300) % 3
    repeated = np.repeat(A, weights, axis=0)
    expected = {None: repeated.var(axis=0).sum(), "scale": 6 * repeated.var(), "auto": 6}[gamma]
    assert SVC(gamma=gamma).fit(store(A), y, weights).gamma_ == pytest.approx(1 / expected, 1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("offset", [1.7e9, [1e3, 0, 0, 0]])
def test_an_offset_changes_nothing(kernel, offset):
    labels = y if kernel == "rbf" else t > 0
    plain = SVC(kernel=kernel, tol=1e-6).fit(X, labels).decision_function(unseen)
    moved = SVC(kernel=kernel, tol=1e-6).fit(X + offset, labels)
    np.testing.assert_allclose(moved.decision_function(unseen + offset), plain, atol=1e-4)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_an_offset_changes_nothing_among_many_zeros(kernel, store):
    A, moved = (store(np.pad(rows, ((0, 0), (0, 40)))) for rows in (X, X + 1e8))
    model = SVC(kernel=kernel, tol=1e-6)
    expected = model.fit(A, t > 0).decision_function(A)
    np.testing.assert_allclose(
        model.fit(moved, t > 0).decision_function(moved), expected, atol=1e-4
    )


@pytest.mark.parametrize("outlier", [1e18, 1e60])
def test_the_size_of_an_outlying_target_does_not_matter(outlier):
    mild, wild = (SVR(tol=1e-7).fit(X, np.r_[first, t[1:]]) for first in (100, outlier))
    np.testing.assert_allclose(wild.predict(unseen), mild.predict(unseen), atol=1e-5)


@pytest.mark.parametrize("unit", [1e-30, 1e-9, 1e9, 1e100])
def test_a_change_of_units_changes_nothing(unit):
    def check(scaled, plain):
        np.testing.assert_allclose(scaled, plain, atol=1e-4)

    model = SVC(kernel="linear", C=unit**-2, tol=1e-7).fit(X * unit, t > 0)
    check(model.coef_ * unit, SVC(kernel="linear", tol=1e-7).fit(X, t > 0).coef_)
    model = SVR(C=unit**2, epsilon=0.1 * unit**2, tol=1e-7).fit(X, t * unit**2)
    check(model.predict(unseen) / unit**2, SVR(tol=1e-7).fit(X, t).predict(unseen))
    weight = min(unit, 1 / unit)
    model = OneClassSVM(tol=1e-7).fit(X, sample_weight=weight)
    check(model.score_samples(unseen) / weight, OneClassSVM(tol=1e-7).fit(X).score_samples(unseen))


def test_rows_without_weight_are_no_support_vectors():
    weights = np.where(four == 1, 0, np.arange(300) % 3)
    kept = np.flatnonzero(weights)
    model, alone = SVC().fit(X, four, weights), SVC().fit(X[kept], four[kept], weights[kept])
    assert model.classes_.tolist() == [0, 1, 2, 3]
    np.testing.assert_array_equal(model.support_, kept[alone.support_])
    np.testing.assert_array_equal(model.predict(unseen), alone.predict(unseen))


@pytest.mark.resources
@pytest.mark.parametrize(
    ("model", "A", "labels"),
    [
        (SVC(kernel="poly", degree=1, gamma=1), X * 1e4, y),
        (SVC(C=1e15), np.r_[X, X], np.r_[y, 1 - y]),
    ],
)
def test_a_hopeless_problem_ends_with_its_cause(model, A, labels):
    started = time.perf_counter()
    with pytest.warns(ConvergenceWarning, match="not scaled or C is too large"):
        model.fit(A, labels)
    assert time.perf_counter() - started < 60
    assert not model.converged_
    assert np.isfinite(model.decision_function(A)).all()


def test_max_iter_counts_pair_updates():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = SVC(max_iter=7).fit(X, four)
    assert model.n_iter_.tolist() == [7] * 6


@pytest.mark.parametrize("value", [0.0, -3.5, 1e300])
def test_regression_on_a_constant(value):
    assert SVR().fit(X, np.full(300, value)).predict(unseen).tolist() == [value] * 50


def test_a_decision_of_zero_is_positive():
    model = SVC(kernel="linear").fit([[-1], [1]], ["no", "yes"])
    assert (model.decision_function([[0]]), model.predict([[0]])) == (0, "yes")


@pytest.mark.parametrize(
    ("model", "A", "message"),
    [
        (SVC(C=np.inf), X, "C must be finite"),
        (SVC(C=1e308), X, "C times sample_weight"),
        (SVC(gamma=1, sigma=1), X, "gamma and sigma"),
        (SVC(kernel="cubic"), X, "kernel must be one of"),
        (SVC(kernel="precomputed"), X, "square"),
        (SVC(kernel="precomputed"), np.triu(rbf(X, X)), "not symmetric"),
        (SVC(kernel=lambda A, B: A), X, r"kernel\(X, Y\) must have shape"),
        (SVC(kernel="poly", degree=900, gamma=9), X, "overflows"),
        (SVC(kernel="linear"), X * 1e200, "overflows"),
        (SVC(), X * 1e200, "spread of X"),
        (SVC(), X * 1e-200, "spread of X"),
        (SVR(epsilon=-1), X, "epsilon"),
        (OneClassSVM(nu=1.5), X, "nu"),
    ],
)
def test_refusals(model, A, message):
    with pytest.raises(ValueError, match=message):
        model.fit(A, y)


def test_one_class_with_every_row_at_its_bound():
    model = OneClassSVM(nu=1).fit(X)
    assert model.dual_coef_.tolist() == [[1] * 300]
    assert model.decision_function(X).max() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("scaled", "options", "right"),
    [
        (False, {"gamma": "auto"}, 2677),
        (True, {"gamma": "auto"}, 3846),
        (True, {"C": 2, "gamma": 2}, 3875),
    ],
)
def test_accuracies_of_the_libsvm_guide(dataset, scaled, options, right):
    data = dataset("svmguide1")
    train, test = data.X, data.X_test
    if scaled:
        scaler = FeatureScaler(center="min", scale="range").fit(train)
        train, test = (2 * scaler.transform(rows) - 1 for rows in (train, test))
    assert abs((SVC(**options).fit(train, data.y).predict(test) == data.y_test).sum() - right) <= 2


@pytest.mark.parametrize(
    ("name", "C", "gamma"), [("htru2", 1000, 0.125), ("eeg_eye_state", 10, 50), ("magic", 10, 0.1)]
)
def test_optimality_on_real_data(dataset, name, C, gamma):
    data = dataset(name)
    A = FeatureScaler().fit_transform(data.X)
    assert svc_gap(SVC(C=C, gamma=gamma).fit(A, data.y), A, data.y) <= 1.001e-3


@pytest.mark.parametrize(
    ("name", "C", "gamma", "accuracy"), [("ijcnn1", 32, 2, 0.985), ("a9a", 1, 0.05, 0.85)]
)
def test_accuracy_on_whole_real_sets(dataset, name, C, gamma, accuracy):
    data = dataset(name)
    assert SVC(C=C, gamma=gamma).fit(data.X, data.y).score(data.X_test, data.y_test) > accuracy


def test_sparse_text(data_file):
    A, labels = load_svmlight_file(data_file("reuters_moneyfx.train.svmlight.gz"))
    model = SVC(C=10, gamma=1).fit(A[:1500], labels[:1500])
    A.indices, A.indptr = A.indices.astype(np.int32), A.indptr.astype(np.int32)
    expected = svm.SVC(C=10, gamma=1).fit(A[:1500], labels[:1500]).decision_function(A[-200:])
    np.testing.assert_allclose(model.decision_function(A[-200:]), expected, atol=3e-3)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid", "precomputed", rbf])
@pytest.mark.parametrize("nu", [0.01, 0.3])
@pytest.mark.parametrize("table", ["wide", "flags", "offset"])
def test_at_most_nu_of_the_weight_is_flagged(kernel, nu, table):
    rng = np.random.default_rng(1)
    A = {
        "wide": rng.normal(size=(300, 20)),
        "flags": rng.integers(0, 2, (700, 3)) * 1.0,
        "offset": rng.normal(size=(300, 2)).round(1) + 50,
    }[table]
    A = rbf(A, A) if kernel == "precomputed" else A
    forms = [A, A.astype("f4")] + [sparse.csr_array(A)] * (kernel not in ("precomputed", rbf))
    for rows, weights in zip(forms, [np.ones(len(A)), *rng.random((2, len(A)))], strict=False):
        model = OneClassSVM(nu=nu, kernel=kernel).fit(rows, sample_weight=weights)
        flagged = model.predict(rows) < 0
        assert np.average(flagged, weights=weights) <= nu + 1e-12
        np.testing.assert_array_equal(flagged, model.decision_function(rows) < 0)
        for i in model.support_[:10]:
            assert (model.predict(rows[i : i + 1]) < 0) == flagged[i]


def test_a_fit_that_max_iter_stops_flags_nu_too():
    with pytest.warns(ConvergenceWarning):
        model = OneClassSVM(nu=0.1, max_iter=3).fit(X)
    assert 0.09 <= np.mean(model.predict(X) < 0) <= 0.1


@pytest.mark.parametrize("epsilon", [0, 0.01])
def test_regression_is_the_same_in_any_units(epsilon):
    expected = SVR(C=10, epsilon=epsilon).fit(X, t)
    assert expected.score(X, t) > 0.99
    for u in 10.0 ** np.arange(-12, 13, 4):
        model = SVR(C=10 * u, epsilon=epsilon * u).fit(X, t * u)
        assert model.score(X, t * u) == pytest.approx(expected.score(X, t), abs=1e-5)
        assert model.n_iter_ < 2 * expected.n_iter_


@pytest.mark.parametrize("spread", [1, 1e4])
def test_tol_is_absolute_at_the_default_c_and_epsilon(spread):
    target = spread * t / t.std()
    assert gap(SVR().fit(X, target), X, target, -1, 1, 0.1) <= 1.001e-3


@pytest.mark.parametrize("name", ["SVC", "SVR", "OneClassSVM"])
def test_scikit_learns_parameters_and_defaults_are_taken(name):
    theirs = getattr(svm, name)()
    ours = getattr(mlfast, name)(**theirs.get_params())
    assert not hasattr(ours, "predict_proba")
    assert np.mean(abs(ours.fit(X, y).predict(unseen) - theirs.fit(X, y).predict(unseen))) < 0.01
    assert not hasattr(ours, "predict_proba")
