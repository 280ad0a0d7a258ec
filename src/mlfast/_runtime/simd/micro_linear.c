/* The micro-kernels that micro_linear.h describes. */
#include "micro_linear.h"

#include "vector.h"

#if REAL_BITS == 32
/* float32 input is widened as it is loaded, so this table is never chosen. */
const LinearKernels TABLE(linear_kernels) = {0};
#else

double sqrt(double); /* declared here so that the file needs no C library headers */

/* A strip is up to three vectors of columns, which stay in registers while the rows go by. */
enum { STRIP = 3 };
#define BY_STRIP(columns_left, function, ...)                  \
    do {                                                       \
        if ((columns_left) > 2 * LANES) function(3, __VA_ARGS__);  \
        else if ((columns_left) > LANES) function(2, __VA_ARGS__); \
        else function(1, __VA_ARGS__);                         \
    } while (0)

/* sums = the rows of one strip, added up with `factors`. Two sets of sums halve the FMA chains. */
INLINE void combine_rows(int vectors, const RowTile *tile, ptrdiff_t j, const double *factors,
                         vec *sums) {
    const double *row = tile->values + j;
    const ptrdiff_t stride = tile->stride;
    vec odd[STRIP];
    ptrdiff_t i = 0;
    for (int v = 0; v < vectors; v++) sums[v] = odd[v] = v_set(0);
    for (; i + 1 < tile->count; i += 2, row += 2 * stride)
        for (int v = 0; v < vectors; v++) {
            sums[v] = v_fma(v_set(factors[i]), v_load(row + v * LANES), sums[v]);
            odd[v] = v_fma(v_set(factors[i + 1]), v_load(row + stride + v * LANES), odd[v]);
        }
    for (int v = 0; v < vectors; v++) {
        if (i < tile->count) sums[v] = v_fma(v_set(factors[i]), v_load(row + v * LANES), sums[v]);
        sums[v] = v_add(sums[v], odd[v]);
    }
}

/* ---- Moments ---- */

INLINE void centre_strip(int vectors, RowTile tile, ptrdiff_t j, const double *weights,
                         double total_weight, const double *scale, const double *origin,
                         double *mean, double *peak) {
    vec factor[STRIP], shift[STRIP], sum[STRIP], top[STRIP];
    for (int v = 0; v < vectors; v++) {
        factor[v] = v_load(scale + j + v * LANES);
        shift[v] = v_sub(v_set(0), v_load(origin + j + v * LANES));
        top[v] = v_load(peak + j + v * LANES);
        sum[v] = v_set(0);
    }
    const vec magnitude = v_set_bits(~(real_bits)0 >> 1);
    double *row = tile.values + j;
    for (ptrdiff_t i = 0; i < tile.count; i++, row += tile.stride) {
        const vec weight = v_set(weights ? weights[i] : 1);
        for (int v = 0; v < vectors; v++) {
            const vec x = v_load(row + v * LANES);
            top[v] = v_max(top[v], v_and(x, magnitude));
            sum[v] = v_fma(weight, v_fma(x, factor[v], shift[v]), sum[v]);
        }
    }
    for (int v = 0; v < vectors; v++) {
        sum[v] = v_div(sum[v], v_set(total_weight));
        v_store(mean + j + v * LANES, sum[v]);
        v_store(peak + j + v * LANES, top[v]);
    }
    row = tile.values + j;
    for (ptrdiff_t i = 0; i < tile.count; i++, row += tile.stride) {
        const vec root = v_set(weights ? sqrt(weights[i]) : 1);
        for (int v = 0; v < vectors; v++) {
            const vec x = v_fma(v_load(row + v * LANES), factor[v], shift[v]);
            v_store(row + v * LANES, v_mul(root, v_sub(x, sum[v])));
        }
    }
}

