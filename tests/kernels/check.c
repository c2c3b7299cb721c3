/* Checks the main kernels against plain loops, without Python, so that it can run under an emulator.
 * scripts/check-builds compiles it. Each argument names a build that must be among those checked.
 *
 * The linker routes the allocator through this file, so that each allocation can be made to fail in turn.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dense.h"
#include "factor.h"
#include "gradient.h"
#include "products.h"
#include "search.h"
#include "similarity.h"
#include "sparse.h"

#define MAX_ROWS 600
#define MAX_COLUMNS 65
#define K 3
#define SMOOTHING 40.0

#define REQUIRE(condition)                                                                                     \
    do {                                                                                                       \
        if (!(condition)) {                                                                                    \
            printf("FAILED on line %d: %s, for %s with %td x %td\n", __LINE__, #condition, build->name, n, d); \
            exit(1);                                                                                           \
        }                                                                                                      \
    } while (0)

static long live_blocks, allocations, failing_allocation;

void *__real_malloc(size_t bytes), *__real_realloc(void *block, size_t bytes), __real_free(void *block);

static int must_fail(void) { return __atomic_add_fetch(&allocations, 1, __ATOMIC_RELAXED) == failing_allocation; }

void *__wrap_malloc(size_t bytes)
{
    if (must_fail())
        return NULL;
    __atomic_add_fetch(&live_blocks, 1, __ATOMIC_RELAXED);
    return __real_malloc(bytes);
}

void *__wrap_realloc(void *block, size_t bytes) { return must_fail() ? NULL : __real_realloc(block, bytes); }

void __wrap_free(void *block)
{
    __atomic_sub_fetch(&live_blocks, block != NULL, __ATOMIC_RELAXED);
    __real_free(block);
}

/* The problem at hand. Its numbers are small integers, so distances are exact and often tie. */
static const Build *build;
static idx n, d;
static double x[MAX_ROWS * MAX_COLUMNS], z[MAX_ROWS * MAX_COLUMNS], upper[MAX_COLUMNS * MAX_COLUMNS];
static Rows rows;

static int draw(int count)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int)((state >> 33) % count);
}

static void make_problem(idx n_rows, idx n_columns)
{
    n = n_rows, d = n_columns;
    rows = (Rows){(const char *)x, d * sizeof(double), sizeof(double), n, d, 1, NULL, NULL};
    for (idx i = 0; i < n * d; i++)
        x[i] = draw(5) - 2;
    for (idx i = 0; i < d * d; i++)
        upper[i] = i % d < i / d ? 0 : i % d == i / d ? 1 : (draw(3) - 1) * (draw(d) < 3);
    for (idx i = 0; i < n * d; i++) {
        z[i] = 0;
        for (idx c = 0; c < d; c++)
            z[i] += upper[i % d * d + c] * x[i / d * d + c];
    }
}

static double square(const double *points, idx a, idx b)
{
    double total = 0;
    for (idx c = 0; c < d; c++)
        total += (points[a * d + c] - points[b * d + c]) * (points[a * d + c] - points[b * d + c]);
    return total;
}

/* With bit 0 of `layout` the rows are in a tree, and with bit 1 they have codes. */
static Index laid_out(int layout, const double *map)
{
    static idx segment_start[3];
    idx n_segments = layout & 1 && n > 70 ? 2 : 1;
    segment_start[1] = 70, segment_start[n_segments] = n;
    Tree tree = {.segment_start = segment_start, .n_segments = n_segments, .columns = layout & 1 ? smaller(d, BOX_COLUMNS) : 0};
    return (Index){.build = build, .rows = rows, .map = map, .triangular = map != NULL, .tree = tree,
                   .panels = {.d = d}, .coded_columns = layout & 2 ? d : 0};
}

static void check_neighbours_in(Team *team, int layout)
{
    static double squares[MAX_ROWS * K];
    static idx found[MAX_ROWS * K];
    Index index = laid_out(layout, NULL), *pointer = &index;
    Search search = {.index = &index, .queries = rows, .k = K, .squares = squares, .neighbours = found};
    index_open_all(team, &pointer, 1);
    if (team->status == STATUS_OK)
        search_all(team, &search, 1, 0);
    for (idx i = 0; i < n && team->status == STATUS_OK; i++) {
        char taken[MAX_ROWS] = {0};
        for (idx j = 0; j < K; j++) {
            idx best = -1;
            for (idx row = 0; row < n; row++) {
                if (!taken[row] && (best < 0 || square(x, i, row) < square(x, i, best)))
                    best = row;
            }
            REQUIRE(found[i * K + j] == best);
            REQUIRE(squares[i * K + j] == (best < 0 ? INFINITY : square(x, i, best)));
            if (best >= 0)
                taken[best] = 1;
        }
    }
    search_close(&search);
    index_close(&index);
}

