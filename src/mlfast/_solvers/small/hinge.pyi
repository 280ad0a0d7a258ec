from collections.abc import Sequence
from typing import final

from mlfast._optim.control import Control
from mlfast._solvers.glm.classifiers import Objective
from mlfast._solvers.small.linear_classifier import SmallLinearClassifier

@final
class SmallHinge(SmallLinearClassifier):
    def __init__(
        self, classes: int, positives: Sequence[int], objective: Objective, control: Control
    ) -> None: ...
