#include "micro_tiles.h"
#include "vector.h"

#define PANEL_WIDTH (TILE_VECTORS * LANES)

/* One register tile. Callers pass constants for the shape, so that the loops over it unroll. */
INLINE void dense_tile(const real *const *rows, const real *panel, ptrdiff_t depth, real *strip,
                       ptrdiff_t stride, int add, int height, int width, int differences) {
    vec sums[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int r = 0; r < height; r++)
        for (int v = 0; v < width; v++) sums[r][v] = v_set(0);
    for (ptrdiff_t k = 0; k < depth; k++, panel += PANEL_WIDTH) {
        vec y[TILE_VECTORS];
        for (int v = 0; v < width; v++) y[v] = v_load(panel + v * LANES);
        for (int r = 0; r < height; r++) {
            const vec x = v_set(rows[r][k]);
            for (int v = 0; v < width; v++) {
                const vec d = v_sub(x, y[v]);
                sums[r][v] = differences ? v_fma(d, d, sums[r][v]) : v_fma(x, y[v], sums[r][v]);
            }
        }
    }
    UNROLL for (int r = 0; r < height; r++)
        UNROLL for (int v = 0; v < width; v++) {
            real *to = strip + r * stride + v * LANES;
            v_store(to, add ? v_add(v_load(to), sums[r][v]) : sums[r][v]);
        }
}

INLINE void dense_strip(const TileBlock *block, const void *const *from, real *strip,
                        ptrdiff_t depth, int add, int height, int differences) {
    const real *rows[TILE_ROWS], *panel = block->panels;
    const ptrdiff_t stride = block->strip_stride, columns = block->columns;
    for (int r = 0; r < height; r++) rows[r] = from[r];
    ptrdiff_t j = 0;
    for (; j + PANEL_WIDTH - LANES < columns; j += PANEL_WIDTH, panel += block->panel_stride)
        dense_tile(rows, panel, depth, strip + j, stride, add, height, TILE_VECTORS, differences);
    for (; j + LANES < columns; j += 2 * LANES, panel += 2 * LANES)
        dense_tile(rows, panel, depth, strip + j, stride, add, height, 2, differences);
    if (j < columns) dense_tile(rows, panel, depth, strip + j, stride, add, height, 1, differences);
}

static void dense_products(const TileBlock *block, const void *const *rows, int count,
                           ptrdiff_t depth, int differences, int add) {
    real *strip = block->strip;
    if (count == TILE_ROWS) {
        if (differences) dense_strip(block, rows, strip, depth, add, TILE_ROWS, 1);
        else dense_strip(block, rows, strip, depth, add, TILE_ROWS, 0);
        return;
    }
    for (int r = 0; r < count; r++, strip += block->strip_stride) {
        if (differences) dense_strip(block, rows + r, strip, depth, add, 1, 1);
        else dense_strip(block, rows + r, strip, depth, add, 1, 0);
    }
}

/* Eight independent sums hide the latency of an FMA. */
#define SPARSE_PANELS (8 / TILE_VECTORS)

INLINE void sparse_tile(const int32_t *features, const real *values, ptrdiff_t count,
                        const real *panels, ptrdiff_t panel_stride, real *strip, int width) {
    vec sums[SPARSE_PANELS][TILE_VECTORS];
    for (int p = 0; p < width; p++)
        for (int v = 0; v < TILE_VECTORS; v++) sums[p][v] = v_set(0);
    for (ptrdiff_t k = 0; k < count; k++) {
        const vec x = v_set(values[k]);
        const real *y = panels + (ptrdiff_t)features[k] * PANEL_WIDTH;
        for (int p = 0; p < width; p++)
            for (int v = 0; v < TILE_VECTORS; v++)
                sums[p][v] = v_fma(x, v_load(y + p * panel_stride + v * LANES), sums[p][v]);
    }
    for (int p = 0; p < width; p++)
        for (int v = 0; v < TILE_VECTORS; v++)
            v_store(strip + p * PANEL_WIDTH + v * LANES, sums[p][v]);
}

static void sparse_products(const TileBlock *block, const int32_t *features, const void *values,
                            ptrdiff_t count) {
    const real *panels = block->panels;
    real *strip = block->strip;
    const ptrdiff_t stride = block->panel_stride;
    const ptrdiff_t total = (block->columns + PANEL_WIDTH - 1) / PANEL_WIDTH;
    ptrdiff_t p = 0;
    for (; p + SPARSE_PANELS <= total; p += SPARSE_PANELS)
        sparse_tile(features, values, count, panels + p * stride, stride, strip + p * PANEL_WIDTH,
                    SPARSE_PANELS);
    for (; p < total; p++)
        sparse_tile(features, values, count, panels + p * stride, stride, strip + p * PANEL_WIDTH, 1);
}

/* The formulas take up to this many vectors in step, because one polynomial alone is a long chain of
 * dependent operations, and a processor looks ahead over too few of them to overlap enough chains. */
enum { GROUP = 6 };
#define EACH(v) UNROLL for (int v = 0; v < count; v++)

