#include "micro_smo.h"
#include "vector.h"

#define LOWEST BY_PRECISION(-3e38f, -1e308)

INLINE vec at(const void *reals, ptrdiff_t j) { return v_load((const real *)reals + j); }

INLINE vec with_place(vec x, const SmoArrays *set, ptrdiff_t j) {
    return v_or(v_and(x, v_set_bits(~(real_bits)(SMO_MAX_SIZE - 1))), at(set->places, j));
}

INLINE int place_of_largest(const vec best[2]) {
    const union { real value; real_bits bits; } largest = {v_largest(v_max(best[0], best[1]))};
    return (int)(largest.bits & (SMO_MAX_SIZE - 1));
}

static int step_and_lead(const SmoArrays *arrays, const void *row_i, const void *row_j, double step) {
    const SmoArrays set = *arrays;
    const vec steps = v_set((real)step);
    vec best[2] = {v_set(LOWEST), v_set(LOWEST)};
    for (ptrdiff_t start = 0; start < set.size; start += 2 * LANES)
        for (int v = 0; v < 2; v++) {
            const ptrdiff_t j = start + v * LANES;
            const vec change = v_fma(v_sub(at(row_j, j), at(row_i, j)), steps, at(set.change, j));
            v_store((real *)set.change + j, change);
            best[v] = v_max(best[v], with_place(v_add(change, at(set.rise, j)), &set, j));
        }
    return place_of_largest(best);
}

static int partner(const SmoArrays *set, const void *row_i, double diagonal_i, double top,
                   double flat, double *gap) {
    const vec tops = v_set((real)top), own = v_set((real)diagonal_i), flats = v_set((real)flat);
    vec best[2] = {v_set(LOWEST), v_set(LOWEST)}, widest[2] = {v_set(LOWEST), v_set(LOWEST)};
    for (ptrdiff_t start = 0; start < set->size; start += 2 * LANES)
        for (int v = 0; v < 2; v++) {
            const ptrdiff_t j = start + v * LANES;
            const vec difference = v_sub(tops, v_add(at(set->change, j), at(set->fall, j)));
            const vec curvature = v_fma(at(row_i, j), v_set(-2), v_add(own, at(set->diagonal, j)));
            const vec merit = v_mul(difference, v_rough_rsqrt(v_max(curvature, flats)));
            widest[v] = v_max(widest[v], difference);
            best[v] = v_max(best[v], with_place(merit, set, j));
        }
    *gap = v_largest(v_max(widest[0], widest[1]));
    return place_of_largest(best);
}

const SmoKernels TABLE(smo_kernels) = {2 * LANES, step_and_lead, partner};
