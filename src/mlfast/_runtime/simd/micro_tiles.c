#include "formulas.h"

#define PANEL_WIDTH (TILE_VECTORS * LANES)

/* What a tile sums over the features. */
enum { PAIRS, FUSED_PAIRS, PRODUCT, SQUARE, SCALED_SQUARE, SCALED_ABSOLUTE };

INLINE vec add_term(int term, vec x, vec y, vec scale, vec sum) {
#if REAL_BITS == 32
    if (term < PRODUCT) return v_add_pairs(x, y, sum, term == FUSED_PAIRS);
#endif
    if (term == PRODUCT) return v_fma(x, y, sum);
    const vec d = term == SCALED_SQUARE ? v_mul(v_sub(x, y), scale) : v_sub(x, y);
    return term == SCALED_ABSOLUTE ? v_fma(v_abs(d), scale, sum) : v_fma(d, d, sum);
}

/* One register tile. Callers pass constants for the shape, so that the loops over it unroll. */
INLINE void dense_tile(const real *const *rows, const real *panel, const real *scales,
                       ptrdiff_t depth, real *strip, ptrdiff_t stride, int add, int height, int width,
                       int term) {
    vec sums[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int r = 0; r < height; r++)
        for (int v = 0; v < width; v++) sums[r][v] = v_set(0);
    for (ptrdiff_t k = term < PRODUCT; k < depth; k++) {
        const vec scale = v_set(term >= SCALED_SQUARE ? scales[k] : 1);
        vec y[TILE_VECTORS];
        for (int v = 0; v < width; v++) y[v] = v_load(panel + k * PANEL_WIDTH + v * LANES);
        UNROLL for (int r = 0; r < height; r++) {
            const vec x = v_set(rows[r][k]);
            for (int v = 0; v < width; v++) sums[r][v] = add_term(term, x, y[v], scale, sums[r][v]);
        }
    }
    UNROLL for (int r = 0; r < height; r++)
        UNROLL for (int v = 0; v < width; v++) {
            real *to = strip + r * stride + v * LANES;
#if REAL_BITS == 32
            if (term < PRODUCT) {
                const vec units = v_mul(v_set(rows[r][0]), v_load(panel + v * LANES));
                v_store(to, v_fma(v_from_integers(sums[r][v]), units, add ? v_load(to) : v_set(0)));
                continue;
            }
#endif
            v_store(to, add ? v_add(v_load(to), sums[r][v]) : sums[r][v]);
        }
}

/* Runs of this many features are parts of long rows, too far apart for the processor to foresee. A
 * lone panel, whose stride is 0, cannot hide the fetching, so its triangle must be too large for L2. */
enum { LONG_RUN = 100, LONE_RUN = 512, LINE_BYTES = 64 };

/* Fetch one tile's share of the next strip's rows, which usually follow at the same spacing. */
INLINE size_t fetch_next_rows(const real *const *rows, ptrdiff_t depth, ptrdiff_t columns,
                              size_t fetched) {
    const size_t ahead = TILE_ROWS * ((uintptr_t)rows[1] - (uintptr_t)rows[0]);
    const size_t bytes = depth * sizeof(real), end = fetched + bytes * PANEL_WIDTH / columns;
    for (; fetched <= end && fetched < bytes + LINE_BYTES; fetched += LINE_BYTES)
        UNROLL for (int r = 0; r < TILE_ROWS; r++) v_prefetch(rows[r], ahead + fetched);
    return fetched;
}

