"""Logistic regression on some rows, for one value of C after another."""

from functools import partial

from mlfast._data.source import Block, Rows
from mlfast._data.table import Table
from mlfast._data.types import FLOAT64, Doubles
from mlfast._estimator.class_weights import WeightedClasses
from mlfast._loss.losses import Loss, log_loss
from mlfast._optim.control import Control
from mlfast._solvers.glm.classifiers import Fitted, Objective
from mlfast._solvers.glm.drafts import drafted
from mlfast._solvers.glm.smooth import ConstantModel, fit_smooth
from mlfast._solvers.lasso.proximal import ProximalLasso
from mlfast._solvers.small.classifier import SmallClassifier
from mlfast._solvers.small.linear import classify_small


def relabel(classes: WeightedClasses, block: Block) -> Block:
    """Give the rows codes among the present classes, and weights times the classes' factors."""
    y = classes.renumber(block.y).astype(FLOAT64)
    return block._replace(y=y, weights=classes.with_factors(block.y, block.weights))


class LogisticPath:
    """Rows that `relabel` has coded, of two present classes or more. Each fit starts the next."""

    def __init__(
        self,
        rows: Rows,
        classes: WeightedClasses,
        objective: Objective,
        l1_ratio: float,
        start: tuple[Doubles, Doubles] | None = None,
    ) -> None:
        self.rows, self.classes, self.objective = rows, classes, objective
        self.l1_ratio, self.start = l1_ratio, start
        self.lasso: ProximalLasso | None = None
        if l1_ratio:
            self.lasso = self._lasso_of(rows)
            if start is not None:
                self.lasso.start_from(*start)

    def solve(self, C: float, control: Control) -> Fitted:
        if self.lasso is None:
            fit = self._solve_smooth(self.objective._replace(C=C), control)
            self.start = fit.coef, fit.intercept
            return fit
        alpha = min(1 / C / self.lasso.weight, 1e300)
        penalties = alpha * self.l1_ratio, alpha * (1 - self.l1_ratio)
        fit = self.lasso.solve(*penalties, control)
        is_empty = not (fit.converged or fit.coef.any()) and control.has_stopped()
        if is_empty and (block := self.rows.in_memory()) is not None:
            draft = drafted(partial(self._solve_sample, penalties), block.table(), control, None)
            self.lasso.start_from(draft.coef, draft.intercept)  # unless the constant is better
            coef, intercept = self.lasso.scaling.to_model(self.lasso.theta)
            fit = fit._replace(coef=coef, intercept=intercept)
        if self.classes.n_present > 2:  # moving all the intercepts alike changes nothing
            return fit._replace(intercept=fit.intercept - fit.intercept.mean())
        return fit

    def _lasso_of(self, rows: Rows) -> ProximalLasso:
        _, intercept, scaling = self.objective
        return ProximalLasso(rows, *self._loss(), intercept, intercept_scaling=scaling)

    def _solve_sample(
        self, penalties: tuple[float, float], sample: Table, control: Control
    ) -> Fitted:
        rows = Rows(Block(sample.X, sample.y, sample.weights, sample.threads))
        return self._lasso_of(rows).solve(*penalties, control)

    def _solve_smooth(self, objective: Objective, control: Control) -> Fitted:
        if (block := self.rows.in_memory()) is not None:
            solver = SmallClassifier(self.classes.n_present, None, objective, control, self.start)
            if fit := classify_small(block.table(), solver):
                return fit
        return fit_smooth(self.rows, *self._loss(), objective, control, self.start)

    def _loss(self) -> tuple[Loss, ConstantModel]:
        totals = self.classes.present_values(self.classes.totals)
        return log_loss(len(totals)), ConstantModel.of_classes(totals)
