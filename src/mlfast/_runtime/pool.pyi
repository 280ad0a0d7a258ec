from collections.abc import Callable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

def with_alarm(
    check: Callable[[], object], function: Callable[..., _Result], *args: object
) -> _Result: ...
def on_own_core(
    function: Callable[..., _Result], args: tuple[object, ...], kwargs: dict[str, object]
) -> _Result: ...
def parallel_map(
    function: Callable[[_Item], _Result],
    items: Iterable[_Item],
    threads: int,
    at_once: int | None = None,
) -> list[_Result]: ...
def record(function: Callable[[], object]) -> list[tuple[float, int, int, int]]: ...
def time_hand_off() -> float: ...
