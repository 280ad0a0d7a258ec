"""A kernel states its own facts, and none is borrowed from the exponential."""

import numpy as np
import pytest

from mlfast._kernel.formula import RadialKernel
from mlfast._kernel.operator import KernelOperator
from mlfast._solvers.widths.objective import Objective

ROWS = np.eye(3)


class Unfinished(RadialKernel):
    name = "unfinished"
    function = "matern32"
    has_corner = False
    order = 3


def test_a_kernel_without_a_derivative_a_reach_or_an_export_is_refused():
    with pytest.raises(NotImplementedError):
        Unfinished().reach(1e-9)
    with pytest.raises(NotImplementedError):
        Unfinished().export(lambda *inputs: "k", "s")
    objective = Objective(ROWS, ROWS, np.ones(3), np.ones(3), 3)
    with pytest.raises(AttributeError, match="derivative"):
        objective.pose(3, np.arange(3)[None, None], Unfinished())


def test_a_formula_that_is_not_compiled_is_refused(monkeypatch):
    monkeypatch.setattr(Unfinished, "function", "cauchy")
    with pytest.raises(NotImplementedError, match="cauchy"):
        KernelOperator(Unfinished(), ROWS, 1).matrix(None, 1)
