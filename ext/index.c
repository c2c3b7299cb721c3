#include "index.h"

#include <math.h>
#include <string.h>

#include "codes.h"
#include "products.h"

#define SAMPLE_ROWS 9
/* A row whose squared norm passes this could overflow float32, so it passes every filter instead. */
#define LARGEST_NORM 1e30
#define LARGEST_KEY 1e15
#define ALWAYS_NEAR -1e37f
/* Covers products that underflow. */
#define ABSOLUTE_ERROR 1e-30
/* A leaf gets its own origin once rounding would blur this share of its squared size. */
#define MAX_BLUR 0x1p-7

static const idx STAGE_ENDS[MAX_STAGES - 1] = {8, 16, 24, 40, 64, 104, 168, 272};

static idx padded(const Index *index, idx columns) { return round_up(columns, index->build->typed[1].lanes); }

idx converted_stride(const Index *index) { return padded(index, index->panels.d); }

size_t convert_scratch(const Index *index)
{
    return CONVERT_ROWS * (converted_stride(index) + (index->map ? padded(index, index->rows.d) : 0)) * sizeof(double);
}

const double *convert_rows(const Index *index, const Rows *rows, const int32_t *positions, idx n, idx columns,
                           void *scratch)
{
    const Typed *typed = &index->build->typed[1];
    idx numbers[CONVERT_ROWS], stride = converted_stride(index), plain_stride = padded(index, rows->d);
    for (idx i = 0; i < n; i++) /* an empty slot repeats the row before it */
        numbers[i] = positions[i] < 0 ? numbers[i - 1] : rows->index ? rows->index[positions[i]] : positions[i];
    Rows chosen = *rows;
    chosen.index = numbers;
    double *converted = scratch, *plain = converted + CONVERT_ROWS * stride;
    if (index->map) {
        chosen.centre = index->centre;
        typed->gather(&chosen, 0, n, plain, plain_stride);
        typed->multiply(plain, plain_stride, n, rows->d, index->packed_map, columns, index->triangular, converted, stride);
    } else {
        typed->gather(&chosen, 0, n, converted, stride);
    }
    return converted;
}

static double within_key_range(double value)
{
    value = value < LARGEST_KEY ? value : LARGEST_KEY;
    return value > -LARGEST_KEY ? value : -LARGEST_KEY;
}

void write_key(const Index *index, const double *row, float *key)
{
    for (idx c = 0; c < index->tree.columns; c++)
        key[c] = (float)within_key_range(index->scale * (row[c] - index->origin[c]));
}

/* Rounding the inputs costs 4 units of roundoff, each of the d additions 2, and each stage 4. */
static double relative_error(const Index *index) { return (2.0 * index->panels.d + 48) * 0x1p-24; }

/* What the float64 rounding of the map can take from a squared distance, for a row with this squared norm. */
static double blur(const Index *index, double norm)
{
    double terms = index->rows.d + 2.0;
    return index->map ? 0x1p-80 * terms * terms * terms * norm : 0;
}

static double square_from(const Index *index, const double *row, const double *origin)
{
    return index->build->squared_distance(row, origin, index->panels.d) * index->scale * index->scale;
}

/* Turns each stage's squared norm into the shrunk half that the kernel takes, and returns the slack. */
static float shrink_norms(const Index *index, const double *norms, double blurred, float *halves, float *columns, idx step)
{
    const idx n_stages = index->panels.n_stages;
    const double error = relative_error(index), norm = norms[(n_stages - 1) * step];
    if (norm + blurred < LARGEST_NORM) {
        for (idx stage = 0; stage < n_stages; stage++)
            halves[stage * step] = (float)((norms[stage * step] * (1 - error) - blurred - ABSOLUTE_ERROR) / 2);
        return (float)(2 * (error * norm + 2 * blurred + ABSOLUTE_ERROR));
    }
    for (idx c = 0; c < index->panels.d; c++)
        columns[c * step] = 0;
    for (idx stage = 0; stage < n_stages; stage++)
        halves[stage * step] = ALWAYS_NEAR;
    return INFINITY;
}

