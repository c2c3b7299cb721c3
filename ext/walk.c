#include "walk.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Covers the rounding of a limit itself, and any tie. */
#define LIMIT_WIDENING (1 + 0x1p-20f)
#define LEAST_LIMIT 1e-30f
/* What it costs a query, in columns, to be checked after a stage, and to go on from there. */
#define CHECK_COST 1
#define RESUME_COST 5
#define LONGEST_REST 255
#define PREFETCHED_LINES 16

idx tile_lay_out(Tile *tile, char *memory)
{
    const Search *search = tile->search;
    const Index *index = search->index;
    idx n = smaller(search->tile_rows, search->queries.n), depth = index->tree.depth, used = 0;
    tile->record_floats = RECORD_COLUMNS + index->panels.d;
    tile->probes = carve(memory, &used, n * sizeof(Probe));
    tile->homes = carve(memory, &used, n * sizeof(int32_t));
    tile->rows = carve(memory, &used, n * index->panels.d * sizeof(double));
    tile->records = carve(memory, &used, n * tile->record_floats * sizeof(float));
    tile->moved_records = carve(memory, &used, n * tile->record_floats * sizeof(float));
    tile->box_squares = carve(memory, &used, depth * n * FANOUT * sizeof(float));
    tile->sums = carve(memory, &used, n * MAX_PANEL_ROWS * sizeof(float));
    tile->lists = carve(memory, &used, (depth + 2) * n * sizeof(int32_t));
    tile->masks = carve(memory, &used, n * sizeof(uint32_t));
    tile->candidates = carve(memory, &used, search->k ? candidates_bytes(search->k, n) : 0);
    tile->scratch = carve(memory, &used, larger(convert_scratch(index), settle_scratch(search)));
    return used;
}

void aim_probe(const Search *search, idx query, const double *row, Probe *probe)
{
    const Index *index = search->index;
    write_key(index, row, probe->key);
    probe->limit = INFINITY;
    if (search->radius)
        probe->limit = (float)(search->radius[query] * index->scale * index->scale) * LIMIT_WIDENING + LEAST_LIMIT;
    const int32_t everything[4] = {0, 0, 0, (int32_t)index->rows.n};
    memcpy(probe->span, search->spans ? search->spans + 4 * query : everything, sizeof probe->span);
}

int32_t home_leaf(const Index *index, const Probe *probe)
{
    const Tree *tree = &index->tree;
    float squares[FANOUT];
    int32_t child = 0, only = 0, n_reaching[FANOUT];
    do {
        const Node *node = tree->nodes + child;
        index->build->reach_children(node, boxes_of(tree, child), tree->columns, probe, &only, 1, squares, n_reaching);
        idx nearest = 0;
        float least = squares[0];
        for (idx c = 1; c < FANOUT; c++) {
            nearest = squares[c] < least ? c : nearest;
            least = squares[c] < least ? squares[c] : least;
        }
        child = node->child[nearest];
    } while (child > 0);
    return ~child;
}

static void open_tile(Tile *tile)
{
    const Search *search = tile->search;
    const Index *index = search->index;
    const idx d = index->panels.d, stride = converted_stride(index);
    const double *rows = NULL;
    for (idx i = 0; i < tile->count; i++) {
        if (i % CONVERT_ROWS == 0)
            rows = convert_rows(index, &search->queries, tile->queries + i, smaller(CONVERT_ROWS, tile->count - i), d,
                                tile->scratch);
        const double *row = memcpy(tile->rows + i * d, rows + i % CONVERT_ROWS * stride, d * sizeof(double));
        float *record = tile->records + i * tile->record_floats;
        aim_probe(search, tile->queries[i], row, tile->probes + i);
        write_record(index, row, index->origin, record);
        record[RECORD_HALF_LIMIT] = tile->probes[i].limit / 2;
        tile->homes[i] = -1;
    }
    if (search->k)
        candidates_open(tile->candidates, search->k, tile->count);
}

static inline int sees(const int32_t *span, int32_t row)
{
    return ((row >= span[0]) & (row < span[1])) | ((row >= span[2]) & (row < span[3]));
}

