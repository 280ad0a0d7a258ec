"""A term's cells as nodes. Only the pairs of a row and a cell that reaches it are computed."""

import numpy as np

from mlfast._data.types import Doubles
from mlfast._kernel.formula import RadialKernel
from mlfast._model.cells import Cells
from mlfast._solvers.cells.partition import Partition, paths
from mlfast.onnx._graph import DOUBLE, MOST_VALUES, Graph


def cell_scores(graph: Graph, cells: Cells, kernel: RadialKernel, points: Doubles, Z: str) -> str:
    """Return the cells' weighted average at the rows Z."""
    if points.size + cells.theta.size + cells.partition.members.size > MOST_VALUES // 2:
        raise TypeError(f"{len(points):,} training rows are too many for ONNX. Set landmarks=.")
    weights = _weights(graph, cells.partition, Z)
    pairs = graph("NonZero", graph("Greater", weights, 0.0))
    rows, chosen = graph("Gather", pairs, 0), graph("Gather", pairs, 1)
    members = graph("Gather", points, graph("Gather", cells.partition.members, chosen))
    own = graph("Reshape", graph("Gather", Z, rows), [-1, 1, points.shape[1]])
    gaps = graph("Mul", graph("Sub", members, own), kernel.feature_scales(points.shape[1]))
    powers = graph("Abs", gaps) if kernel.power == 1 else graph("Mul", gaps, gaps)
    K = kernel.export(graph, graph.reduce("ReduceSum", powers, 2, keepdims=True))
    theta = graph("Gather", cells.theta.reshape(*cells.partition.members.shape, -1), chosen)
    sums = graph.reduce("ReduceSum", graph("Mul", K, theta), 1)
    # A row of this matrix has its own pairs' weights.
    numbers = graph("Range", 0, graph("Gather", graph("Shape", Z), 0), 1)
    is_own = graph("Equal", graph("Reshape", numbers, [-1, 1]), rows)
    shares = graph("Mul", graph("Gather", weights, chosen, axis=1), graph.cast(is_own, DOUBLE))
    totals = graph.reduce("ReduceSum", weights, 1, keepdims=True)
    return graph("Div", graph("MatMul", shares, sums), totals)


def _weights(graph: Graph, partition: Partition, Z: str) -> str:
    """Return a column for each cell."""
    if len(partition.reaches) == 1:
        return graph("Add", graph.zeros(Z, 1), 1.0)
    planes, sides = paths(len(partition.reaches))
    heights = graph("Sub", graph("MatMul", Z, partition.axes.T), partition.thresholds)
    beyond = graph.clip(graph("Mul", graph.columns(heights, planes), sides), 0.0, np.inf)
    distances = graph("Sqrt", graph.reduce("ReduceSum", graph("Mul", beyond, beyond), 2))
    closeness = graph("Sub", 1.0, graph("Div", distances, partition.reaches))
    closeness = graph.clip(closeness, 0.0, np.inf)
    return graph("Mul", closeness, closeness)
