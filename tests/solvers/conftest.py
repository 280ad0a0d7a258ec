"""The tests of a general solver use small tables, which the small solvers would otherwise take."""

import pytest

from tests.solvers.routes import general_solvers

FAMILIES = {"glm", "kernel_models", "least_squares", "svm"}


@pytest.fixture(autouse=True)
def _own_family(request):
    """With --small-solvers, those tests check the small solvers too, but for any of routes."""
    is_general = request.path.parent.name in FAMILIES
    if request.config.getoption("small_solvers") and "monkeypatch" not in request.fixturenames:
        is_general = False
    with general_solvers(is_general):
        yield