/* Offers query i the rows of one panel that passed its limit. */
static inline void offer(Tile *tile, idx i, const float *record, idx first_slot, uint32_t mask, const float *sums)
{
    const Search *search = tile->search;
    const Index *index = search->index;
    Candidates *candidates = tile->candidates + i;
    Probe *probe = tile->probes + i;
    const float half_norm = record[RECORD_NORMS + index->panels.n_stages - 1];
    for (; mask; mask &= mask - 1) {
        int lane = __builtin_ctz(mask);
        int32_t row = index->tree.position[first_slot + lane];
        float lower = 2 * (sums[lane] + half_norm);
        if (lower > probe->limit || !sees(probe->span, row))
            continue;
        if (candidates->count == candidates->capacity)
            make_room(search, tile->queries[i], candidates, probe->limit, tile->scratch);
        candidates->hits[candidates->count++] = (Hit){lower, row};
        /* For capped impostors, bounds serve as distances. */
        float upper = search->radius ? lower : lower + record[RECORD_SLACK] + index->slack[first_slot + lane];
        float limit = note_upper_bound(candidates, search->k, upper);
        limit = (limit > 0 ? limit : 0) * LIMIT_WIDENING + LEAST_LIMIT;
        probe->limit = limit < probe->limit ? limit : probe->limit;
    }
    tile->records[i * tile->record_floats + RECORD_HALF_LIMIT] = probe->limit / 2;
}

static void add_pairs(Tile *tile, const Sieve *sieve, idx first_slot)
{
    if (tile->n_pairs + sieve->count * MAX_PANEL_ROWS > tile->pair_capacity) {
        idx capacity = 2 * tile->pair_capacity + tile->count * MAX_PANEL_ROWS;
        Pair *grown = tile->pairs ? realloc(tile->pairs, capacity * sizeof(Pair)) : malloc(capacity * sizeof(Pair));
        if (!grown) {
            team_fail(tile->team, STATUS_NO_MEMORY);
            return;
        }
        tile->pairs = grown, tile->pair_capacity = capacity;
    }
    const int32_t *position = tile->search->index->tree.position + first_slot;
    Pair *pair = tile->pairs + tile->n_pairs;
    for (idx i = 0; i < sieve->count; i++) {
        const int32_t query = sieve->list[i], *span = tile->probes[query].span;
        for (uint32_t mask = sieve->masks[i]; mask; mask &= mask - 1) {
            int32_t row = position[__builtin_ctz(mask)];
            *pair = (Pair){query, row};
            pair += sees(span, row);
        }
    }
    tile->n_pairs = pair - tile->pairs;
}

/* The distance over the leading columns is a lower bound. A stage whose check does not pay for itself is left out
 * for ever longer, so that rows which cannot be pruned cost no more than they must. */
static void sift_in_stages(Tile *tile, Sieve *sieve)
{
    const Panels *panels = sieve->panels;
    for (idx stage = 0; stage < panels->n_stages && sieve->count; stage++) {
        int is_last = stage == panels->n_stages - 1;
        if (!is_last && tile->rest[stage] > 0) {
            tile->rest[stage]--;
            continue;
        }
        idx before = sieve->count, end = panels->stage_end[stage];
        tile->products += before * (end - (sieve->done < 0 ? 0 : panels->stage_end[sieve->done]));
        sieve->stage = stage;
        tile->search->index->build->sift(sieve);
        if (is_last)
            break;
        idx saved = (before - sieve->count) * (panels->stage_end[stage + 1] - end);
        int paid = saved >= before * CHECK_COST + sieve->count * RESUME_COST;
        tile->rest[stage] = paid ? 0 : tile->last_rest[stage];
        tile->last_rest[stage] = paid ? tile->last_rest[stage] / 4 : (int)smaller(2 * tile->last_rest[stage] + 1, LONGEST_REST);
    }
}

static void scan_leaf(Tile *tile, idx leaf, const int32_t *list, idx count)
{
    const Index *index = tile->search->index;
    const idx width = index->build->panel_rows, d = index->panels.d, step = tile->record_floats;
    const int moved = index->own_origin[leaf];
    Sieve sieve = {.panels = &index->panels, .records = moved ? tile->moved_records : tile->records,
                   .record_floats = step, .list = tile->lists, .sums = tile->sums, .masks = tile->masks};
    for (idx i = 0; moved && i < count; i++) {
        float *record = tile->moved_records + list[i] * step;
        write_record(index, tile->rows + list[i] * d, index->leaf_origins + leaf * d, record);
        record[RECORD_HALF_LIMIT] = tile->probes[list[i]].limit / 2;
    }
    for (idx slot = leaf * LEAF_ROWS; slot < (leaf + 1) * LEAF_ROWS; slot += width) {
        memcpy(sieve.list, list, count * sizeof(int32_t));
        sieve.panel = panel_of(index, slot), sieve.count = count, sieve.done = -1;
        sift_in_stages(tile, &sieve);
        if (tile->search->k == 0 && sieve.count)
            add_pairs(tile, &sieve, slot);
        for (idx i = 0; tile->search->k && i < sieve.count; i++)
            offer(tile, sieve.list[i], sieve.records + sieve.list[i] * step, slot, sieve.masks[i], sieve.sums + i * width);
    }
}

