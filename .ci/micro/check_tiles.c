#include "micro_tiles.c"

#include "check.h"
#include "cpu_features.h"

enum { PANELS = 9, COLUMNS = PANELS * PANEL_WIDTH, DEPTH = 7 };
static const TileKernels *const kernels = &TABLE(tile_kernels);
static real x[TILE_ROWS][DEPTH], panels[PANELS][DEPTH][PANEL_WIDTH], strip[TILE_ROWS][COLUMNS];
static real in[COLUMNS], out[COLUMNS + 1];

static double y(int column, int feature) {
    return panels[column / PANEL_WIDTH][feature][column % PANEL_WIDTH];
}

static void check_dense(const TileBlock *block, int count, int differences) {
    const void *rows[TILE_ROWS];
    for (int r = 0; r < count; r++) rows[r] = x[r];
    for (int add = 0; add < 2; add++) {
        kernels->dense_products(block, rows, count, DEPTH, differences, add);
        for (int r = 0; r < count; r++)
            for (int j = 0; j < block->columns; j++) {
                double sum = 0;
                for (int k = 0; k < DEPTH; k++)
                    sum += differences ? pow(x[r][k] - y(j, k), 2) : x[r][k] * y(j, k);
                EXPECT_NEAR(strip[r][j], (1 + add) * sum, 100 * EPSILON);
            }
    }
}

#if REAL_BITS == 32
static double pair_dot(const real *a, const real *b) {
    int16_t first[2], second[2];
    memcpy(first, a, sizeof first), memcpy(second, b, sizeof second);
    return (double)first[0] * second[0] + (double)first[1] * second[1];
}

/* Some of the pairs have the bits of a signalling NaN, and the sums come near 2^31. */
static void fill_pairs(real *point, ptrdiff_t step) {
    point[0] = (real)uniform(0, 1);
    for (int k = 1; k < DEPTH; k++) {
        const double reach = k == 1 ? 32000 : 2000;
        const int16_t pair[] = {(int16_t)uniform(-reach, reach),
                                k == 2 ? -100 : (int16_t)uniform(-reach, reach)};
        memcpy(point + k * step, pair, sizeof pair);
    }
}

static void check_pairs(const TileBlock *block, int fused) {
    const void *rows[2 * TILE_ROWS];
    for (int r = 0; r < TILE_ROWS; r++) fill_pairs(x[r], 1), rows[r] = rows[TILE_ROWS + r] = x[r];
    for (int j = 0; j < COLUMNS; j++) fill_pairs(*panels[j / PANEL_WIDTH] + j % PANEL_WIDTH, PANEL_WIDTH);
    for (int count = 1; count <= TILE_ROWS; count++) {
        for (int add = 0; add < 2; add++) kernels->pair_products(block, rows, count, DEPTH, fused, add);
        for (int r = 0; r < count; r++)
            for (int j = 0; j < block->columns; j++) {
                double sum = 0;
                for (int k = 1; k < DEPTH; k++)
                    sum += pair_dot(&x[r][k], &panels[j / PANEL_WIDTH][k][j % PANEL_WIDTH]);
                sum *= 2 * x[r][0] * y(j, 0);
                EXPECT_NEAR(strip[r][j], sum, 2 * EPSILON * fabs(sum));
            }
    }
}
#endif

static void check_scaled(const TileBlock *block, int count, int absolute) {
    const void *rows[TILE_ROWS];
    real scales[DEPTH];
    fill(scales, DEPTH, 0, 1);
    for (int r = 0; r < count; r++) rows[r] = x[r];
    for (int add = 0; add < 2; add++)
        kernels->scaled_distances(block, rows, count, DEPTH, scales, absolute, add);
    for (int r = 0; r < count; r++)
        for (int j = 0; j < block->columns; j++) {
            double sum = 0;
            for (int k = 0; k < DEPTH; k++)
                sum += pow(scales[k] * fabs(x[r][k] - y(j, k)), absolute ? 1 : 2);
            EXPECT_NEAR(strip[r][j], 2 * sum, 100 * EPSILON);
        }
}

static void check_sparse(const TileBlock *block, int overlaps) {
    const int32_t features[] = {0, 3, 6};
    kernels->sparse_products(block, features, x[0], LENGTH(features), overlaps);
    for (int j = 0; j < block->columns; j++) {
        double sum = 0;
        for (int k = 0; k < LENGTH(features); k++) {
            const double a = x[0][k], b = y(j, features[k]);
            sum += overlaps ? (fabs(a) + fabs(b) - fabs(a - b)) / 2 : a * b;
        }
        EXPECT_NEAR(strip[0][j], sum, 8 * EPSILON);
    }
}