static void check_impostors_in(Team *team, int layout)
{
    static double radius[MAX_ROWS];
    static idx no_old_pairs[MAX_ROWS + 1], start[MAX_ROWS + 1];
    static int32_t spans[MAX_ROWS][4], other[MAX_ROWS * MAX_ROWS];
    for (idx i = 0; i < n; i++) { /* classes of 70 rows */
        radius[i] = square(z, i, (7 * i + 1) % n) + 0.5;
        memcpy(spans[i], (int32_t[]){0, i / 70 * 70, smaller(i / 70 * 70 + 70, n), n}, sizeof spans[i]);
    }
    Index index = laid_out(layout, upper), *pointer = &index;
    Search search = {.index = &index, .queries = rows, .spans = n > 70 ? spans[0] : NULL, .radius = radius,
                     .old_start = no_old_pairs, .start = start};
    index_open_all(team, &pointer, 1);
    if (team->status == STATUS_OK)
        search_all(team, &search, 1, n * n);
    if (team->status == STATUS_OK)
        search_collect(&search, other);
    for (idx i = 0; i < n && team->status == STATUS_OK; i++) {
        int times_found[MAX_ROWS] = {0};
        for (idx p = start[i]; p < start[i + 1]; p++)
            times_found[other[p]]++;
        for (idx row = 0; row < n; row++)
            REQUIRE(times_found[row] == (square(z, i, row) < radius[i] && (!search.spans || row / 70 != i / 70)));
    }
    search_close(&search);
    index_close(&index);
}

static void check_searches(Team *team)
{
    for (int layout = 0; layout < 4 && team->status == STATUS_OK; layout++) {
        check_neighbours_in(team, layout);
        if (team->status == STATUS_OK)
            check_impostors_in(team, layout);
    }
}

/* Both give z: the rows times the transpose of `upper`. */
static void check_products(Team *team)
{
    static double dense[MAX_ROWS * MAX_COLUMNS], from_sparse[MAX_ROWS * MAX_COLUMNS];
    static double lower[MAX_COLUMNS * MAX_COLUMNS], value[MAX_ROWS * MAX_COLUMNS];
    static int32_t column[MAX_ROWS * MAX_COLUMNS];
    static idx start[MAX_ROWS + 1];
    for (idx i = 0; i < d * d; i++)
        lower[i] = upper[i % d * d + i / d];
    for (idx i = 0, filled = 0; i < n * d; i++) {
        column[filled] = (int32_t)(i % d), value[filled] = x[i];
        start[i / d + 1] = filled += x[i] != 0;
    }
    Rows right = square_matrix(lower, d);
    sparse_times_dense(&build->typed[1], team, &(Sparse){n, d, start, column, value}, &right, (char *)from_sparse, rows.row_bytes);
    for (int is_double = 0; is_double < 2 && team->status == STATUS_OK; is_double++) {
        Product product = {rows, square_matrix(upper, d), 0, (char *)dense, rows.row_bytes, 1};
        multiply_all(&build->typed[is_double], team, &product, 1);
        for (idx i = 0; i < n * d && team->status == STATUS_OK; i++)
            REQUIRE(dense[i] == z[i] && from_sparse[i] == z[i]);
    }
}

static void add_outer(double *total, double weight, idx a, idx b)
{
    for (idx r = 0; r < d; r++) {
        for (idx c = 0; c < d; c++)
            total[r * d + c] += weight * (x[a * d + r] - x[b * d + r]) * (x[a * d + c] - x[b * d + c]);
    }
}

