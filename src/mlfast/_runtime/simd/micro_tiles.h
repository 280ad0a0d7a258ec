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

typedef struct {
    int lanes, tile_rows, panel_width;

    /* strip[r][j] = x_r . y_j, or |x_r - y_j|^2 if `differences`, over `depth` features. With `add`,
     * on top of what the strip holds. `count` is at most tile_rows. */
    void (*dense_products)(const TileBlock *block, const void *const *rows, int count,
                           ptrdiff_t depth, int differences, int add);
    /* strip[0][j] = x . y_j for one sparse row x. */
    void (*sparse_products)(const TileBlock *block, const int32_t *features, const void *values,
                            ptrdiff_t count);

    /* The formulas write exactly `count` reals to `out`, or whole vectors if `out` is `in`. */

    /* out = 2^t, or 0 where t < floor, with t = scale * in. */
    void (*gaussian_of_distances)(const void *in, void *out, ptrdiff_t count, double scale,
                                  double floor);
    /* The same with t = scale * in + row_term + column_terms, which overwrites `in`. Lists the
     * entries whose t is above `limit` or NaN, for the caller to compute afresh, and counts them. */
    ptrdiff_t (*gaussian_of_products)(void *in, void *out, ptrdiff_t count, double scale,
                                      double floor, double row_term, const void *column_terms,
                                      double limit, int32_t *doubtful);
    /* out = (scale * in + offset)^degree */
    void (*polynomial)(const void *in, void *out, ptrdiff_t count, double scale, double offset,
                       int degree);
    /* out = tanh(scale * in + offset) */
    void (*sigmoid)(const void *in, void *out, ptrdiff_t count, double scale, double offset);

    /* sums[r * sum_stride] += strip[r] . weights, for `count` rows. Weights are padded with 0. */
    void (*weighted_sums)(const TileBlock *block, int count, const void *weights, double *sums,
                          ptrdiff_t sum_stride);
    /* A Gaussian formula and then weighted_sums, in registers, for a strip of tile_rows. Without
     * `column_terms` it holds distances. If an entry is doubtful, this returns 0 and adds nothing. */
    int (*gaussian_sums)(const TileBlock *block, double scale, double floor,
                         const double *row_terms, const void *column_terms, const double *limits,
                         const void *weights, double *sums);
    /* sums += the `count` rows of the strip, each times its weight. It writes whole vectors. */
    void (*column_sums)(const TileBlock *block, int count, const void *weights, double *sums);
} TileKernels;

DECLARE_TABLES(TileKernels, tile_kernels)

#endif