static void check_sums(const TileBlock *block, int count) {
    real weights[COLUMNS] = {0};
    double sums[TILE_ROWS][2];
    fill(weights, block->columns, -1, 1);
    for (int r = 0; r < count; r++) fill(strip[r], COLUMNS, -1, 1), sums[r][0] = r;
    kernels->weighted_sums(block, count, weights, *sums, 2);
    for (int r = 0; r < count; r++) {
        double sum = r;
        for (int j = 0; j < block->columns; j++) sum += (double)strip[r][j] * weights[j];
        EXPECT_NEAR(sums[r][0], sum, 4 * (block->columns + r) * EPSILON);
    }

    enum { TARGETS = TILE_VECTORS + 1 };
    real several[TARGETS][COLUMNS] = {{0}};
    double together[TILE_ROWS][TARGETS] = {{0}}, apart[TILE_ROWS][TARGETS] = {{0}};
    for (int t = 0; t < TARGETS; t++) {
        fill(several[t], block->columns, -1, 1);
        kernels->weighted_sums(block, count, several[t], *apart + t, TARGETS);
    }
    kernels->target_sums(block, count, several, COLUMNS, *together, TARGETS);
    for (int r = 0; r < count; r++)
        for (int t = 0; t < TARGETS; t++) EXPECT_NEAR(together[r][t], apart[r][t], 0);

    double column_sums[COLUMNS];
    for (int j = 0; j < COLUMNS; j++) column_sums[j] = 1;
    kernels->column_sums(block, count, weights, column_sums);
    for (int j = 0; j < block->columns; j++) {
        double sum = 1;
        for (int r = 0; r < count; r++) sum += (double)strip[r][j] * weights[r];
        EXPECT_NEAR(column_sums[j], sum, 16 * EPSILON);
    }
}

static void check_substitution(int columns, int r) {
    real before[DEPTH][PANEL_WIDTH], after[DEPTH][PANEL_WIDTH], factors[DEPTH];
    fill((real *)before, DEPTH * PANEL_WIDTH, -1, 1);
    fill(factors, DEPTH, 1, 2);
    memcpy(after, before, sizeof before);
    kernels->substitute_row(after, columns, factors, r);
    for (int j = 0; j < columns; j++) {
        double sum = before[r][j];
        for (int s = 0; s < r; s++) sum += (double)factors[s] * before[s][j];
        EXPECT_NEAR(after[r][j], -sum / factors[r], 100 * EPSILON);
    }
}

static void check_gaussians(int count) {
    const double floor = -100;
    fill(in, COLUMNS, 0, 60);
    in[0] = 0;
    kernels->apply(&(TileFormula){EXPONENTIAL, 0, -2, 0, floor}, in, out, count);
    EXPECT(out[0] == 1);
    for (int j = 0; j < count; j++) {
        const double truth = -2 * in[j] < floor ? 0 : exp2(-2 * in[j]);
        EXPECT_NEAR(out[j], truth, 8 * EPSILON * truth);
    }

    real terms[COLUMNS], products[COLUMNS];
    int32_t inaccurate[COLUMNS];
    fill(terms, COLUMNS, -4, 0);
    fill(in, COLUMNS, -1, 1);
    in[count / 2] = NAN;
    memcpy(products, in, sizeof in);
    const ptrdiff_t found = kernels->exponents(products, count, 2, -1, terms, -0.5, inaccurate);
    kernels->apply(&(TileFormula){EXPONENTIAL, 0, 1, 0, floor}, products, out, count);
    ptrdiff_t listed = 0;
    for (int j = 0; j < count; j++) {
        if (products[j] <= -0.5) EXPECT_NEAR(out[j], exp2(2.0 * in[j] - 1 + terms[j]), 8 * EPSILON);
        else EXPECT(listed < found && inaccurate[listed++] == j);
    }
    EXPECT(found > 0 && listed == found);
}