static void centre(const RowTile *tile, const double *weights, double total_weight,
                   const double *scale, const double *origin, double *mean, double *peak) {
    for (ptrdiff_t j = 0; j < tile->width; j += STRIP * LANES)
        BY_STRIP(tile->width - j, centre_strip, *tile, j, weights, total_weight, scale, origin,
                 mean, peak);
}

INLINE void summarise_strip(int vectors, RowTile tile, ptrdiff_t j, const double *weights,
                            double *out, ptrdiff_t out_stride) {
    const double *row = tile.values + j;
    vec first[STRIP], low[STRIP], high[STRIP], sum[STRIP], squares[STRIP];
    for (int v = 0; v < vectors; v++) {
        first[v] = low[v] = high[v] = v_load(row + v * LANES);
        sum[v] = squares[v] = v_set(0);
    }
    for (ptrdiff_t i = 0; i < tile.count; i++, row += tile.stride)
        for (int v = 0; v < vectors; v++) {
            const vec x = v_load(row + v * LANES), deviation = v_sub(x, first[v]);
            const vec weighted = v_mul(v_set(weights[i]), deviation);
            low[v] = v_min(low[v], x);
            high[v] = v_max(high[v], x);
            sum[v] = v_add(sum[v], weighted);
            squares[v] = v_fma(weighted, deviation, squares[v]);
        }
    for (int v = 0; v < vectors; v++) {
        double *column = out + j + v * LANES;
        v_store(column, low[v]);
        v_store(column + out_stride, high[v]);
        v_store(column + 2 * out_stride, sum[v]);
        v_store(column + 3 * out_stride, squares[v]);
    }
}

static void summarise(const RowTile *tile, const double *weights, double *out,
                      ptrdiff_t out_stride) {
    for (ptrdiff_t j = 0; j < tile->width; j += STRIP * LANES)
        BY_STRIP(tile->width - j, summarise_strip, *tile, j, weights, out, out_stride);
}

/* With a strip, this many rows of sums fill three quarters of AVX-512's or AVX2's registers. */
enum { SCATTER_ROWS = LANES == 8 ? 8 : 4 };
enum { CACHED_COLUMNS = 240 }; /* so many of a tile's columns stay in L2 while the strips go by */

INLINE void scatter_block(int vectors, RowTile tile, ptrdiff_t i, ptrdiff_t j, double *scatter) {
    vec sums[SCATTER_ROWS][STRIP];
    for (int r = 0; r < SCATTER_ROWS; r++)
        for (int v = 0; v < vectors; v++) sums[r][v] = v_set(0);
    const double *row = tile.values;
    for (ptrdiff_t k = 0; k < tile.count; k++, row += tile.stride) {
        vec right[STRIP];
        for (int v = 0; v < vectors; v++) right[v] = v_load(row + j + v * LANES);
        for (int r = 0; r < SCATTER_ROWS; r++) {
            const vec left = v_set(row[i + r]);
            for (int v = 0; v < vectors; v++) sums[r][v] = v_fma(left, right[v], sums[r][v]);
        }
    }
    for (int r = 0; r < SCATTER_ROWS; r++)
        for (int v = 0; v < vectors; v++) {
            double *out = scatter + (i + r) * tile.stride + j + v * LANES;
            v_store(out, v_add(v_load(out), sums[r][v]));
        }
}

static void add_scatter(const RowTile *tile, ptrdiff_t rows, ptrdiff_t first, double *scatter) {
    for (ptrdiff_t top = 0; top < rows; top += CACHED_COLUMNS) {
        const ptrdiff_t bottom = top + CACHED_COLUMNS < rows ? top + CACHED_COLUMNS : rows;
        for (ptrdiff_t j = first > top ? first : top; j < tile->width; j += STRIP * LANES) {
            const ptrdiff_t end = j + STRIP * LANES < tile->width ? j + STRIP * LANES : tile->width;
            for (ptrdiff_t i = top; i < end && i < bottom; i += SCATTER_ROWS) {
                const ptrdiff_t start = i > j ? i : j;
                BY_STRIP(end - start, scatter_block, *tile, i, start, scatter);
            }
        }
    }
}

