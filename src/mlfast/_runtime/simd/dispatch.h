/* How a table of micro-kernels is named in each build of it, and found again at run time. */
#ifndef MLFAST_DISPATCH_H
#define MLFAST_DISPATCH_H

#include <stddef.h>
#include <stdint.h>

enum { BASELINE, AVX2, AVX512 };

#define SELECT_PRECISION(name, single) ((single) ? &name##_32 : &name##_64)

/* Declares `const Table *name(int isa, int single)`, which returns one build's table. */
#if defined(__x86_64__) || defined(_M_X64)
#define DECLARE_TABLES(Table, name)                                                     \
    extern const Table name##_baseline_32, name##_baseline_64, name##_avx2_32,          \
        name##_avx2_64, name##_avx512_32, name##_avx512_64;                             \
    static inline const Table *name(int isa, int single) {                              \
        return isa == AVX512 ? SELECT_PRECISION(name##_avx512, single)                  \
               : isa == AVX2 ? SELECT_PRECISION(name##_avx2, single)                    \
                             : SELECT_PRECISION(name##_baseline, single);               \
    }
#else
#define DECLARE_TABLES(Table, name)                                                     \
    extern const Table name##_baseline_32, name##_baseline_64;                          \
    static inline const Table *name(int isa, int single) {                              \
        (void)isa;                                                                      \
        return SELECT_PRECISION(name##_baseline, single);                               \
    }
#endif

#endif
