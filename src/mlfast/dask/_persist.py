"""`persist`: hold arrays in memory under names that tell `fit` that their rows match."""

from typing import Any
from uuid import uuid4

import dask.base
from dask.array.core import Array

from mlfast.dask._graph import SharedSteps
from mlfast.dask._order import check_order, name_for_order


def persist(X: Any, *others: Any) -> tuple[Any, ...]:
    """Persist Dask arrays as `dask.persist` does, and let `fit` know that their rows match.

    A persisted array has forgotten how it was made, so `fit` cannot tell whether it hides a
    shuffle. This function checks the order of the rows first, while the graphs still show it.

    Examples
    --------
    >>> import dask.array as da
    >>> import mlfast.dask
    >>> X = da.random.default_rng(0).normal(size=(1000, 2), chunks=(300, 2))
    >>> X, y = mlfast.dask.persist(X, 3 * X[:, 0] - X[:, 1])
    >>> mlfast.dask.fit(mlfast.LinearRegression(), X, y).coef_.round(9)
    array([ 3., -1.])

    Parameters
    ----------
    X : Dask array
        The rows.
    *others : Dask arrays
        The targets or the weights of those rows.

    Returns
    -------
    tuple of Dask arrays
        The same arrays, held in memory.
    """
    arrays = (X, *others)
    for array in arrays:
        if not isinstance(array, Array):
            raise TypeError(
                f"persist takes Dask arrays, not {type(array).__name__}. Wrap an array in "
                "dask.array.from_array. For a frame, call table.persist(), and select X and y from "
                "the result."
            )
    for position, array in enumerate(others, 2):
        check_order(X, array, f"argument {position}")
    name = name_for_order(X)
    steps = SharedSteps(*arrays)
    if steps.tasks:
        arrays = tuple(
            Array(steps.rewrite(array), steps.rename(array.name), array.chunks, meta=array._meta)  # type: ignore[no-untyped-call]
            for array in arrays
        )
    renamed = [
        array.map_blocks(_same, name=f"{name}-{uuid4().hex}", meta=array._meta) for array in arrays
    ]
    return tuple(dask.base.persist(*renamed))  # type: ignore[no-untyped-call]


def _same(block: Any) -> Any:
    return block
