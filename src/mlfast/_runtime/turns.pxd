cdef void end_turn() noexcept nogil
cdef void await_turn() noexcept nogil
