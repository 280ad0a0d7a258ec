"""The smooth losses of the linear and the kernel models, on a tile of rows at a time.

Beside its derivatives, a loss gives a row's part in the duality gap. A row's
dual variable is any slope that its loss can have. Its slack, loss(z) + loss*(dual) − dual z, is 0
if that is the slope at z, and positive otherwise (the inequality of Fenchel and Young).
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport exp, expm1, fabs, log, sqrt
from libc.string cimport memcpy

from mlfast._data.table cimport active_kernels, dot, padded
from mlfast._runtime.simd.micro_linear cimport RowTile

# To first order, no probability changes by more than its own size over moves of up to this.
cdef double LONGEST_MOVE = 0.5
# A trial step may go anywhere. Beyond this exponent a loss follows its tangent, to stay finite.
cdef double FARTHEST_EXPONENT = 200
# A smaller mean deviance, of targets of size 1, is as good as an exact fit.
cdef double LEAST_DEVIANCE = 1e-12


cdef class Loss:
    """A convex function of a row's `scores` scores and of its target."""

    def __cinit__(self):
        self.scores = 1
        self.tile_size = 2 * TILE_ROWS
        self.kernels = active_kernels()

    cdef Scores lay_out(
        self, double* space, Py_ssize_t count, const double* targets, const double* weights
    ) noexcept nogil:
        cdef double* shares = space + self.scores * TILE_ROWS
        cdef double* curvatures = shares + self.scores * TILE_ROWS if self.scores > 1 else shares
        return Scores(count, targets, weights, space, shares, curvatures)

    cdef void evaluate(self, const Scores* rows, Totals* totals) noexcept nogil:
        """Add to the totals, and turn the scores into slopes, shares and curvatures."""

    cdef void own_curvatures(self, const Scores* rows) noexcept nogil:
        """Turn the slopes that `evaluate` has left into the diagonal of each row's Hessian."""
        memcpy(rows.values, rows.curvatures, rows.count * sizeof(double))

    cdef void times_curvature(self, const Scores* rows, double* moves) noexcept nogil:
        """Replace moves of the scores by the first-order changes in the slopes."""
        cdef Py_ssize_t i
        for i in range(rows.count):
            moves[i] *= rows.shares[i]

    cdef void predict_slopes(
        self, const Scores* rows, const Scores* moved, double* moves, Totals* totals
    ) noexcept nogil:
        """Turn the rows' scores into duals: the slopes that their curvatures predict after `moves`.

        `moved` holds the scores after the moves, and a loss with no corner leaves its slopes in it.
        Add the loss there to the totals, and a bound on the duals' slack. `moves` is overwritten.
        This serves one score, whose curvature changes by no larger a share than its move.
        """
        cdef Totals before = Totals(0, 0, 0)
        cdef double* duals = rows.values
        cdef const double* curvatures = rows.curvatures
        cdef Py_ssize_t i
        self.evaluate(rows, &before)
        self.evaluate(moved, totals)
        for i in range(rows.count):
            duals[i] += curvatures[i] * limited(moves[i])
        totals.slack += chi_square(duals, moved.values, moved.curvatures, rows.count)


cdef class Squared(Loss):
    """½ (z − target)²."""

    def __cinit__(self):
        self.is_quadratic = True

    def __reduce__(self):
        return type(self), ()

    cdef void evaluate(self, const Scores* rows, Totals* totals) noexcept nogil:
        cdef double[TILE_ROWS] errors
        cdef Py_ssize_t i
        for i in range(rows.count):
            errors[i] = rows.values[i] - rows.targets[i]
            rows.values[i] = rows.weights[i] * errors[i]
            rows.curvatures[i] = rows.weights[i]
        totals.loss += dot(rows.values, errors, rows.count) / 2

    cdef void predict_slopes(
        self, const Scores* rows, const Scores* moved, double* moves, Totals* totals
    ) noexcept nogil:
        """The prediction is exact."""
        self.evaluate(moved, totals)
        memcpy(rows.values, moved.values, rows.count * sizeof(double))


