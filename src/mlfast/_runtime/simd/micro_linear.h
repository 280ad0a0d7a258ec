/* Micro-kernels for linear models. All their arithmetic is in float64.
 *
 * A tile holds `count` rows of `width` values, `stride` apart. Every stride is a multiple of PADDING,
 * and what lies between a row's end and the next multiple is 0. The vectors and square matrices that
 * go with a tile are padded alike, and the matrices share its stride.
 */
#ifndef MLFAST_MICRO_LINEAR_H
#define MLFAST_MICRO_LINEAR_H

#include "dispatch.h"

enum { PADDING = 8 }; /* the doubles in the widest vector */

typedef struct {
    double *values;
    ptrdiff_t count, width, stride;
} RowTile;

/* h(x) = intercept + (x - centre) . slopes */
typedef struct {
    const double *centre, *slopes;
    double intercept;
    ptrdiff_t width;
} Hypothesis;

typedef struct {
    /* Turns each row x into sqrt(w) (x * scale - origin - mean), and writes `mean`, which the
     * weights define. `weights` may be NULL for ones. Raises `peak` to each column's largest |x|. */
    void (*centre)(const RowTile *tile, const double *weights, double total_weight,
                   const double *scale, const double *origin, double *mean, double *peak);
    /* Writes four rows of `out`, `out_stride` apart: each column's least and greatest value, and
     * the sums of w d and of w d^2, where d is a value less that of the first row. */
    void (*summarise)(const RowTile *tile, const double *weights, double *out,
                      ptrdiff_t out_stride);
    /* The upper triangle of `scatter` += tile' tile, in its first `rows`, and in the columns from
     * `first`, which is a multiple of PADDING. Their entries below the diagonal, and in the rows up
     * to the next multiple, are left undefined. */
    void (*add_scatter)(const RowTile *tile, ptrdiff_t rows, ptrdiff_t first, double *scatter);
    /* Replaces the upper triangular `root` by the first `rows` of R in the QR factorisation of
     * [root; tile]. The tile is left with what remains of the later columns. It needs
     * `count + PADDING` values of scratch. */
    void (*add_root)(const RowTile *tile, ptrdiff_t rows, double *root, double *scratch);
    /* Adds each column's sum of squares to `out`, from column `first`, a multiple of PADDING. */
    void (*add_squares)(const RowTile *tile, ptrdiff_t first, double *out);

    /* With r = h(x) - target: gradient += w r (x - centre), sums[0] += w r and sums[1] += w r^2.
     * Nothing here is padded, so it can read the caller's array in place. */
    void (*add_gradient)(const RowTile *rows, const Hypothesis *h, const double *targets,
                         const double *weights, double *gradient, double *sums);
    /* out = tile' factors */
    void (*combine)(const RowTile *tile, const double *factors, double *out);

    /* tile = (rows - centre) * scale + shift. Where scale is 0, `rows` may hold anything. */
    void (*standardise)(const RowTile *rows, const RowTile *tile, const double *centre,
                        const double *scale, const double *shift);
    /* Replaces each value by its magnitude or, if `squared`, by its square. */
    void (*take_powers)(const RowTile *tile, int squared);
    /* out = tile vector. It reads rows, and writes values, up to the next multiple of PADDING. */
    void (*multiply)(const RowTile *tile, const double *vector, double *out);
    /* Returns row . vector, for a row of floats, if `single`, or else of doubles. Nothing is padded.
     * It asks for the `next` row. */
    double (*dot_row)(const void *row, const void *next, int single, const double *vector,
                      ptrdiff_t width);
    /* vector += factor * row, for such a row. */
    void (*add_row)(const void *row, int single, double factor, double *vector, ptrdiff_t width);
    /* Row i of `out` = sqrt(weights[i]) times row rows[i] of `tile`. */
    void (*gather)(const RowTile *tile, const ptrdiff_t *rows, const double *weights,
                   const RowTile *out);
    /* out = the sum of factors[k] times row rows[k], of a tile that need not be padded, but is at
     * least PADDING wide. */
    void (*combine_sparse)(const RowTile *tile, const double *factors, const int32_t *rows,
                           ptrdiff_t count, double *out);
    /* Returns the sum of w loss(sign * score), for the squared hinge or the logistic loss. Replaces
     * each score by that sum's derivative, and writes the second derivative. */
    double (*margin_loss)(int hinge, double *scores, const double *signs, const double *weights,
                          double *curvatures, ptrdiff_t count);
    /* Replaces each column z of the tile by exp(z - top) / total, which sums to 1. */
    void (*softmax)(const RowTile *scores, double *tops, double *totals);

    /* Sums of w r (x - centre) with r = target - h(x), in twice the working precision. This tile is
     * transposed: each of its rows is a feature. `targets` is one more such row, from which
     * `target_centre` is taken. Feature j's sum is added to the pair at sums + 2 j, and the sum of
     * w r to the pair after the last. It needs 2 * stride values of scratch. */
    void (*add_exact_gradient)(const RowTile *features, const Hypothesis *h, const double *targets,
                               double target_centre, const double *weights, double *sums,
                               double *scratch);
} LinearKernels;

DECLARE_TABLES(LinearKernels, linear_kernels)

#endif
