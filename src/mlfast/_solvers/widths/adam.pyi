from mlfast._data.types import Doubles
from mlfast._solvers.widths.layout import Layout
from mlfast._solvers.widths.objective import Objective

def descend(
    objective: Objective,
    layout: Layout,
    state: Doubles,
    rules: Doubles,
    rates: Doubles,
    taken: int,
    error: float,
    first_alpha: float,
    shortening: float,
    threads: int,
) -> tuple[float, Doubles]: ...
