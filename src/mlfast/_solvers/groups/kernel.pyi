from mlfast._data.types import Doubles, Indices
from mlfast._kernel.formula import Kernel
from mlfast._solvers.groups.passes import GroupPass
from mlfast._solvers.groups.rows import GroupedRows

class KernelPass(GroupPass): ...
class ScorePass(KernelPass): ...
class RidgePass(KernelPass): ...
class SupportPass(KernelPass): ...

def group_scores(
    rows: GroupedRows,
    kernel: Kernel,
    gamma: Doubles,
    points: Doubles,
    bounds: Indices,
    theta: Doubles,
    intercept: Doubles,
    threads: int,
) -> Doubles: ...
def fit_kernel_ridge(
    rows: GroupedRows,
    kernel: Kernel,
    gamma: Doubles,
    alpha: float,
    fit_intercept: bool,
    most_rows: int,
    threads: int,
) -> tuple[Doubles, Doubles]: ...
def fit_svm(
    rows: GroupedRows,
    kernel: Kernel,
    gamma: Doubles,
    C: float,
    epsilon: float | None,
    tol: float,
    most_rows: int,
    threads: int,
) -> tuple[Doubles, Doubles, Indices]: ...
