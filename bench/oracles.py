"""Checks of accuracy, in float64, that share no code with mlfast."""

from itertools import combinations

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel


def direct_kernel(X, Y, gamma):
    """Return the Gaussian kernel from direct differences."""
    Y = Y.astype(float)
    return np.array([np.exp(-gamma * ((Y - x) ** 2).sum(axis=1)) for x in X])


def kernel_dot(X, Y, weights, gamma):
    """Return K(X, Y) @ weights, a block of rows at a time."""
    blocks = range(0, X.shape[0], 256)
    return np.concatenate([rbf_kernel(X[i : i + 256], Y, gamma=gamma) @ weights for i in blocks])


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
