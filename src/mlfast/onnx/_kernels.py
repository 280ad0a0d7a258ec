"""The kernel matrix between a graph's rows and a model's landmarks.

A runtime holds several arrays of the matrix's size at once, so models ask for it in blocks of rows.
"""

import math

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from mlfast._data.rows import as_dense
from mlfast._data.types import Doubles, Matrix
from mlfast._kernel.formula import Formula, Kernel, RadialKernel
from mlfast.onnx._graph import MOST_VALUES, Graph

# While γ‖y‖² about the centre is below this, ‖x‖² + ‖y‖² - 2x·y gives an entry to about 1e-12.
LARGEST_NORM = 500
# A block has about this many entries, which is 2 MB, within these numbers of rows.
BLOCK_ENTRIES = 1 << 18
FEWEST_ROWS = 16
MOST_ROWS = 1024


def block_rows(landmarks: Matrix) -> int:
    return min(max(BLOCK_ENTRIES // max(landmarks.shape[0], 1), FEWEST_ROWS), MOST_ROWS)


def kernel_matrix(graph: Graph, kernel: Kernel, x: str, landmarks: Matrix) -> str:
    if not isinstance(kernel, Formula):
        raise TypeError(f"a {kernel.name} kernel has no formula that ONNX could hold.")
    if math.prod(landmarks.shape) > MOST_VALUES:
        raise TypeError(f"dense landmarks of shape {landmarks.shape} are too large for ONNX.")
    Y = as_dense(landmarks).astype(float)
    if not len(Y):
        return graph.zeros(x, 0)
    if isinstance(kernel, RadialKernel):
        return kernel.export(graph, distances(graph, kernel, x, Y))
    _, scale, offset, _ = kernel.native()
    return kernel.export(graph, graph("Add", graph("Mul", graph("MatMul", x, Y.T), scale), offset))


def distances(graph: Graph, kernel: RadialKernel, x: str, Y: Doubles) -> str:
    """Return Σ γ |xⱼ - yⱼ|^power."""
    scales = kernel.feature_scales(Y.shape[1])
    centre = np.median(Y, axis=0)
    centred = (Y - centre) * scales
    norms = np.einsum("ij,ij->i", centred, centred)
    if kernel.power == 1 or kernel.has_corner or not norms.max() <= LARGEST_NORM:
        return _by_differences(graph, x, Y, scales, kernel.power)
    x = graph("Mul", graph("Sub", x, centre), scales)
    own = graph("MatMul", graph("Mul", x, x), np.ones((Y.shape[1], 1)))
    return graph("Add", graph("Add", graph("MatMul", x, -2 * centred.T), norms), own)


def _by_differences(graph: Graph, x: str, Y: Doubles, scales: Doubles, power: int) -> str:
    """Return Σ |s (x - y)|^power, by a loop over the features, so that memory is one matrix's."""
    body = graph.subgraph()
    total, column, points, scale = (body.new_name(each) for each in ("sum", "x", "y", "scale"))
    gaps = body("Mul", body("Sub", column, points), scale)
    following = body("Add", total, body("Abs", gaps) if power == 1 else body("Mul", gaps, gaps))

    def declare(name: str, *shape: int | None) -> ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.DOUBLE, shape)

    inputs = [
        declare(total, None, len(Y)),
        declare(column, None, 1),
        declare(points, len(Y)),
        declare(scale, 1),
    ]
    loop = body.to_proto(body.prefix, inputs, [declare(following, None, len(Y))])
    start = graph.zeros(x, len(Y))
    columns = graph("Reshape", graph("Transpose", x), [0, 0, 1])
    return graph("Scan", start, columns, Y.T, scales[:, None], body=loop, num_scan_inputs=3)
