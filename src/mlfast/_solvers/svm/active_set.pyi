from typing import final

import numpy as np
from numpy.typing import NDArray

@final
class ActiveSet:
    def __init__(
        self, rows: NDArray[np.intp], capacity: int, fresh: int, epsilon: float
    ) -> None: ...