static void check_gradient_in(Team *team, int is_double, int weighted)
{
    static int32_t anchors[MAX_ROWS], targets[MAX_ROWS * K], other[MAX_ROWS * 20];
    static idx start[MAX_ROWS + 1];
    static double weight[MAX_ROWS], row_weight[MAX_ROWS];
    double sums[N_SUMS] = {0}, expected_sums[N_SUMS] = {0}, largest = 1;
    double gradient[MAX_COLUMNS * MAX_COLUMNS] = {0}, expected[MAX_COLUMNS * MAX_COLUMNS] = {0};
    for (idx row = 0; row < n; row++)
        row_weight[row] = weighted ? 0.5 + draw(3) : 1;
    for (idx a = 0; a < n; a++) {
        anchors[a] = (int32_t)a, weight[a] = 1 + a % 2, start[a + 1] = start[a] + (a + 5) % 20;
        for (idx p = start[a]; p < start[a + 1]; p++)
            other[p] = draw(n);
        for (idx j = 0; j < K; j++)
            targets[a * K + j] = j < K - a % 4 ? draw(n) : -1;
        for (const int32_t *target = targets + a * K; target < targets + a * K + K - a % 4; target++) {
            double pull = 0;
            for (idx p = start[a]; p < start[a + 1]; p++) {
                double h = fmax(1 + square(z, a, *target) - square(z, a, other[p]), 0);
                double counts = weight[a] * row_weight[other[p]], multiplier = counts * fmin(h / SMOOTHING, 1);
                expected_sums[SMOOTH_LOSS] += counts * (h < SMOOTHING ? h * h / 2 / SMOOTHING : h - SMOOTHING / 2);
                expected_sums[HINGE_LOSS] += counts * h;
                expected_sums[MULTIPLIER_SUM] += multiplier;
                pull += multiplier;
                if (h > 0)
                    add_outer(expected, -multiplier, a, other[p]);
            }
            add_outer(expected, pull, a, *target);
        }
    }
    Piece piece = {.rows = rows, .n_anchors = n, .k = K, .anchors = anchors, .anchor_weight = weight,
                   .row_weight = weighted ? row_weight : NULL, .targets = targets, .start = start, .other = other};
    Batch batch = {&build->typed[is_double], &piece, 1};
    char *workspace = allocate(team, batch_bytes(&batch));
    if (workspace) {
        batch_open(&batch, team, workspace);
        batch_project(&batch, team, upper);
        batch_hinge(&batch, team, SMOOTHING, sums);
        batch_scatter(&batch, team, 1, gradient);
    }
    release(workspace);
    if (team->status != STATUS_OK)
        return;
    double tolerance = is_double ? 1e-12 : 1e-4;
    for (int i = 0; i <= MULTIPLIER_SUM; i++)
        REQUIRE(fabs(sums[i] - expected_sums[i]) <= tolerance * expected_sums[i]);
    for (idx i = 0; i < d * d; i++)
        largest = fmax(largest, fmax(fabs(expected[i]), expected_sums[MULTIPLIER_SUM]));
    for (idx i = 0; i < d * d; i++)
        REQUIRE(fabs(gradient[i] - expected[i]) <= tolerance * largest);
}

static void check_gradient(Team *team)
{
    for (int kind = 0; kind < 4; kind++)
        check_gradient_in(team, kind % 2, kind / 2);
}

static void check_survey(Team *team)
{
    uint64_t hashes[MAX_ROWS];
    double extremes[2 * MAX_COLUMNS];
    survey_rows(build, team, &rows, hashes, extremes);
    if (team->status != STATUS_OK)
        return;
    for (idx i = 0; i < n * n; i++)
        REQUIRE((hashes[i / n] == hashes[i % n]) == (square(x, i / n, i % n) == 0));
    for (idx c = 0; c < d; c++) {
        double low = INFINITY, high = -INFINITY;
        for (idx row = 0; row < n; row++)
            low = fmin(low, x[row * d + c]), high = fmax(high, x[row * d + c]);
        REQUIRE(extremes[c] == low && extremes[d + c] == high);
    }
}