cdef class Tweedie(Loss):
    """Half the deviance of a mean μ = exp(z), whose variance grows as μ^power (Jørgensen 1987).

    A power of 1 suits counts, 2 amounts, and those between amounts that may be 0. Only those are
    convex. Any other takes its expected curvature, as Fisher's scoring does. The targets and μ are
    measured in `unit`, which divides the loss by unit^(2 − power).
    """

    cdef double power, unit

    def __init__(self, double power=1.5, double unit=1):
        self.power, self.unit, self.floor = power, unit, LEAST_DEVIANCE

    def __reduce__(self):
        return type(self), (self.power, self.unit)

    cdef void evaluate(self, const Scores* rows, Totals* totals) noexcept nogil:
        cdef double rise = 2 - self.power, fall = 1 - self.power, shift = log(self.unit)
        cdef double farthest = FARTHEST_EXPONENT / max(fabs(rise), fabs(fall))
        cdef double z, y, root, mean_term, target_term, loss
        cdef Py_ssize_t i
        for i in range(rows.count):
            z = min(max(rows.values[i] - shift, -farthest), farthest)
            y = rows.targets[i] / self.unit
            mean_term = exp(rise * z) if rise else 1
            if self.power == 1.5:
                target_term, root = y / mean_term, sqrt(y)
                loss = 2 * (mean_term - root) ** 2 / mean_term
            else:
                target_term = y * exp(fall * z) if y and fall else y
                loss = deviance(y, z, rise, fall, mean_term, target_term)
            loss += (mean_term - target_term) * (rows.values[i] - shift - z)
            totals.loss += rows.weights[i] * loss
            rows.values[i] = rows.weights[i] * (mean_term - target_term)
            if 1 <= self.power <= 2:
                mean_term = rise * mean_term - fall * target_term
            rows.curvatures[i] = rows.weights[i] * mean_term
        totals.mistakes += 1


cdef class TwoClassLoss(Loss):
    """A loss of the margin ±z, in which the class `positive` stands against all the others."""

    def __init__(self, double positive=1):
        self.positive = positive

    def __reduce__(self):
        return type(self), (self.positive,)

    cdef double evaluate_margins(
        self, double* z, const double* signs, const double* weights, double* curvatures,
        Py_ssize_t count,
    ) noexcept nogil:
        """Return Σ w loss, turn z into slopes, and set the curvatures. The arrays are padded."""

    cdef void evaluate(self, const Scores* rows, Totals* totals) noexcept nogil:
        cdef double[TILE_ROWS] signs
        cdef Py_ssize_t mistakes = 0, i
        for i in range(rows.count):
            signs[i] = sign_of(self, rows, i)
            mistakes += signs[i] * rows.values[i] <= 0
        for i in range(rows.count, padded(rows.count)):
            rows.values[i] = signs[i] = 0
        totals.mistakes += mistakes
        totals.loss += self.evaluate_margins(
            rows.values, signs, rows.weights, rows.curvatures, rows.count)


cdef class Logistic(TwoClassLoss):
    """log(1 + exp(−margin))."""

    def __cinit__(self):
        self.is_log_loss = True

    cdef double evaluate_margins(
        self, double* z, const double* signs, const double* weights, double* curvatures,
        Py_ssize_t count,
    ) noexcept nogil:
        return self.kernels.margin_loss(False, z, signs, weights, curvatures, count)


