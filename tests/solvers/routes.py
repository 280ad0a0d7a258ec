"""Keep single fits from the small solvers."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

ENTRANCES = [
    "mlfast._estimator.linear_model.solve_small",
    "mlfast._estimator.search.ridge.solve_small",
    "mlfast._estimator.search.ridge.leave_one_out_small",
    "mlfast.linear.descend_small",
    "mlfast.linear_classifiers.classify_small",
    "mlfast._estimator.logistic_path.classify_small",
    "mlfast.kernel_models.fit_small_expansion",
    "mlfast.kernel_models.fit_small_ridge",
    "mlfast._estimator.search.base.Search.scores_on_path",
    "mlfast._estimator.svm.fit_small_machine",
    "mlfast._estimator.svm_classifier.fit_small_machine",
]
GENERAL_ENTRANCES = [
    "mlfast._estimator.linear_model.solve_directly",
    "mlfast._estimator.search.ridge.solve_rows",
    "mlfast._estimator.search.ridge.leave_one_out",
    "mlfast.linear.descend_on_table",
    "mlfast._estimator.logistic_path.fit_smooth",
    "mlfast.linear_classifiers.OneAgainstRest",
    "mlfast._estimator.kernel_model.KernelProblem",
    "mlfast._estimator.svm.Trainer",
]


@contextmanager
def _replaced(names, replacement):
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(patch(name, replacement))
        yield


def general_solvers(wanted=True):
    """Within this, every small solver gives no answer."""
    return _replaced(ENTRANCES if wanted else [], lambda *_: None)


def small_solvers():
    """Within this, a fit that reaches a general solver fails."""

    def refuse(*_):
        raise AssertionError("The small solver gave no answer.")

    return _replaced(GENERAL_ENTRANCES, refuse)
