/* The vector operations that every micro-kernel is written in.
 *
 * The build defines one of ISA_BASELINE, ISA_AVX2 and ISA_AVX512, and REAL_BITS as 32 or 64. The
 * instruction set's header then gives `vec`, which holds LANES values of type `real`, the shape of
 * the register tile (TILE_ROWS by TILE_VECTORS), and:
 *
 *   v_load, v_store           unaligned
 *   v_prefetch(from, bytes)   a hint that what lies `bytes` further on should come to L2
 *   v_set, v_set_bits         one value, or one bit pattern, in every lane
 *   v_add, v_sub, v_mul, v_div, v_sqrt, v_min, v_max, v_and, v_or
 *   v_fma(a, b, c)            a * b + c; rounded once if FUSED_FMA is 1, and twice on SSE2
 *   v_keep_at_least(x, t, floor)   x in the lanes where t >= floor, and 0 elsewhere or at NaN
 *   v_not_at_most(t, limit)   a bit for each lane where t > limit or t is NaN
 *   v_ldexp(x, rounded)       x * 2^n, where rounded is n + ROUNDER and the result is normal
 *   v_rough_rsqrt             1 / sqrt(x) within 4%
 *   v_sum, v_largest          across the lanes
 *
 * In float32, a lane's bits may also stand for a pair of 16-bit integers, or for one of 32 bits:
 *
 *   v_add_pairs(a, b, c, fused)   the integer c + a . b, for pairs a and b. `fused` needs AVX-512 VNNI
 *   v_from_integers(c)        those integers as reals
 */
#ifndef MLFAST_VECTOR_H
#define MLFAST_VECTOR_H

#include "dispatch.h"

#if REAL_BITS == 32
typedef float real;
typedef uint32_t real_bits;
#define BY_PRECISION(single, double_) single
#else
typedef double real;
typedef uint64_t real_bits;
#define BY_PRECISION(single, double_) double_
#endif

#define MANTISSA_BITS BY_PRECISION(23, 52)
/* Adding this rounds a small number to a whole one, and leaves it in the low bits. */
#define ROUNDER BY_PRECISION(12582912.0f, 6755399441055744.0)
/* Less half the bits of x, this is the bits of about 1 / sqrt(x). */
#define RSQRT_BITS_64 0x5fe6eb50c7b537a9

#ifdef _MSC_VER
#define INLINE static __forceinline
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")
#endif

/* GCC spills a tile's sums if their type changes in its loop, unless they pass through assembly. */
#if defined(__GNUC__) || defined(__clang__)
#define HAS_ASSEMBLY 1
#else
#define HAS_ASSEMBLY 0
#endif

#if defined(ISA_AVX512)
#include "vector_avx512.h"
#define TABLE(name) BY_PRECISION(name##_avx512_32, name##_avx512_64)
#elif defined(ISA_AVX2)
#include "vector_avx2.h"
#define TABLE(name) BY_PRECISION(name##_avx2_32, name##_avx2_64)
#else
#if defined(__x86_64__) || defined(_M_X64)
#include "vector_sse2.h"
#else
#include "vector_neon.h"
#endif
#define TABLE(name) BY_PRECISION(name##_baseline_32, name##_baseline_64)
#endif

#define LANES ((int)(sizeof(vec) / sizeof(real)))

INLINE vec v_abs(vec x) { return v_and(x, v_set_bits((real_bits)-1 >> 1)); }

#endif