INLINE void dense_strip(const TileBlock *block, const void *const *from, const real *scales,
                        real *strip, ptrdiff_t depth, int add, int height, int term) {
    const real *rows[TILE_ROWS], *panel = block->panels;
    const ptrdiff_t stride = block->strip_stride, columns = block->columns;
    for (int r = 0; r < height; r++) rows[r] = from[r];
    for (int r = 0; term < PRODUCT && height == TILE_ROWS && r < height; r++)
        for (size_t at = 0; at < depth * sizeof(real) + LINE_BYTES; at += LINE_BYTES)
            v_prefetch(from[height + r], at);
    ptrdiff_t j = 0;
    size_t fetched = 0;
    for (; j + PANEL_WIDTH - LANES < columns; j += PANEL_WIDTH, panel += block->panel_stride) {
        if (height == TILE_ROWS && depth >= (block->panel_stride ? LONG_RUN : LONE_RUN))
            fetched = fetch_next_rows(rows, depth, columns, fetched);
        dense_tile(rows, panel, scales, depth, strip + j, stride, add, height, TILE_VECTORS, term);
    }
    for (; j + LANES < columns; j += 2 * LANES, panel += 2 * LANES)
        dense_tile(rows, panel, scales, depth, strip + j, stride, add, height, 2, term);
    if (j < columns) dense_tile(rows, panel, scales, depth, strip + j, stride, add, height, 1, term);
}

INLINE void dense_rows(const TileBlock *block, const void *const *rows, int count,
                       const real *scales, ptrdiff_t depth, int add, int term) {
    real *strip = block->strip;
    const ptrdiff_t stride = block->strip_stride;
    if (count == TILE_ROWS) {
        dense_strip(block, rows, scales, strip, depth, add, TILE_ROWS, term);
        return;
    }
    /* One row has too few sums to hide an FMA's latency, and much of a small product is its edge. */
    int r = 0;
    for (; term <= PRODUCT && r + 3 <= count; r += 3)
        dense_strip(block, rows + r, scales, strip + r * stride, depth, add, 3, term);
    for (; term <= PRODUCT && r + 2 <= count; r += 2)
        dense_strip(block, rows + r, scales, strip + r * stride, depth, add, 2, term);
    for (; r < count; r++) dense_strip(block, rows + r, scales, strip + r * stride, depth, add, 1, term);
}

static void dense_products(const TileBlock *block, const void *const *rows, int count,
                           ptrdiff_t depth, int differences, int add) {
    if (differences) dense_rows(block, rows, count, 0, depth, add, SQUARE);
    else dense_rows(block, rows, count, 0, depth, add, PRODUCT);
}

static void pair_products(const TileBlock *block, const void *const *rows, int count,
                          ptrdiff_t depth, int fused, int add) {
    if (REAL_BITS == 64) return;
    if (LANES == 16 && fused) dense_rows(block, rows, count, 0, depth, add, FUSED_PAIRS);
    else dense_rows(block, rows, count, 0, depth, add, PAIRS);
}

static void scaled_distances(const TileBlock *block, const void *const *rows, int count,
                             ptrdiff_t depth, const void *scales, int absolute, int add) {
    if (absolute) dense_rows(block, rows, count, scales, depth, add, SCALED_ABSOLUTE);
    else dense_rows(block, rows, count, scales, depth, add, SCALED_SQUARE);
}

/* Eight independent sums hide the latency of an FMA. */
#define SPARSE_PANELS (8 / TILE_VECTORS)

INLINE void sparse_tile(const int32_t *features, const real *values, ptrdiff_t count,
                        const real *panels, ptrdiff_t panel_stride, real *strip, int width,
                        int overlaps) {
    vec sums[SPARSE_PANELS][TILE_VECTORS];
    for (int p = 0; p < width; p++)
        for (int v = 0; v < TILE_VECTORS; v++) sums[p][v] = v_set(0);
    for (ptrdiff_t k = 0; k < count; k++) {
        const vec x = v_set(values[k]), low = v_min(x, v_set(0)), high = v_max(x, v_set(0));
        const real *feature = panels + (ptrdiff_t)features[k] * PANEL_WIDTH;
        for (int p = 0; p < width; p++)
            for (int v = 0; v < TILE_VECTORS; v++) {
                const vec y = v_load(feature + p * panel_stride + v * LANES);
                sums[p][v] = overlaps ? v_add(v_abs(v_min(v_max(y, low), high)), sums[p][v])
                                      : v_fma(x, y, sums[p][v]);
            }
    }
    for (int p = 0; p < width; p++)
        for (int v = 0; v < TILE_VECTORS; v++)
            v_store(strip + p * PANEL_WIDTH + v * LANES, sums[p][v]);
}

