"""How well an embedding and a penalty suit a table, as some of its blocks of rows estimate that.

For a table of m rows, the objective blends two negative log likelihoods, each at its best scale:

    (m / 2) log(mean of w r²)                          of the leave-one-out errors r
    (m / 2) (log(yᵀθ / rows) + log det S / rows)       of a Gaussian process, with S = K + alpha / w

The first does not take the noise to be normal or the same everywhere, and predicts far better on
thousands of rows. The second charges for a flexible kernel, without which tens of rows are overfit.
"""

cimport cython
from libc.math cimport log
from libc.string cimport memset

from mlfast._linalg.view cimport View, entry, view_of
from mlfast._runtime.pool cimport parallel_for
from mlfast._solvers.widths.block cimport Block, Sums, model_of, view_or_empty

# The most blocks of one step.
STEP_BLOCKS = AT_ONCE
# On a table of this many rows, the two likelihoods have equal shares.
EVEN_ROWS = 300
# A mean squared error below this is perfect, for targets of unit variance.
cdef double NO_ERROR = 1e-12


@cython.final
cdef class Objective:
    """A workspace, which is posed one problem after another.

    A row's share is how far it counts as a row. `error` is the mean squared error.
    """

    def __init__(self, places, targets, weights, const double[::1] shares not None,
                 Py_ssize_t most_rows):
        self.owned = [Block(places, targets, weights, most_rows) for _ in range(AT_ONCE)]
        for index, block in enumerate(self.owned):
            self.blocks[index] = <void*>block
        if len(shares) != len(weights):
            raise ValueError("The shares and the weights do not match.")
        self.weights, self.shares = weights, shares
        self.features, self.most_rows = places.shape[1], most_rows
        self.steps = None

    def pose(self, double count, const Py_ssize_t[:, :, ::1] steps not None, kernel):
        """Set the objective of `count` rows. `steps` is by step, block and place, padded by -1."""
        cdef Py_ssize_t step, block, i
        if not (steps.shape[0] and 0 < steps.shape[1] <= AT_ONCE
                and 0 < steps.shape[2] <= self.most_rows):
            raise ValueError("The blocks do not fit the workspace.")
        self.model = model_of(kernel)
        self.steps = steps
        for step in range(steps.shape[0]):
            self.step = step
            for block in range(steps.shape[1]):
                for i in range(max(self.size_of(block), 1)):
                    if not 0 <= steps[step, block, i] < self.weights.shape[0]:
                        self.steps = None
                        raise ValueError("A row is outside the table.")
        self.process_share = count / 2 * EVEN_ROWS / (EVEN_ROWS + count)
        self.error_share = count / 2 - self.process_share

    def evaluate(self, const double[:, ::1] heights not None, const double[:, ::1] mixing,
                 double alpha, int threads):
        """Set `value` and `error` from the blocks of all the steps."""
        self.check(heights, mixing)
        self.model.heights, self.model.mixing = view_of(heights), view_or_empty(mixing)
        self.model.alpha = alpha
        with nogil:
            self.fit(0, self.steps.shape[0], threads)

    cdef int check(self, const double[:, ::1] heights, const double[:, ::1] mixing) except -1:
        if not (self.steps is not None and heights.shape[0] == self.features
                and heights.shape[1] > 1
                and (mixing is None or mixing.shape[0] == mixing.shape[1] == self.features)):
            raise ValueError("The objective and the embedding do not match.")
        return 0

    cdef Py_ssize_t size_of(self, Py_ssize_t block) noexcept nogil:
        cdef Py_ssize_t size = self.steps.shape[2]
        while size and self.steps[self.step, block, size - 1] == -1:
            size -= 1
        return size

    cdef int fit(self, Py_ssize_t first, Py_ssize_t end, int threads) except -1 nogil:
        """Set `value` and `error` from the blocks of these steps, under the `model`."""
        cdef double squares = 0, norm = 0, log_determinant = 0, of_process
        cdef Py_ssize_t step, block, i, row
        self.weight = self.rows = self.uncounted = 0
        for step in range(first, end):
            self.step = step
            parallel_for(fit_block, <void*>self, self.steps.shape[1], threads)
            for block in range(self.steps.shape[1]):
                squares += self.sums[block].squares
                norm += self.sums[block].norm
                log_determinant += self.sums[block].log_determinant
                for i in range(self.size_of(block)):
                    row = self.steps[step, block, i]
                    self.weight += self.weights[row]
                    self.rows += self.shares[row]
                    self.uncounted += 1 - self.shares[row]
        # What does not count as a row adds about log alpha to log det S, which is taken out.
        log_determinant -= self.uncounted * log(self.model.alpha)
        self.amplitude = norm / self.rows + NO_ERROR
        self.error = squares / self.weight + NO_ERROR
        of_process = log(self.amplitude) + log_determinant / self.rows
        self.value = self.error_share * log(self.error) + self.process_share * of_process
        return 0

    cdef double differentiate(self, View derivatives, int threads) except? -1 nogil:
        """After a fit to one step, return the derivative of `value` in log alpha, at `error`.

        `derivatives` has a row for each block. The first gets those in the heights and the mixing.
        """
        cdef double in_log_determinant = self.process_share / self.rows
        cdef Py_ssize_t block, j
        self.in_sums = Sums(self.error_share / self.weight / self.error,
                            in_log_determinant / self.amplitude, in_log_determinant)
        self.derivatives = derivatives
        parallel_for(differentiate_block, <void*>self, self.steps.shape[1], threads)
        cdef double in_alpha = self.in_alphas[0] - in_log_determinant * self.uncounted
        for block in range(1, self.steps.shape[1]):
            in_alpha += self.in_alphas[block]
            for j in range(derivatives.columns):
                derivatives.values[j] += entry(derivatives, block, 0)[j]
        return in_alpha


cdef void fit_block(void* context, Py_ssize_t block, int slot) noexcept nogil:
    cdef const Py_ssize_t* rows = &(<Objective>context).steps[(<Objective>context).step, block, 0]
    (<Objective>context).sums[block] = (<Block>(<Objective>context).blocks[block]).fit(
        rows, (<Objective>context).size_of(block), (<Objective>context).model)


cdef void differentiate_block(void* context, Py_ssize_t block, int slot) noexcept nogil:
    cdef View in_heights = (<Objective>context).model.heights
    cdef View in_mixing = (<Objective>context).model.mixing
    cdef Py_ssize_t count = in_heights.rows * in_heights.columns
    in_heights.values = entry((<Objective>context).derivatives, block, 0)
    in_mixing.values = in_heights.values + count
    memset(in_heights.values, 0, count * sizeof(double))
    (<Objective>context).in_alphas[block] = (
        <Block>(<Objective>context).blocks[block]
    ).differentiate((<Objective>context).in_sums, in_heights, in_mixing)
