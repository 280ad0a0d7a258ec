/* vector.h for AVX-512 F, DQ and BW: 32 registers of 512 bits. */
#include <immintrin.h>

#define TILE_ROWS 6
#define TILE_VECTORS 4
#define FUSED_FMA 1

typedef BY_PRECISION(__m512, __m512d) vec;
#define OP(name) BY_PRECISION(_mm512_##name##_ps, _mm512_##name##_pd)
#define AS_INTEGERS BY_PRECISION(_mm512_castps_si512, _mm512_castpd_si512)
#define COMPARE BY_PRECISION(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)

INLINE vec v_load(const real *from) { return OP(loadu)(from); }
INLINE void v_store(real *to, vec x) { OP(storeu)(to, x); }
INLINE void v_prefetch(const real *from, size_t bytes) {
    _mm_prefetch((const char *)((uintptr_t)from + bytes), _MM_HINT_T1);
}
INLINE vec v_set(real x) { return OP(set1)(x); }
INLINE vec v_set_bits(real_bits bits) {
    return OP(castsi512)(BY_PRECISION(_mm512_set1_epi32, _mm512_set1_epi64)(bits));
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
    return OP(maskz_mov)(COMPARE(t, floor, _CMP_GE_OQ), x);
}
INLINE unsigned v_not_at_most(vec t, vec limit) { return COMPARE(t, limit, _CMP_NLE_UQ); }
INLINE vec v_ldexp(vec x, vec rounded) {
    /* Not VSCALEF, which takes a microcode assist in the lanes that underflow. */
    const __m512i exponent =
        BY_PRECISION(_mm512_slli_epi32, _mm512_slli_epi64)(AS_INTEGERS(rounded), MANTISSA_BITS);
    return OP(castsi512)(BY_PRECISION(_mm512_add_epi32, _mm512_add_epi64)(AS_INTEGERS(x), exponent));
}
INLINE vec v_rough_rsqrt(vec x) { return OP(rsqrt14)(x); }
INLINE real v_sum(vec x) { return OP(reduce_add)(x); }
INLINE real v_largest(vec x) { return OP(reduce_max)(x); }

#if REAL_BITS == 32
INLINE vec v_add_pairs(vec a, vec b, vec c, int fused) {
#if HAS_ASSEMBLY
    if (fused) __asm__("vpdpwssd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    else __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(c), "=v"(a) : "v"(a), "v"(b));
    return c;
#else
    const __m512i x = AS_INTEGERS(a), y = AS_INTEGERS(b), sum = AS_INTEGERS(c);
    return _mm512_castsi512_ps(fused ? _mm512_dpwssd_epi32(sum, x, y)
                                     : _mm512_add_epi32(sum, _mm512_madd_epi16(x, y)));
#endif
}
INLINE vec v_from_integers(vec c) { return _mm512_cvtepi32_ps(AS_INTEGERS(c)); }
#endif
