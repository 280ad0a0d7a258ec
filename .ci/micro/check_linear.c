#include "micro_linear.c"

#include "check.h"

#if REAL_BITS == 64
enum { ROWS = 13, STRIDE = 4 * PADDING };
static const LinearKernels *const kernels = &TABLE(linear_kernels);
static double x[ROWS][STRIDE], work[STRIDE][STRIDE], square[STRIDE][STRIDE];
static double weights[STRIDE], targets[STRIDE], centres[STRIDE], slopes[STRIDE];

static void fill_padded(double *values, int count, double low, double high) {
    memset(values, 0, STRIDE * sizeof *values);
    fill(values, count, low, high);
}

static RowTile fresh_tile(int count, int width) {
    memcpy(work, x, sizeof x);
    memset(square, 0, sizeof square);
    return (RowTile){(double *)work, count, width, STRIDE};
}

static double scatter(int count, int j, int k) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += x[i][j] * x[i][k];
    return sum;
}

static void check_centre(RowTile tile) {
    double total = 0, mean[STRIDE], peak[STRIDE] = {0};
    for (int i = 0; i < tile.count; i++) total += weights[i];
    kernels->centre(&tile, weights, total, slopes, centres, mean, peak);
    for (int j = 0; j < tile.width; j++) {
        double average = 0, largest = 0;
        for (int i = 0; i < tile.count; i++) {
            average += weights[i] * (x[i][j] * slopes[j] - centres[j]) / total;
            largest = fmax(largest, fabs(x[i][j]));
        }
        EXPECT_NEAR(mean[j], average, 1e-14);
        EXPECT(peak[j] == largest);
        for (int i = 0; i < tile.count; i++) {
            const double centred = x[i][j] * slopes[j] - centres[j] - average;
            EXPECT_NEAR(work[i][j], sqrt(weights[i]) * centred, 1e-14);
        }
    }
}

static void check_summary(RowTile tile) {
    kernels->summarise(&tile, weights, (double *)square, STRIDE);
    for (int j = 0; j < tile.width; j++) {
        double low = x[0][j], high = x[0][j], sum = 0, squares = 0;
        for (int i = 0; i < tile.count; i++) {
            const double deviation = x[i][j] - x[0][j];
            low = fmin(low, x[i][j]);
            high = fmax(high, x[i][j]);
            sum += weights[i] * deviation;
            squares += weights[i] * deviation * deviation;
        }
        EXPECT(square[0][j] == low && square[1][j] == high);
        EXPECT_NEAR(square[2][j], sum, 1e-13);
        EXPECT_NEAR(square[3][j], squares, 1e-13);
    }
}

static void check_scatter(RowTile tile) {
    RowTile left = tile;
    left.width = tile.width / 2 / PADDING * PADDING;
    kernels->add_scatter(&left, tile.width, 0, (double *)square);
    kernels->add_scatter(&tile, tile.width, left.width, (double *)square);
    for (int j = 0; j < tile.width; j++)
        for (int k = j; k < tile.width; k++)
            EXPECT_NEAR(square[j][k], scatter(tile.count, j, k), 1e-14);
}

static void check_root(RowTile tile) {
    double scratch[ROWS + PADDING];
    const int last = tile.width - 1;
    double remainder[STRIDE] = {0};
    kernels->add_root(&tile, last, (double *)square, scratch);
    kernels->add_squares(&tile, 0, remainder);
    for (int j = 0; j < tile.width; j++)
        for (int k = j; k < tile.width; k++) {
            double product = remainder[j];
            for (int i = 0; i <= j; i++) product += square[i][j] * square[i][k];
            EXPECT_NEAR(product, scatter(tile.count, j, k), 1e-13);
        }
}

static void check_combine(RowTile tile) {
    double out[STRIDE];
    kernels->combine(&tile, targets, out);
    for (int j = 0; j < tile.width; j++) {
        double sum = 0;
        for (int i = 0; i < tile.count; i++) sum += x[i][j] * targets[i];
        EXPECT_NEAR(out[j], sum, 1e-14);
    }
}

