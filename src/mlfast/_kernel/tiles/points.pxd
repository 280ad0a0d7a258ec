from libc.stdint cimport int32_t, int64_t

from mlfast._runtime.simd.micro_tiles cimport TileFormula, TileKernels


cpdef enum Form:
    DIFFERENCES  # dense rows; the distance summed directly
    PRODUCTS  # dense rows; x·y
    SPARSE_ROWS  # sparse rows against dense panels; x·y
    INVERTED  # sparse rows against each feature's list of columns; x·y
    PAIRS  # dense or sparse rows, rounded to pairs of 16-bit integers; x·y


cdef class Reals:
    cdef bint single
    cdef const float[::1] singles
    cdef const double[::1] doubles


cdef Reals view_reals(array)
cdef Reals new_reals(Py_ssize_t count, dtype)


cdef inline double get(Reals reals, Py_ssize_t k) noexcept nogil:
    return reals.singles[k] if reals.single else reals.doubles[k]


cdef inline void put(Reals reals, Py_ssize_t k, double value) noexcept nogil:
    """Only for `new_reals`. The views are const so that they take read-only input too."""
    if reals.single:
        (<float*>&reals.singles[k])[0] = <float>value
    else:
        (<double*>&reals.doubles[k])[0] = value


cdef inline void* at(Reals reals, Py_ssize_t k) noexcept nogil:
    """Return the address of item k, for a micro-kernel."""
    return <void*>(&reals.singles[0] + k) if reals.single else <void*>(&reals.doubles[0] + k)


cdef class Layout:
    cdef readonly object dtype
    cdef readonly Form form
    cdef readonly Py_ssize_t features
    cdef readonly bint sparse  # the rows come as CSR
    cdef bint reads_stored  # and the tiles read them so
    cdef bint fuses_pairs
    cdef const TileKernels* micro
    cdef TileFormula formula
    cdef double gamma, tolerance
    cdef bint single, centred
    cdef bint expands  # distances come from ‖x‖² + ‖y‖² - 2x·y
    cdef Py_ssize_t itemsize
    cdef Py_ssize_t slots, depth  # the numbers in a dense row for the tiles, and in a run of them
    cdef const double[::1] centre
    cdef bint absolute  # the distance is ‖x - y‖₁, whose "products" are overlaps, and only sparse
    cdef double order  # 2ν of a Matérn kernel, which takes the distance's root; otherwise 0
    cdef bint scaled  # each feature has a width of its own: it is in `scales`, and γ is 1
    cdef const double[::1] scales
    cdef Reals tile_scales  # what the tiles multiply differences by, or None

    cdef double error_at(self, double norm, Py_ssize_t terms) noexcept nogil
    cdef double pair_error(self, double norm) noexcept nogil
    cdef double limit_at(self, double norm, Py_ssize_t terms) noexcept nogil


cdef class Points:
    cdef readonly Layout layout
    cdef readonly Py_ssize_t count
    cdef Reals source  # the rows as given
    cdef Reals values  # the rows that tiles read: centred, scaled if it expands, and rounded
    cdef const int64_t[::1] starts  # these two only for sparse rows
    cdef const int32_t[::1] features
    cdef double[::1] norms  # γ‖x‖² of the rows in `values`
    cdef double[::1] limits  # the largest exponent that the expansion gives accurately
    cdef Py_ssize_t chunk_rows

    cdef void prepare(self, Py_ssize_t chunk) noexcept nogil
    cdef double pair_up(self, Py_ssize_t i) noexcept nogil
    cdef double norm_of(self, Py_ssize_t start, Py_ssize_t count) noexcept nogil
    cdef double distance(self, Py_ssize_t i, Points other, Py_ssize_t j) noexcept nogil


cdef inline Py_ssize_t row_start(Points points, Py_ssize_t i) noexcept nogil:
    return points.starts[i] if points.layout.sparse else i * points.layout.features
