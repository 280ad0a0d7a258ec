from collections.abc import Callable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

def parallel_map(
    function: Callable[[_Item], _Result], items: Iterable[_Item], threads: int
) -> list[_Result]: ...
