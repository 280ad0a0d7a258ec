"""The elastic net under any smooth loss, by the proximal Newton method of Lee and others (2014).

A wide table is solved on a working set of its columns, which grows until the duality gap over all
of them has closed. If it is sparse, steps that need no Hessian are tried first.
"""

import math
from contextlib import suppress

import numpy as np

from mlfast._data.source import Rows
from mlfast._data.types import Doubles, Indices
from mlfast._loss.losses import Loss
from mlfast._optim.control import Control, Stopped
from mlfast._optim.newton import ROUNDED_RESIDUAL, Ending
from mlfast._solvers.glm.classifiers import Fitted
from mlfast._solvers.glm.smooth import ConstantModel
from mlfast._solvers.glm.sparse_design import SparseDesign
from mlfast._solvers.lasso.objective import LassoObjective
from mlfast._solvers.lasso.penalty import ElasticPenalty
from mlfast._solvers.lasso.root_step import can_take_root
from mlfast._solvers.lasso.sparse_steps import SparseColumns, SparseSteps
from mlfast._solvers.lasso.steps import HessianSteps, ProximalSteps
from mlfast._solvers.lasso.working_set import grown, has_room


class ProximalLasso:
    """Some rows under a loss. Each solve starts from the last.

    A finite `intercept_scaling` makes the intercept a coefficient of a column of that value.

    Attributes
    ----------
    gap : the duality gap of the last solve
    """

    def __init__(
        self,
        rows: Rows,
        loss: Loss,
        constant: ConstantModel,
        intercept: bool,
        positive: bool = False,
        intercept_scaling: float = math.inf,
    ) -> None:
        self.weight, self.positive = constant.weight, positive
        self.intercept, self.intercept_scaling = intercept, intercept_scaling
        self.gap, self._n_iter, self._residual = 0.0, 0, math.inf
        is_free = intercept and intercept_scaling == math.inf
        self.objective = LassoObjective(rows, loss, self.weight, intercept, is_free)
        self.scaling, self.design = self.objective.scaling, self.objective.design
        self.theta = constant.theta(self.scaling)
        self._pull: Doubles | None = None
        self._columns: SparseColumns | None = None
        if isinstance(self.design, SparseDesign) and not self.objective.is_whole:
            self._columns = SparseColumns(self.objective, self.design)

    def pull(self) -> Doubles:
        """Return minus the gradient of the mean loss, or nearly that."""
        if self._pull is None:
            self._pull = self.objective.pull(self.theta)
        return self._pull

    def largest_lasso(self) -> float:
        """Before any solve, return the least L1 penalty that leaves every coefficient at 0."""
        return float(self.strengths().max(initial=0))

    def strengths(self) -> Doubles:
        """Return the pull away from 0 on each coefficient, in the units of X."""
        pull, scale = self.pull()[:-1], self.scaling.scale
        strength = pull.clip(0) if self.positive else abs(pull)
        return np.asarray(strength / np.where(scale > 0, scale, 1)[:, None])

    def start_from(self, coef: Doubles, intercept: Doubles) -> None:
        """Take these coefficients, unless they are worse than those in hand."""
        with np.errstate(all="ignore"):
            theta = self.scaling.from_model(coef.clip(0) if self.positive else coef, intercept)
        if self.intercept and not self.scaling.penalty.intercept:
            theta[-1] = intercept
        given, held = (self.design.evaluate(each, False, 0.0)[0] for each in (theta, self.theta))
        if given < held:
            self.theta = theta

    def solve(self, lasso: float, ridge: float, control: Control) -> Fitted:
        """Minimise the mean loss, plus lasso ‖coef‖₁ + ½ ridge ‖coef‖²."""
        scale = np.append(self.scaling.scale, self.intercept / self.intercept_scaling)
        penalty = ElasticPenalty.of(lasso, ridge, scale.repeat(self.theta.shape[1]), self.positive)
        self._n_iter, self._residual, ending = 0, math.inf, Ending.STOPPED
        with suppress(Stopped):
            ending = control.run(self._solve, penalty, control)
        residual = self._residual
        allowed = max(control.tol, ROUNDED_RESIDUAL * (ending is Ending.STALLED))
        coef, intercept = self.scaling.to_model(self.theta)
        suspect = None if residual <= allowed else self.scaling.extreme_column()
        return Fitted(coef, intercept, self._n_iter, residual, residual <= allowed, False, suspect)

    def _solve(self, penalty: ElasticPenalty, control: Control) -> Ending:
        objective, scores = self.objective, self.theta.shape[1]
        if self._columns is not None:
            sweeps = SparseSteps(objective, self._columns, penalty, self.theta, control)
            ending, columns = self._take(sweeps), 2 * len(self._support())
            is_stalled = ending is Ending.STALLED and has_room(columns, scores)
            is_in_doubt = ending is Ending.SOLVED and penalty.is_blurred(sweeps.noise.ravel()).any()
            if not (is_stalled or (is_in_doubt and can_take_root(objective, columns))):
                return ending
        working = self._support()
        while True:
            working = self._grown(penalty, working)
            steps = HessianSteps(
                objective, penalty, self.theta, working, control.after(self._n_iter)
            )
            ending = self._take(steps)
            if ending is not Ending.SOLVED or self._residual <= control.tol or steps.must_stop:
                return ending
            if steps.best is None:  # far from the optimum, columns come and go
                working = self._support()

    def _take(self, steps: ProximalSteps) -> Ending:
        ending = steps.run()
        self._n_iter, self._residual = self._n_iter + steps.n_iter, steps.confirmed
        self.theta, self._pull = steps.theta(), None
        if steps.best is not None:
            self._pull, self.gap = steps.best.pull, steps.best.gap
        return ending

    def _support(self) -> Indices:
        return np.flatnonzero(self.theta[:-1].any(axis=1))

    def _grown(self, penalty: ElasticPenalty, working: Indices) -> Indices:
        """Add the columns that are pulled hardest."""
        if self.objective.is_whole:
            return np.arange(len(self.scaling.scale))
        shares = penalty.strength(self.pull().ravel()) / np.maximum(penalty.lasso, 1e-150)
        return grown(
            working, shares.reshape(self.theta.shape)[:-1].max(axis=1), self.theta.shape[1]
        )
