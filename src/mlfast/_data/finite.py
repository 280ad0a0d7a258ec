"""Find the first value that is not finite, and say where it is."""

import numpy as np

from mlfast._data.types import Matrix

# Entries tested for finiteness at a time: the mask of a block stays in L2.
FINITE_BLOCK = 1 << 17


def require_finite(X: Matrix, name: str = "X", *, allow_nan: bool = False) -> None:
    """Raise a ValueError that locates the first NaN or inf in X; return if there is none."""
    values = X if isinstance(X, np.ndarray) else X.data
    if values.size <= FINITE_BLOCK and b"\0" not in np.isfinite(values).tobytes():
        return
    step = max(1, FINITE_BLOCK * len(values) // values.size)
    for start in range(0, len(values), step):
        block = values[start : start + step]
        good = ~np.isinf(block) if allow_nan else np.isfinite(block)
        if good.all():
            continue
        first = np.argwhere(~good)[0]
        cause = "NaN (a missing value)" if np.isnan(block[tuple(first)]) else "infinity"
        first[0] += start
        where = first.tolist()
        if not isinstance(X, np.ndarray):
            where = [
                int(np.searchsorted(X.indptr, where[0], "right")) - 1,
                int(X.indices[where[0]]),
            ]
        raise ValueError(f"{name} contains {cause}, first at {name}{where}.")
