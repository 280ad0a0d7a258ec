from typing import Any, final

from mlfast._data.types import Doubles, Indices

def project(Z: Doubles, rows: Indices, axis: Doubles) -> Doubles: ...

@final
class Router:
    def __init__(self, partition: Any) -> None: ...
    def route(self, Z: Doubles) -> tuple[Indices, Indices, Doubles]: ...
