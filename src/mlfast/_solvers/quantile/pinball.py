"""The pinball loss, as a hinge problem in standardised rows."""

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._linalg.cholesky import Cholesky
from mlfast._solvers.glm.optimality import DualPoint
from mlfast._solvers.glm.scaling import Scaling
from mlfast._solvers.glm.standard_rows import DenseRows
from mlfast._solvers.hinge.problem import StandardHinge

# The β may miss by this many times a sum's rounding, or 1e-13 of its terms. Centring leaves columns
# that were dependent that far from it, and then no β balances on all of them.
BALANCE_ROUNDINGS = 200
# A column depends on others if they leave this share of its sum of squares.
DEPENDENT = 1e-10


class PinballHinge(StandardHinge):
    """A problem with no L2 penalty, whose gap is infinite unless the β balance on every column."""

    def dual_point(self, theta: Doubles, beta: Doubles, loss: float, slack: float) -> DualPoint:
        point = super().dual_point(theta, beta, loss, slack)
        magnitudes = point.magnitudes.copy()
        magnitudes[:-1] += self.scaling.bulk[:, None] * magnitudes[-1]  # a lone row's β may be 0
        return point._replace(magnitudes=BALANCE_ROUNDINGS * magnitudes)

    def _must_balance(self) -> bool:
        """To mend their sum alone would unbalance a column that has a far value."""
        return False


def without_dependent_columns(table: Table, scaling: Scaling) -> Scaling:
    """Hold their coefficients at 0. With no penalty, the steps would drift along them."""
    rows = DenseRows(table, scaling.centre, scaling.scale, True)
    products = rows.block(np.ones(table.n_rows))[0, ::-1, ::-1].copy()  # the intercept comes first
    products[0, 0] *= scaling.penalty.intercept
    kept = Cholesky(products, DEPENDENT * products.diagonal(), table.threads).kept[:0:-1]
    penalty = scaling.penalty._replace(ridge=np.where(kept, scaling.penalty.ridge, 1))
    return scaling._replace(scale=scaling.scale * kept, penalty=penalty)