/* Applies I - tau u u' with u = (1, reflector) to one strip of [head; tile]. */
INLINE void reflect_strip(int vectors, RowTile tile, ptrdiff_t j, const double *reflector,
                          double tau, double *head) {
    vec step[STRIP];
    combine_rows(vectors, &tile, j, reflector, step);
    for (int v = 0; v < vectors; v++) {
        const vec old = v_load(head + j + v * LANES);
        step[v] = v_mul(v_set(-tau), v_add(old, step[v]));
        v_store(head + j + v * LANES, v_add(old, step[v]));
    }
    double *row = tile.values + j;
    for (ptrdiff_t i = 0; i < tile.count; i++, row += tile.stride) {
        const vec u = v_set(reflector[i]);
        for (int v = 0; v < vectors; v++)
            v_store(row + v * LANES, v_fma(u, step[v], v_load(row + v * LANES)));
    }
}

static void add_root(const RowTile *tile, ptrdiff_t rows, double *root, double *reflector) {
    const ptrdiff_t padded = (tile->count + LANES - 1) / LANES * LANES;
    for (ptrdiff_t i = tile->count; i < padded; i++) reflector[i] = 0;
    for (ptrdiff_t k = 0; k < rows; k++) {
        for (ptrdiff_t i = 0; i < tile->count; i++) {
            double *entry = tile->values + i * tile->stride + k;
            reflector[i] = *entry;
            *entry = 0;
        }
        vec squares = v_set(0);
        for (ptrdiff_t i = 0; i < padded; i += LANES)
            squares = v_fma(v_load(reflector + i), v_load(reflector + i), squares);
        const double below = v_sum(squares);
        /* Squares near underflow would give a reflector that is not orthogonal. Columns are scaled
         * so that what is dropped here is far below their rounding. */
        if (below < 1e-280) continue;
        double *head = root + k * tile->stride;
        const double top = head[k], norm = sqrt(top * top + below);
        const double pivot = top > 0 ? -norm : norm, tau = (pivot - top) / pivot;
        const vec shrink = v_set(1 / (top - pivot));
        for (ptrdiff_t i = 0; i < padded; i += LANES)
            v_store(reflector + i, v_mul(v_load(reflector + i), shrink));
        head[k] = 0; /* so that the finished columns in the first strip stay 0 */
        for (ptrdiff_t j = (k + 1) / LANES * LANES; j < tile->width; j += STRIP * LANES)
            BY_STRIP(tile->width - j, reflect_strip, *tile, j, reflector, tau, head);
        head[k] = pivot;
    }
}

static void add_squares(const RowTile *tile, ptrdiff_t first, double *out) {
    const RowTile t = *tile;
    for (ptrdiff_t j = first; j < t.width; j += LANES) {
        vec sum = v_set(0), other = sum; /* they take turns, which halves the FMA chain */
        for (ptrdiff_t i = 0; i < t.count; i++) {
            const vec x = v_load(t.values + i * t.stride + j), next = v_fma(x, x, other);
            other = sum;
            sum = next;
        }
        v_store(out + j, v_add(v_load(out + j), v_add(sum, other)));
    }
}

/* ---- Gradients ---- */

/* Measured on 5,000 by 20,000: two rows at a time are a quarter slower, and eight no faster. */
enum { SWEEP_ROWS = 4, PREFETCH_BYTES = 2048 };

/* Each sweep takes the products of the next few rows, which come from memory, while it adds the last
 * few to the gradient from cache. So the reading never pauses. */
