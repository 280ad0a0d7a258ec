"""The least objective of a linear classifier or support vector machine, found slowly in NumPy.

Every step is Newton's, solved by QR and followed by an exact line search. Corners are rounded, less
and less. The result is the objective of an actual model, so it is never below the true minimum.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special


class Softmax(NamedTuple):
    """Σ bound loss, for one-hot labels. With one score, the first class has a score of 0."""

    own: np.ndarray
    bounds: np.ndarray

    def parts(self, z, width):
        """Return the value, the slopes, and each row's root of its Hessian."""
        full = z if z.shape[1] > 1 else np.c_[np.zeros(len(z)), z]
        full = full - full[self.own][:, None]
        p = special.softmax(full.astype(float), axis=1)
        others = np.where(self.own, -np.inf, full).astype(float)
        value = self.bounds @ np.logaddexp(0, special.logsumexp(others, axis=1))
        slopes = np.where(self.own, -(p * ~self.own).sum(axis=1, keepdims=True), p)
        roots = np.sqrt(p * self.bounds[:, None])[:, :, None] * (np.eye(p.shape[1]) - p[:, None])
        kept = slice(-z.shape[1], None)
        return value, (slopes * self.bounds[:, None])[:, kept], roots[:, :, kept]


class Hinge(NamedTuple):
    """Σ max β (target − z) − ε |β| − ½ ridge β², over lower ≤ β ≤ upper."""

    target: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    epsilon: float = 0.0
    ridge: np.ndarray | None = None

    def parts(self, z, width):
        errors = (self.target - z[:, 0]).astype(float)
        errors -= errors.clip(-self.epsilon, self.epsilon)
        ridge = width / (self.upper - self.lower) if self.ridge is None else self.ridge
        free = errors / np.maximum(ridge, 1e-150)
        beta = free.clip(self.lower, self.upper)
        curvatures = (beta == free) * (errors != 0) / np.maximum(ridge, 1e-150)
        value = beta @ (errors - ridge * beta / 2)
        return value, -beta[:, None], np.sqrt(curvatures)[:, None, None]


class Problem(NamedTuple):
    """loss + ½ ‖coef‖² + ½ pinning (intercept + point · coef)² + total × intercept."""

    X: np.ndarray
    loss: Softmax | Hinge
    fit_intercept: bool = True
    pinning: float = 0.0
    point: np.ndarray | float = 0.0
    total: float = 0.0

    def objective(self, coef, intercept):
        coef, intercept = np.longdouble(np.atleast_2d(coef)), np.longdouble(intercept)
        pinned = intercept + (coef * self.point).sum(axis=1)
        rest = (coef**2).sum() / 2 + (self.pinning * pinned**2 / 2 + self.total * intercept).sum()
        return float(self.loss.parts(self.X @ coef.T + intercept, 0)[0] + rest)

    def least(self, scores):
        centre = np.median(self.X, axis=0) * self.fit_intercept
        X, shift = self.X - centre, (self.point - centre) * np.ones(len(centre))
        basis = _row_space(np.vstack([X, shift, centre]))
        A = np.c_[X @ basis, np.full(len(X), float(self.fit_intercept))]
        pinned = np.sqrt(self.pinning) * np.r_[shift @ basis, 1]
        penalty = np.vstack([np.eye(A.shape[1])[: -1 if self.fit_intercept else None], pinned])
        linear = self.total * np.r_[-centre @ basis, 1][:, None]
        theta, values = np.zeros((A.shape[1], scores)), []
        has_corners = isinstance(self.loss, Hinge) and self.loss.ridge is None
        for width in 10.0 ** -np.arange(12) if has_corners else [0]:
            theta = _minimise(A, penalty, linear, self.loss, width, theta)
            coef = (basis @ theta[:-1]).T
            intercept = theta[-1] - np.longdouble(coef) @ centre
            values += [self.objective(coef * grow, intercept * grow) for grow in (1, 1 + 1e-9)]
        return min(values)


def _row_space(X):
    """Return orthonormal columns that span the rows. Large columns go first, and keep digits."""
    if len(X) >= X.shape[1]:
        return np.eye(X.shape[1])
    order = np.argsort(-abs(X).max(axis=0))
    return linalg.qr(X.T[order], mode="economic", pivoting=True)[0][order.argsort()]


def _minimise(A, penalty, linear, loss, width, theta):
    k = theta.shape[1]
    for _ in range(40 if width else 120):
        z = A @ theta
        value, slopes, roots = loss.parts(z, width)
        rest = penalty.T @ (penalty @ theta) + linear
        rows = np.einsum("irk,ij->irjk", roots, A).reshape(-1, theta.size)
        rows = np.vstack([rows[rows.any(axis=1)], np.kron(penalty, np.eye(k))])
        norms = np.linalg.norm(rows, axis=0)
        norms[norms == 0] = 1e-3
        root = linalg.qr(np.vstack([rows / norms, 1e-12 * np.eye(len(norms))]), mode="r")[0]
        gradient = (A.T @ slopes + rest).ravel() / norms
        step = -(linalg.cho_solve((root[: len(norms)], False), gradient) / norms).reshape(-1, k)
        step -= step.mean(axis=1, keepdims=True) * (k > 1)
        moves, bend = A @ step, np.square(penalty @ step).sum()
        low, high = -120.0, 40.0  # the length's logarithm
        for _ in range(45):
            length = 2 ** ((low + high) / 2)
            slope = np.vdot(loss.parts(z + length * moves, width)[1], moves)
            falls = slope + np.vdot(rest, step) + length * bend < 0
            low, high = ((low + high) / 2, high) if falls else (low, (low + high) / 2)
        theta = theta + 2**high * step
        if -np.vdot(gradient * norms, step) < 1e-24 * abs(value) or abs(moves).max() < 1e-10:
            break
    return theta
