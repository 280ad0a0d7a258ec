cdef extern from "atomics.h" nogil:
    ctypedef long long atomic_word
    long long word_load(atomic_word*)
    long long word_add(atomic_word*, long long)
    long long word_swap(atomic_word*, long long)
    void spin_pause()