static void add_gradient(const RowTile *rows, const Hypothesis *h, const double *targets,
                         const double *weights, double *gradient, double *sums) {
    const ptrdiff_t n = h->width, whole = n / LANES * LANES, last = rows->count - 1;
    const double *centre = h->centre, *slopes = h->slopes;
    const double *old[SWEEP_ROWS];
    double weighted[SWEEP_ROWS] = {0}, total = 0, squares = 0;
    for (int r = 0; r < SWEEP_ROWS; r++) old[r] = rows->values;
    for (ptrdiff_t i = 0; i < rows->count + SWEEP_ROWS; i += SWEEP_ROWS) {
        const double *next[SWEEP_ROWS];
        vec products[SWEEP_ROWS];
        UNROLL for (int r = 0; r < SWEEP_ROWS; r++) {
            next[r] = rows->values + (i + r < last ? i + r : last) * rows->stride;
            products[r] = v_set(0);
        }
        for (ptrdiff_t j = 0; j < whole; j += LANES) {
            const vec middle = v_load(centre + j), slope = v_load(slopes + j);
            vec sum = v_load(gradient + j);
            UNROLL for (int r = 0; r < SWEEP_ROWS; r++) {
                v_prefetch(next[r] + j, PREFETCH_BYTES);
                products[r] = v_fma(v_sub(v_load(next[r] + j), middle), slope, products[r]);
                sum = v_fma(v_sub(v_load(old[r] + j), middle), v_set(weighted[r]), sum);
            }
            v_store(gradient + j, sum);
        }
        UNROLL for (int r = 0; r < SWEEP_ROWS; r++) {
            double residual = v_sum(products[r]);
            for (ptrdiff_t j = whole; j < n; j++) {
                residual += (next[r][j] - centre[j]) * slopes[j];
                gradient[j] += (old[r][j] - centre[j]) * weighted[r];
            }
            old[r] = next[r];
            weighted[r] = 0;
            if (i + r > last) continue;
            residual += h->intercept - targets[i + r];
            weighted[r] = weights ? weights[i + r] * residual : residual;
            total += weighted[r];
            squares += weighted[r] * residual;
        }
    }
    sums[0] += total;
    sums[1] += squares;
}

INLINE void combine_strip(int vectors, const RowTile *tile, ptrdiff_t j, const double *factors,
                          double *out) {
    vec sums[STRIP];
    combine_rows(vectors, tile, j, factors, sums);
    for (int v = 0; v < vectors; v++) v_store(out + j + v * LANES, sums[v]);
}

static void combine(const RowTile *tile, const double *factors, double *out) {
    for (ptrdiff_t j = 0; j < tile->width; j += STRIP * LANES)
        BY_STRIP(tile->width - j, combine_strip, tile, j, factors, out);
}

/* ---- Classifiers ---- */

static void standardise(const RowTile *rows, const RowTile *tile, const double *centre,
                        const double *scale, const double *shift) {
    const RowTile from = *rows, to = *tile;
    for (ptrdiff_t i = 0; i < to.count; i++)
        for (ptrdiff_t j = 0; j < to.width; j += LANES) {
            const double *x = from.values + i * from.stride + j;
            const vec factor = v_load(scale + j), centred = v_sub(v_load(x), v_load(centre + j));
            v_prefetch(x, PREFETCH_BYTES);
            v_store(to.values + i * to.stride + j,
                    v_fma(v_keep_at_least(centred, factor, v_set(2.3e-308)), factor,
                          v_load(shift + j)));
        }
}

static void take_powers(const RowTile *tile, int squared) {
    double *const end = tile->values + tile->count * tile->stride;
    for (double *x = tile->values; x < end; x += LANES) {
        const vec value = v_load(x);
        v_store(x, squared ? v_mul(value, value) : v_max(value, v_sub(v_set(0), value)));
    }
}

static void multiply(const RowTile *tile, const double *vector, double *out) {
    const RowTile t = *tile;
    for (ptrdiff_t i = 0; i < t.count; i += SWEEP_ROWS) {
        vec sums[SWEEP_ROWS];
        UNROLL for (int r = 0; r < SWEEP_ROWS; r++) sums[r] = v_set(0);
        for (ptrdiff_t j = 0; j < t.width; j += LANES) {
            UNROLL for (int r = 0; r < SWEEP_ROWS; r++) sums[r] =
                v_fma(v_load(t.values + (i + r) * t.stride + j), v_load(vector + j), sums[r]);
        }
        UNROLL for (int r = 0; r < SWEEP_ROWS; r++) out[i + r] = v_sum(sums[r]);
    }
}