cdef class SquaredHinge(TwoClassLoss):
    """max(0, 1 − margin)²."""

    def __cinit__(self):
        self.has_corner = True

    cdef double evaluate_margins(
        self, double* z, const double* signs, const double* weights, double* curvatures,
        Py_ssize_t count,
    ) noexcept nogil:
        return self.kernels.margin_loss(True, z, signs, weights, curvatures, count)

    cdef void predict_slopes(
        self, const Scores* rows, const Scores* moved, double* moves, Totals* totals
    ) noexcept nogil:
        """The duals are the slopes after the moves, with no slack. Only the order of sums differs.

        A far row's tiny shortfall would be lost in the rounding of its new score.
        """
        cdef double[TILE_ROWS] losses
        cdef double* z = rows.values
        cdef double sign, shortfall
        cdef Py_ssize_t i
        for i in range(rows.count):
            sign = sign_of(self, rows, i)
            shortfall = (1 - sign * z[i]) - sign * moves[i]
            shortfall = (shortfall + fabs(shortfall)) / 2
            z[i] = -2 * sign * rows.weights[i] * shortfall
            losses[i] = rows.weights[i] * shortfall
            moves[i] = shortfall
        totals.loss += dot(losses, moves, rows.count)


cdef class Multinomial(Loss):
    """−log p of the row's own class, where p is the softmax of the scores. The shares are p.

    As that p nears 1, 1 − p loses its digits. So the other classes' sum stands in for it.
    """

    def __init__(self, Py_ssize_t classes):
        if classes < 3:
            raise ValueError("Two classes have one score, and the logistic loss.")
        self.scores = classes
        self.is_log_loss = True
        self.tile_size = (2 * classes + 1) * TILE_ROWS

    def __reduce__(self):
        return type(self), (self.scores,)

    cdef void evaluate(self, const Scores* rows, Totals* totals) noexcept nogil:
        cdef double* z = rows.values
        cdef double* p = rows.shares
        cdef RowTile tile = RowTile(p, self.scores, rows.count, TILE_ROWS)
        cdef double[TILE_ROWS] tops, sums, below_top, own_shares, others
        cdef double loss = 0
        cdef Py_ssize_t mistakes = 0, a, i
        for i in range(self.scores * TILE_ROWS):
            p[i] = z[i]
        self.kernels.softmax(&tile, tops, sums)
        for i in range(rows.count):
            below_top[i] = tops[i] - z[own(rows, i)]
            own_shares[i] = p[own(rows, i)]
            p[own(rows, i)] = others[i] = rows.curvatures[i] = 0
        for a in range(self.scores):
            for i in range(rows.count):
                others[i] += p[a * TILE_ROWS + i]
                z[a * TILE_ROWS + i] = rows.weights[i] * p[a * TILE_ROWS + i]
                rows.curvatures[i] += z[a * TILE_ROWS + i] * (1 - p[a * TILE_ROWS + i])
        for i in range(rows.count):
            p[own(rows, i)] = own_shares[i]
            z[own(rows, i)] = -rows.weights[i] * others[i]
            rows.curvatures[i] += rows.weights[i] * own_shares[i] * others[i]
            rows.curvatures[i] /= self.scores
            mistakes += own_shares[i] <= 0.5
            loss += rows.weights[i] * (
                minus_log_rest(others[i]) if others[i] < 1e-4 else below_top[i] + log(sums[i]))
        totals.loss += loss
        totals.mistakes += mistakes

    cdef void own_curvatures(self, const Scores* rows) noexcept nogil:
        cdef double[TILE_ROWS] of_own_class
        cdef Py_ssize_t a, i
        for i in range(rows.count):
            of_own_class[i] = -rows.values[own(rows, i)] * rows.shares[own(rows, i)]
        for a in range(self.scores):
            for i in range(a * TILE_ROWS, a * TILE_ROWS + rows.count):
                rows.values[i] *= 1 - rows.shares[i]
        for i in range(rows.count):
            rows.values[own(rows, i)] = of_own_class[i]

    cdef void times_curvature(self, const Scores* rows, double* moves) noexcept nogil:
        cdef Py_ssize_t a, i
        self.subtract_mean(rows, moves)
        for a in range(self.scores):
            for i in range(rows.count):
                moves[a * TILE_ROWS + i] *= rows.weights[i] * rows.shares[a * TILE_ROWS + i]

    cdef void subtract_mean(self, const Scores* rows, double* moves) noexcept nogil:
        cdef double[TILE_ROWS] own_moves, means
        cdef Py_ssize_t a, i
        for i in range(rows.count):
            own_moves[i] = moves[own(rows, i)]
            means[i] = 0
        for a in range(self.scores):
            for i in range(rows.count):
                moves[a * TILE_ROWS + i] -= own_moves[i]
                means[i] += rows.shares[a * TILE_ROWS + i] * moves[a * TILE_ROWS + i]
        for a in range(self.scores):
            for i in range(rows.count):
                moves[a * TILE_ROWS + i] -= means[i]

    cdef void predict_slopes(
        self, const Scores* rows, const Scores* moved, double* moves, Totals* totals
    ) noexcept nogil:
        cdef Totals before = Totals(0, 0, 0)
        cdef double[TILE_ROWS] masses
        cdef Py_ssize_t a, i
        self.evaluate(rows, &before)
        self.evaluate(moved, totals)
        self.subtract_mean(rows, moves)
        for a in range(self.scores):
            for i in range(rows.count):
                moves[a * TILE_ROWS + i] = limited(moves[a * TILE_ROWS + i])
        self.times_curvature(rows, moves)
        for a in range(self.scores):
            for i in range(rows.count):
                rows.values[a * TILE_ROWS + i] += moves[a * TILE_ROWS + i]
                masses[i] = rows.weights[i] * moved.shares[a * TILE_ROWS + i]
            totals.slack += chi_square(
                rows.values + a * TILE_ROWS, moved.values + a * TILE_ROWS, masses, rows.count)


