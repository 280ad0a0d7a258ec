"""Find the user's functions in Dask's tasks, and keep them from changing their inputs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
from dask.task_spec import DataNode, Task
from dask.utils import funcname, methodcaller

# The packages whose functions Dask puts in a graph by itself, and which are repeatable.
LIBRARIES = {"builtins", "_operator", "dask", "distributed", "mlfast", "numpy", "pandas"}


def user_function(task: Any) -> tuple[int, str] | None:
    """Return the identity and the name of a function that the user applies to blocks."""
    if not isinstance(task, Task):
        return None
    function = task.kwargs.get("_func", task.func)  # `map_partitions` wraps it
    while isinstance(function, partial):
        # The optimiser wraps it again, to select columns.
        selects = getattr(function.func, "__name__", "") == "projected_operation"
        function = function.args[0] if selects else function.func
    # Dask calls pandas directly, so `DataFrame.sample` in that wrapper is the user's choice.
    trusted = LIBRARIES - {"pandas"} if "_func" in task.kwargs else LIBRARIES
    return None if _is_from(function, trusted) else (id(function), funcname(function))


def _is_from(function: Any, packages: set[str]) -> bool:
    module = getattr(function, "__module__", None) or "builtins"
    return module.partition(".")[0] in packages and not module.startswith("numpy.random")


def involves_user(task: Any) -> bool:
    """Tell whether a task calls a function of the user's, or is handed one."""
    return user_function(task) is not None or any(
        part.method == "sample"
        if isinstance(part, methodcaller)
        else not (isinstance(part, type) or _is_from(part, LIBRARIES))
        for part in _parts(task)
        if callable(part)
    )


def _parts(value: Any) -> Iterator[Any]:
    yield value
    inner: Any = ()
    if isinstance(value, Task):
        inner = value.func, value.args, value.kwargs
    elif isinstance(value, partial):
        inner = value.func, value.args, value.keywords
    elif isinstance(value, DataNode):
        inner = [value.value]
    elif isinstance(value, dict | list | tuple):
        inner = value.values() if isinstance(value, dict) else value
    for item in inner:
        yield from _parts(item)


def on_copies(task: Any) -> Any:
    """Hand copies to a function of the user's. One that works in place would spoil a later pass."""
    if isinstance(task, Task) and involves_user(task):
        return Task(task.key, partial(_call_on_copies, task.func), *task.args, **task.kwargs)
    return task


def _call_on_copies(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*map(_copy, args), **kwargs)


def _copy(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_copy, value))
    is_array = isinstance(value, np.ndarray) and not isinstance(value, np.memmap)
    is_block = is_array or isinstance(value, pd.DataFrame | pd.Series) or hasattr(value, "nnz")
    return value.copy() if is_block else value