INLINE double value_at(const void *row, int single, ptrdiff_t j) {
    return single ? ((const float *)row)[j] : ((const double *)row)[j];
}

INLINE vec load_at(const void *row, int single, ptrdiff_t j) {
    double lanes[LANES];
    for (int i = 0; i < LANES; i++) lanes[i] = value_at(row, single, j + i);
    return v_load(lanes);
}

INLINE double dot_typed(const void *row, const void *next, int single, const double *vector,
                        ptrdiff_t width) {
    vec sums[4] = {v_set(0), v_set(0), v_set(0), v_set(0)};
    ptrdiff_t j = 0;
    for (; j + 4 * LANES <= width; j += 4 * LANES)
        UNROLL for (int v = 0; v < 4; v++) {
            const ptrdiff_t at = j + v * LANES;
            if (v * LANES % PADDING == 0) v_prefetch(next, at * (single ? 4 : 8));
            sums[v] = v_fma(load_at(row, single, at), v_load(vector + at), sums[v]);
        }
    for (; j + LANES <= width; j += LANES)
        sums[0] = v_fma(load_at(row, single, j), v_load(vector + j), sums[0]);
    vec rest = v_set(0);
    for (; j < width; j++) rest = v_fma(v_set(value_at(row, single, j)), v_set(vector[j]), rest);
    return v_sum(v_add(v_add(sums[0], sums[1]), v_add(sums[2], sums[3]))) + v_largest(rest);
}

static double dot_row(const void *row, const void *next, int single, const double *vector,
                      ptrdiff_t width) {
    return single ? dot_typed(row, next, 1, vector, width) : dot_typed(row, next, 0, vector, width);
}

INLINE void add_typed(const void *row, int single, double factor, double *vector, ptrdiff_t width) {
    ptrdiff_t j = 0;
    for (; j + LANES <= width; j += LANES)
        v_store(vector + j, v_fma(v_set(factor), load_at(row, single, j), v_load(vector + j)));
    for (; j < width; j++) vector[j] += factor * value_at(row, single, j);
}

static void add_row(const void *row, int single, double factor, double *vector, ptrdiff_t width) {
    if (single) add_typed(row, 1, factor, vector, width);
    else add_typed(row, 0, factor, vector, width);
}

static void gather(const RowTile *tile, const ptrdiff_t *rows, const double *weights,
                   const RowTile *out) {
    const RowTile t = *tile, o = *out;
    for (ptrdiff_t i = 0; i < o.count; i++) {
        const vec root = v_set(sqrt(weights[i]));
        const double *row = t.values + rows[i] * t.stride;
        for (ptrdiff_t j = 0; j < t.width; j += LANES)
            v_store(o.values + i * o.stride + j, v_mul(root, v_load(row + j)));
    }
}

/* Rows this many entries ahead are asked for: about as many as memory can have under way. */
enum { ENTRIES_AHEAD = 12 };

INLINE void combine_some(int vectors, RowTile t, ptrdiff_t j, const double *factors,
                         const int32_t *rows, ptrdiff_t count, double *out) {
    ptrdiff_t at[STRIP];
    vec sums[STRIP];
    for (int v = 0; v < vectors; v++) { /* the last vector may overlap the one before */
        at[v] = j + (v + 1) * LANES <= t.width ? j + v * LANES : t.width - LANES;
        sums[v] = v_set(0);
    }
    for (ptrdiff_t k = 0; k < count; k++) {
        const ptrdiff_t ahead = k + ENTRIES_AHEAD < count ? k + ENTRIES_AHEAD : k;
        for (int v = 0; v < vectors; v++) {
            v_prefetch(t.values + rows[ahead] * t.stride + at[v], 0);
            sums[v] = v_fma(v_set(factors[k]), v_load(t.values + rows[k] * t.stride + at[v]), sums[v]);
        }
    }
    for (int v = 0; v < vectors; v++) v_store(out + at[v], sums[v]);
}

