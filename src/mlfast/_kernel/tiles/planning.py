"""Choose the quickest layout for a set of points, from a small sample of them.

Every layout gives the promised accuracy on any input, so a misleading sample costs only time.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mlfast._data.rows import as_dense
from mlfast._data.types import FLOAT32, FLOAT64, Doubles, Matrix
from mlfast._kernel.formula import Formula, extremes
from mlfast._kernel.tiles.compress import Compressed, compress
from mlfast._kernel.tiles.points import Form, Layout
from mlfast._runtime.cpu import isa_name


class Precision(NamedTuple):
    """The type of the entries, and the absolute error of a radial kernel's."""

    dtype: np.dtype[Any]
    tolerance: float
    paired: bool = False  # whether the rows are first rounded to 16 bits, which adds to the error


DOUBLE, SINGLE = Precision(FLOAT64, 1e-12), Precision(FLOAT32, 1e-5)
# Ample for a first solve, which is then checked in float64.
ESTIMATE = Precision(FLOAT32, 1e-4)
PAIRED = Precision(FLOAT32, 2e-5, True)
PRECISION_OF = {FLOAT64: DOUBLE, FLOAT32: SINGLE}

SAMPLE_ROWS = 48  # or an eighth of the rows, if that is fewer
SAMPLED_FEATURES = 10_000  # wider sparse rows are not made dense to be looked at
# With fewer columns than this, preparing a row costs more than any layout could save.
FEWEST_ROWS = 64
# Up to here, subtracting costs less than centring and checking the products.
DIFFERENCES_FEATURES = 12
# A recomputed entry costs as much as 50 ordinary ones, and direct differences at most 2.
RECOMPUTED_SHARE = 0.01
# A sparse row loads a vector for each multiply-add, which makes each about four times as slow.
SPARSE_DENSITY = 0.25
SPARSE_FEATURES = 32
# Dense panels beat lists of entries above this density, if they fit in the memory below.
PANEL_DENSITY = 0.02
PANEL_BYTES = 1 << 27
# From so many features, and this density, 16-bit products gain more than their rounding costs.
PAIRED_FEATURES, PAIRED_DENSITY = 96, 0.15


def holds_float32(kernel: Formula) -> bool:
    """Tell whether float32 has the range for the distances that matter at this γ."""
    low, high = extremes(kernel.gamma)
    return low > 1e-20 and high < 1e20


def prefers_sparse(kernel: Formula, Y: Matrix, precision: Precision) -> bool:
    """Tell whether Y is better held as CSR, whichever way it came."""
    rows, features = Y.shape
    if not isinstance(Y, np.ndarray):
        return bool(Y.nnz < SPARSE_DENSITY * max(rows, 1) * features)
    if features < SPARSE_FEATURES or rows < FEWEST_ROWS:
        return False
    sample = _sample(Y)
    if np.count_nonzero(sample) >= SPARSE_DENSITY * sample.size:
        return False
    layout = Layout(kernel, Form.SPARSE_ROWS, precision.dtype, features, precision.tolerance)
    return not (kernel.is_radial and _loses_digits(layout, sample))


def pairs_pay(kernel: Formula, Y: Matrix | Compressed) -> bool:
    """Tell whether rows rounded to 16 bits beat float32. NEON multiplies them no faster."""
    rows, features = Y.shape
    if not (kernel.is_radial and kernel.power == 2) or isinstance(kernel.gamma, np.ndarray):
        return False
    dense_enough = isinstance(Y, np.ndarray) or len(Y.data) >= PAIRED_DENSITY * rows * features
    return features >= PAIRED_FEATURES and bool(dense_enough) and isa_name() != "neon"


def recomputes_often(layout: Layout, Y: Matrix) -> bool:
    """Tell whether these rows lose too many digits in a sparse layout, which cannot centre them."""
    if not Y.shape[0] or (Y.shape[1] > SAMPLED_FEATURES and not isinstance(Y, np.ndarray)):
        return False
    return _loses_digits(layout, _sample(Y))