INLINE void sparse_strip(const TileBlock *block, const int32_t *features, const real *values,
                         ptrdiff_t count, int overlaps) {
    const real *panels = block->panels;
    real *strip = block->strip;
    const ptrdiff_t stride = block->panel_stride;
    const ptrdiff_t total = (block->columns + PANEL_WIDTH - 1) / PANEL_WIDTH;
    ptrdiff_t p = 0;
    for (; p + SPARSE_PANELS <= total; p += SPARSE_PANELS)
        sparse_tile(features, values, count, panels + p * stride, stride, strip + p * PANEL_WIDTH,
                    SPARSE_PANELS, overlaps);
    for (; p < total; p++)
        sparse_tile(features, values, count, panels + p * stride, stride, strip + p * PANEL_WIDTH, 1,
                    overlaps);
}

static void sparse_products(const TileBlock *block, const int32_t *features, const void *values,
                            ptrdiff_t count, int overlaps) {
    if (overlaps) sparse_strip(block, features, values, count, 1);
    else sparse_strip(block, features, values, count, 0);
}

static ptrdiff_t exponents(void *strip, ptrdiff_t count, double scale, double row_term,
                           const void *column_terms, double limit, int32_t *inaccurate) {
    const vec scales = v_set((real)scale), row = v_set((real)row_term), limits = v_set((real)limit);
    ptrdiff_t found = 0;
    for (ptrdiff_t j = 0; j < count; j += LANES) {
        const vec terms = v_add(row, v_load((const real *)column_terms + j));
        const vec t = v_fma(v_load((real *)strip + j), scales, terms);
        v_store((real *)strip + j, t);
        unsigned lanes = v_not_at_most(t, limits);
        for (ptrdiff_t at = j; lanes && at < count; at++, lanes >>= 1)
            if (lanes & 1) inaccurate[found++] = (int32_t)at;
    }
    return found;
}

static void store_first(real *to, vec x, ptrdiff_t count) {
    real lanes[LANES];
    v_store(lanes, x);
    for (ptrdiff_t i = 0; i < count; i++) to[i] = lanes[i];
}

INLINE void apply_kind(int kind, TileFormula formula, const real *in, real *out, ptrdiff_t count) {
    const vec scale = v_set((real)formula.scale), floor = v_set((real)formula.floor);
    const vec offset = v_set((real)formula.offset);
    vec t[4], results[4];
    ptrdiff_t j = 0;
    for (; j + 4 * LANES <= count; j += 4 * LANES) {
        UNROLL for (int v = 0; v < 4; v++) t[v] = v_fma(v_load(in + j + v * LANES), scale, offset);
        evaluate(kind, t, results, 4, floor, formula.degree);
        UNROLL for (int v = 0; v < 4; v++) v_store(out + j + v * LANES, results[v]);
    }
    for (; j < count; j += LANES) {
        t[0] = v_fma(v_load(in + j), scale, offset);
        evaluate(kind, t, results, 1, floor, formula.degree);
        if (in == out || j + LANES <= count) v_store(out + j, results[0]);
        else store_first(out + j, results[0], count - j);
    }
}

static void apply(const TileFormula *formula, const void *in, void *out, ptrdiff_t count) {
#define APPLY(kind, name) case kind: apply_kind(kind, *formula, in, out, count); break;
    switch (formula->kind) { EACH_FORMULA(APPLY) }
}

INLINE void sum_rows(const real *strip, ptrdiff_t stride, ptrdiff_t columns, const real *weights,
                     ptrdiff_t weight_stride, double *sums, ptrdiff_t sum_stride, int height,
                     int targets) {
    vec partial[TILE_ROWS][TILE_VECTORS], w[TILE_VECTORS];
    UNROLL for (int r = 0; r < height; r++)
        for (int t = 0; t < targets; t++) partial[r][t] = v_set(0);
    for (ptrdiff_t j = 0; j < columns; j += LANES) {
        for (int t = 0; t < targets; t++) w[t] = v_load(weights + t * weight_stride + j);
        UNROLL for (int r = 0; r < height; r++) {
            const vec x = v_load(strip + r * stride + j);
            for (int t = 0; t < targets; t++) partial[r][t] = v_fma(x, w[t], partial[r][t]);
        }
    }
    UNROLL for (int r = 0; r < height; r++)
        UNROLL for (int t = 0; t < targets; t++) sums[r * sum_stride + t] += v_sum(partial[r][t]);
}

