/* vector.h for SSE2, which every x86-64 processor has: 16 registers of 128 bits, and no FMA. */
#include <emmintrin.h>

#define TILE_ROWS 6
#define TILE_VECTORS 2
#define FUSED_FMA 0

typedef BY_PRECISION(__m128, __m128d) vec;
#define OP(name) BY_PRECISION(_mm_##name##_ps, _mm_##name##_pd)
#define AS_INTEGERS BY_PRECISION(_mm_castps_si128, _mm_castpd_si128)

INLINE vec v_load(const real *from) { return OP(loadu)(from); }
INLINE void v_store(real *to, vec x) { OP(storeu)(to, x); }
INLINE void v_prefetch(const real *from, size_t bytes) {
    _mm_prefetch((const char *)((uintptr_t)from + bytes), _MM_HINT_T1);
}
INLINE vec v_set(real x) { return OP(set1)(x); }
INLINE vec v_set_bits(real_bits bits) {
    return OP(castsi128)(BY_PRECISION(_mm_set1_epi32, _mm_set1_epi64x)(bits));
}
INLINE vec v_add(vec a, vec b) { return OP(add)(a, b); }
INLINE vec v_sub(vec a, vec b) { return OP(sub)(a, b); }
INLINE vec v_mul(vec a, vec b) { return OP(mul)(a, b); }
INLINE vec v_div(vec a, vec b) { return OP(div)(a, b); }
INLINE vec v_sqrt(vec x) { return OP(sqrt)(x); }
INLINE vec v_min(vec a, vec b) { return OP(min)(a, b); }
INLINE vec v_max(vec a, vec b) { return OP(max)(a, b); }
INLINE vec v_and(vec a, vec b) { return OP(and)(a, b); }
INLINE vec v_or(vec a, vec b) { return OP(or)(a, b); }
INLINE vec v_fma(vec a, vec b, vec c) { return v_add(v_mul(a, b), c); }
INLINE vec v_keep_at_least(vec x, vec t, vec floor) { return v_and(x, OP(cmpge)(t, floor)); }
INLINE unsigned v_not_at_most(vec t, vec limit) { return OP(movemask)(OP(cmpnle)(t, limit)); }
INLINE vec v_ldexp(vec x, vec rounded) {
    const __m128i exponent =
        BY_PRECISION(_mm_slli_epi32, _mm_slli_epi64)(AS_INTEGERS(rounded), MANTISSA_BITS);
    return OP(castsi128)(BY_PRECISION(_mm_add_epi32, _mm_add_epi64)(AS_INTEGERS(x), exponent));
}

/* Each step folds the upper half of a group of lanes onto the lower. */
#if REAL_BITS == 32
#define FOLD(op, x)                    \
    x = op(x, _mm_movehl_ps(x, x));    \
    return _mm_cvtss_f32(op(x, _mm_shuffle_ps(x, x, 1)))
INLINE vec v_rough_rsqrt(vec x) { return _mm_rsqrt_ps(x); }
#else
#define FOLD(op, x) return _mm_cvtsd_f64(op(x, _mm_unpackhi_pd(x, x)))
INLINE vec v_rough_rsqrt(vec x) {
    const __m128i half = _mm_srli_epi64(AS_INTEGERS(x), 1);
    return _mm_castsi128_pd(_mm_sub_epi64(_mm_set1_epi64x(RSQRT_BITS_64), half));
}
#endif
INLINE real v_sum(vec x) { FOLD(v_add, x); }
INLINE real v_largest(vec x) { FOLD(v_max, x); }

#if REAL_BITS == 32
INLINE vec v_add_pairs(vec a, vec b, vec c, int fused) {
    (void)fused;
    const __m128i products = _mm_madd_epi16(AS_INTEGERS(a), AS_INTEGERS(b));
    return _mm_castsi128_ps(_mm_add_epi32(AS_INTEGERS(c), products));
}
INLINE vec v_from_integers(vec c) { return _mm_cvtepi32_ps(AS_INTEGERS(c)); }
#endif
