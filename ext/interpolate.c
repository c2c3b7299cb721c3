#include "interpolate.h"

/* A tile's knots stay in the first cache, and its columns' searches overlap since none branches. */
#define TILE_ROWS 512
#define TILE_COLUMNS 8

typedef struct {
    const Typed *typed;
    const Rows *rows;
    const double *knots, *values;
    idx m;
    void *out;
} Maps;

static idx count_tiles(void *context, idx job)
{
    const Rows *rows = ((Maps *)context)->rows;
    return parts_of(rows->n, TILE_ROWS) * parts_of(rows->d, TILE_COLUMNS);
}

static void tile_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Maps *maps = context;
    idx d = maps->rows->d, m = maps->m, across = parts_of(d, TILE_COLUMNS);
    idx begin = item / across * TILE_ROWS, end = smaller(begin + TILE_ROWS, maps->rows->n);
    idx first = item % across * TILE_COLUMNS;
    Rows part = *maps->rows;
    part.data += first * part.column_bytes, part.d = smaller(TILE_COLUMNS, d - first);
    part.centre = part.centre ? part.centre + first : NULL;
    maps->typed->gather(&part, begin, end, scratch, TILE_COLUMNS);
    const double *x = scratch;
    for (idx row = begin; row < end; row++, x += TILE_COLUMNS) {
        idx at[TILE_COLUMNS]; /* the last knot that is not above the cell, or else the first */
        for (idx c = 0; c < TILE_COLUMNS; c++)
            at[c] = (first + smaller(c, part.d - 1)) * m;
        for (idx left = m; left > 1; left -= left / 2) {
            for (idx c = 0; c < TILE_COLUMNS; c++)
                at[c] += -(idx)(maps->knots[at[c] + left / 2] <= x[c]) & left / 2;
        }
        for (idx c = 0; c < part.d; c++) {
            const double *knot = maps->knots + at[c], *value = maps->values + at[c];
            double mapped = value[0];
            if (x[c] > knot[0] && at[c] + 1 < (first + c + 1) * m)
                mapped += (value[1] - value[0]) * ((x[c] - knot[0]) / (knot[1] - knot[0]));
            if (part.is_double)
                ((double *)maps->out)[row * d + first + c] = mapped;
            else
                ((float *)maps->out)[row * d + first + c] = (float)mapped;
        }
    }
}

void interpolate_columns(const Build *build, Team *team, const Rows *rows, const double *knots, const double *values,
                         idx m, void *out)
{
    Maps maps = {&build->typed[1], rows, knots, values, m, out};
    run_items(team, &maps, 1, count_tiles, tile_item, TILE_ROWS * TILE_COLUMNS * sizeof(double),
              32.0 * rows->n * rows->d);
}
