"""LandmarkFeatures, and the pivoted Cholesky that chooses landmarks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import mlfast
from mlfast import LandmarkFeatures
from mlfast._kernel.formula import Gaussian
from mlfast._kernel.low_rank import pivoted_cholesky, pivots_by_rejection
from mlfast._kernel.operator import KernelOperator

X = np.random.default_rng(0).normal(size=(300, 4))


def gaussian(A, B, gamma):
    return np.exp(-gamma * cdist(A, B, "sqeuclidean"))


def test_three_landmarks_classify_as_in_the_textbook():
    features = LandmarkFeatures([[0, 0], [3, 0], [1.5, 4]], sigma=1)
    near_the_first_two, others = [[0.2, -0.1], [2.8, 0.3]], [[1.4, 3.9], [9, 9]]
    F = features.fit_transform(near_the_first_two + others)
    assert mlfast.classify(F, [-0.5, 1, 1, 0]).tolist() == [1, 1, 0, 0]
    on_a_landmark = features.transform([[0, 0]])
    assert mlfast.classify(on_a_landmark, [-1, 1, 0, 0]).tolist() == [1]  # z = 0


def test_every_row_is_a_landmark_by_default():
    model = LandmarkFeatures().fit(X)
    assert model.gamma_ == pytest.approx(1 / X.var(axis=0).sum())
    assert_allclose(model.transform(X), gaussian(X, X, model.gamma_), atol=1e-12)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("count", "gamma"), [(1, 1), (40, 1), (200, 1e-4), (1000, 1)])
def test_a_count_gives_distinct_rows(convert, count, gamma):
    model = LandmarkFeatures(count, gamma=gamma, random_state=1).fit(convert(np.tile(X, (9, 1))))
    chosen = sparse.csr_array(model.landmarks_).toarray()
    assert len(chosen) == len(np.unique(chosen, axis=0)) == min(count, len(X))
    assert not cdist(chosen, X).min(axis=1).any()


def test_the_choice_follows_the_seed_and_not_the_threads():
    rows = np.random.default_rng(1).normal(size=(5000, 5))

    def features(seed, n_jobs):
        model = LandmarkFeatures(300, whiten=True, random_state=seed, n_jobs=n_jobs)
        return model.fit_transform(rows)

    assert_array_equal(features(0, 1), features(0, 2))
    assert not np.allclose(features(0, 1), features(1, 1))


@pytest.mark.parametrize("shares", [None, np.array([1, 1, 0.5])])
def test_rejection_draws_in_proportion_to_what_is_unexplained(shares):
    points, rng = np.array([[0.0], [0.5], [3.0]]), np.random.default_rng(0)
    odds = np.ones(3) if shares is None else shares
    left = (1 - gaussian(points, points, 1) ** 2) * odds
    counts = np.zeros((3, 3))
    for _ in range(1500):
        offered = rng.integers(3, size=40)
        counts[tuple(pivots_by_rejection(Gaussian(1), points, offered, 2, rng, 1, shares))] += 1
    expected = left / left.sum(axis=1, keepdims=True) * odds[:, None] / odds.sum()
    assert_allclose(counts / 1500, expected, atol=0.03)


def test_rejection_takes_no_row_twice_in_later_batches():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 50))[rng.integers(400, size=5000)]
    pivots = pivots_by_rejection(Gaussian(0.02), rows, np.arange(1000), 250, rng, 2)
    assert len(np.unique(rows[pivots], axis=0)) == 250


@pytest.mark.parametrize("gamma", [None, 1e-5, 1e-9])
@pytest.mark.parametrize("landmarks", [30, "all"])
def test_whole_numbers_give_the_landmarks_of_their_floats(gamma, landmarks):
    pixels = np.random.default_rng(0).integers(256, size=(300, 20), dtype=np.uint8)
    model = LandmarkFeatures(landmarks, gamma=gamma, random_state=0)
    assert_array_equal(model.fit_transform(pixels), model.fit_transform(pixels.astype(float)))


def test_landmarks_find_small_clusters():
    clusters = [0.01 * X, *(0.01 * X[:2] + 10 * k for k in range(1, 8))]
    model = LandmarkFeatures(10, gamma=0.1, random_state=0).fit(np.vstack(clusters))
    assert set(np.round(model.landmarks_[:, 0] / 10)) == set(range(8))


def test_whitened_features_give_the_nystroem_kernel():
    F = LandmarkFeatures(X[:30], gamma=0.3, whiten=True).fit_transform(X)
    cross = gaussian(X, X[:30], 0.3)
    assert_allclose(F @ F.T, cross @ np.linalg.solve(cross[:30], cross.T), atol=1e-10)


@pytest.mark.parametrize("gamma", [1e-6, 1e-2, 1, 100])
@pytest.mark.parametrize(("dtype", "error"), [("f8", 1e-8), ("f4", 1e-5)])
def test_whitening_survives_a_singular_kernel_matrix(gamma, dtype, error):
    rows = np.r_[X, X, X + 1e-9].astype(dtype)
    F = LandmarkFeatures(gamma=gamma, whiten=True).fit_transform(rows)
    assert (F.shape, F.dtype) == ((900, 900), dtype)
    assert_allclose(F @ F.T, gaussian(rows, rows, gamma), atol=error)


@pytest.mark.parametrize(
    "landmarks", ["some", 0, -3, 2.5, True, None, [[1, 2]], [1, 2, 3, 4], [[np.nan] * 4], X[:0]]
)
def test_bad_landmarks_are_named(landmarks):
    with pytest.raises(ValueError, match="landmarks"):
        LandmarkFeatures(landmarks).fit(X)


def test_landmarks_may_be_a_sparse_dictionary_of_keys():
    points = np.eye(3, X.shape[1])
    found = LandmarkFeatures(sparse.dok_array(points), gamma=1).fit_transform(X)
    assert_allclose(found, gaussian(X, points, 1), atol=1e-12)


def test_given_landmarks_are_copied():
    points = X[:5].copy()
    model = LandmarkFeatures(points, gamma=1).fit(X)
    points[:] = 0
    assert_allclose(model.transform(X), gaussian(X, X[:5], 1), atol=1e-12)


@given(st.integers(1, 300), st.integers(1, 300), st.floats(-4, 1), st.integers(0, 99))
def test_the_factor_is_exact_on_its_pivots(rows, rank, exponent, seed):
    points, gamma = X[:rows], 10**exponent
    rng = np.random.default_rng(seed)
    pivots, factor, means, _ = pivoted_cholesky(
        KernelOperator(Gaussian(gamma), points, 1), rank, rng, 2
    )
    rest = gaussian(points, points, gamma) - factor.T @ factor
    assert len(set(pivots)) == len(pivots) <= rank
    assert len(pivots) == rank or means[-1] == 0
    assert_allclose(rest[pivots], 0, atol=1e-9)
    assert_allclose(means, 1 - np.cumsum((factor**2).mean(axis=1)), atol=1e-9)


def test_pivots_are_drawn_in_proportion_to_what_is_unexplained():
    points, rng = np.array([[0.0], [0.5], [3.0]]), np.random.default_rng(0)
    left = 1 - gaussian(points, points, 1) ** 2
    counts = np.zeros((3, 3))
    for _ in range(1500):
        counts[
            tuple(pivoted_cholesky(KernelOperator(Gaussian(1), points, 1), 2, rng, 1).pivots)
        ] += 1
    assert_allclose(counts / 1500, left / left.sum(axis=1, keepdims=True) / 3, atol=0.03)
