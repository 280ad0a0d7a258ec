"""Fail unless mlfast picks the instruction set named in the argument, and is right on it.

It runs under an emulator, in one process, because a subprocess would escape the emulation.
"""

import contextlib
import io
import sys

import numpy as np

import mlfast

with contextlib.redirect_stdout(io.StringIO()) as config:
    mlfast.show_config()
print(config.getvalue())
in_use = next(line for line in config.getvalue().splitlines() if "instruction set" in line.lower())
assert in_use.partition(":")[2].split()[0] == sys.argv[1], in_use

rng = np.random.default_rng(0)
X, weights = rng.normal(size=(203, 7)), rng.normal(size=203)
K = np.exp(-0.2 * ((X[:, None] - X) ** 2).sum(axis=2))
for dtype, bound in [(np.float64, 1e-12), (np.float32, 1e-5)]:
    A = X.astype(dtype)
    assert np.abs(mlfast.gaussian_kernel(A, gamma=0.2) - K).max() < bound
    product = mlfast.gaussian_kernel_dot(A, A, weights, gamma=0.2)
    assert np.abs(product - K @ weights).max() < bound * np.abs(weights).sum()

target = np.sin(X[:, 0]) + X[:, 1]
theta = np.linalg.lstsq(np.column_stack([np.ones(len(X)), X]), target)[0]
assert np.allclose(mlfast.gradient_descent(X, target, learning_rate=0.5).theta, theta)
assert np.allclose(mlfast.LinearRegression().fit(X, target).coef_, theta[1:])

ridge = mlfast.KernelRidge(gamma=0.2, fit_intercept=False).fit(X, target)
assert np.allclose(ridge.predict(X), K @ np.linalg.solve(K + np.eye(len(X)), target))

# At the SVM's optimum, the primal and dual objectives meet.
signs = np.where(target > 0, 1, -1)
svc = mlfast.SVC(C=1, gamma=0.2, tol=1e-6).fit(X, signs)
coef = np.zeros(len(X))
coef[svc.support_] = svc.dual_coef_[0]
z = K @ coef + svc.intercept_
assert np.allclose(svc.decision_function(X), z)
assert abs(np.maximum(0, 1 - signs * z).sum() + coef @ K @ coef - np.abs(coef).sum()) < 1e-3
