"""Drive the descent loops: choose the cheaper form of the cost, and tell when they diverge.

The largest stable rate comes from the Hessian's largest eigenvalue, by Lanczos's iteration (1950).
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._runtime import costs
from mlfast._runtime.blas import blas_call
from mlfast._solvers.descent.descent_loop import DescentLoop, TextbookDescent
from mlfast._solvers.descent.quadratic import Cost

# The covariance of this many columns takes 72 MB, and a pass holds several.
MAX_MOMENT_COLUMNS = 3000
# Values recorded by one call of a loop, so that a huge max_iter reserves no memory.
VALUES_PER_RUN = 1 << 20
# Enough to find the largest curvature to four digits even in a crowded spectrum.
LANCZOS_STEPS = 100


class DivergenceError(ValueError):
    """The learning rate is too large, so the cost rose instead of falling.

    Examples
    --------
    >>> import mlfast
    >>> try:
    ...     mlfast.gradient_descent([[-2.0], [2.0]], [0.0, 1.0], learning_rate=1.0)
    ... except mlfast.DivergenceError as error:
    ...     print(f"{error.stable_rate:g}", error.cost_history)
    0.5 [0.25  1.125]

    Attributes
    ----------
    stable_rate : float
        The limit for this data. Every smaller rate converges.
    cost_history : ndarray of shape (n_steps + 1,)
        The starting cost, and the cost after each step, up to the one that rose. From
        `GradientDescentRegressor`, these are the costs of the standardised target that diverged.
    theta_path : ndarray of shape (n_steps + 1, n_features + 1) or None
        The parameters that go with each cost, if `gradient_descent` was given `keep_path`.
    """

    __module__ = "mlfast"
    # They are set after construction, so that the error pickles as any other does.
    stable_rate: float
    cost_history: Doubles
    theta_path: Doubles | None


class Trace(NamedTuple):
    """For each loop, J and perhaps θ: at the start, and after each step that it took."""

    values: list[Doubles]
    paths: list[Doubles]


def moments_are_cheaper(table: Table, steps: int) -> bool:
    """Tell whether one pass for the moments beats a pass for each step."""
    m, n = table.n_rows, table.n_features
    by_rows = (steps + 1) * costs.one_pass(m, n, table.n_values)
    by_moments = costs.gram(m, n) + steps * n * n * costs.DENSE_VALUE / 2
    return n <= MAX_MOMENT_COLUMNS and by_moments < by_rows


def descend(
    loops: Sequence[DescentLoop],
    max_iter: int,
    *,
    keep_path: bool = False,
    watch: Callable[[int, float], bool] | None = None,
) -> Trace:
    """Run the loops side by side until all halt, `max_iter` is reached or `watch` objects."""
    values = [[np.array([loop.value])] for loop in loops]
    paths = [[loop.theta[None]] for loop in loops if keep_path]
    values_per_step = loops[0].cost.size if keep_path else 1
    longest = 1 if watch else 1 + VALUES_PER_RUN // values_per_step
    done = 0
    while done < max_iter and not all(loop.halted for loop in loops):
        steps = min(longest, max_iter - done)
        for index, loop in enumerate(loops):
            left = steps
            while left and not loop.halted:
                new_values, new_path = loop.run(left, keep_path)
                left -= len(new_values)
                values[index].append(new_values)
                if new_path is not None:
                    paths[index].append(new_path)
                if isinstance(loop, TextbookDescent) and loop.rose:
                    _judge_rise(loop, values[index], paths[index] if keep_path else None)
        done += steps
        if watch and watch(done, max(loop.residual for loop in loops)):
            break
    return Trace([*map(np.concatenate, values)], [*map(np.concatenate, paths)])


def largest_curvature(cost: Cost) -> float:
    """Return the Hessian's largest eigenvalue, from below, by Lanczos's method."""
    vector = cost.hessian_times(np.random.default_rng(0).normal(size=cost.size))
    norm = math.hypot(*vector)
    estimate = 0.0
    previous = np.zeros(cost.size)
    tridiagonal = np.zeros((LANCZOS_STEPS + 1,) * 2)
    for k in range(min(cost.size, LANCZOS_STEPS)):
        if not 0 < norm < math.inf:
            return math.inf if norm else estimate
        current = vector / norm
        vector = cost.hessian_times(current)
        before = estimate
        with blas_call():
            tridiagonal[k, k] = current @ vector
            vector -= tridiagonal[k, k] * current + norm * previous
            tridiagonal[k + 1, k] = norm = math.hypot(*vector)
            estimate = float(np.linalg.eigvalsh(tridiagonal[: k + 1, : k + 1])[-1])
        previous = current
        if estimate <= before * (1 + 1e-9) or norm <= 1e-9 * estimate:
            break
    return estimate


def _judge_rise(loop: TextbookDescent, values: list[Doubles], path: list[Doubles] | None) -> None:
    curvature = largest_curvature(loop.cost)
    if loop.finite and loop.rate * curvature < 1.999:  # 2, less the estimate's error
        loop.excuse_rises()
        return
    history = np.concatenate(values)
    limit = 2 / curvature
    error = DivergenceError(
        f"Gradient descent diverges at learning_rate={loop.rate:g}: the cost rose at step "
        f"{len(history) - 1}. The largest stable rate for this data is {limit:.4g}. Use less than "
        "that; features of like scale allow the fastest descent."
    )
    error.stable_rate = limit
    error.cost_history = history
    error.theta_path = None if path is None else np.concatenate(path)
    raise error
