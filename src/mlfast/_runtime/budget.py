"""How much memory a fit's large arrays may take: a share of scikit-learn's `working_memory`.

scikit-learn keeps that setting for each thread. A fit puts it in a context variable, which the pool
hands to its workers, so that neither the budgets nor the bits depend on who runs a task.
"""

from collections.abc import Callable
from contextvars import ContextVar

DEFAULT_MIB = 1024  # scikit-learn's default, at which the solvers state their budgets
# Less would save little beside Python's own memory, and leave no useful preconditioner.
FEWEST_MIB = 16
MOST_MIB = 1 << 30  # which stands for infinity

_working_memory: ContextVar[float] = ContextVar("working_memory")


def budget(usual: int) -> int:
    """Scale a size that suits the default working memory to that of the fit in progress."""
    mebibytes = min(max(_working_memory.get(DEFAULT_MIB), FEWEST_MIB), MOST_MIB)
    return int(usual * mebibytes / DEFAULT_MIB)


def with_working_memory(mebibytes: float, function: Callable[..., object], *args: object) -> None:
    """Call `function` under this setting. A fit inside another keeps the outer one's."""
    token = _working_memory.set(_working_memory.get(mebibytes))
    try:
        function(*args)
    finally:
        _working_memory.reset(token)
