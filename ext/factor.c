/* The matrix is padded with the identity to whole bands of rows, and held as strips of two vectors' width, each
 * down to the band of its diagonal. Band after band is updated by all those above it, and then solved. */
#include "factor.h"

#include <string.h>

typedef struct {
    const Build *build;
    const Typed *typed;
    double *matrix, *block; /* `block` has room for two diagonal blocks */
    char *strips, *band, *upper;
    idx n, padded, width, size;
    idx row; /* the first of the present band */
} Factor;

static char *strip_at(const Factor *f, idx strip)
{
    idx per_band = BAND_ROWS / f->width, band = strip / per_band;
    return f->strips + (per_band * band * (band + 1) / 2 + strip % per_band * (band + 1)) * BAND_ROWS * f->width * f->size;
}

static char *entry(const Factor *f, idx row, idx column)
{
    return strip_at(f, column / f->width) + (row * f->width + column % f->width) * f->size;
}

static idx count_bands(void *context, idx job) { return ((Factor *)context)->padded / BAND_ROWS; }

static void pack_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Factor *f = context;
    for (idx column = item * BAND_ROWS; column < f->padded; column += f->width) {
        char *out = entry(f, item * BAND_ROWS, column);
        for (idx row = item * BAND_ROWS; row < (item + 1) * BAND_ROWS; row++, out += f->width * f->size) {
            const int is_inside = row <= column && column + f->width <= f->n;
            double padded[BAND_ROWS];
            for (idx c = column; !is_inside && c < column + f->width; c++)
                padded[c - column] = row <= c && c < f->n ? f->matrix[row * f->n + c] : row == c;
            convert(is_inside ? f->matrix + row * f->n + column : padded, sizeof(double), f->width, out, f->size);
        }
    }
}

static void unpack_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Factor *f = context;
    for (idx column = item * BAND_ROWS; column < f->n; column += f->width) {
        const char *strip = entry(f, 0, column);
        idx end = smaller(column + f->width, f->n);
        for (idx row = item * BAND_ROWS; row < smaller((item + 1) * BAND_ROWS, end); row++) {
            idx begin = larger(row, column);
            convert(strip + (row * f->width + begin - column) * f->size, f->size, end - begin,
                    f->matrix + row * f->n + begin, sizeof(double));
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
            const char *next = c + f->width < first_column + BAND_ROWS ? entry(f, p, c + f->width)
                                                                       : entry(f, p + BAND_ROWS, first_column);
            f->typed->update_tile(f->band + p * BAND_ROWS * f->size, entry(f, p, c), next, entry(f, f->row, c));
        }
    }
}

static void group_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Factor *f = context;
    idx first_column = f->row + (item + 1) * BAND_ROWS;
    update_group(f, first_column);
    for (idx c = first_column; c < first_column + BAND_ROWS; c += f->width)
        f->typed->solve_tile(f->upper, entry(f, f->row, c));
}

/* Gathers the columns above the band's diagonal block, and factors that block in float64. */
static int factor_diagonal(const Factor *f)
{
    const idx height = f->build->block_rows, width = f->width, size = f->size;
    double *upper = f->block + BAND_ROWS * BAND_ROWS;
    for (idx p = 0; p < f->row; p += BAND_ROWS) {
        for (idx c = 0; c < BAND_ROWS; c++) {
            const char *column = entry(f, p, f->row + c);
            char *out = f->band + ((p + c / height * height) * BAND_ROWS + c % height) * size;
            for (idx r = 0; size == sizeof(float) && r < BAND_ROWS; r++)
                ((float *)out)[r * height] = ((const float *)column)[r * width];
            for (idx r = 0; size == sizeof(double) && r < BAND_ROWS; r++)
                ((double *)out)[r * height] = ((const double *)column)[r * width];
        }
    }
    update_group(f, f->row);
    for (idx c = 0; c < BAND_ROWS; c += width) {
        for (idx r = 0; r < BAND_ROWS; r++)
            convert(entry(f, f->row + r, f->row + c), size, width, f->block + r * BAND_ROWS + c, sizeof(double));
    }
    f->build->cholesky(f->block, BAND_ROWS, upper);
    for (idx r = 0; r < BAND_ROWS; r++) {
        if (!(upper[r * BAND_ROWS + r] > 0))
            return 0;
        for (idx c = 0; c < BAND_ROWS; c += width)
            convert(upper + r * BAND_ROWS + c, sizeof(double), width, entry(f, f->row + r, f->row + c), size);
    }
    convert(upper, sizeof(double), BAND_ROWS * BAND_ROWS, f->upper, size);
    return 1;
}

idx factor_workspace(const Typed *typed, idx n)
{
    idx padded = round_up(n, BAND_ROWS), square = BAND_ROWS * BAND_ROWS;
    return (padded * (padded + BAND_ROWS) / 2 + padded * BAND_ROWS + square) * typed->size / 8 + 2 * square + 8;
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

int factor_in_place(const Build *build, const Typed *typed, Team *team, double *matrix, idx n, double *workspace)
{
    if (n <= BAND_ROWS)
        return factor_small(build, matrix, n, workspace);
    Factor f = {.build = build, .typed = typed, .matrix = matrix, .n = n, .padded = round_up(n, BAND_ROWS)};
    f.width = 2 * typed->lanes, f.size = typed->size;
    idx in_strips = f.padded * (f.padded + BAND_ROWS) / 2, in_band = f.padded * BAND_ROWS;
    f.block = workspace + (64 - (uintptr_t)workspace % 64) / sizeof(double);
    f.strips = (char *)(f.block + 2 * BAND_ROWS * BAND_ROWS);
    f.band = f.strips + in_strips * f.size, f.upper = f.band + in_band * f.size;
    run_items(team, &f, 1, count_bands, pack_item, 0, in_strips);
    int positive = 1;
    for (; f.row < n && team->status == STATUS_OK && (positive = factor_diagonal(&f)); f.row += BAND_ROWS)
        run_items(team, &f, 1, count_groups, group_item, 0, (double)BAND_ROWS * f.row * (n - f.row));
    if (positive)
        run_items(team, &f, 1, count_bands, unpack_item, 0, in_strips);
    return positive;
}