static void check_powers(int count, int width) {
    for (int squared = 0; squared < 2; squared++) {
        const RowTile tile = fresh_tile(count, width);
        kernels->take_powers(&tile, squared);
        for (int i = 0; i < count; i++)
            for (int j = 0; j < width; j++)
                EXPECT_NEAR(work[i][j], squared ? x[i][j] * x[i][j] : fabs(x[i][j]), 1e-15);
    }
}

static void check_gradients(RowTile tile) {
    const int count = tile.count, width = tile.width;
    const Hypothesis h = {centres, slopes, 0.3, width};
    _Float128 truth[STRIDE + 1] = {0}, squares = 0;
    for (int i = 0; i < count; i++) {
        _Float128 r = (_Float128)h.intercept - targets[i];
        for (int j = 0; j < width; j++) r += ((_Float128)x[i][j] - centres[j]) * slopes[j];
        for (int j = 0; j < width; j++) truth[j] += weights[i] * r * ((_Float128)x[i][j] - centres[j]);
        truth[width] += weights[i] * r;
        squares += weights[i] * r * r;
    }

    double gradient[STRIDE] = {0}, sums[2] = {0};
    kernels->add_gradient(&tile, &h, targets, weights, gradient, sums);
    for (int j = 0; j < width; j++) EXPECT_NEAR(gradient[j], truth[j], 1e-12);
    EXPECT_NEAR(sums[0], truth[width], 1e-12);
    EXPECT_NEAR(sums[1], squares, 1e-11);

    const RowTile features = {(double *)square, width, count, STRIDE};
    double pairs[STRIDE + 1][2] = {{0}}, scratch[2 * STRIDE];
    for (int i = 0; i < count; i++)
        for (int j = 0; j < width; j++) square[j][i] = x[i][j];
    kernels->add_exact_gradient(&features, &h, targets, 0, weights, (double *)pairs, scratch);
    for (int j = 0; j <= width; j++) EXPECT_NEAR(truth[j] + pairs[j][0] + pairs[j][1], 0, 1e-27);
}

static void check_row(int width) {
    float narrow[STRIDE];
    double wide[STRIDE], first[STRIDE + 1], second[STRIDE + 1], sum = 0;
    for (int j = 0; j < width; j++) {
        wide[j] = narrow[j] = (float)x[0][j];
        first[j] = second[j] = slopes[j];
        sum += wide[j] * slopes[j];
    }
    first[width] = 42;
    const double found = kernels->dot_row(narrow, narrow, 1, slopes, width);
    EXPECT_NEAR(found, sum, 4 * width * EPSILON);
    EXPECT(found == kernels->dot_row(wide, wide, 0, slopes, width));
    kernels->add_row(narrow, 1, 0.3, first, width);
    kernels->add_row(wide, 0, 0.3, second, width);
    for (int j = 0; j < width; j++) {
        EXPECT_NEAR(first[j], slopes[j] + 0.3 * wide[j], 2 * EPSILON);
        EXPECT(first[j] == second[j]);
    }
    EXPECT(first[width] == 42);
}
#endif

int main(void) {
#if REAL_BITS == 64
    for (int count = 1; count <= ROWS; count++)
        for (int width = 1; width <= STRIDE; width++) {
            for (int i = 0; i < count; i++) fill_padded(x[i], width, -1, 1);
            fill_padded(weights, count, 0.5, 2);
            fill_padded(targets, count, -1, 1);
            fill_padded(centres, width, -1, 1);
            fill_padded(slopes, width, -1, 1);
            check_centre(fresh_tile(count, width));
            check_summary(fresh_tile(count, width));
            check_scatter(fresh_tile(count, width));
            check_root(fresh_tile(count, width));
            check_combine(fresh_tile(count, width));
            check_powers(count, width);
            check_row(width);
            check_gradients(fresh_tile(count, width));
        }
#endif
    return report();
}