static void check_gaussian_sums(const TileBlock *block, int products) {
    real weights[COLUMNS] = {0}, terms[COLUMNS];
    double row_terms[TILE_ROWS], limits[TILE_ROWS] = {0}, sums[TILE_ROWS] = {0};
    fill(weights, block->columns, -1, 1);
    fill(terms, COLUMNS, -1, 0);
    fill((real *)strip, TILE_ROWS * COLUMNS, 0, 1);
    for (int r = 0; r < TILE_ROWS; r++) row_terms[r] = -0.25 * (r + 1);
    const TileFormula formula = {EXPONENTIAL, 0, -2, 0, -100};
    real row_weights[TILE_ROWS];
    double column_sums[COLUMNS] = {0};
    fill(row_weights, TILE_ROWS, -1, 1);
    RadialSums to = {row_terms, limits, products ? terms : NULL, weights, row_weights, sums, NULL};
    EXPECT(kernels->radial_sums(&formula, block, &to));
    to.column_sums = column_sums;
    EXPECT(kernels->radial_sums(&formula, block, &to));
    if (products) {
        limits[TILE_ROWS - 1] = -50;
        EXPECT(!kernels->radial_sums(&formula, block, &to));
    }
    for (int j = 0; j < block->columns; j++) {
        double sum = 0;
        for (int r = 0; r < TILE_ROWS; r++)
            sum += row_weights[r] * exp2(-2.0 * strip[r][j] + products * (row_terms[r] + terms[j]));
        EXPECT_NEAR(column_sums[j], sum, 8 * TILE_ROWS * EPSILON);
    }
    for (int r = 0; r < TILE_ROWS; r++) {
        double sum = 0;
        for (int j = 0; j < block->columns; j++)
            sum += weights[j] * exp2(-2.0 * strip[r][j] + products * (row_terms[r] + terms[j]));
        EXPECT_NEAR(sums[r] / 2, sum, 8 * block->columns * EPSILON);
    }
}

static void check_materns(int count) {
    const int kinds[] = {MATERN12, MATERN32, MATERN52};
    fill(in, COLUMNS, 0, 9);
    in[count / 2] = INFINITY;
    in[0] = 0;
    for (int i = 0; i < LENGTH(kinds); i++) {
        kernels->apply(&(TileFormula){kinds[i], 0, -1 / log(2), 0, -100}, in, out, count);
        EXPECT(out[0] == 1);
        for (int j = 0; j < count; j++) {
            const double r = sqrt(2 * (2 * i + 1.0) * in[j]);
            const double truth = exp(-r) * (1 + (i > 0) * r + (i > 1) * r * r / 3);
            EXPECT_NEAR(out[j], isinf(r) ? 0 : truth, 8 * EPSILON);
        }
    }
}

static void check_derivatives(int count) {
    const int kinds[] = {MATERN12_DERIVATIVE, MATERN32_DERIVATIVE, MATERN52_DERIVATIVE};
    fill(in, COLUMNS, 0.25, 9);
    in[count / 2] = INFINITY;
    in[0] = 0;
    for (int i = 0; i < LENGTH(kinds); i++) {
        kernels->apply(&(TileFormula){kinds[i], 0, -1 / log(2), 0, -100}, in, out, count);
        for (int j = 0; j < count; j++) {
            const double r = sqrt(2 * (2 * i + 1.0) * in[j]);
            const double factors[] = {r > 0 ? 1 / r : 0, 3, 5 * (1 + r) / 3};
            EXPECT_NEAR(out[j], isinf(r) ? 0 : exp(-r) * factors[i], 24 * EPSILON);
        }
    }
}

static void check_other_formulas(int count) {
    fill(in, COLUMNS, -1, 1);
    for (int degree = 0; degree < 6; degree++) {
        kernels->apply(&(TileFormula){POLYNOMIAL, degree, 0.5, 0.25, 0}, in, out, count);
        for (int j = 0; j < count; j++)
            EXPECT_NEAR(out[j], pow(0.5 * in[j] + 0.25, degree), 4 * EPSILON);
    }
    in[0] = count % 2 ? 1e6 : -1e6;
    kernels->apply(&(TileFormula){SIGMOID, 0, 3, 0.5, 0}, in, out, count);
    for (int j = 0; j < count; j++) EXPECT_NEAR(out[j], tanh(3.0 * in[j] + 0.5), 8 * EPSILON);
}

int main(void) {
    for (int columns = 1; columns <= COLUMNS; columns++) {
        const TileBlock block = {panels, DEPTH * PANEL_WIDTH, columns, strip, COLUMNS};
        fill((real *)x, TILE_ROWS * DEPTH, -1, 1);
        fill((real *)panels, COLUMNS * DEPTH, -1, 1);
        for (int count = 1; count <= TILE_ROWS; count++) {
            check_dense(&block, count, 0);
            check_dense(&block, count, 1);
            check_scaled(&block, count, 0);
            check_scaled(&block, count, 1);
            check_sums(&block, count);
            if (columns <= PANEL_WIDTH) check_substitution(columns, count - 1);
        }
        check_sparse(&block, 0);
        check_sparse(&block, 1);
        if (columns * sizeof(real) <= STRIP_BYTES) {
            check_gaussian_sums(&block, 0);
            check_gaussian_sums(&block, 1);
        }
        out[columns] = 42;
        check_gaussians(columns);
        check_materns(columns);
        check_derivatives(columns);
        check_other_formulas(columns);
        EXPECT(out[columns] == 42);
#if REAL_BITS == 32
        for (int fused = 0; fused <= has_vnni(); fused++) check_pairs(&block, fused);
#endif
    }
    return report();
}