static void weighted_sums(const TileBlock *block, int count, const void *weights, double *sums,
                          ptrdiff_t sum_stride) {
    const real *strip = block->strip;
    const ptrdiff_t stride = block->strip_stride, columns = block->columns;
    if (count == TILE_ROWS) sum_rows(strip, stride, columns, weights, 0, sums, sum_stride, TILE_ROWS, 1);
    else
        for (int r = 0; r < count; r++)
            sum_rows(strip + r * stride, 0, columns, weights, 0, sums + r * sum_stride, 0, 1, 1);
}

static void target_sums(const TileBlock *block, int count, const void *from, ptrdiff_t weight_stride,
                        double *sums, ptrdiff_t targets) {
    const real *weights = from;
    ptrdiff_t t = 0;
    for (; count == TILE_ROWS && t + TILE_VECTORS <= targets; t += TILE_VECTORS)
        sum_rows(block->strip, block->strip_stride, block->columns, weights + t * weight_stride,
                 weight_stride, sums + t, targets, TILE_ROWS, TILE_VECTORS);
    for (; t < targets; t++) weighted_sums(block, count, weights + t * weight_stride, sums + t, targets);
}

/* Sums are widened to double in a loop of their own, which compilers vectorise. */
INLINE void add_widened(double *sums, const real *narrow, ptrdiff_t count) {
    for (ptrdiff_t i = 0; i < count; i++) sums[i] += narrow[i];
}

INLINE int sum_kind(int kind, const TileFormula *formula, const TileBlock *block,
                    const RadialSums *to, int products, int both_ways) {
    const int height = TILE_ROWS;
    const vec scale = v_set((real)formula->scale), floor = v_set((real)formula->floor);
    const real *strip = block->strip, *weights = to->weights, *column_terms = to->column_terms;
    const real *row_weights = to->row_weights;
    const ptrdiff_t stride = block->strip_stride, columns = block->columns;
    vec partial[TILE_ROWS], row[TILE_ROWS], limit[TILE_ROWS];
    real down[STRIP_BYTES / sizeof(real)];
    unsigned inaccurate = 0;
    for (int r = 0; r < height; r++) {
        partial[r] = v_set(0);
        row[r] = v_set(products ? (real)to->row_terms[r] : 0);
        limit[r] = v_set(products ? (real)to->limits[r] : 0);
    }
    for (ptrdiff_t j = 0; j < columns; j += LANES) {
        vec t[TILE_ROWS], entries[TILE_ROWS], column = v_set(0);
        UNROLL for (int r = 0; r < height; r++) {
            const vec x = v_load(strip + r * stride + j);
            t[r] = products ? v_fma(x, scale, v_add(row[r], v_load(column_terms + j)))
                            : v_mul(x, scale);
            if (products) inaccurate |= v_not_at_most(t[r], limit[r]);
        }
        evaluate(kind, t, entries, height, floor, 0);
        UNROLL for (int r = 0; r < height; r++) {
            partial[r] = v_fma(entries[r], v_load(weights + j), partial[r]);
            if (both_ways) column = v_fma(entries[r], v_set(row_weights[r]), column);
        }
        if (both_ways) v_store(down + j, column);
    }
    if (inaccurate) return 0;
    UNROLL for (int r = 0; r < height; r++) to->sums[r] += v_sum(partial[r]);
    if (both_ways) add_widened(to->column_sums, down, columns);
    return 1;
}

static int radial_sums(const TileFormula *formula, const TileBlock *block, const RadialSums *to) {
#define SUM(kind, name)                                                               \
    case kind:                                                                        \
        if (to->column_sums)                                                          \
            return to->column_terms ? sum_kind(kind, formula, block, to, 1, 1)        \
                                    : sum_kind(kind, formula, block, to, 0, 1);       \
        return to->column_terms ? sum_kind(kind, formula, block, to, 1, 0)            \
                                : sum_kind(kind, formula, block, to, 0, 0);
    switch (formula->kind) { EACH_RADIAL_FORMULA(SUM) }
    return 0;
}