static void combine_sparse(const RowTile *tile, const double *factors, const int32_t *rows,
                           ptrdiff_t count, double *out) {
    for (ptrdiff_t j = 0; j < tile->width; j += STRIP * LANES)
        BY_STRIP(tile->width - j, combine_some, *tile, j, factors, rows, count, out);
}

/* exp(x) for x <= 0. It stops falling at exp(-300), so that no product of two is subnormal. */
INLINE vec decay(vec x) {
    x = v_max(x, v_set(-300));
    const vec rounded = v_fma(x, v_set(1.4426950408889634), v_set(ROUNDER));
    const vec whole = v_sub(rounded, v_set(ROUNDER));
    x = v_fma(whole, v_set(-0.693145751953125), x); /* log 2, in two parts */
    x = v_fma(whole, v_set(-1.4286068203094173e-06), x);
    double factor = 1.0 / 6227020800; /* the Taylor series, from 1 / 13! down */
    vec sum = v_set(factor);
    for (int k = 13; k > 0; k--) sum = v_fma(sum, x, v_set(factor *= k));
    return v_ldexp(sum, rounded);
}

/* log(1 + x) for x in [0, 1], as 2 atanh(s) with s <= 1/3. */
INLINE vec log_one_plus(vec x) {
    const vec s = v_div(x, v_add(x, v_set(2))), square = v_mul(s, s);
    vec sum = v_set(2.0 / 31);
    for (int k = 29; k > 0; k -= 2) sum = v_fma(sum, square, v_set(2.0 / k));
    return v_mul(s, sum);
}

static double margin_loss(int hinge, double *scores, const double *signs, const double *weights,
                          double *curvatures, ptrdiff_t count) {
    const vec zero = v_set(0), one = v_set(1);
    vec total = zero;
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const vec against = v_sub(zero, v_load(signs + i)), weight = v_load(weights + i);
        const vec error = v_mul(against, v_load(scores + i)); /* minus the margin */
        vec loss, slope, curvature;
        if (hinge) {
            const vec shortfall = v_max(zero, v_add(one, error));
            loss = v_mul(shortfall, shortfall);
            slope = v_add(shortfall, shortfall);
            curvature = v_keep_at_least(v_set(2), error, v_set(-1));
        } else {
            const vec odds = decay(v_min(error, v_sub(zero, error)));
            const vec larger = v_div(one, v_add(one, odds)), smaller = v_mul(odds, larger);
            loss = v_add(v_max(zero, error), log_one_plus(odds));
            slope = v_max(smaller, v_keep_at_least(larger, error, zero));
            curvature = v_mul(larger, smaller);
        }
        total = v_fma(weight, loss, total);
        v_store(scores + i, v_mul(v_mul(weight, against), slope));
        v_store(curvatures + i, v_mul(weight, curvature));
    }
    return v_sum(total);
}

static void softmax(const RowTile *scores, double *tops, double *totals) {
    const RowTile t = *scores;
    for (ptrdiff_t i = 0; i < t.width; i += LANES) {
        double *const first = t.values + i, *const end = first + t.count * t.stride;
        vec top = v_load(first), total = v_set(0);
        for (double *z = first; z < end; z += t.stride) top = v_max(top, v_load(z));
        for (double *z = first; z < end; z += t.stride) {
            v_store(z, decay(v_sub(v_load(z), top)));
            total = v_add(total, v_load(z));
        }
        const vec share = v_div(v_set(1), total);
        for (double *z = first; z < end; z += t.stride) v_store(z, v_mul(v_load(z), share));
        v_store(tops + i, top);
        v_store(totals + i, total);
    }
}

/* ---- Twice the working precision: a value is the unevaluated sum high + low ---- */

typedef struct {
    vec high, low;
} Pair;

