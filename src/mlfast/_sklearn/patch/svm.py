"""SVC, SVR and OneClassSVM, in the place of LIBSVM."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.svm._base import BaseLibSVM
from sklearn.utils._sparse import _align_api_if_sparse

from mlfast._data.rows import as_dense
from mlfast._data.types import Doubles, Matrix, is_sparse
from mlfast._kernel.formula import FORMULAS, Formula, checked_gamma
from mlfast._runtime.threads import thread_count
from mlfast._sklearn.patch.hooks import Hook
from mlfast._sklearn.patch.terms import (
    decline_if,
    decline_if_slower,
    require_positive,
    require_quiet,
    strict,
)
from mlfast._solvers.svm import voting
from mlfast._solvers.svm.machine import Machine, SupportVectors
from mlfast._solvers.svm.posing import target_frame
from mlfast._validation import check_matrix, check_matrix_or_sparse
from mlfast.svm import SVC, SVR, OneClassSVM

# To prepare a class's vectors takes as long as LIBSVM does for so many rows, and for so many terms
# more. An entry costs it this many terms beyond its features.
PREPARED_ROWS, PREPARED_TERMS, ENTRY_TERMS = 6, 2e5, 20
FEWEST_SPARSE_ROWS = 250


def _fit(
    self: Any,
    X: Matrix,
    y: Doubles,
    sample_weight: Doubles,
    solver_type: int,
    kernel: str,
    random_seed: int,
) -> None:
    decline_if(self._effective_probability, "probabilities depend on LIBSVM's own folds")
    decline_if(self.max_iter != -1, "max_iter counts LIBSVM's own steps")
    require_quiet(self.verbose)
    decline_if_slower(is_sparse(X) and len(y) < FEWEST_SPARSE_ROWS, "so few sparse rows")
    formula = _formula(self)
    decline_if(not formula.is_positive_definite(), "this kernel may have several optima")
    weights = sample_weight if len(sample_weight) else np.ones(len(y))
    if self._impl == "c_svc":
        weights = weights * self.class_weight_[y.astype(np.intp)]
    require_positive(weights)
    model = strict(_model(self, formula, y, weights)).fit(X, y, weights)
    count = len(model.support_)
    decline_if(not count, "there is no support vector")
    # LIBSVM favours the first of two classes.
    sign = -1 if self._impl == "c_svc" and len(self.classes_) == 2 else 1
    dual = np.ascontiguousarray(sign * as_dense(model.dual_coef_))  # or LIBSVM cannot predict
    self.support_, self.support_vectors_ = model.support_, X[model.support_]
    self.dual_coef_, self.intercept_ = dual, sign * model.intercept_
    is_free = dual[0] < weights[model.support_]
    if self._impl == "one_class" and is_free.any():
        # mlfast puts the rows on the margin just inside. LIBSVM's boundary runs through them.
        self.intercept_ -= model.decision_function(self.support_vectors_[is_free]).mean()
    counts = [count, 0 if is_sparse(X) else count]
    self._n_support = np.array(model.n_support_ if self._impl == "c_svc" else counts, np.int32)
    self._probA, self._probB, self.fit_status_ = np.empty(0), np.empty(0), 0
    self._num_iter = np.atleast_1d(model.n_iter_).astype(np.int32)
    if is_sparse(X):  # every coefficient is stored, even 0
        places = np.tile(np.arange(count), len(dual)), np.arange(len(dual) + 1) * count
        self.dual_coef_ = _align_api_if_sparse(
            sparse.csr_array((dual.ravel(), *places), dual.shape)
        )
        self.support_vectors_ = _align_api_if_sparse(sparse.csr_array(self.support_vectors_))
        self.support_vectors_.sort_indices()


def _model(self: Any, formula: Formula, y: Doubles, weights: Doubles) -> Any:
    shared = {name: getattr(self, name) for name in ("kernel", "tol", "shrinking", "cache_size")}
    shared |= {"gamma": formula.gamma, "degree": formula.degree, "coef0": formula.coef0}
    if self._impl == "c_svc":
        return SVC(C=self.C, **shared)
    if self._impl == "epsilon_svr":  # mlfast's tol is a share of this scale
        scale = target_frame(y, self.C * weights, self.epsilon)[1]
        return SVR(C=self.C, epsilon=self.epsilon, **shared | {"tol": self.tol / max(scale, 1)})
    decline_if(self._impl != "one_class", "mlfast has no such estimator")
    decline_if(self.nu == 1, "nu=1 leaves the intercept open")
    return OneClassSVM(nu=self.nu, **shared)


def _formula(self: Any) -> Formula:
    decline_if(callable(self.kernel) or self.kernel not in FORMULAS, "the kernel is the user's own")
    gamma = 1.0 if self.kernel == "linear" else checked_gamma(float(self._gamma), "gamma")
    return FORMULAS[self.kernel](gamma, int(self.degree), float(self.coef0))


def _decide(self: Any, X: Matrix, signs: bool = False) -> Doubles:
    """Return LIBSVM's decisions, from the attributes as they are now."""
    kernel, (count, n) = _formula(self), self.support_vectors_.shape
    groups, rows = self._dual_coef_.shape[0] + 1, X.shape[0]
    terms = self.support_vectors_.size + ENTRY_TERMS * count
    decline_if_slower((rows - PREPARED_ROWS) * terms < PREPARED_TERMS * groups, "so few rows")
    vectors = check_matrix_or_sparse(self.support_vectors_, "support_vectors_")
    dual = check_matrix(as_dense(self._dual_coef_), "dual_coef_")
    is_whole = dual.shape[1] == count and (groups == 2 or self._n_support.sum() == count)
    decline_if(not is_whole or X.shape[1] != n, "the fitted attributes do not match")
    coef = None
    if kernel.is_linear:
        coef = self._get_coef() if groups > 2 else dual @ vectors
    arrays = SupportVectors(
        np.arange(count), vectors, self._n_support, dual, self._intercept_, coef
    )
    checked = check_matrix_or_sparse(X, "X")
    return Machine(kernel, arrays).decide(checked, thread_count(None), signs=signs)


def _predict(self: Any, X: Matrix) -> NDArray[Any]:
    if self._impl in ("epsilon_svr", "nu_svr"):
        return _decide(self, X)[:, 0]
    z = _decide(self, X, signs=True)
    if self._impl == "one_class":
        return np.where(z[:, 0] > 0, 1.0, -1.0)
    return np.asarray(voting.votes(z).argmax(axis=1), float)


HOOKS = [
    Hook(BaseLibSVM, "_dense_fit", _fit),
    Hook(BaseLibSVM, "_sparse_fit", _fit),
    Hook(BaseLibSVM, "_dense_predict", _predict),
    Hook(BaseLibSVM, "_sparse_predict", _predict),
    Hook(BaseLibSVM, "_dense_decision_function", _decide),
    Hook(BaseLibSVM, "_sparse_decision_function", _decide),
]