void write_record(const Index *index, const double *row, const double *origin, float *record)
{
    double norms[MAX_STAGES];
    index->build->round_query(&index->panels, row, origin, -index->scale, record + RECORD_COLUMNS, norms);
    double norm = origin == index->origin ? norms[index->panels.n_stages - 1] : square_from(index, row, index->origin);
    record[RECORD_SLACK] = shrink_norms(index, norms, blur(index, norm), record + RECORD_NORMS, record + RECORD_COLUMNS, 1);
}

static double middle_of(double a, double b, double c)
{
    double low = a < b ? a : b, high = a < b ? b : a;
    return c < low ? low : c > high ? high : c;
}

/* The middle of three middles, among SAMPLE_ROWS values. No three of them can drag it away. */
static double ninther(const double *values, idx step)
{
    double middles[3];
    for (idx i = 0; i < 3; i++)
        middles[i] = middle_of(values[i * step], values[(i + 3) * step], values[(i + 6) * step]);
    return middle_of(middles[0], middles[1], middles[2]);
}

/* Any centre and scale give exact results. These, from a few rows, keep the rounding bound tight. */
static void choose_frame(Index *index, double *scratch)
{
    idx n = index->rows.n, d = index->rows.d;
    int32_t positions[SAMPLE_ROWS];
    for (idx i = 0; i < SAMPLE_ROWS; i++) {
        positions[i] = (int32_t)(i * n / SAMPLE_ROWS);
        index->build->typed[1].gather(&index->rows, positions[i], positions[i] + 1, scratch + i * d, d);
    }
    for (idx c = 0; c < d; c++)
        (index->map ? index->centre : index->origin)[c] = ninther(scratch + c, d);
    const double *sample = convert_rows(index, &index->rows, positions, SAMPLE_ROWS, index->panels.d, scratch);
    double sizes[SAMPLE_ROWS] = {0}, largest = 0;
    for (idx i = 0; i < SAMPLE_ROWS; i++, sample += converted_stride(index)) {
        for (idx c = 0; c < index->panels.d; c++) {
            double size = fabs(sample[c] - index->origin[c]);
            sizes[i] = size > sizes[i] ? size : sizes[i];
        }
        largest = sizes[i] > largest ? sizes[i] : largest;
    }
    double usual = ninther(sizes, 1);
    index->scale = usual > 1e-300 ? 1 / usual : largest > 1e-300 ? 1 / largest : 1;
}

static void plan_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Index *index = ((Index **)context)[job];
    const Typed *typed = &index->build->typed[1];
    Panels *panels = &index->panels;
    if (!tree_open(team, &index->tree))
        return;
    idx d = panels->d, n_leaves = index->tree.n_leaves, n_slots = n_leaves * LEAF_ROWS;
    panels->n_stages = 0;
    for (const idx *end = STAGE_ENDS; panels->n_stages < MAX_STAGES - 1 && 3 * *end <= 2 * d; end++)
        panels->stage_end[panels->n_stages++] = *end;
    panels->stage_end[panels->n_stages++] = d;
    index->coded_columns = index->build->byte_levels ? smaller(smaller(index->coded_columns, d), MAX_CODED_COLUMNS) : 0;

    index->codes = allocate(team, index->coded_columns ? n_slots * (1 + code_words(index)) * sizeof(int32_t) : 0);
    panels->data = allocate(team, n_slots * (d + panels->n_stages) * sizeof(float));
    index->slack = allocate(team, n_slots * sizeof(float));
    index->centre = allocate(team, index->rows.d * sizeof(double));
    index->origin = allocate(team, d * sizeof(double));
    index->leaf_origins = allocate(team, n_leaves * d * sizeof(double));
    index->own_origin = allocate(team, n_leaves);
    index->packed_map = allocate(team, index->map ? packed_panels(typed, d) * panel_bytes(typed, index->rows.d) : 0);
    index->workspace = allocate(team, index->tree.columns ? n_slots * sizeof(uint64_t) : 0);
    if (team_stopped(team))
        return;
    Rows map = {(const char *)index->map, index->rows.d * sizeof(double), sizeof(double), d, index->rows.d, 1, NULL, NULL};
    for (idx panel = 0; index->map && panel < packed_panels(typed, d); panel++)
        pack_panel(typed, &map, panel, index->packed_map);
    memset(index->centre, 0, index->rows.d * sizeof(double));
    memset(index->origin, 0, d * sizeof(double));
    index->scale = 1;
    if (index->rows.n)
        choose_frame(index, scratch);
}

