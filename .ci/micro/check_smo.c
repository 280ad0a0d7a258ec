#include "micro_smo.c"

#include "check.h"

static const SmoKernels *const kernels = &TABLE(smo_kernels);
static real change[SMO_MAX_SIZE], rise[SMO_MAX_SIZE], fall[SMO_MAX_SIZE], diagonal[SMO_MAX_SIZE];
static real row_i[SMO_MAX_SIZE], row_j[SMO_MAX_SIZE], before[SMO_MAX_SIZE];
static real_bits places[SMO_MAX_SIZE];

static void check_lead(const SmoArrays *set) {
    memcpy(before, change, sizeof change);
    const int lead = kernels->step_and_lead(set, row_i, row_j, 0.25);
    double largest = -INFINITY;
    for (int j = 0; j < set->size; j++) {
        EXPECT_NEAR(change[j], before[j] - 0.25 * ((double)row_i[j] - row_j[j]), 4 * EPSILON);
        largest = fmax(largest, change[j] + rise[j]);
    }
    EXPECT(lead >= 0 && lead < set->size);
    EXPECT_NEAR(change[lead] + rise[lead], largest, 2 * SMO_MAX_SIZE * EPSILON * fabs(largest));
}

static double merit(int j, double top, double flat) {
    return (top - change[j] - fall[j]) / sqrt(fmax(1 + diagonal[j] - 2.0 * row_i[j], flat));
}

static void check_partner(const SmoArrays *set) {
    const double top = 2, flat = 0.01;
    double gap, widest = -INFINITY, best = -INFINITY;
    const int chosen = kernels->partner(set, row_i, 1, top, flat, &gap);
    for (int j = 0; j < set->size; j++) {
        widest = fmax(widest, top - change[j] - fall[j]);
        best = fmax(best, merit(j, top, flat));
    }
    EXPECT_NEAR(gap, widest, 8 * EPSILON);
    EXPECT(chosen >= 0 && chosen < set->size);
    /* Each of two merits may be 4% out, from the rough reciprocal root. */
    EXPECT_NEAR(merit(chosen, top, flat), best, 0.08 * best);
}

int main(void) {
    for (int j = 0; j < SMO_MAX_SIZE; j++) places[j] = j;
    for (int size = kernels->stride; size <= SMO_MAX_SIZE; size += kernels->stride) {
        const SmoArrays set = {size, change, rise, fall, diagonal, places};
        const double offset = uniform(-3, 1); /* so that some sets have only negative gains */
        fill(change, size, -1, 1);
        fill(rise, size, offset - 1, offset);
        fill(fall, size, -1, 1);
        fill(diagonal, size, 0.8, 1.2);
        fill(row_i, size, 0, 1);
        fill(row_j, size, 0, 1);
        check_lead(&set);
        check_partner(&set);
    }
    return report();
}
