/* What the stand-alone checks of the micro-kernels share.
 *
 * check_NAME.c includes micro_NAME.c, and compares every entry of its table with a scalar loop, on
 * ragged sizes. It needs no Python, so it can be cross-compiled and run under an emulator.
 */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EPSILON BY_PRECISION(FLT_EPSILON, DBL_EPSILON)
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define EXPECT_NEAR(value, truth, bound) expect_near(value, truth, bound, #value, __LINE__)
#define EXPECT(condition) expect_near(!!(condition), 1, 0, #condition, __LINE__)

static long comparisons;

static void expect_near(double value, double truth, double bound, const char *what, int line) {
    comparisons++;
    if (value == truth || fabs(value - truth) <= bound) return;
    printf("line %d: %s is %.17g, not within %g of %.17g\n", line, what, value, bound, truth);
    exit(1);
}

static double uniform(double low, double high) { return low + (high - low) * drand48(); }

static void fill(real *values, ptrdiff_t count, double low, double high) {
    for (ptrdiff_t i = 0; i < count; i++) values[i] = (real)uniform(low, high);
}

static int report(void) {
    printf("%ld comparisons\n", comparisons);
    return 0;
}
