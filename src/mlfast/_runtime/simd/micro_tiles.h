/* Micro-kernels for kernel matrices. A strip of entries passes through three stages while it stays
 * in L1: inner products or distances, then the kernel's formula, then perhaps a weighted sum.
 *
 * A `void *` points to reals of the table's precision. The columns' points are packed in panels:
 * a panel holds `panel_width` points, feature by feature, and is padded with zeros. Strips are
 * padded to whole panels, which every stage may read and write.
 */
#ifndef MLFAST_MICRO_TILES_H
#define MLFAST_MICRO_TILES_H

#include "dispatch.h"

typedef struct {
    const void *panels;      /* the first feature to use, in the first panel */
    ptrdiff_t panel_stride;  /* reals from one panel to the next */
    ptrdiff_t columns;
    void *strip;
    ptrdiff_t strip_stride;  /* reals from one row of the strip to the next */
} TileBlock;

/* One row of a strip has at most STRIP_BYTES, so that a whole strip takes a third of L1. */
enum { MAX_TILE_ROWS = 8, STRIP_BYTES = 2048 };

/* The functions of formulas.h, which Python knows by the same names. */
#define EACH_RADIAL_FORMULA(X) \
    X(EXPONENTIAL, exponential) X(MATERN12, matern12) X(MATERN32, matern32) X(MATERN52, matern52)
#define EACH_DERIVATIVE(X)                                                                  \
    X(MATERN12_DERIVATIVE, matern12_derivative) X(MATERN32_DERIVATIVE, matern32_derivative) \
    X(MATERN52_DERIVATIVE, matern52_derivative)
#define EACH_FORMULA(X) \
    EACH_RADIAL_FORMULA(X) EACH_DERIVATIVE(X) X(POLYNOMIAL, poly) X(SIGMOID, sigmoid)

#define AS_ENUMERATOR(kind, name) kind,
enum { EACH_FORMULA(AS_ENUMERATOR) };

/* A function of t = scale * x + offset, where x is an inner product or a distance. For a radial
 * formula or a derivative, t is -log2(e) s with s = γ‖x - y‖² or γ‖x - y‖₁, there is no offset, and
 * an entry becomes 0 when its exponential falls below 2^floor. A derivative gives -dk/ds. */
typedef struct {
    int kind, degree;
    double scale, offset, floor;
} TileFormula;

/* The terms of a strip's sums. `column_terms` and `column_sums` may be NULL. */
typedef struct {
    const double *row_terms, *limits; /* as `exponents` takes them, one for each row */
    const void *column_terms;
    const void *weights, *row_weights;
    double *sums, *column_sums;
} RadialSums;

typedef struct {
    int lanes, tile_rows, panel_width;

    /* strip[r][j] = x_r . y_j, or |x_r - y_j|^2 if `differences`, over `depth` features. With `add`,
     * on top of what the strip holds. `count` is at most tile_rows. */
    void (*dense_products)(const TileBlock *block, const void *const *rows, int count,
                           ptrdiff_t depth, int differences, int add);
    /* Only in float32: x_r . y_j for points that each hold a unit, and then `depth` - 1 pairs of
     * 16-bit multiples of it, whose squares sum to under 2^31. `fused` is as in vector.h.
     * After tile_rows of `rows` come as many that will be wanted next. */
    void (*pair_products)(const TileBlock *block, const void *const *rows, int count,
                          ptrdiff_t depth, int fused, int add);
    /* As `dense_products` for |s (x_r - y_j)|^2, or its 1-norm if `absolute`. s has each feature's scale. */
    void (*scaled_distances)(const TileBlock *block, const void *const *rows, int count,
                             ptrdiff_t depth, const void *scales, int absolute, int add);
    /* strip[0][j] = x . y_j for one sparse row x. With `overlaps`, it sums min(|x|, |y|) over the
     * features where the signs agree, which is to the 1-norm what x . y is to the squared 2-norm. */
    void (*sparse_products)(const TileBlock *block, const int32_t *features, const void *values,
                            ptrdiff_t count, int overlaps);

    /* strip = scale * strip + row_term + column_terms, which turns inner products into a radial
     * formula's t. Lists those above `limit` or NaN, for the caller to compute afresh; counts them. */
    ptrdiff_t (*exponents)(void *strip, ptrdiff_t count, double scale, double row_term,
                           const void *column_terms, double limit, int32_t *inaccurate);
    /* Writes the formula of `in`: exactly `count` reals, or whole vectors if `out` is `in`. */
    void (*apply)(const TileFormula *formula, const void *in, void *out, ptrdiff_t count);

    /* sums[r * sum_stride] += strip[r] . weights, for `count` rows. Weights are padded with 0. */
    void (*weighted_sums)(const TileBlock *block, int count, const void *weights, double *sums,
                          ptrdiff_t sum_stride);
    /* The same for several targets, each with its weights: sums[r * targets + t]. */
    void (*target_sums)(const TileBlock *block, int count, const void *weights,
                        ptrdiff_t weight_stride, double *sums, ptrdiff_t targets);
    /* In registers, for a strip of tile_rows: `exponents` if there are `column_terms`, `apply`,
     * `weighted_sums`, and `column_sums` if there are any. It returns 0 and adds nothing at an
     * inaccurate entry, or if the formula is not radial. */
    int (*radial_sums)(const TileFormula *formula, const TileBlock *block, const RadialSums *to);
    /* sums += the `count` rows of the strip, each times its weight. It writes whole vectors. */
    void (*column_sums)(const TileBlock *block, int count, const void *weights, double *sums);

    /* A step of substitution within a panel: row r becomes -(itself + the earlier rows, each times
     * its factor) / factors[r]. It writes whole vectors. */
    void (*substitute_row)(void *panel, ptrdiff_t columns, const void *factors, int r);
    /* For each j < row, add weights[j] sign(points[row] - points[j]) to that row of the strip, and take
     * it from row j. `points` has the strip's layout, and both are padded to whole vectors. */
    void (*add_signs)(const TileBlock *sums, const void *points, const void *weights, ptrdiff_t row);
} TileKernels;

DECLARE_TABLES(TileKernels, tile_kernels)

#endif