/* A matrix's own rows may be of any length, so they are summed this many columns at a time. */
enum { WIDENED = 256 };

INLINE void sum_columns(const real *strip, ptrdiff_t stride, ptrdiff_t columns, const real *weights,
                        double *sums, int height) {
    vec w[TILE_ROWS];
    real narrow[WIDENED];
    for (int r = 0; r < height; r++) w[r] = v_set(weights[r]);
    for (; columns > 0; columns -= WIDENED, strip += WIDENED, sums += WIDENED) {
        ptrdiff_t j = 0;
        for (; j < columns && j < WIDENED; j += LANES) {
            vec sum = v_set(0);
            for (int r = 0; r < height; r++) sum = v_fma(v_load(strip + r * stride + j), w[r], sum);
            if (REAL_BITS == 64) v_store((real *)sums + j, v_add(v_load((real *)sums + j), sum));
            else v_store(narrow + j, sum);
        }
        if (REAL_BITS == 32) add_widened(sums, narrow, j);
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

INLINE void substitute_vectors(real *panel, const real *factors, int r, int width) {
    const vec scale = v_set(-1 / factors[r]);
    real *row = panel + r * PANEL_WIDTH;
    vec x[TILE_VECTORS];
    for (int v = 0; v < width; v++) x[v] = v_load(row + v * LANES);
    for (int s = 0; s < r; s++, panel += PANEL_WIDTH)
        for (int v = 0; v < width; v++) x[v] = v_fma(v_set(factors[s]), v_load(panel + v * LANES), x[v]);
    for (int v = 0; v < width; v++) v_store(row + v * LANES, v_mul(x[v], scale));
}

static void substitute_row(void *panel, ptrdiff_t columns, const void *factors, int r) {
    if (columns > PANEL_WIDTH - LANES) substitute_vectors(panel, factors, r, TILE_VECTORS);
    else
        for (ptrdiff_t j = 0; j < columns; j += LANES) substitute_vectors((real *)panel + j, factors, r, 1);
}

INLINE void sign_vectors(const real *points, real *sums, ptrdiff_t stride, const real *weights,
                         ptrdiff_t row, int width) {
    vec own[TILE_VECTORS], total[TILE_VECTORS];
    for (int v = 0; v < width; v++) {
        own[v] = v_load(points + row * stride + v * LANES);
        total[v] = v_load(sums + row * stride + v * LANES);
    }
    for (ptrdiff_t j = 0; j < row; j++) {
        const vec weight = v_set(weights[j]);
        for (int v = 0; v < width; v++) {
            const ptrdiff_t at = j * stride + v * LANES;
            const vec other = v_load(points + at);
            const vec term = v_sub(v_keep_at_least(weight, own[v], other), v_keep_at_least(weight, other, own[v]));
            total[v] = v_add(total[v], term);
            v_store(sums + at, v_sub(v_load(sums + at), term));
        }
    }
    for (int v = 0; v < width; v++) v_store(sums + row * stride + v * LANES, total[v]);
}

static void add_signs(const TileBlock *sums, const void *points, const void *weights, ptrdiff_t row) {
    const real *from = points;
    real *to = sums->strip;
    ptrdiff_t k = 0;
    for (; k + PANEL_WIDTH - LANES < sums->columns; k += PANEL_WIDTH)
        sign_vectors(from + k, to + k, sums->strip_stride, weights, row, TILE_VECTORS);
    for (; k < sums->columns; k += LANES) sign_vectors(from + k, to + k, sums->strip_stride, weights, row, 1);
}

const TileKernels TABLE(tile_kernels) = {
    LANES, TILE_ROWS, PANEL_WIDTH, dense_products, pair_products, scaled_distances, sparse_products,
    exponents, apply, weighted_sums, target_sums, radial_sums, column_sums, substitute_row, add_signs,
};
