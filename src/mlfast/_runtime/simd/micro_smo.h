/* Micro-kernels for sequential minimal optimisation: the two scans of a working set in each step.
 *
 * A `void *` points to reals of the table's precision. Each scan finds a maximum and its place at
 * once, by writing the place into the lowest bits of each value. So it may pick a value that is a
 * ten-thousandth short of the largest, which is as good a pick.
 */
#ifndef MLFAST_MICRO_SMO_H
#define MLFAST_MICRO_SMO_H

#include "dispatch.h"

#define SMO_MAX_SIZE 1024

typedef struct {
    ptrdiff_t size;       /* a multiple of the table's `stride` */
    void *change;         /* of each residual, since the set was chosen */
    void *rise;           /* change + rise is the gain from raising a coefficient */
    void *fall;           /* change + fall is the loss from lowering it */
    void *diagonal;       /* of the kernel matrix */
    void *places;         /* 0, 1, 2, ... as integers the size of a real */
} SmoArrays;

typedef struct {
    int stride;
    /* change -= step * (row_i - row_j). Returns the place of the largest gain from rising. */
    int (*step_and_lead)(const SmoArrays *set, const void *row_i, const void *row_j, double step);
    /* Returns the j that is best to lower against i: it has the largest difference / sqrt(curvature),
     * where difference = top - loss_j and curvature = K_ii + K_jj - 2 K_ij, or at least `flat`.
     * `gap` receives the largest difference. */
    int (*partner)(const SmoArrays *set, const void *row_i, double diagonal_i, double top,
                   double flat, double *gap);
} SmoKernels;

DECLARE_TABLES(SmoKernels, smo_kernels)

#endif