def _loses_digits(layout: Layout, sample: Doubles) -> bool:
    terms = int(np.count_nonzero(sample)) // len(sample)
    return layout.recomputed_share(sample, terms) > RECOMPUTED_SHARE


def choose_layout(
    kernel: Formula,
    Y: Matrix | Compressed,
    precision: Precision,
    columns: int,
    direct: bool = False,
) -> Layout:
    """Return a layout for Y as it is stored, of which `columns` rows are packed at a time.

    With `direct`, dense rows under a radial kernel are always subtracted.
    """
    rows, features = Y.shape
    dtype, tolerance, paired = precision
    if paired:
        with np.errstate(all="ignore"):
            mean = np.nan_to_num(_sample(Y).mean(axis=0))
        sparse = not isinstance(Y, np.ndarray)
        return Layout(kernel, Form.PAIRS, dtype, features, tolerance, mean, sparse)
    itemsize = dtype.itemsize
    if not isinstance(Y, np.ndarray):
        if features >= 2**31:
            raise ValueError(f"Sparse input can have 2**31 - 1 features, but it has {features}.")
        dense_enough = len(Y.data) >= PANEL_DENSITY * max(rows, 1) * features
        # A panel is up to 64 columns wide, however few there are.
        fits = (columns + 64) * features * itemsize <= max(PANEL_BYTES, 8 * Y.data.nbytes)
        form = Form.SPARSE_ROWS if dense_enough and fits else Form.INVERTED
        return Layout(kernel, form, dtype, features, tolerance)
    if not kernel.is_radial:
        return Layout(kernel, Form.PRODUCTS, dtype, features, tolerance)
    narrowed = itemsize < Y.itemsize  # rounding must not meet an offset
    may_expand = kernel.power == 2 and features > DIFFERENCES_FEATURES and rows >= FEWEST_ROWS
    may_expand = may_expand and not direct
    if not (may_expand or (narrowed and rows)):
        return Layout(kernel, Form.DIFFERENCES, dtype, features, tolerance)
    sample = _sample(Y)
    centre = _centre_of(sample)
    if may_expand:
        layout = Layout(kernel, Form.PRODUCTS, dtype, features, tolerance, centre)
        with np.errstate(over="ignore"):
            centred = sample if centre is None else sample - centre
        if layout.recomputed_share(centred, features) <= RECOMPUTED_SHARE:
            return layout
    centre = centre if narrowed else None
    return Layout(kernel, Form.DIFFERENCES, dtype, features, tolerance, centre)


def stored_as(X: Matrix, sparse: bool, threads: int) -> Matrix | Compressed:
    """Return X as CSR or as a dense matrix, without a copy if it already is."""
    if isinstance(X, np.ndarray):
        return compress(X, threads) if sparse else X
    return X if sparse else X.toarray()


def _sample(Y: Matrix | Compressed) -> Doubles:
    """Take rows at golden-ratio steps, which no periodic order of the rows can match."""
    steps = np.arange(min(Y.shape[0] // 8 + 1, SAMPLE_ROWS)) * 0.6180339887
    rows = (steps % 1 * Y.shape[0]).astype(np.intp)
    if not isinstance(Y, Compressed):
        return as_dense(Y[rows]).astype(np.float64, copy=False)
    sample = np.zeros((len(rows), Y.shape[1]))
    for dense, start, end in zip(sample, Y.indptr[rows], Y.indptr[rows + 1], strict=True):
        dense[Y.indices[start:end]] = Y.data[start:end]
    return sample


def _centre_of(sample: Doubles) -> Doubles | None:
    """Return the median row; or None, which saves a copy of the data, if the origin is as good."""
    with np.errstate(all="ignore"):
        squares, total = np.einsum("ij,ij->i", sample, sample), sample.sum(axis=0)
        offset = np.einsum("j,j->", total, total) / len(sample) ** 2
        # Against the smallest row, so that an outlier can only argue for centring.
        if offset < squares.min() / 2 and squares.max() < 16 * squares.min():
            return None
    middle = len(sample) // 2
    return np.array(np.partition(sample, middle, axis=0)[middle])
