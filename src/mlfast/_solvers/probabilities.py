"""From a classifier's scores z to its labels and probabilities, which always agree.

z has a column for each class or, for two classes, one column: the log-odds of the second.
"""

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._linalg.few_rows import largest_columns

# So few take less time than handing over the GIL, as NumPy would.
FEW_SCORES = 4096
# How far an absent class scores below the others. It is finite, for the metrics' sake, and its
# exponential is 0.
NEVER = -746.0


def log_softmax(z: Doubles) -> Doubles:
    """Return log p for each class. It is finite, and accurate even where p rounds to 0 or 1."""
    if z.shape[1] == 1:
        pair: Doubles = np.minimum(z * (-1, 1), 0) - np.log1p(np.exp(-abs(z)))
        return pair
    top = np.arange(len(z)), z.argmax(axis=1)
    logs: Doubles = z - z[top][:, None]
    others = np.exp(logs)
    others[top] = 0
    logs -= np.log1p(others.sum(axis=1, keepdims=True))
    return logs


def winners(z: Doubles, first_on_tie: bool = False) -> Indices:
    """Return the most probable class. Of two, z = 0 gives the second, unless `first_on_tie`."""
    if z.shape[1] > 1:
        best: Indices = largest_columns(z) if z.size <= FEW_SCORES else z.argmax(axis=1)
    elif first_on_tie:
        best = (z[:, 0] > 0.0).astype(np.intp)
    else:
        best = (z[:, 0] >= 0.0).astype(np.intp)
    return best


def probabilities(z: Doubles, log: bool = False, first_on_tie: bool = False) -> Doubles:
    """Return p or log p. Where the winner ties, it gains one rounding, so that argmax finds it."""
    values = log_softmax(z) if log else np.exp(log_softmax(z))
    best = winners(z, first_on_tie)
    tied = np.flatnonzero(values.argmax(axis=1) != best)
    values[tied, best[tied]] = np.nextafter(values[tied].max(axis=1), np.inf)
    return values
