"""A linear classifier's standardised rows with their loss: in memory, sparse, or in blocks."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from mlfast._data.source import Block, Rows, Sums
from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._solvers.glm.class_hessians import ClassHessians
from mlfast._solvers.glm.passes import DualSums, Passes, margin_pass_of
from mlfast._solvers.glm.scaling import OUTLYING, Scaling
from mlfast._solvers.glm.sparse_design import SparseDesign
from mlfast._solvers.glm.updated_hessian import UPDATED_FEATURES, UPDATED_VALUES, UpdatedHessian


class Design(Protocol):
    """What Newton's method needs of a loss on some rows. `MarginPass` describes each method."""

    def evaluate(
        self, theta: Doubles, hessian: bool, threshold: float
    ) -> tuple[float, float, float, Doubles, Doubles | None]: ...

    def keep_curvatures(self) -> None: ...

    def hessian_times(self, direction: Doubles) -> Doubles: ...

    def hessian_moments(self, theta: Doubles) -> tuple[Doubles, Doubles]: ...

    def dual_point(self, theta: Doubles, step: Doubles) -> DualSums: ...


def design_of(table: Table | Rows, scaling: Scaling, passes: Passes) -> Design:
    """Return the design of a table in memory, or of rows that are held elsewhere."""
    if isinstance(table, Rows):
        return SummedDesign(table, scaling, passes)
    if passes.omits_far_rows:
        table = _without_far_rows(table, scaling)
    spares_dense = passes.is_thin or (passes.patience and not scaling.has_outliers())
    if table.sparse and (not passes.blocks or spares_dense):
        return SparseDesign(table, scaling, passes)
    is_large = table.n_features >= UPDATED_FEATURES and table.n_values >= UPDATED_VALUES
    has_zeros = table.weights is not None and not table.weights.all()
    is_whole = passes.blocks and (passes.patience or not passes.remember)
    if passes.loss.has_corner and is_large and is_whole and not has_zeros:
        return UpdatedHessian(table, scaling, passes)
    if passes.by_class and not (table.sparse or has_zeros or scaling.has_outliers()):
        return ClassHessians(table, scaling, passes)
    return margin_pass_of(scaling, passes, table)


def _without_far_rows(table: Table, scaling: Scaling) -> Table:
    weights = np.where(scaling.row_sizes(table.X) > OUTLYING, 0.0, 1.0)
    if table.weights is not None:
        weights *= table.weights
    return Table(table.X, table.y, weights, table.threads) if weights.any() else table


class SummedDesign:
    """The sum of a design for each batch of rows. None of those outlasts a pass."""

    def __init__(self, rows: Rows, scaling: Scaling, passes: Passes) -> None:
        self.sum = partial(rows.sum, _ask_batch, scaling)
        self.passes = passes

    def evaluate(
        self, theta: Doubles, hessian: bool, threshold: float
    ) -> tuple[float, float, float, Doubles, Doubles | None]:
        self.theta = theta
        return self.sum(self.passes, _evaluate, theta, hessian, threshold)

    def keep_curvatures(self) -> None:
        self.passes = self.passes._replace(remember=True)

    def hessian_times(self, direction: Doubles) -> Doubles:
        return np.asarray(self.sum(self.passes, _hessian_times, self.theta, direction)[0])

    def hessian_moments(self, theta: Doubles) -> tuple[Doubles, Doubles]:
        return self.sum(self.passes, _hessian_moments, theta)

    def dual_point(self, theta: Doubles, step: Doubles) -> DualSums:
        return self.sum(self.passes, _dual_point, theta, step)


def _ask_batch(
    batch: Block, scaling: Scaling, passes: Passes, ask: Callable[..., Sums], *args: Any
) -> Sums:
    table = Table(batch.X, batch.y, batch.weights, batch.threads)
    return ask(design_of(table, scaling, passes), *args)


def _evaluate(design: Design, theta: Doubles, hessian: bool, threshold: float) -> Sums:
    return design.evaluate(theta, hessian, threshold)


def _hessian_times(design: Design, theta: Doubles, direction: Doubles) -> Sums:
    design.evaluate(theta, False, 0.0)
    return (design.hessian_times(direction),)


def _hessian_moments(design: Design, theta: Doubles) -> Sums:
    return design.hessian_moments(theta)


def _dual_point(design: Design, theta: Doubles, step: Doubles) -> Sums:
    return design.dual_point(theta, step)