/* 2^t, for t within the exponent range. With t = n + f and |f| <= 1/2, 2^f = 1 + f q(f), where q is
 * a Chebyshev fit that is good to about 2 ulp. So 2^0 is exactly 1, and t < 0 never gives more. */
INLINE void exp2_of(const vec *t, vec *out, int count) {
#if REAL_BITS == 32
    static const real q[] = {0.0013381302537320797f, 0.009666368515385448f, 0.05550381013796457f,
                             0.2402234903802036f, 0.6931471805599453f};
#else
    static const real q[] = {7.070977866508138e-09,  1.0205905413765595e-07, 1.3215451633221434e-06,
                             1.5252672924850737e-05, 0.00015403530424776529, 0.0013333558200794592,
                             0.009618129107618665,   0.05550410866465167,    0.24022650695910075,
                             0.6931471805599462};
#endif
    vec rounded[GROUP], f[GROUP];
    EACH(v) {
        rounded[v] = v_add(t[v], v_set(ROUNDER));
        f[v] = v_sub(t[v], v_sub(rounded[v], v_set(ROUNDER)));
        out[v] = v_set(q[0]);
    }
    for (int i = 1; i < (int)(sizeof q / sizeof *q); i++)
        EACH(v) out[v] = v_fma(out[v], f[v], v_set(q[i]));
    EACH(v) out[v] = v_ldexp(v_fma(out[v], f[v], v_set(1)), rounded[v]);
}

/* Sets out[j] to the `formula` of `argument`, an expression in the vector `x` = in[j...], for j
 * below count. A formula takes its arguments, its results, their number and then `extra`. */
#define MAP_VECTORS(vectors, formula, argument, extra)            \
    vec t[vectors], results[vectors];                             \
    UNROLL for (int v = 0; v < vectors; v++) {                    \
        const vec x = v_load((const real *)in + j + v * LANES);   \
        t[v] = argument;                                          \
    }                                                             \
    formula(t, results, vectors, extra)
#define MAP_STRIP(formula, argument, extra)                                              \
    ptrdiff_t j = 0;                                                                     \
    for (; j + 4 * LANES <= count; j += 4 * LANES) {                                     \
        MAP_VECTORS(4, formula, argument, extra);                                        \
        UNROLL for (int v = 0; v < 4; v++) v_store((real *)out + j + v * LANES, results[v]); \
    }                                                                                    \
    for (; j < count; j += LANES) {                                                      \
        MAP_VECTORS(1, formula, argument, extra);                                        \
        if (in == out || j + LANES <= count) v_store((real *)out + j, results[0]);       \
        else store_first((real *)out + j, results[0], count - j);                        \
    }

static void store_first(real *to, vec x, ptrdiff_t count) {
    real lanes[LANES];
    v_store(lanes, x);
    for (ptrdiff_t i = 0; i < count; i++) to[i] = lanes[i];
}

INLINE void gaussian(const vec *t, vec *out, int count, vec floor) {
    exp2_of(t, out, count);
    EACH(v) out[v] = v_keep_at_least(out[v], t[v], floor);
}

static void gaussian_of_distances(const void *in, void *out, ptrdiff_t count, double scale,
                                  double floor) {
    const vec scales = v_set((real)scale), floors = v_set((real)floor);
    MAP_STRIP(gaussian, v_mul(x, scales), floors)
}

static ptrdiff_t gaussian_of_products(void *in, void *out, ptrdiff_t count, double scale,
                                      double floor, double row_term, const void *column_terms,
                                      double limit, int32_t *doubtful) {
    const vec scales = v_set((real)scale), floors = v_set((real)floor);
    const vec row = v_set((real)row_term), limits = v_set((real)limit);
    ptrdiff_t found = 0;
    for (ptrdiff_t j = 0; j < count; j += LANES) {
        const vec terms = v_add(row, v_load((const real *)column_terms + j));
        const vec t = v_fma(v_load((real *)in + j), scales, terms);
        v_store((real *)in + j, t);
        unsigned lanes = v_not_at_most(t, limits);
        for (ptrdiff_t at = j; lanes && at < count; at++, lanes >>= 1)
            if (lanes & 1) doubtful[found++] = (int32_t)at;
    }
    MAP_STRIP(gaussian, x, floors)
    return found;
}

INLINE void power(vec *base, vec *out, int count, int degree) {
    EACH(v) out[v] = degree & 1 ? base[v] : v_set(1);
    while (degree >>= 1)
        EACH(v) {
            base[v] = v_mul(base[v], base[v]);
            if (degree & 1) out[v] = v_mul(out[v], base[v]);
        }
}

static void polynomial(const void *in, void *out, ptrdiff_t count, double scale, double offset,
                       int degree) {
    const vec scales = v_set((real)scale), offsets = v_set((real)offset);
    MAP_STRIP(power, v_fma(x, scales, offsets), degree)
}

/* tanh z = (e - 1) / (e + 1) with e = exp(2z) = 2^t. Beyond |t| = `flat` it rounds to 1 or -1. */
INLINE void tanh_of(vec *t, vec *out, int count, real flat) {
    EACH(v) t[v] = v_min(v_max(t[v], v_set(-flat)), v_set(flat));
    exp2_of(t, out, count);
    EACH(v) out[v] = v_div(v_sub(out[v], v_set(1)), v_add(out[v], v_set(1)));
}

