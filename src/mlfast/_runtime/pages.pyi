from typing import Any, TypeVar

from numpy.typing import NDArray

_Array = TypeVar("_Array", bound=NDArray[Any])

def mapped(array: _Array, threads: int) -> _Array: ...