static idx count_key_items(void *context, idx job)
{
    const Index *index = ((Index **)context)[job];
    return index->tree.columns ? parts_of(index->rows.n, CONVERT_ROWS) : 0;
}

/* The keys borrow the panels' memory. */
static void key_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Index *index = ((Index **)context)[job];
    idx begin = item * CONVERT_ROWS, n = smaller(CONVERT_ROWS, index->rows.n - begin), columns = index->tree.columns;
    int32_t positions[CONVERT_ROWS];
    for (idx i = 0; i < CONVERT_ROWS; i++)
        positions[i] = (int32_t)(begin + i);
    const double *rows = convert_rows(index, &index->rows, positions, n, columns, scratch);
    for (idx i = 0, stride = converted_stride(index); i < n; i++)
        write_key(index, rows + i * stride, index->panels.data + (begin + i) * columns);
}

typedef struct {
    Index **indexes;
    idx level;
} Sorting;

static idx count_sort_items(void *context, idx job)
{
    Sorting *sorting = context;
    return tree_sort_items(&sorting->indexes[job]->tree, sorting->level);
}

static void sort_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Sorting *sorting = context;
    const Index *index = sorting->indexes[job];
    tree_sort(&index->tree, sorting->level, item, index->panels.data, index->workspace);
}

/* The middle one of three rows, if most of the leaf lies close to it beside the distance to the index's origin. */
static const double *own_origin(const Index *index, const double *rows)
{
    const idx stride = converted_stride(index);
    const double *first = rows, *second = rows + stride, *third = rows + 2 * stride;
    const double *origin = square_from(index, first, second) <= square_from(index, second, third) ? first : third;
    const double close = square_from(index, origin, index->origin) * relative_error(index) / MAX_BLUR;
    idx n_close = 0;
    for (idx i = 0; i < SAMPLE_ROWS; i++)
        n_close += square_from(index, rows + (3 * i + 4) * stride, origin) < close;
    return 2 * n_close > SAMPLE_ROWS ? origin : NULL;
}

/* Widened by the rounding of the rows' keys and of a query's. Clamping a key brings no two rows farther apart. */
static void bound_leaf(const Index *index, idx leaf, const double *rows, double most_blur)
{
    const idx columns = index->tree.columns, stride = converted_stride(index);
    const double margin = most_blur < INFINITY ? 0x1p-10 * sqrt(most_blur) + ABSOLUTE_ERROR : INFINITY;
    double least[BOX_COLUMNS], greatest[BOX_COLUMNS];
    float low[BOX_COLUMNS], high[BOX_COLUMNS];
    for (idx c = 0; c < columns; c++)
        least[c] = greatest[c] = rows[c];
    for (const double *row = rows + stride; row < rows + LEAF_ROWS * stride; row += stride) {
        for (idx c = 0; c < columns; c++) {
            least[c] = row[c] < least[c] ? row[c] : least[c];
            greatest[c] = row[c] > greatest[c] ? row[c] : greatest[c];
        }
    }
    write_key(index, least, low);
    write_key(index, greatest, high);
    for (idx c = 0; c < columns; c++) {
        low[c] = (float)within_key_range(low[c] - 0x1p-21 * fabs(low[c]) - margin);
        high[c] = (float)within_key_range(high[c] + 0x1p-21 * fabs(high[c]) + margin);
    }
    tree_set_box(&index->tree, leaf, low, high);
}

