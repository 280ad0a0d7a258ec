"""The small kernel solvers' outputs, as records. None means that the general solver must go on."""

from mlfast._data.rows import as_doubles, take_rows
from mlfast._data.source import Block
from mlfast._data.table import Table
from mlfast._data.types import FLOAT64, Indices, Matrix
from mlfast._model.expansion import KernelExpansion
from mlfast._model.pairwise import PairwiseMachine
from mlfast._solvers.small.kernel_model import SmallKernelModel
from mlfast._solvers.small.kernel_ridge import SmallKernelRidge
from mlfast._solvers.small.svm import SmallMachine
from mlfast._solvers.svm.machine import SupportVectors


def fit_small_expansion(
    solver: SmallKernelModel | None, table: Table
) -> tuple[KernelExpansion, int, float] | None:
    """Return a model with a column of θ for each score, its iterations and its residual."""
    if solver is None or (found := solver.fit(table)) is None:
        return None
    points: Matrix = found["points"]
    if table.sparse:
        points = as_doubles(Block(table.X, table.y, table.weights, 1).weighted_rows().X).copy()
    kernel = solver.choice.given(float(found["gamma"]))
    n_iter, residual = found["report"].tolist()
    record = KernelExpansion(kernel, points, found["theta"], found["intercept"])
    return record, int(n_iter), residual


def fit_small_ridge(
    solver: SmallKernelRidge | None, table: Table
) -> tuple[KernelExpansion, int, float] | None:
    """Do as `fit_small_expansion`, with θ in the shape of y."""
    if (fit := fit_small_expansion(solver, table)) is None or table.y.ndim > 1:
        return fit
    record, n_iter, residual = fit
    return record.for_vector(), n_iter, residual


def fit_small_machine(
    solver: SmallMachine | None, table: Table
) -> tuple[PairwiseMachine, Indices] | None:
    """Return a machine that has converged, and the steps of each of its problems."""
    if solver is None or (found := solver.fit(table)) is None:
        return None
    support = found["support"]
    vectors: Matrix = found["vectors"]
    if table.sparse:
        vectors = take_rows(table.X, support, 1, FLOAT64)
    arrays = SupportVectors(
        support, vectors, found["counts"], found["dual"], found["intercept"], found.get("coef")
    )
    kernel = solver.choice.given(float(found["gamma"]))
    return PairwiseMachine(kernel, arrays, table.n_rows), found["steps"].astype(int)
