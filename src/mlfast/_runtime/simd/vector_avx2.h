/* vector.h for AVX2 with FMA: 16 registers of 256 bits. */
#include <immintrin.h>

#define TILE_ROWS 6
#define TILE_VECTORS 2
#define FUSED_FMA 1

typedef BY_PRECISION(__m256, __m256d) vec;
#define OP(name) BY_PRECISION(_mm256_##name##_ps, _mm256_##name##_pd)
#define AS_INTEGERS BY_PRECISION(_mm256_castps_si256, _mm256_castpd_si256)

INLINE vec v_load(const real *from) { return OP(loadu)(from); }
INLINE void v_store(real *to, vec x) { OP(storeu)(to, x); }
INLINE void v_prefetch(const real *from, size_t bytes) {
    _mm_prefetch((const char *)((uintptr_t)from + bytes), _MM_HINT_T1);
}
INLINE vec v_set(real x) { return OP(set1)(x); }
INLINE vec v_set_bits(real_bits bits) {
    return OP(castsi256)(BY_PRECISION(_mm256_set1_epi32, _mm256_set1_epi64x)(bits));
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
INLINE vec v_fma(vec a, vec b, vec c) { return OP(fmadd)(a, b, c); }
INLINE vec v_keep_at_least(vec x, vec t, vec floor) {
    return v_and(x, BY_PRECISION(_mm256_cmp_ps, _mm256_cmp_pd)(t, floor, _CMP_GE_OQ));
}
INLINE unsigned v_not_at_most(vec t, vec limit) {
    return OP(movemask)(BY_PRECISION(_mm256_cmp_ps, _mm256_cmp_pd)(t, limit, _CMP_NLE_UQ));
}
INLINE vec v_ldexp(vec x, vec rounded) {
    const __m256i exponent =
        BY_PRECISION(_mm256_slli_epi32, _mm256_slli_epi64)(AS_INTEGERS(rounded), MANTISSA_BITS);
    return OP(castsi256)(BY_PRECISION(_mm256_add_epi32, _mm256_add_epi64)(AS_INTEGERS(x), exponent));
}

/* Each step folds the upper half of a group of lanes onto the lower. */
#if REAL_BITS == 32
#define FOLD(op, x)                                \
    x = op(x, _mm256_permute2f128_ps(x, x, 1));    \
    x = op(x, _mm256_permute_ps(x, 0x4e));         \
    return _mm256_cvtss_f32(op(x, _mm256_permute_ps(x, 0xb1)))
INLINE vec v_rough_rsqrt(vec x) { return _mm256_rsqrt_ps(x); }
#else
#define FOLD(op, x)                                \
    x = op(x, _mm256_permute2f128_pd(x, x, 1));    \
    return _mm256_cvtsd_f64(op(x, _mm256_permute_pd(x, 5)))
INLINE vec v_rough_rsqrt(vec x) {
    const __m256i half = _mm256_srli_epi64(AS_INTEGERS(x), 1);
    return _mm256_castsi256_pd(_mm256_sub_epi64(_mm256_set1_epi64x(RSQRT_BITS_64), half));
}
#endif
INLINE real v_sum(vec x) { FOLD(v_add, x); }
INLINE real v_largest(vec x) { FOLD(v_max, x); }

#if REAL_BITS == 32
INLINE vec v_add_pairs(vec a, vec b, vec c, int fused) {
    (void)fused;
#if HAS_ASSEMBLY
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(c), "=x"(a) : "x"(a), "x"(b));
    return c;
#else
    const __m256i products = _mm256_madd_epi16(AS_INTEGERS(a), AS_INTEGERS(b));
    return _mm256_castsi256_ps(_mm256_add_epi32(AS_INTEGERS(c), products));
#endif
}
INLINE vec v_from_integers(vec c) { return _mm256_cvtepi32_ps(AS_INTEGERS(c)); }
#endif