static void check_similarity(Team *team)
{
    static double squares[MAX_ROWS * MAX_ROWS], values[MAX_ROWS * MAX_ROWS], scores[MAX_ROWS], ones[MAX_ROWS];
    static double panels[(MAX_ROWS + PANEL_ROWS) * (MAX_COLUMNS + 1)];
    static idx asking[MAX_ROWS], only_class;
    memset(panels, 0, sizeof panels);
    for (idx i = 0; i < n; i++) {
        double *column = panels + (i - i % PANEL_ROWS) * (d + 1) + i % PANEL_ROWS;
        for (idx c = 0; c < d; c++)
            column[c * PANEL_ROWS] = x[i * d + c], column[d * PANEL_ROWS] += x[i * d + c] * x[i * d + c];
        asking[i] = i, ones[i] = 1, scores[i] = 0;
    }
    Measure measure = {&build->typed[1], rows, (char *)panels, n, 0};
    Term term = {ones, &only_class, 1, 0, n, 1, 0.01, scores, 1};
    all_distances(&measure, team, 1, squares);
    decay_all(build, team, squares, n * n, 1, 0.01, 2, values);
    add_terms(&measure, team, &(TermJob){0, n, asking, &term, 1}, 1);
    for (idx i = 0; i < n * n && team->status == STATUS_OK; i++) {
        REQUIRE(squares[i] == square(x, i / n, i % n));
        REQUIRE(fabs(values[i] - 2 * exp(-sqrt(0.01 * squares[i]))) < 1e-14);
        scores[i / n] -= values[i] / 2;
        REQUIRE(i % n < n - 1 || fabs(scores[i / n]) < 1e-10);
    }
    static double table[3 * MAX_ROWS]; /* all rows are in one task and one group, and the slopes are 0 */
    Covariance covariance = {{1, 2, 0, 0, 3, 4, 5, 0.01, 0.02}, squares, table, table, n, n, values, NULL};
    covariance_all(build, team, &covariance);
    for (idx i = 0; i < n * n && team->status == STATUS_OK; i++) {
        double r = sqrt(0.01 * squares[i]);
        REQUIRE(fabs(values[i] - (8 + 3 * (1 + r) * exp(-r) + 5 * exp(-0.02 * squares[i]))) < 1e-13);
    }
    measure.manhattan = 1;
    all_distances(&measure, team, 0, values);
    for (idx i = 0; i < n * n && team->status == STATUS_OK; i++) {
        double sum = 0;
        for (idx c = 0; c < d; c++)
            sum += fabs(x[i / n * d + c] - x[i % n * d + c]);
        REQUIRE(values[i] == sum);
    }
}

static void check_factor(Team *team)
{
    static double matrix[MAX_ROWS * MAX_ROWS], workspace[4 * MAX_ROWS * MAX_ROWS];
    for (const Typed *typed = build->typed; typed < build->typed + 2 && team->status == STATUS_OK; typed++) {
        REQUIRE(factor_workspace(typed, n) <= 4 * MAX_ROWS * MAX_ROWS);
        for (idx i = 0; i < n * n; i++)
            matrix[i] = 1 + smaller(i / n, i % n); /* whose factor is all ones */
        int positive = factor_in_place(build, typed, team, matrix, n, workspace);
        for (idx i = 0; i < n * n && team->status == STATUS_OK; i++)
            REQUIRE(positive && (i / n > i % n || fabs(matrix[i] - 1) < 1e-8));
    }
}

#define N_CHECKS 6
static void (*const checks[N_CHECKS])(Team *) = {check_searches, check_products, check_gradient, check_survey,
                                                 check_similarity, check_factor};

static int run(int check, int threads, long failing)
{
    Team team = {.threads = threads};
    allocations = 0, failing_allocation = failing;
    checks[check](&team);
    failing_allocation = 0;
    return team.status;
}

/* Returns how many allocations were failed. Each must be reported, and leave nothing allocated. */
static long fail_each_allocation(int check)
{
    long before = live_blocks, failing = 1;
    for (; run(check, 1, failing) == STATUS_NO_MEMORY; failing++)
        REQUIRE(live_blocks == before);
    REQUIRE(allocations < failing && live_blocks == before);
    return failing - 1;
}

int main(int argc, char **argv)
{
    static const idx shapes[][2] = {{1, 1},  {2, 3},   {7, 4},   {8, 5},    {9, 8},   {31, 15}, {32, 16},
                                    {33, 17}, {95, 24}, {97, 33}, {193, 65}, {200, 2}, {600, 3}, {70, 12}};
    int wanted = argc - 1;
    for (int number = 0; (build = runnable_build(number)); number++) {
        long failed = 0;
        for (size_t shape = 0; shape < sizeof shapes / sizeof *shapes; shape++) {
            make_problem(shapes[shape][0], shapes[shape][1]);
            for (int check = 0; check < N_CHECKS; check++)
                REQUIRE(run(check, 3, 0) == STATUS_OK);
        }
        for (int check = 0; check < N_CHECKS; check++)
            failed += fail_each_allocation(check);
        REQUIRE(failed > 0);
        printf("  %s, %td-byte vectors: right, and survives %ld failed allocations\n", build->name,
               build->typed[0].lanes * build->typed[0].size, failed);
        for (int i = 1; i < argc; i++)
            wanted -= strcmp(argv[i], build->name) == 0;
    }
    if (wanted)
        puts("FAILED: a build that was asked for did not run");
    return wanted != 0;
}
