"""Each small solver takes ordinary tables by itself, and meets an independent oracle on them."""

from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import softmax

import mlfast
from tests.solvers.glm.test_optimality import KINDS, MODELS, allowed, excess, fit_drawn
from tests.solvers.routes import small_solvers

SEEDS = st.integers(0, 2**16)
LAYOUTS = [np.asarray, np.asfortranarray, np.float32, sparse.csr_array]
KERNELS = {
    "rbf": lambda X, Y, gamma: np.exp(-cdist(X * gamma**0.5, Y * gamma**0.5, "sqeuclidean")),
    "laplacian": lambda X, Y, gamma: np.exp(-cdist(X * gamma, Y * gamma, "cityblock")),
    "matern12": lambda X, Y, gamma: np.exp(-cdist(X * (2 * gamma) ** 0.5, Y * (2 * gamma) ** 0.5)),
    "poly": lambda X, Y, gamma: (gamma * X @ Y.T + 1) ** 3,
    "linear": lambda X, Y, gamma: X @ Y.T,
}


@st.composite
def tables(draw, classes=(2, 3, 5), most_rows=150):
    """Return X, its layout, a quantity, labels and weights. Rows repeat, and some weigh 0."""
    rng = np.random.default_rng(draw(SEEDS))
    m, n = draw(st.integers(12, most_rows)), draw(st.sampled_from([1, 2, 7, 8, 9, 17]))
    X = rng.normal(size=(m, n)).round(draw(st.sampled_from([0, 6]))).astype(np.float32)
    z = X[:, 0] + np.sin(X[:, -1]) + rng.normal(size=m)
    y = z.argsort().argsort() * draw(st.sampled_from(classes)) // m
    weights = rng.choice([0, 0.3, 1, 4], m) if draw(st.booleans()) else np.ones(m)
    weights[np.unique(y, return_index=True)[1]] = 1
    return X.astype(float), draw(st.sampled_from(LAYOUTS)), z, y, weights


def fit(model, X, y, weights):
    with small_solvers():
        return model.fit(X, y, None if (weights == 1).all() else weights)


def exact_ridge(X, y, alpha):
    """Return the intercept and the slopes, from the normal equations in fractions."""
    A = np.vectorize(Fraction)(np.column_stack([np.ones(len(X)), X, y]))
    system = (A.T @ A)[:-1]
    for j in range(1, len(system)):
        system[j, j] += Fraction(alpha)
    for j in range(len(system)):
        system[j] /= system[j, j]
        for i in set(range(len(system))) - {j}:
            system[i] -= system[i, j] * system[j]
    return system[:, -1].astype(float)


@settings(max_examples=25)
@given(SEEDS, st.sampled_from([0, 1e-3, 10]), st.integers(0, 4), st.integers(0, 8))
def test_least_squares_keeps_thirteen_digits(seed, alpha, closeness, offset):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(12, 40), 4))
    X[:, 1] = X[:, 0] + X[:, 1] * 10.0**-closeness
    X[:, 2] += 10.0**offset
    y = X @ [1, 2, 3, 4] + rng.normal(size=len(X)) * 10.0 ** -rng.integers(9)
    model = fit(mlfast.Ridge(alpha), X, y, np.ones(len(X)))
    expected = exact_ridge(X, y, alpha)
    assert_allclose(model.coef_, expected[1:], atol=1e-12 * abs(expected[1:]).max(), rtol=0)
    assert model.intercept_ == pytest.approx(expected[0], rel=1e-11)


