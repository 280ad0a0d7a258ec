from typing import final

@final
class Smo:
    capacity: int
    def __init__(self, capacity: int) -> None: ...
