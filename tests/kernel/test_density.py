"""Kernel densities, against sums of logarithms and against their own integrals."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.model_selection import GridSearchCV

import mlfast

KERNELS = ["gaussian", "exponential"]


@given(
    st.integers(0, 99),
    st.sampled_from(KERNELS),
    st.sampled_from([1, 5, 70]),
    st.sampled_from([1, 300]),
    st.sampled_from([1e-3, 0.3, 50]),
    st.sampled_from([0, 1e6]),
)
def test_log_densities_keep_their_digits_at_any_distance(seed, kernel, n, rows, width, offset):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(200, n)) + offset, 10 ** rng.uniform(-30, 0, 200)
    new = X[rng.integers(200, size=rows)]
    new = new + rng.normal(size=new.shape) * width * 10 ** rng.uniform(-2, 3, (rows, 1))
    model = mlfast.KernelDensity(bandwidth=width, kernel=kernel).fit(X, sample_weight=weights)
    peak = neighbors.KernelDensity(bandwidth=width, kernel=kernel).fit(X[:1]).score(X[:1])
    distances = cdist(new, X) / width
    exponents = distances**2 / 2 if kernel == "gaussian" else distances
    expected = special.logsumexp(np.log(weights / weights.sum()) - exponents, axis=1) + peak
    assert_allclose(model.score_samples(new), expected, rtol=1e-11, atol=1e-10)


@pytest.mark.parametrize("kernel", KERNELS)
def test_it_integrates_to_1_and_its_samples_follow_it(kernel):
    model = mlfast.KernelDensity(bandwidth=0.5, kernel=kernel)
    model.fit([[0, 0], [3, 1], [90, 90]], sample_weight=[3, 1, 0])
    grid = np.linspace(-10, 12, 801)
    pairs = np.stack(np.meshgrid(grid, grid, indexing="ij"), axis=-1).reshape(-1, 2)
    marginal = np.trapezoid(np.exp(model.score_samples(pairs)).reshape(801, 801), grid)
    shares = integrate.cumulative_trapezoid(marginal, grid, initial=0)
    assert shares[-1] == pytest.approx(1, abs=1e-4)
    drawn = model.sample(20_000, random_state=0)[:, 0]
    assert stats.kstest(drawn, lambda x: np.interp(x, grid, shares)).pvalue > 0.01


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_furthest_rows_have_finite_logarithms(kernel):
    model = mlfast.KernelDensity(kernel=kernel).fit([[0.0], [1.0]])
    scores = model.score_samples([[1e3], [1e100], [1.7e308]])
    assert np.isfinite(scores).all()
    assert (np.diff(scores) < 0).all()


def test_a_search_finds_a_good_bandwidth():
    X = np.random.default_rng(0).normal(size=(500, 1))
    search = GridSearchCV(mlfast.KernelDensity(), {"bandwidth": [0.003, "silverman", 3]}).fit(X)
    assert search.best_estimator_.bandwidth_ == pytest.approx(375**-0.2)


def test_a_kernel_that_it_lacks_is_named():
    with pytest.raises(ValueError, match=r"kernel must be one of .*gaussian"):
        mlfast.KernelDensity(kernel="tophat").fit([[0.0]])
