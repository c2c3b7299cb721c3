/* The matrix is padded with the identity to whole bands of rows, and held as strips of two vectors' width, each
 * down to the band of its diagonal. Band after band is updated by all those above it, and then solved. */
#include "factor.h"

#include <string.h>

typedef struct {
    const Build *build;
    double *matrix, *strips, *band, *upper;
    idx n, padded, width;
    idx row; /* the first of the present band */
} Factor;

static double *strip_at(const Factor *f, idx strip)
{
    idx per_band = BAND_ROWS / f->width, band = strip / per_band;
    return f->strips + (per_band * band * (band + 1) / 2 + strip % per_band * (band + 1)) * BAND_ROWS * f->width;
}

static double *entry(const Factor *f, idx row, idx column)
{
    return strip_at(f, column / f->width) + row * f->width + column % f->width;
}

static idx count_bands(void *context, idx job) { return ((Factor *)context)->padded / BAND_ROWS; }

static void pack_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Factor *f = context;
    for (idx column = item * BAND_ROWS; column < f->padded; column += f->width) {
        double *out = entry(f, item * BAND_ROWS, column);
        for (idx row = item * BAND_ROWS; row < (item + 1) * BAND_ROWS; row++, out += f->width) {
            if (row <= column && column + f->width <= f->n) {
                memcpy(out, f->matrix + row * f->n + column, f->width * sizeof(double));
                continue;
            }
            for (idx c = column; c < column + f->width; c++)
                out[c - column] = row <= c && c < f->n ? f->matrix[row * f->n + c] : row == c;
        }
    }
}

static void unpack_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Factor *f = context;
    for (idx column = item * BAND_ROWS; column < f->n; column += f->width) {
        const double *values = entry(f, item * BAND_ROWS, column);
        idx end = smaller(column + f->width, f->n);
        for (idx row = item * BAND_ROWS; row < smaller((item + 1) * BAND_ROWS, end); row++, values += f->width) {
            idx begin = larger(row, column);
            memcpy(f->matrix + row * f->n + begin, values + begin - column, (end - begin) * sizeof(double));
        }
    }
}

static idx count_groups(void *context, idx job)
{
    const Factor *f = context;
    return (f->padded - f->row - BAND_ROWS) / BAND_ROWS;
}

/* Depth by depth, so that a slice of the band serves all these strips from the second cache. */
static void update_group(const Factor *f, idx first_column)
{
    for (idx p = 0; p < f->row; p += BAND_ROWS) {
        for (idx c = first_column; c < first_column + BAND_ROWS; c += f->width) {
            const double *next = c + f->width < first_column + BAND_ROWS ? entry(f, p, c + f->width)
                                                                         : entry(f, p + BAND_ROWS, first_column);
            f->build->update_tile(f->band + p * BAND_ROWS, entry(f, p, c), next, entry(f, f->row, c));
        }
    }
}

static void group_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Factor *f = context;
    idx first_column = f->row + (item + 1) * BAND_ROWS;
    update_group(f, first_column);
    for (idx c = first_column; c < first_column + BAND_ROWS; c += f->width)
        f->build->solve_tile(f->upper, entry(f, f->row, c));
}

/* Gathers the columns above the band's diagonal block, and factors that block. */
static int factor_diagonal(const Factor *f)
{
    const idx height = f->build->block_rows, width = f->width;
    double *block = f->upper + BAND_ROWS * BAND_ROWS;
    for (idx p = 0; p < f->row; p += BAND_ROWS) {
        for (idx c = 0; c < BAND_ROWS; c++) {
            const double *column = entry(f, p, f->row + c);
            double *out = f->band + (p + c / height * height) * BAND_ROWS + c % height;
            for (idx r = 0; r < BAND_ROWS; r++)
                out[r * height] = column[r * width];
        }
    }
    update_group(f, f->row);
    for (idx c = 0; c < BAND_ROWS; c += width) {
        for (idx r = 0; r < BAND_ROWS; r++)
            memcpy(block + r * BAND_ROWS + c, entry(f, f->row + r, f->row + c), width * sizeof(double));
    }
    f->build->cholesky(block, BAND_ROWS, f->upper);
    for (idx r = 0; r < BAND_ROWS; r++) {
        if (!(f->upper[r * BAND_ROWS + r] > 0))
            return 0;
        for (idx c = 0; c < BAND_ROWS; c += width)
            memcpy(entry(f, f->row + r, f->row + c), f->upper + r * BAND_ROWS + c, width * sizeof(double));
    }
    return 1;
}

idx factor_workspace(idx n)
{
    idx padded = round_up(n, BAND_ROWS);
    return padded * (padded + BAND_ROWS) / 2 + padded * BAND_ROWS + 2 * BAND_ROWS * BAND_ROWS + 8;
}

/* Within one band, padding would be most of the work. */
static int factor_small(const Build *build, double *matrix, idx n, double *upper)
{
    build->cholesky(matrix, n, upper);
    for (idx r = 0; r < n; r++) {
        if (!(upper[r * n + r] > 0))
            return 0;
        memcpy(matrix + r * n + r, upper + r * n + r, (n - r) * sizeof(double));
    }
    return 1;
}

int factor_in_place(const Build *build, Team *team, double *matrix, idx n, double *workspace)
{
    if (n <= BAND_ROWS)
        return factor_small(build, matrix, n, workspace);
    Factor f = {.build = build, .matrix = matrix, .n = n, .padded = round_up(n, BAND_ROWS)};
    f.width = 2 * build->typed[1].lanes;
    idx in_strips = f.padded * (f.padded + BAND_ROWS) / 2, in_band = f.padded * BAND_ROWS;
    f.strips = workspace + (64 - (uintptr_t)workspace % 64) / sizeof(double);
    f.band = f.strips + in_strips, f.upper = f.band + in_band;
    run_items(team, &f, 1, count_bands, pack_item, 0, in_strips);
    int positive = 1;
    for (; f.row < n && team->status == STATUS_OK && (positive = factor_diagonal(&f)); f.row += BAND_ROWS)
        run_items(team, &f, 1, count_groups, group_item, 0, (double)BAND_ROWS * f.row * (n - f.row));
    if (positive)
        run_items(team, &f, 1, count_bands, unpack_item, 0, in_strips);
    return positive;
}