static void pack_leaf(const Index *index, idx leaf, const double *rows)
{
    const idx width = index->build->panel_rows, n_stages = index->panels.n_stages, d = index->panels.d;
    const idx stride = converted_stride(index);
    const double *origin = own_origin(index, rows);
    if ((index->own_origin[leaf] = origin != NULL))
        memcpy(index->leaf_origins + leaf * d, origin, d * sizeof(double));
    double most_blur = 0, norms[MAX_STAGES * MAX_PANEL_ROWS];
    for (idx first = 0; first < LEAF_ROWS; first += width) {
        float *halves = (float *)panel_of(index, leaf * LEAF_ROWS + first), *columns = halves + n_stages * width;
        index->build->round_panel(&index->panels, rows + first * stride, stride, origin ? origin : index->origin,
                                  index->scale, columns, norms);
        for (idx i = 0, slot = leaf * LEAF_ROWS + first; i < width; i++, slot++) {
            const double *row = rows + (first + i) * stride;
            double blurred = blur(index, origin ? square_from(index, row, index->origin) : norms[(n_stages - 1) * width + i]);
            most_blur = blurred <= most_blur ? most_blur : blurred < INFINITY ? blurred : INFINITY;
            index->slack[slot] = shrink_norms(index, norms + i, blurred, halves + i, columns + i, width);
            for (idx stage = 0; index->tree.position[slot] < 0 && stage < n_stages; stage++)
                halves[stage * width + i] = -ALWAYS_NEAR;
        }
        if (index->coded_columns && !origin)
            encode_panel(index, leaf * LEAF_ROWS + first, columns);
    }
    bound_leaf(index, leaf, rows, most_blur);
}

static idx count_pack_items(void *context, idx job)
{
    return parts_of(((Index **)context)[job]->tree.n_leaves * LEAF_ROWS, CONVERT_ROWS);
}

static void pack_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Index *index = ((Index **)context)[job];
    idx begin = item * CONVERT_ROWS, n = smaller(CONVERT_ROWS, index->tree.n_leaves * LEAF_ROWS - begin);
    const double *rows = convert_rows(index, &index->rows, index->tree.position + begin, n, index->panels.d, scratch);
    for (idx i = 0; i < n; i += LEAF_ROWS)
        pack_leaf(index, (begin + i) / LEAF_ROWS, rows + i * converted_stride(index));
}

static void finish_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Index *index = ((Index **)context)[job];
    tree_close_boxes(&index->tree);
    release(index->workspace);
    index->workspace = NULL;
}

void index_open_all(Team *team, Index **indexes, idx count)
{
    idx scratch = 0;
    double work = 0, sorting_work = 0;
    for (idx job = 0; job < count; job++) {
        const Index *index = indexes[job];
        scratch = larger(scratch, convert_scratch(index));
        work += (double)index->rows.n * index->rows.d * (32 + (index->map ? index->panels.d : 0));
        sorting_work += index->tree.columns ? 256.0 * index->rows.n : 0;
    }
    run_items(team, indexes, count, one_item, plan_item, scratch, work / LEAF_ROWS);
    if (sorting_work > 0) {
        run_items(team, indexes, count, count_key_items, key_item, scratch, sorting_work);
        for (Sorting sorting = {indexes, 0}; sorting.level < SORT_LEVELS; sorting.level++)
            run_items(team, &sorting, count, count_sort_items, sort_item, 0, sorting_work);
    }
    run_items(team, indexes, count, count_pack_items, pack_item, scratch, work);
    run_items(team, indexes, count, one_item, finish_item, 0, sorting_work / LEAF_ROWS);
}

void index_close(Index *index)
{
    tree_close(&index->tree);
    release(index->panels.data);
    release(index->slack);
    release(index->codes);
    release(index->centre);
    release(index->origin);
    release(index->leaf_origins);
    release(index->own_origin);
    release(index->packed_map);
    release(index->workspace);
}