/* The children that any query reaches. Those that most do come first, since they soonest tighten the limits. */
static idx order_children(const int32_t *n_reaching, idx *order)
{
    idx count = 0;
    for (idx c = 0; c < FANOUT; c++) {
        if (n_reaching[c] == 0)
            continue;
        idx place = count++;
        for (; place > 0 && n_reaching[order[place - 1]] < n_reaching[c]; place--)
            order[place] = order[place - 1];
        order[place] = c;
    }
    return count;
}

static void prefetch_leaf(const Index *index, idx leaf)
{
    const char *panel = (const char *)panel_of(index, leaf * LEAF_ROWS);
    idx lines = smaller(PREFETCHED_LINES, 2 * (index->panels.n_stages + index->panels.d));
    for (idx line = 0; line < lines; line++)
        __builtin_prefetch(panel + 64 * line, 0, 2);
}

static void visit(Tile *tile, idx number, idx depth, const int32_t *list, idx count)
{
    const Index *index = tile->search->index;
    const Node *node = index->tree.nodes + number;
    float *squares = tile->box_squares + depth * tile->count * FANOUT;
    int32_t *shorter = tile->lists + (depth + 2) * tile->count, n_reaching[FANOUT];
    idx order[FANOUT];
    index->build->reach_children(node, boxes_of(&index->tree, number), index->tree.columns, tile->probes, list, count,
                                 squares, n_reaching);
    for (idx place = 0, n_children = order_children(n_reaching, order); place < n_children; place++) {
        const idx c = order[place], child = node->child[c], n_pairs = tile->n_pairs;
        if (place + 1 < n_children && node->child[order[place + 1]] < 0)
            prefetch_leaf(index, ~node->child[order[place + 1]]);
        if (child < 0 && n_reaching[c] == count && !tile->search->home) {
            scan_leaf(tile, ~child, list, count);
        } else {
            const int32_t home = child < 0 ? (int32_t)(~child >> tile->home_shift) : -2;
            idx kept = 0;
            for (idx i = 0; i < count; i++) {
                int32_t query = shorter[kept] = list[i];
                kept += (squares[i * FANOUT + c] < tile->probes[query].limit) & (tile->homes[query] != home);
            }
            if (kept && child < 0)
                scan_leaf(tile, ~child, shorter, kept);
            else if (kept && !team_stopped(tile->team))
                visit(tile, child, depth + 1, shorter, kept);
        }
        if (child < 0 && tile->n_pairs > n_pairs &&
            __atomic_add_fetch(tile->all_pairs, tile->n_pairs - n_pairs, __ATOMIC_RELAXED) > tile->max_pairs)
            team_fail(tile->team, STATUS_TOO_MANY_PAIRS);
    }
}

/* Gives each query a first limit, from enough leaves around its home. The walk then passes those over. */
static void scan_homes(Tile *tile, const int32_t *everyone)
{
    const Search *search = tile->search;
    while ((idx)LEAF_ROWS << tile->home_shift < 2 * search->k)
        tile->home_shift++;
    for (idx i = 0; i < tile->count; i++)
        tile->homes[i] = search->home[tile->queries[i]] >> tile->home_shift;
    for (idx begin = 0, end = 0; begin < tile->count; begin = end) {
        idx home = tile->homes[begin], last = smaller((home + 1) << tile->home_shift, search->index->tree.n_leaves);
        while (end < tile->count && tile->homes[end] == home)
            end++;
        for (idx leaf = home << tile->home_shift; leaf < last; leaf++)
            scan_leaf(tile, leaf, everyone + begin, end - begin);
    }
}

void tile_walk(Tile *tile)
{
    int32_t *everyone = tile->lists + tile->count;
    for (idx i = 0; i < tile->count; i++)
        everyone[i] = (int32_t)i;
    open_tile(tile);
    if (tile->search->k && tile->search->home)
        scan_homes(tile, everyone);
    visit(tile, 0, 0, everyone, tile->count);
}
