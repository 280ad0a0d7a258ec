/* vector.h for NEON, which every 64-bit Arm processor has: 32 registers of 128 bits. */
#include <arm_neon.h>

/* Each row's broadcast takes a register here, so six rows would spill. */
#define TILE_ROWS 4
#define TILE_VECTORS 4
#define FUSED_FMA 1

typedef BY_PRECISION(float32x4_t, float64x2_t) vec;
typedef BY_PRECISION(uint32x4_t, uint64x2_t) integers;
#if REAL_BITS == 32
#define OP(name) name##_f32
#define INTEGER_OP(name) name##_u32
#define AS_INTEGERS vreinterpretq_u32_f32
#define AS_REALS vreinterpretq_f32_u32
#else
#define OP(name) name##_f64
#define INTEGER_OP(name) name##_u64
#define AS_INTEGERS vreinterpretq_u64_f64
#define AS_REALS vreinterpretq_f64_u64
#endif

INLINE vec v_load(const real *from) { return OP(vld1q)(from); }
INLINE void v_store(real *to, vec x) { OP(vst1q)(to, x); }
INLINE void v_prefetch(const real *from, size_t bytes) { (void)from, (void)bytes; }
INLINE vec v_set(real x) { return OP(vdupq_n)(x); }
INLINE vec v_set_bits(real_bits bits) { return AS_REALS(INTEGER_OP(vdupq_n)(bits)); }
INLINE vec v_add(vec a, vec b) { return OP(vaddq)(a, b); }
INLINE vec v_sub(vec a, vec b) { return OP(vsubq)(a, b); }
INLINE vec v_mul(vec a, vec b) { return OP(vmulq)(a, b); }
INLINE vec v_div(vec a, vec b) { return OP(vdivq)(a, b); }
INLINE vec v_sqrt(vec x) { return OP(vsqrtq)(x); }
INLINE vec v_min(vec a, vec b) { return OP(vminq)(a, b); }
INLINE vec v_max(vec a, vec b) { return OP(vmaxq)(a, b); }
INLINE vec v_and(vec a, vec b) { return AS_REALS(INTEGER_OP(vandq)(AS_INTEGERS(a), AS_INTEGERS(b))); }
INLINE vec v_or(vec a, vec b) { return AS_REALS(INTEGER_OP(vorrq)(AS_INTEGERS(a), AS_INTEGERS(b))); }
INLINE vec v_fma(vec a, vec b, vec c) { return OP(vfmaq)(c, a, b); }
INLINE vec v_keep_at_least(vec x, vec t, vec floor) {
    return v_and(x, AS_REALS(OP(vcgeq)(t, floor)));
}
INLINE unsigned v_not_at_most(vec t, vec limit) {
    static const real_bits lane_bits[] = {1, 2, 4, 8};
    const integers bits = INTEGER_OP(vld1q)(lane_bits);
    return (unsigned)INTEGER_OP(vaddvq)(INTEGER_OP(vbicq)(bits, OP(vcleq)(t, limit)));
}
INLINE vec v_ldexp(vec x, vec rounded) {
    const integers exponent = INTEGER_OP(vshlq_n)(AS_INTEGERS(rounded), MANTISSA_BITS);
    return AS_REALS(INTEGER_OP(vaddq)(AS_INTEGERS(x), exponent));
}
INLINE vec v_rough_rsqrt(vec x) { return OP(vrsqrteq)(x); }
INLINE real v_sum(vec x) { return OP(vaddvq)(x); }
INLINE real v_largest(vec x) { return OP(vmaxvq)(x); }

#if REAL_BITS == 32
INLINE vec v_add_pairs(vec a, vec b, vec c, int fused) {
    (void)fused;
    const int32x4_t x = vreinterpretq_s32_f32(a), y = vreinterpretq_s32_f32(b);
    const int32x4_t low = vmlal_s16(vreinterpretq_s32_f32(c), vmovn_s32(x), vmovn_s32(y));
    return vreinterpretq_f32_s32(vmlal_s16(low, vshrn_n_s32(x, 16), vshrn_n_s32(y, 16)));
}
INLINE vec v_from_integers(vec c) { return vcvtq_f32_s32(vreinterpretq_s32_f32(c)); }
#endif