INLINE Pair exact_sum(vec a, vec b) {
    const vec high = v_add(a, b), from_b = v_sub(high, a);
    return (Pair){high, v_add(v_sub(a, v_sub(high, from_b)), v_sub(b, from_b))};
}

INLINE Pair exact_product(vec a, vec b) {
#if FUSED_FMA
    /* Not v_mul, which the compiler may fuse into a later sum, so that it is never rounded. */
    const vec high = v_fma(a, b, v_set(0));
    return (Pair){high, v_fma(a, b, v_sub(v_set(0), high))};
#else
    /* Dekker's product: halves of 26 bits multiply without rounding. */
    const vec high = v_mul(a, b);
    const vec big_a = v_mul(a, v_set(134217729.0)), big_b = v_mul(b, v_set(134217729.0));
    const vec a1 = v_sub(big_a, v_sub(big_a, a)), a2 = v_sub(a, a1);
    const vec b1 = v_sub(big_b, v_sub(big_b, b)), b2 = v_sub(b, b1);
    return (Pair){high, v_fma(a2, b2, v_fma(a2, b1, v_fma(a1, b2, v_sub(v_mul(a1, b1), high))))};
#endif
}

/* sum + a b */
INLINE Pair add_product(Pair sum, Pair a, Pair b) {
    const Pair product = exact_product(a.high, b.high);
    const Pair total = exact_sum(sum.high, product.high);
    const vec small = v_fma(a.high, b.low, v_fma(a.low, b.high, v_add(product.low, total.low)));
    return (Pair){total.high, v_add(sum.low, small)};
}

INLINE Pair single(vec x) { return (Pair){x, v_set(0)}; }

INLINE void add_lanes(Pair sum, double *out) {
    double highs[LANES], high = out[0], low = out[1] + v_sum(sum.low);
    v_store(highs, sum.high);
    for (int lane = 0; lane < LANES; lane++) {
        const double total = high + highs[lane], from_lane = total - high;
        low += (high - (total - from_lane)) + (highs[lane] - from_lane);
        high = total;
    }
    out[0] = high;
    out[1] = low;
}

static void add_exact_gradient(const RowTile *features, const Hypothesis *h, const double *targets,
                               double target_centre, const double *weights, double *sums,
                               double *scratch) {
    const ptrdiff_t stride = features->stride;
    const Pair zero = single(v_set(0)), one = single(v_set(1));
    Pair total = zero;
    for (ptrdiff_t i = 0; i < features->width; i += LANES) {
        Pair r = exact_sum(v_load(targets + i), v_set(-target_centre));
        r = add_product(r, one, single(v_set(-h->intercept)));
        for (ptrdiff_t j = 0; j < h->width; j++) {
            const vec x = v_load(features->values + j * stride + i);
            r = add_product(r, exact_sum(x, v_set(-h->centre[j])), single(v_set(-h->slopes[j])));
        }
        r = add_product(zero, exact_sum(r.high, r.low), single(v_load(weights + i)));
        total = add_product(total, one, r);
        v_store(scratch + i, r.high);
        v_store(scratch + stride + i, r.low);
    }
    add_lanes(total, sums + 2 * h->width);
    for (ptrdiff_t j = 0; j < h->width; j++) {
        Pair sum = zero;
        for (ptrdiff_t i = 0; i < features->width; i += LANES) {
            const Pair r = {v_load(scratch + i), v_load(scratch + stride + i)};
            const vec x = v_load(features->values + j * stride + i);
            sum = add_product(sum, exact_sum(x, v_set(-h->centre[j])), r);
        }
        add_lanes(sum, sums + 2 * j);
    }
}

const LinearKernels TABLE(linear_kernels) = {
    centre, summarise, add_scatter, add_root, add_squares, add_gradient, combine,
    standardise, take_powers, multiply, dot_row, add_row, gather, combine_sparse, margin_loss,
    softmax, add_exact_gradient,
};
#endif