@given(tables(), st.booleans(), st.booleans())
def test_leave_one_out_is_a_refit_without_each_row(table, intercept, has_dummies):
    X, layout, z, y, weights = table
    X = np.column_stack([X, np.eye(5)[y]]) if has_dummies else X
    assume(np.count_nonzero(weights) > 2 * X.shape[1] + 4)
    targets, alphas = np.column_stack([z, y + X[:, 0] ** 2]), [0.1, 30]
    model = mlfast.RidgeCV(alphas, fit_intercept=intercept, store_cv_results=True)
    fit(model, layout(X), targets, weights)
    A = np.column_stack([X, np.ones(len(X))]) if intercept else X
    for row in np.flatnonzero(weights)[:5]:
        others = A.T * np.where(np.arange(len(X)) == row, 0, weights)
        for index, alpha in enumerate(alphas):
            penalty = alpha * np.diag(np.arange(A.shape[1]) < X.shape[1])
            errors = targets[row] - A[row] @ np.linalg.solve(others @ A + penalty, others @ targets)
            found = model.cv_results_[row, :, index]
            assert_allclose(found, weights[row] * errors**2, rtol=1e-7, atol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(tables(), st.booleans(), st.sampled_from([0, 5]))
def test_descent_takes_the_textbook_steps(table, intercept, alpha):
    X, layout, z, y, weights = table
    targets, shares = np.column_stack([z, 100 * y]), weights / weights.sum()
    assume(X[weights > 0].std(axis=0).all())
    model = mlfast.GradientDescentRegressor(
        learning_rate=0.02, max_iter=4, tol=0, alpha=alpha, fit_intercept=intercept, warm_start=True
    )
    fit(fit(model, layout(X), targets, weights), layout(X), targets, weights)
    centred = X - intercept * shares @ X
    spread = np.sqrt(shares @ centred**2)
    A = np.column_stack([np.full(len(X), intercept), centred / spread])
    theta, costs = np.zeros((A.shape[1], 2)), []
    penalty = np.append(0, alpha / weights.sum() / spread**2)
    for _ in range(8):
        theta -= 0.02 * (A.T * shares @ (A @ theta - targets) + penalty[:, None] * theta)
        costs.append((shares @ (A @ theta - targets) ** 2 + penalty @ theta**2).sum() / 2)
    assert_allclose(model.predict(X), A @ theta, atol=1e-10)
    assert_allclose(model.cost_history_, costs[3:], rtol=1e-10)


@given(
    tables(),
    st.sampled_from(["logistic", "squared hinge", "hinge"]),
    st.sampled_from([0.01, 1, 100]),
)
def test_a_linear_classifier_has_the_least_objective(table, name, C):
    X, layout, _, y, weights = table
    X = (X * 2.0 ** np.arange(X.shape[1]) % 1e4 + 64).astype(np.float32).astype(float)
    model = fit(MODELS[name](C), layout(X), y, weights)
    assert model.converged_
    assert excess(model, X, y, weights) <= allowed(model)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@settings(max_examples=60)
@given(
    st.sampled_from(["logistic", "squared hinge", "hinge", "SVC", "SVR"]),
    SEEDS,
    st.sampled_from([(7, 9), (200, 4), (60, 20), (15_000, 2)]),
    st.lists(st.sampled_from(KINDS), min_size=1, max_size=2),
    st.sampled_from([2, 3]),
    st.booleans(),
)
def test_a_hard_table_is_solved_or_handed_on(name, seed, shape, kinds, classes, weighted):
    assume(shape[0] < 1000 or "SV" not in name)
    model, *table = fit_drawn(name, seed, shape, kinds, classes, 1.0, 1, weighted)
    assert not model.converged_ or excess(model, *table) <= allowed(model)


@given(tables(), st.sampled_from([*KERNELS][:4]), st.booleans(), st.sampled_from([1e-3, 1]))
def test_kernel_ridge_solves_its_equations(table, kernel, intercept, alpha):
    X, layout, z, y, weights = table
    targets, used = np.column_stack([z, 1e6 + y]), weights > 0
    model = mlfast.KernelRidge(alpha, kernel=kernel, fit_intercept=intercept)
    fit(model, layout(X), targets, weights)
    scores = KERNELS[kernel](X, X[used], model.gamma_) @ model.dual_coef_ + model.intercept_
    assert_allclose(model.predict(X[:9]), scores[:9], rtol=1e-6, atol=1e-6)
    rest = (targets - scores)[used] - alpha * model.dual_coef_ / weights[used, None]
    assert (abs(rest) <= 1e-5 * (targets.std(axis=0) if intercept else targets.max(axis=0))).all()
    assert not intercept or abs(model.dual_coef_.sum(axis=0)).max() < 1e-8 / alpha


@given(tables(), st.sampled_from([*KERNELS][:3]), st.booleans(), st.sampled_from([0.01, 1, 30]))
def test_kernel_logistic_regression_has_no_gradient(table, kernel, intercept, C):
    X, layout, _, y, weights = table
    gamma, used = np.linspace(0.5, 1, X.shape[1]) / X.shape[1], weights > 0
    model = mlfast.KernelLogisticRegression(
        C, kernel=kernel, gamma=gamma, fit_intercept=intercept, class_weight={0: 2}
    )
    fit(model, layout(X), y, weights)
    X, y, weights = X[used], y[used], (weights * (1 + (y == 0)))[used]
    z = KERNELS[kernel](X, X, gamma) @ model.dual_coef_ + model.intercept_
    p = softmax(z if z.shape[1] > 1 else np.column_stack([0 * z, z]), axis=1)
    slopes = (weights[:, None] * (p - np.eye(p.shape[1])[y]))[:, -z.shape[1] :]
    assert model.converged_
    assert abs(model.dual_coef_ / C + slopes).max() < 2e-5
    assert not intercept or abs(slopes.sum(axis=0)).max() < 1e-4


def violation(coefs, lower, upper, residuals, epsilon=0.0):
    """Return the most by which a pair of rows could gain, in the dual problem."""
    assert ((lower - 1e-12 <= coefs) & (coefs <= upper + 1e-12)).all()
    rising = (residuals - np.where(coefs < 0, -epsilon, epsilon))[coefs < upper - 1e-9]
    falling = (residuals + np.where(coefs > 0, -epsilon, epsilon))[coefs > lower + 1e-9]
    return max(rising.max(initial=0), 0) - min(falling.min(initial=0), 0)


@given(tables(), st.sampled_from([*KERNELS]), st.sampled_from([0.01, 1]))
def test_each_pair_of_classes_meets_the_optimality_conditions(table, kernel, C):
    X, layout, _, y, weights = table
    model = mlfast.SVC(C=C, kernel=kernel, coef0=1, class_weight={0: 2})
    fit(model.set_params(decision_function_shape="ovo"), layout(X), y, weights)
    dual = np.zeros((y.max(), len(X)))
    dual[:, model.support_] = sparse.csr_array(model.dual_coef_).toarray()
    bounds, decisions = C * weights * (1 + (y == 0)), model.decision_function(X).reshape(len(X), -1)
    for pair, (i, j) in enumerate(combinations(range(y.max() + 1), 2)):
        signs = ((y == i) - 1.0 * (y == j)) * (1 if y.max() > 1 else -1)
        coefs = np.where(y == i, dual[j - 1], dual[i]) * abs(signs)
        z = KERNELS[kernel](X, X, model.gamma_) @ coefs + model.intercept_[pair]
        assert_allclose(decisions[:, pair], z, atol=1e-9)
        ends = np.minimum(signs * bounds, 0), np.maximum(signs * bounds, 0)
        assert violation(coefs, *ends, signs - z) <= model.tol
        assert abs(coefs.sum()) < 1e-9


@given(tables(), st.sampled_from([*KERNELS][:3]), st.sampled_from([0, 0.3]))
def test_regression_meets_the_optimality_conditions(table, kernel, epsilon):
    X, layout, z, _, weights = table
    model = fit(mlfast.SVR(kernel=kernel, epsilon=epsilon), layout(X), z + 1000, weights)
    coefs = np.zeros(len(X))
    coefs[model.support_] = sparse.csr_array(model.dual_coef_).toarray()
    residuals = z + 1000 - KERNELS[kernel](X, X, model.gamma_) @ coefs - model.intercept_
    assert violation(coefs, -weights, weights, residuals, epsilon) <= 3 * model.tol
    assert abs(coefs.sum()) < 1e-9


@given(tables(), st.sampled_from([0.02, 0.5, 1]))
def test_one_class_leaves_out_no_more_than_its_share(table, nu):
    X, layout, _, _, weights = table
    model = fit(mlfast.OneClassSVM(nu=nu), layout(X), None, weights)
    coefs = np.zeros(len(X))
    coefs[model.support_] = sparse.csr_array(model.dual_coef_).toarray()
    z = KERNELS["rbf"](X, X, model.gamma_) @ coefs + model.intercept_
    assert coefs.sum() == pytest.approx(nu * weights.sum())
    assert violation(coefs, 0 * weights, weights, -z) <= 2 * model.tol
    assert weights[model.predict(X) < 0].sum() <= nu * weights.sum() + 1e-9
