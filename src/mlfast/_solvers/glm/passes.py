"""The plan of a linear classifier's passes over its rows."""

from typing import NamedTuple, TypeAlias

from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._loss.losses import Loss
from mlfast._solvers.glm.margin_pass import MarginPass
from mlfast._solvers.glm.scaling import Scaling

# As `MarginPass.dual_point` gives them. Any design may leave out the gradient.
DualSums: TypeAlias = tuple[float, float, Doubles, Doubles, Doubles | None]


class Passes(NamedTuple):
    """What a `MarginPass` is to sum."""

    loss: Loss
    blocks: int
    remember: bool
    patience: float = 0.0  # as in `SmoothObjective`
    omits_far_rows: bool = False
    is_thin: bool = False  # whether each score has a block, summed from stored values
    by_class: bool = False  # whether each may have one from a sample of dense rows


def margin_pass_of(scaling: Scaling, passes: Passes, table: Table) -> MarginPass:
    return MarginPass(table, scaling.centre, scaling.scale, *passes[:3])
