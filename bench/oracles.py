"""Checks of accuracy, in float64, that share no code with mlfast."""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
from joblib import cpu_count
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from threadpoolctl import threadpool_limits

BAND = 320  # rows and columns of a tile, which stays in L2


def direct_kernel(X, Y, gamma):
    """Return the Gaussian kernel from direct differences."""
    Y = Y.astype(float)
    return np.array([np.exp(-gamma * ((Y - x) ** 2).sum(axis=1)) for x in X])


def kernel_dot(X, Y, weights, gamma):
    """Return K(X, Y) @ weights, a block of rows at a time."""
    if sparse.issparse(X):
        blocks = (X[i : i + BAND] for i in range(0, X.shape[0], BAND))
        return np.concatenate([rbf_kernel(block, Y, gamma=gamma) @ weights for block in blocks])
    # Two more columns make the whole exponent one product.
    left = np.c_[2 * gamma * X, -gamma * (X * X).sum(axis=1), np.ones(len(X))]
    right = np.c_[Y, np.ones(len(Y)), -gamma * (Y * Y).sum(axis=1)]

    def band(start):
        total = 0
        for j in range(0, len(Y), BAND):
            tile = left[start : start + BAND] @ right[j : j + BAND].T
            total += np.exp(tile, out=tile) @ weights[j : j + BAND]
        return total

    with threadpool_limits(1, user_api="blas"), ThreadPoolExecutor(cpu_count()) as pool:
        return np.concatenate(list(pool.map(band, range(0, len(X), BAND))))


def relative_error(value, truth):
    """Return the largest error, as a share of the largest magnitude in `truth`."""
    return np.abs(value - truth).max() / np.abs(truth).max()


def svr_gap(model, X, y):
    """Return the optimality (KKT) gap of a fitted SVR."""
    coef = np.zeros(len(y))
    coef[model.support_] = _dense(model.dual_coef_)[0]
    return _gap(X, y, coef, -model.C, model.C, model.gamma, model.epsilon)


def svc_gap(model, X, y):
    """Return the largest optimality (KKT) gap over a fitted SVC's pairs of classes."""
    alphas = np.zeros((len(model.classes_) - 1, len(y)))
    alphas[:, model.support_] = np.abs(_dense(model.dual_coef_))
    gaps = []
    for (i, first), (j, second) in combinations(enumerate(model.classes_), 2):
        rows = np.flatnonzero((y == first) | (y == second))
        sign = np.where(y[rows] == first, 1.0, -1.0)
        coef = np.where(sign > 0, alphas[j - 1, rows], -alphas[i, rows])
        lower, upper = np.minimum(sign * model.C, 0), np.maximum(sign * model.C, 0)
        gaps.append(_gap(X[rows], sign, coef, lower, upper, model.gamma))
    return max(gaps)


def _gap(X, target, coef, lower, upper, gamma, epsilon=0.0):
    """Return the steepest descent of the dual along a feasible pair, or inf if infeasible."""
    slack = 1e-12 * np.max(upper - lower)
    outside = np.any((coef < lower - slack) | (coef > upper + slack))
    if outside or abs(coef.sum()) > 1e-9 * np.abs(coef).sum():
        return np.inf
    support = np.flatnonzero(coef)
    residual = target - kernel_dot(X, X[support], coef[support], gamma)
    rising = np.where(coef >= 0, residual - epsilon, residual + epsilon)
    falling = np.where(coef > 0, residual - epsilon, residual + epsilon)
    return rising[coef < upper - slack].max() - falling[coef > lower + slack].min()


def _dense(matrix):
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix
