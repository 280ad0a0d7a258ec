cdef enum:
    HUGE_PAGE = 1 << 21

cdef int map_pages(void* start, Py_ssize_t size, int threads) except -1 nogil