static void sigmoid(const void *in, void *out, ptrdiff_t count, double scale, double offset) {
    const double to_t = 2.8853900817779268; /* 2 log2(e) */
    const vec scales = v_set((real)(scale * to_t)), offsets = v_set((real)(offset * to_t));
    MAP_STRIP(tanh_of, v_fma(x, scales, offsets), 60)
}

INLINE void sum_rows(const real *strip, ptrdiff_t stride, ptrdiff_t columns, const real *weights,
                     double *sums, ptrdiff_t sum_stride, int height) {
    vec partial[TILE_ROWS];
    for (int r = 0; r < height; r++) partial[r] = v_set(0);
    for (ptrdiff_t j = 0; j < columns; j += LANES) {
        const vec w = v_load(weights + j);
        for (int r = 0; r < height; r++)
            partial[r] = v_fma(v_load(strip + r * stride + j), w, partial[r]);
    }
    for (int r = 0; r < height; r++) sums[r * sum_stride] += v_sum(partial[r]);
}

static void weighted_sums(const TileBlock *block, int count, const void *weights, double *sums,
                          ptrdiff_t sum_stride) {
    const real *strip = block->strip;
    const ptrdiff_t stride = block->strip_stride;
    if (count == TILE_ROWS) sum_rows(strip, stride, block->columns, weights, sums, sum_stride, TILE_ROWS);
    else
        for (int r = 0; r < count; r++)
            sum_rows(strip + r * stride, 0, block->columns, weights, sums + r * sum_stride, 0, 1);
}

INLINE int sum_gaussians(const TileBlock *block, vec scale, vec floor, const double *row_terms,
                         const real *column_terms, const double *limits, const real *weights,
                         double *sums, int height, int products) {
    const real *strip = block->strip;
    const ptrdiff_t stride = block->strip_stride;
    vec partial[TILE_ROWS], row[TILE_ROWS], limit[TILE_ROWS];
    unsigned doubtful = 0;
    for (int r = 0; r < height; r++) {
        partial[r] = v_set(0);
        row[r] = v_set(products ? (real)row_terms[r] : 0);
        limit[r] = v_set(products ? (real)limits[r] : 0);
    }
    for (ptrdiff_t j = 0; j < block->columns; j += LANES) {
        vec t[TILE_ROWS], entries[TILE_ROWS];
        UNROLL for (int r = 0; r < height; r++) {
            const vec x = v_load(strip + r * stride + j);
            t[r] = products ? v_fma(x, scale, v_add(row[r], v_load(column_terms + j)))
                            : v_mul(x, scale);
            if (products) doubtful |= v_not_at_most(t[r], limit[r]);
        }
        gaussian(t, entries, height, floor);
        UNROLL for (int r = 0; r < height; r++)
            partial[r] = v_fma(entries[r], v_load(weights + j), partial[r]);
    }
    if (doubtful) return 0;
    UNROLL for (int r = 0; r < height; r++) sums[r] += v_sum(partial[r]);
    return 1;
}

static int gaussian_sums(const TileBlock *block, double scale, double floor,
                         const double *row_terms, const void *column_terms, const double *limits,
                         const void *weights, double *sums) {
    const vec scales = v_set((real)scale), floors = v_set((real)floor);
    if (column_terms)
        return sum_gaussians(block, scales, floors, row_terms, column_terms, limits, weights, sums,
                             TILE_ROWS, 1);
    return sum_gaussians(block, scales, floors, 0, 0, 0, weights, sums, TILE_ROWS, 0);
}

INLINE void sum_columns(const real *strip, ptrdiff_t stride, ptrdiff_t columns, const real *weights,
                        double *sums, int height) {
    vec w[TILE_ROWS];
    for (int r = 0; r < height; r++) w[r] = v_set(weights[r]);
    for (ptrdiff_t j = 0; j < columns; j += LANES) {
        vec sum = v_set(0);
        for (int r = 0; r < height; r++) sum = v_fma(v_load(strip + r * stride + j), w[r], sum);
        real lanes[LANES];
        v_store(lanes, sum);
        for (int lane = 0; lane < LANES; lane++) sums[j + lane] += lanes[lane];
    }
}

static void column_sums(const TileBlock *block, int count, const void *weights, double *sums) {
    const real *strip = block->strip;
    const ptrdiff_t stride = block->strip_stride;
    if (count == TILE_ROWS) sum_columns(strip, stride, block->columns, weights, sums, TILE_ROWS);
    else
        for (int r = 0; r < count; r++)
            sum_columns(strip + r * stride, 0, block->columns, (const real *)weights + r, sums, 1);
}

const TileKernels TABLE(tile_kernels) = {
    LANES, TILE_ROWS, PANEL_WIDTH, dense_products, sparse_products, gaussian_of_distances,
    gaussian_of_products, polynomial, sigmoid, weighted_sums, gaussian_sums, column_sums,
};
