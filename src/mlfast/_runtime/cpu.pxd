cdef int active_isa() noexcept nogil
cdef bint fuses_pairs()
