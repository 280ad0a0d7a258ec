from typing import final

from mlfast._data.types import Doubles, Indices

@final
class Layout:
    @property
    def sizes(self) -> tuple[int, ...]: ...
    def __init__(self, masses: Doubles, gaps: Doubles, middles: Indices, mixes: bool) -> None: ...
    def embed(self, vector: Doubles, shortening: float) -> tuple[Doubles, Doubles | None]: ...
