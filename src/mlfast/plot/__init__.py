"""Draw how a model fits, what it depends on, and how gradient descent moves.

Each function draws on the axes that you give it, or on a new figure, and returns the axes. None
shows or saves the figure, and none changes Matplotlib's settings.
"""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("mlfast.plot needs Matplotlib: pip install matplotlib") from error

from mlfast.plot._descent import cost_curves, descent_path
from mlfast.plot._models import decision_boundary, importances
from mlfast.plot._regression import regression

__all__ = ["cost_curves", "decision_boundary", "descent_path", "importances", "regression"]
