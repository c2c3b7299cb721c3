#include "similarity.h"

#include "products.h"

/* An item's products stay in the second cache until they are turned into squares. */
#define ITEM_ROWS (2 * ROW_PADDING)
#define ITEM_COLUMNS 512
#define DECAY_CHUNK 16384

typedef struct {
    const Build *build;
    Rows left, right;
    double *packed, *norms, *out;
} Distances;

static Rows contiguous(const double *data, idx n, idx d)
{
    return (Rows){(const char *)data, d * sizeof(double), sizeof(double), n, d, 1, NULL, NULL};
}

static idx count_panels(void *context, idx job)
{
    Distances *all = context;
    return packed_panels(&all->build->typed[1], all->right.n);
}

static void pack_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Distances *all = context;
    const Typed *typed = &all->build->typed[1];
    const double *origin = scratch;
    pack_panel(typed, &all->right, item, all->packed);
    for (idx j = 2 * typed->lanes * item; j < smaller(2 * typed->lanes * (item + 1), all->right.n); j++)
        all->norms[j] = all->build->squared_distance((const double *)row_address(&all->right, j), origin, all->right.d);
}

static idx count_tiles(void *context, idx job)
{
    Distances *all = context;
    return parts_of(all->left.n, ITEM_ROWS) * parts_of(all->right.n, ITEM_COLUMNS);
}

static void tile_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Distances *all = context;
    const Typed *typed = &all->build->typed[1];
    idx d = all->left.d, down = parts_of(all->left.n, ITEM_ROWS);
    idx row = item % down * ITEM_ROWS, n = smaller(ITEM_ROWS, all->left.n - row);
    idx column = item / down * ITEM_COLUMNS, m = smaller(ITEM_COLUMNS, all->right.n - column);
    double *products = scratch, *rows = products + ITEM_ROWS * ITEM_COLUMNS;
    typed->gather(&all->left, row, row + n, rows, d);
    typed->multiply(rows, d, n, d, all->packed + column * d, m, 0, products, ITEM_COLUMNS);
    for (idx i = 0; i < n; i++)
        all->build->squares_from_products(rows + i * d, (const double *)row_address(&all->right, column),
                                          all->norms + column, m, d, products + i * ITEM_COLUMNS,
                                          all->out + (row + i) * all->right.n + column);
}

void squared_distances(const Build *build, Team *team, const double *left, idx n, const double *right, idx m, idx d,
                       double *out)
{
    Distances all = {build, contiguous(left, n, d), contiguous(right, m, d), NULL, NULL, out};
    idx bytes = count_panels(&all, 0) * panel_bytes(&build->typed[1], d);
    all.packed = allocate(team, bytes + m * sizeof(double));
    if (!all.packed)
        return;
    all.norms = all.packed + bytes / sizeof(double);
    run_items(team, &all, 1, count_panels, pack_item, d * sizeof(double), bytes);
    run_items(team, &all, 1, count_tiles, tile_item, ITEM_ROWS * (ITEM_COLUMNS + d) * sizeof(double),
              (double)n * m * d);
    release(all.packed);
}

/* So many of the right rows are transposed at a time, and stay in the cache for all left rows of an item. */
#define STRIP_ROWS 32

static void manhattan_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Distances *all = context;
    idx d = all->left.d, first = item * ITEM_COLUMNS, last = smaller(first + ITEM_COLUMNS, all->left.n);
    idx column = job * STRIP_ROWS, m = smaller(STRIP_ROWS, all->right.n - column);
    double *columns = scratch;
    for (idx j = 0; j < m; j++) {
        const double *row = (const double *)row_address(&all->right, column + j);
        for (idx c = 0; c < d; c++)
            columns[c * STRIP_ROWS + j] = row[c];
    }
    for (idx i = first; i < last; i++)
        all->build->manhattan((const double *)row_address(&all->left, i), columns, STRIP_ROWS, m, d,
                              all->out + i * all->right.n + column);
}

static idx count_bands(void *context, idx job) { return parts_of(((Distances *)context)->left.n, ITEM_COLUMNS); }

void manhattan_distances(const Build *build, Team *team, const double *left, idx n, const double *right, idx m, idx d,
                         double *out)
{
    Distances all = {build, contiguous(left, n, d), contiguous(right, m, d), NULL, NULL, out};
    run_items(team, &all, parts_of(m, STRIP_ROWS), count_bands, manhattan_item, STRIP_ROWS * d * sizeof(double),
              2.0 * n * m * d);
}

typedef struct {
    const Build *build;
    const double *squares;
    idx n;
    int root;
    double rate, height, *out;
} Decay;

static idx count_chunks(void *context, idx job) { return parts_of(((Decay *)context)->n, DECAY_CHUNK); }

static void decay_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Decay *all = context;
    idx begin = item * DECAY_CHUNK;
    all->build->decay(all->squares + begin, smaller(DECAY_CHUNK, all->n - begin), all->root, all->rate, all->height,
                      all->out + begin);
}

void decay_all(const Build *build, Team *team, const double *squares, idx n, int root, double rate, double height,
               double *out)
{
    Decay all = {build, squares, n, root, rate, height, out};
    run_items(team, &all, 1, count_chunks, decay_item, 0, 4.0 * n);
}
