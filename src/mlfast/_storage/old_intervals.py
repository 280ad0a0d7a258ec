"""The migration of a `KernelRegressor`'s intervals from format 2.

Those were the mean plus and minus a quantile of the held-out errors' sizes, each over its spread
under a Gaussian process. Format 2 kept the errors, and found those sizes on first use.
"""

from typing import Any

import numpy as np

from mlfast._kernel.formula import RADIAL_KERNELS
from mlfast._solvers.intervals.process import Process
from mlfast._solvers.widths.embedding import Embedding

# The process saw this many of the stored rows, and the importances this many.
PROCESS_ROWS, PROBE_ROWS = 5000, 256


def tabulate_the_errors(fitted: dict[str, Any]) -> None:
    """It follows the step that makes the model a sum of one term."""
    if "_held_errors" not in fitted:
        return
    rows, weights, folds = fitted["_rows"], fitted.pop("_weights"), fitted.pop("_folds")
    sizes, alpha = abs(fitted.pop("_held_errors")), fitted["alpha_"]
    Z = Embedding(**fitted["_terms"]["terms"][0]["embedding"])(rows)
    kernel = RADIAL_KERNELS[fitted["kernel_"]].of_unit_width()
    for fold in np.unique(folds[folds >= 0]):
        seen = np.flatnonzero(folds[:PROCESS_ROWS] != fold)
        process = Process(kernel, Z[seen], weights[seen], alpha, 1)
        sizes[folds == fold] /= process.spreads(Z[folds == fold], 1)
    none, nothing, unbounded = np.empty(0, np.intp), np.empty(0), np.array([-np.inf, np.inf])
    anchors = {"rows": rows[:PROCESS_ROWS], "weights": weights[:PROCESS_ROWS], "alpha": alpha}
    stretches = dict.fromkeys(["starts", "ends"], nothing) | {"features": none}
    fitted["_rows"] = rows[:PROBE_ROWS].copy()
    fitted["_errors"] = {
        "is_root": False,
        "anchors": anchors | {"least_spread": 0.0},
        "noise": stretches | {"rises": np.empty((0, 1))},
        "table": _mirrored(sizes[folds >= 0], weights[folds >= 0]),
        "limits": {
            "bounds": unbounded,
            "extremes": unbounded,
            "least_tail": 0,
            "is_whole": False,
            "refunds": 0,
        },
        "gaps": stretches | {"units": nothing, "spread": 0.0},
        "closed": np.arange(rows.shape[1]),
    }


def _mirrored(sizes: Any, weights: Any) -> dict[str, Any]:
    """Return a table of one segment, with each size on either side of 0. It never warns."""
    order, shares = sizes.argsort(), weights / weights.sum()
    largest = sizes.max(initial=0) or 1
    deviation = largest * np.sqrt((shares * (sizes / largest) ** 2).sum()) if len(sizes) else np.inf
    halves = shares[order].cumsum() / (1 + (shares**2).sum()) / 2
    return {
        "centres": np.zeros(1),
        "levels": np.r_[0.5 - halves[::-1], 0.5 + halves][None],
        "scores": np.r_[-sizes[order][::-1], sizes[order]],
        "piles": np.zeros((1, 2)),
        "deviations": np.array([deviation]),
        "least_tail": 0.0,
    }
