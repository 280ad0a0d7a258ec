"""Take several steps of Adam (Kingma and Ba 2015) on an objective, without the GIL between them."""

import numpy as np

from libc.math cimport exp, sqrt, tanh

from mlfast._linalg.view cimport View, view_of
from mlfast._solvers.widths.block cimport view_or_empty
from mlfast._solvers.widths.layout cimport ALPHA, Layout
from mlfast._solvers.widths.objective cimport Objective

cdef enum:
    RATE, PRIOR, LOW, HIGH, RULES

cdef enum:
    VALUE, MEAN, SQUARES, STATES

# These are short, as a descent has only tens of steps.
cdef double MOMENTUM = 0.7, MEMORY = 0.9


def descend(Objective objective not None, Layout layout not None, double[:, ::1] state not None,
            const double[:, ::1] rules not None, const double[::1] rates not None, int taken,
            double error, double first_alpha, double shortening, int threads):
    """Take each step that is posed, at its rate. Return the recent error and the last gradient.

    The `state` is the vector and Adam's two moments, and moves in place. The rows of `rules` are
    each entry's multiple of the rate, the strength of its log cosh prior, and its bounds.
    """
    heights, mixing = layout.embed(state[VALUE], shortening)
    objective.check(heights, mixing)
    if not (state.shape[0] == STATES and rules.shape[0] == RULES and rules.shape[1] == layout.size
            and rates.shape[0] == objective.steps.shape[0]):
        raise ValueError("The state, the rules and the rates do not match.")
    objective.model.heights, objective.model.mixing = view_of(heights), view_or_empty(mixing)
    by_block = np.empty((objective.steps.shape[1], heights.size + layout.mixed * layout.mixed))
    result = np.empty(layout.size)
    cdef View derivatives = view_of(by_block)
    cdef double[::1] gradient = result
    cdef Py_ssize_t step
    with nogil:
        for step in range(rates.shape[0]):
            layout.fill(&state[VALUE, 0], shortening, objective.model.heights,
                        objective.model.mixing)
            objective.model.alpha = first_alpha * exp(state[VALUE, ALPHA])
            objective.fit(step, step + 1, threads)
            # The recent error sets the scale, or a step of easy rows would count as much.
            if taken:
                objective.error = MOMENTUM * error + (1 - MOMENTUM) * objective.error
            error = objective.error
            gradient[ALPHA] = objective.differentiate(derivatives, threads)
            layout.carry_back(objective.model.heights, derivatives.values, &gradient[0])
            taken += 1
            move(state, gradient, rules, rates[step], taken)
    return error, result


cdef void move(double[:, ::1] state, const double[::1] gradient, const double[:, ::1] rules,
               double rate, int number) noexcept nogil:
    cdef double of_mean = 1 - MOMENTUM**number, of_squares = 1 - MEMORY**number
    cdef double slope, size, value
    cdef Py_ssize_t i
    for i in range(gradient.shape[0]):
        slope = gradient[i] + rules[PRIOR, i] * tanh(state[VALUE, i])
        state[MEAN, i] = MOMENTUM * state[MEAN, i] + (1 - MOMENTUM) * slope
        state[SQUARES, i] = MEMORY * state[SQUARES, i] + (1 - MEMORY) * slope * slope
        # The 1 is a gradient that chance alone would give, and is not to be magnified.
        size = sqrt(state[SQUARES, i] / of_squares) + 1
        value = state[VALUE, i] - rate * rules[RATE, i] * state[MEAN, i] / of_mean / size
        state[VALUE, i] = min(max(value, rules[LOW, i]), rules[HIGH, i])
