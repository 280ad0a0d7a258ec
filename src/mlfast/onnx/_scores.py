"""Each kind of record as the nodes that give its scores z."""

from functools import singledispatch
from itertools import pairwise

import numpy as np

from mlfast._data.rows import as_dense
from mlfast._data.types import Doubles, Indices
from mlfast._model.density import Density
from mlfast._model.expansion import KernelExpansion
from mlfast._model.linear import LinearFunction
from mlfast._model.pairwise import PairwiseMachine
from mlfast._solvers.svm.machine import pair_columns
from mlfast.onnx._graph import DOUBLE, Graph, Tensor
from mlfast.onnx._kernels import block_rows, distances, kernel_matrix


@singledispatch
def scores_of(record: object, graph: Graph, x: Tensor) -> str:
    """Return z, with a column for each target, class or pair of classes."""
    raise TypeError(f"a {type(record).__name__} has no graph.")


@scores_of.register
def _linear(record: LinearFunction, graph: Graph, x: Tensor) -> str:
    slopes = np.atleast_2d(record.coef).T.astype(DOUBLE)
    return graph("Add", graph("MatMul", x.name, slopes), np.asarray(record.intercept, DOUBLE))


@scores_of.register
def _expansion(record: KernelExpansion, graph: Graph, x: Tensor) -> str:
    if record.coef is not None:
        return _linear(LinearFunction(record.coef, record.intercept), graph, x)
    theta = record.theta.reshape(len(record.theta), -1)

    def sums(body: Graph, rows: str) -> str:
        return body("MatMul", kernel_matrix(body, record.kernel, rows, record.landmarks), theta)

    z = graph.in_blocks(x, block_rows(record.landmarks), theta.shape[1], sums)
    return graph("Add", z, np.asarray(record.intercept, DOUBLE))


@scores_of.register
def _density(record: Density, graph: Graph, x: Tensor) -> str:
    """Sum about the largest term, so that nothing underflows."""
    kernel, points = record.kernel(), record.points

    def logs(body: Graph, rows: str) -> str:
        s = distances(body, kernel, rows, points)
        exponents = body("Sqrt", body("Add", s, s)) if kernel.has_corner else s
        terms = body("Sub", np.log(record.shares), exponents)
        largest = body.as_matrix(Tensor(body.reduce("ReduceMax", terms, 1), ()))
        sums = body("MatMul", body("Exp", body("Sub", terms, largest)), np.ones((len(points), 1)))
        return body("Add", body("Log", sums), largest)

    return graph("Sub", graph.in_blocks(x, block_rows(points), 1, logs), record.log_volume())


@scores_of.register
def _pairwise(record: PairwiseMachine, graph: Graph, x: Tensor) -> str:
    _, vectors, counts, dual, intercepts, coef = record.arrays
    if coef is not None:
        return _linear(LinearFunction(as_dense(coef), intercepts), graph, x)

    def sums(body: Graph, rows: str) -> str:
        return _pair_sums(body, kernel_matrix(body, record.kernel, rows, vectors), dual, counts)

    z = graph.in_blocks(x, block_rows(vectors), np.size(intercepts), sums)
    return graph("Add", z, np.asarray(intercepts, DOUBLE))


def _pair_sums(graph: Graph, K: str, dual: Doubles, counts: Indices) -> str:
    """Sum each class's vectors against every other class, and add the two halves of each pair."""
    if len(dual) == 1:
        return graph("MatMul", K, dual.T)
    sums = [
        graph("MatMul", graph("Slice", K, [start], [end], [1]), dual[:, start:end].T)
        for start, end in pairwise([0, *np.cumsum(counts).tolist()])
    ]
    halves = graph("Concat", *sums, axis=1)
    first, second = pair_columns(len(counts))
    return graph("Add", graph.columns(halves, first), graph.columns(halves, second))
