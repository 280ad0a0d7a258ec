"""The fit that the regressions under an L1 penalty share, with or without a search."""

from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from mlfast._data.source import Block, Rows
from mlfast._data.types import Doubles
from mlfast._estimator.linear_model import LinearModel, table_of
from mlfast._model.linear import LinearFunction
from mlfast._model.state import State
from mlfast._optim.control import Control
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.glm.classifiers import Fitted, stack_fits, total_weight
from mlfast._solvers.lasso.on_moments import MomentLasso
from mlfast._solvers.lasso.regression import (
    MOST_MEASURED_COLUMNS,
    LassoSolver,
    TableLasso,
    on_moments_of,
    suits_moments,
)
from mlfast._solvers.least_squares.direct import LeastSquares
from mlfast._solvers.moments.covariance import Moments, measure
from mlfast._solvers.moments.sparse_moments import measure_covariance
from mlfast._validation import check_flag, check_option, check_seed


class LassoModel(LinearModel):
    """Base of Lasso, ElasticNet and their searches."""

    dual_gap_: Doubles | float

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a sparse matrix, with a row for each target."""
        return sparse.csr_matrix(np.atleast_2d(self.coef_))

    @classmethod
    def _check_state(cls, state: State) -> None:
        targets = LinearFunction.check(state)
        state.count("n_iter_")
        state.instance("converged_", bool)
        if targets:
            state.array("dual_gap_", *targets, finite=False)
        else:
            state.instance("dual_gap_", float)

    def _constraints(self) -> tuple[bool, bool]:
        """Return whether there is an intercept, and whether the slopes must be positive."""
        check_flag(self.copy_X, "copy_X")
        if isinstance(self.precompute, str):
            check_option(self.precompute, "precompute", ["auto"])
        elif not isinstance(self.precompute, np.ndarray):
            check_flag(self.precompute, "precompute")
        check_option(self.selection, "selection", ["cyclic", "random"])
        check_seed(self.random_state)
        return check_flag(self.fit_intercept, "fit_intercept"), check_flag(
            self.positive, "positive"
        )

    def _fit_net(
        self,
        rows: Rows,
        alpha: float,
        l1_ratio: float,
        start: bool = False,
        advice: str | None = None,
    ) -> None:
        """Fit every target. `start` says to resume, and `advice` is that of a search."""
        control, (intercept, positive) = self._control(), self._constraints()
        lasso, ridge = alpha * l1_ratio, alpha * (1 - l1_ratio)
        if lasso:
            fit, gaps, vector = self._fit_targets(rows, lasso, ridge, start, control)
            own_advice = self._advice(fit, control, "raise alpha")
        else:
            weight, vector = rows.reduce(_outline, _merge_outlines)
            problem = LeastSquares(intercept, ridge * weight, positive, needs_rank=False)
            fit, own_advice = self._fit_directly(rows, problem)
            gaps = np.zeros(len(fit.coef))
        self.dual_gap_ = float(gaps[0]) if vector else gaps
        self._finish_regression(fit, vector, own_advice or advice)

    def _fit_targets(
        self, rows: Rows, lasso: float, ridge: float, resumes: bool, control: Control
    ) -> tuple[Fitted, Doubles, bool]:
        """Return the fit, each target's duality gap, and whether y is a vector."""
        constraints, moments = self._constraints(), None
        if (block := rows.in_memory()) is None:
            moments, vector, _ = self._summary(rows, partial(measure, rooted=False))
            assert isinstance(moments, Moments)
            count = moments.n_targets
        else:
            table, vector = table_of(block), block.y.ndim == 1
            count = table.n_targets
            moments = measure_covariance(table) if suits_moments(table, count) else None
        starts = self._warm_start(count, "targets")[0] if resumes else None

        @cache
        def rooted() -> Moments:
            found = self._summary(rows, partial(measure, rooted=True)).content
            assert isinstance(found, Moments)
            return found

        def run(solver: LassoSolver, target: int) -> tuple[Fitted, float]:
            if starts is not None:
                solver.start_from(starts[target])
            return solver.solve(lasso, ridge, control), solver.gap

        def solve(target: int) -> tuple[Fitted, float]:
            which = np.array([target])
            if isinstance(moments, Moments):
                given = moments.of_targets(which), lambda: rooted().of_targets(which)
                return run(MomentLasso(*given, *constraints), target)
            own = table if vector else table.with_targets(which)
            solver = TableLasso(own, *constraints)
            if not solver.is_crowded(lasso):
                fit, gap = run(solver, target)
                is_final = fit.converged or fit.n_iter >= control.max_iter or control.has_stopped()
                if is_final or not suits_moments(own, MOST_MEASURED_COLUMNS):
                    return fit, gap
            return run(on_moments_of(own, *constraints), target)

        fits, gaps = zip(*parallel_map(solve, range(count), control.threads), strict=True)
        return stack_fits(list(fits)), np.array(gaps), vector


def _outline(block: Block) -> tuple[float, bool]:
    """Return the weight, and whether y is a vector."""
    return total_weight(block), block.y.ndim == 1


def _merge_outlines(parts: list[tuple[float, bool]]) -> tuple[float, bool]:
    return sum(weight for weight, _ in parts), parts[0][1]