def log_loss(Py_ssize_t classes):
    return Multinomial(classes) if classes > 2 else Logistic()


cdef inline double sign_of(TwoClassLoss loss, const Scores* rows, Py_ssize_t i) noexcept nogil:
    return 2 * <int>(rows.targets[i] == loss.positive) - 1


cdef inline Py_ssize_t own(const Scores* rows, Py_ssize_t i) noexcept nogil:
    """Return the place of a row's own class in an array by score."""
    return <Py_ssize_t>rows.targets[i] * TILE_ROWS + i


cdef inline double deviance(
    double y, double z, double rise, double fall, double mean_term, double target_term
) noexcept nogil:
    """Return half of it, given the terms μ^rise and y μ^fall. Near μ = y they would cancel."""
    if not y > 0:
        return mean_term / rise - (target_term / fall if y else 0)
    cdef double excess = z - log(y)
    cdef double at_target = 1 if not rise else y if rise == 1 else exp(rise * (z - excess))
    if fabs(excess) < 0.01:
        return at_target * ((expm1(rise * excess) / rise if rise else excess)
                            - (expm1(fall * excess) / fall if fall else excess))
    return (((mean_term - at_target) / rise if rise else excess)
            - ((target_term - at_target) / fall if fall else at_target * excess))


cdef inline double limited(double move) noexcept nogil:
    return min(max(move, -LONGEST_MOVE), LONGEST_MOVE)


cdef inline double minus_log_rest(double x) noexcept nogil:
    """Return −log(1 − x), for x below 1e-4."""
    return x * (1 + x * (1 / 2.0 + x * (1 / 3.0 + x / 4)))


cdef double chi_square(
    const double* duals, const double* slopes, const double* variances, Py_ssize_t count
) noexcept nogil:
    """The slack of a logistic or Poisson loss is a relative entropy, which Pearson's χ² bounds.

    A difference in the last bits does not count. It would in a row that is given no chance.
    """
    cdef double[TILE_ROWS] changes, ratios
    cdef double change
    cdef Py_ssize_t i
    for i in range(count):
        change = fabs(duals[i] - slopes[i]) - 8 * DBL_EPSILON * fabs(slopes[i])
        changes[i] = (change + fabs(change)) / 2
        ratios[i] = changes[i] / (variances[i] + 1e-300)
    return dot(changes, ratios, count)
