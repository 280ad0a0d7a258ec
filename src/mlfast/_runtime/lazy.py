"""An attribute that is computed when it is first read.

On Python 3.11, `functools.cached_property` holds one lock for all instances. Fits in other threads
wait for it, and a child that is forked meanwhile waits for ever.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class Lazy(Generic[Value]):
    """Threads that race may each compute the value, and all get the first."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: Value = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
