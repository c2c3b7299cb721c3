#include "walk.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "codes.h"

/* Covers the rounding of a limit itself, and any tie. */
#define LIMIT_WIDENING (1 + 0x1p-20f)
#define MIN_LIMIT 1e-30f
/* What it costs a query, in columns, to be checked after a stage, and to go on from there. */
#define CHECK_COST 2
#define RESUME_COST 10
#define LONGEST_REST 255
#define PREFETCHED_LINES 20

idx tile_lay_out(Tile *tile, char *memory)
{
    const Search *search = tile->search;
    const Index *index = search->index;
    idx n = smaller(search->tile_rows, search->queries.n), depth = index->tree.depth, used = 0;
    tile->record_floats = RECORD_COLUMNS + index->panels.d;
    tile->probes = carve(memory, &used, n * sizeof(Probe));
    tile->rows = carve(memory, &used, n * index->panels.d * sizeof(double));
    tile->records = carve(memory, &used, n * tile->record_floats * sizeof(float));
    tile->moved_records = carve(memory, &used, n * tile->record_floats * sizeof(float));
    tile->codes = carve(memory, &used, n * (CODE_WORDS + code_words(index)) * sizeof(int32_t));
    tile->sums = carve(memory, &used, n * MAX_PANEL_ROWS * sizeof(float));
    tile->lists = carve(memory, &used, (depth + 2) * n * sizeof(int32_t));
    tile->row_masks = carve(memory, &used, n * sizeof(uint32_t));
    tile->child_masks = carve(memory, &used, depth * n * sizeof(uint32_t));
    tile->candidates = carve(memory, &used, search->k ? candidates_bytes(search->k, n) : 0);
    tile->scratch = carve(memory, &used, larger(convert_scratch(index), settle_scratch(search)));
    return used;
}

void aim_probe(const Search *search, idx query, const double *row, Probe *probe)
{
    const Index *index = search->index;
    write_key(index, row, probe->key);
    probe->limit = INFINITY, probe->home[0] = probe->home[1] = 0;
    if (search->radius)
        probe->limit = (float)(search->radius[query] * index->scale * index->scale) * LIMIT_WIDENING + MIN_LIMIT;
    const int32_t everything[4] = {0, 0, 0, (int32_t)index->rows.n};
    memcpy(probe->span, search->spans ? search->spans + 4 * query : everything, sizeof probe->span);
}

int32_t home_leaf(const Index *index, const Probe *probe)
{
    const Tree *tree = &index->tree;
    int32_t child = 0;
    do {
        const Node *node = tree->nodes + child;
        child = node->child[index->build->nearest_child(node, boxes_of(tree, child), tree->columns, probe)];
    } while (child > 0);
    return ~child;
}

static void set_bounds(const Index *index, float *record, float limit)
{
    for (idx stage = 0; stage < index->panels.n_stages; stage++)
        record[RECORD_BOUNDS + stage] = limit / 2 - record[RECORD_NORMS + stage];
}

static int32_t *code_of(const Tile *tile, idx i) { return tile->codes + i * (CODE_WORDS + code_words(tile->search->index)); }

static void follow_limit(Tile *tile, idx i)
{
    const Index *index = tile->search->index;
    set_bounds(index, tile->records + i * tile->record_floats, tile->probes[i].limit);
    if (index->coded_columns)
        set_code_bound(index, code_of(tile, i), tile->probes[i].limit);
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
        if (index->coded_columns)
            encode_query(index, record, code_of(tile, i));
        follow_limit(tile, i);
    }
    if (search->k)
        candidates_open(tile->candidates, search->k, tile->count);
}

static inline int sees(const int32_t *span, int32_t row)
{
    return ((row >= span[0]) & (row < span[1])) | ((row >= span[2]) & (row < span[3]));
}

static inline void lower_limit(Probe *probe, float kth)
{
    float limit = (kth > 0 ? kth : 0) * LIMIT_WIDENING + MIN_LIMIT;
    probe->limit = limit < probe->limit ? limit : probe->limit;
}

/* Offers query i the rows of one panel that passed its bound. */
static inline void offer(Tile *tile, idx i, const float *record, idx first_slot, uint32_t mask, const float *sums)
{
    const Search *search = tile->search;
    const Index *index = search->index;
    const int32_t *position = index->tree.position + first_slot;
    Candidates *candidates = tile->candidates + i;
    Probe *probe = tile->probes + i;
    const float half_norm = record[RECORD_NORMS + index->panels.n_stages - 1], before = probe->limit;
    if (search->radius) { /* capped impostors, for which bounds serve as distances */
        Hit *hit = candidates->hits + candidates->count;
        for (; mask; mask &= mask - 1) {
            int lane = __builtin_ctz(mask);
            *hit = keyed_row(2 * (sums[lane] + half_norm), position[lane]);
            hit += sees(probe->span, position[lane]);
        }
        if ((candidates->count = hit - candidates->hits) >= 2 * search->k)
            lower_limit(probe, keep_nearest(candidates, search->k));
    }
    for (; mask; mask &= mask - 1) {
        int lane = __builtin_ctz(mask);
        float lower = 2 * (sums[lane] + half_norm);
        if (lower > probe->limit || !sees(probe->span, position[lane]))
            continue;
        if (candidates->count == candidates->capacity)
            make_room(search, tile->queries[i], candidates, probe->limit, tile->scratch);
        candidates->hits[candidates->count++] = keyed_row(lower, position[lane]);
        float upper = lower + record[RECORD_SLACK] + index->slack[first_slot + lane];
        lower_limit(probe, note_upper_bound(candidates, search->k, upper));
    }
    if (probe->limit < before)
        follow_limit(tile, i);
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

static int rests(Rest *rest) { return rest->left > 0 && rest->left--; }

static void judge(Rest *rest, int paid)
{
    rest->left = paid ? 0 : rest->last;
    rest->last = paid ? rest->last / 4 : (int)smaller(2 * rest->last + 1, LONGEST_REST);
}

/* The distance over the leading columns is a lower bound. */
static void sift_in_stages(Tile *tile, Sieve *sieve, idx first_stage)
{
    const Panels *panels = sieve->panels;
    for (idx stage = first_stage; stage < panels->n_stages && sieve->count; stage++) {
        int is_last = stage == panels->n_stages - 1;
        if (!is_last && rests(tile->stage_rest + stage))
            continue;
        idx before = sieve->count, end = panels->stage_end[stage];
        tile->products += before * (end - (sieve->done < 0 ? 0 : panels->stage_end[sieve->done]));
        sieve->stage = stage;
        tile->search->index->build->sift(sieve);
        if (!is_last) {
            idx saved = (before - sieve->count) * (panels->stage_end[stage + 1] - end);
            judge(tile->stage_rest + stage, saved >= before * CHECK_COST + sieve->count * RESUME_COST);
        }
    }
}

/* Starts the sieve's list with the queries that pass the codes. Returns the first stage that can add to that. */
static idx sift_by_codes(Tile *tile, Sieve *sieve, idx slot, const int32_t *list, idx count)
{
    const Index *index = tile->search->index;
    idx words = code_words(index), stage = 0;
    sieve->count = index->build->sift_coarsely(codes_of(index, slot), words, tile->codes, list, count, sieve->list);
    tile->products += count * words;
    judge(&tile->code_rest, 3 * sieve->count <= 2 * count);
    while (stage + 1 < index->panels.n_stages && index->panels.stage_end[stage] <= index->coded_columns)
        stage++;
    return stage;
}

static void scan_leaf(Tile *tile, idx leaf, const int32_t *list, idx count)
{
    const Index *index = tile->search->index;
    const idx width = index->build->panel_rows, d = index->panels.d, step = tile->record_floats;
    const int moved = index->own_origin[leaf];
    Sieve sieve = {.panels = &index->panels, .records = moved ? tile->moved_records : tile->records,
                   .record_floats = step, .list = tile->lists, .sums = tile->sums, .masks = tile->row_masks};
    for (idx i = 0; moved && i < count; i++) {
        float *record = tile->moved_records + list[i] * step;
        write_record(index, tile->rows + list[i] * d, index->leaf_origins + leaf * d, record);
        set_bounds(index, record, tile->probes[list[i]].limit);
    }
    for (idx slot = leaf * LEAF_ROWS; slot < (leaf + 1) * LEAF_ROWS; slot += width) {
        idx first_stage = 0;
        sieve.panel = panel_of(index, slot), sieve.count = count, sieve.done = -1;
        if (index->coded_columns && !moved && !rests(&tile->code_rest))
            first_stage = sift_by_codes(tile, &sieve, slot, list, count);
        else
            memcpy(sieve.list, list, count * sizeof(int32_t));
        sift_in_stages(tile, &sieve, first_stage);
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
    const idx slot = leaf * LEAF_ROWS;
    const char *panel = index->coded_columns ? (const char *)codes_of(index, slot) : (const char *)panel_of(index, slot);
    idx lines = smaller(PREFETCHED_LINES, 2 * (1 + (index->coded_columns ? code_words(index) : index->panels.d)));
    for (idx line = 0; line < lines; line++)
        __builtin_prefetch(panel + 64 * line, 0, 2);
}

static void reach_children(Tile *tile, idx number, const int32_t *list, idx count, uint32_t *masks, int32_t *n_reaching)
{
    const Index *index = tile->search->index;
    const Node *node = index->tree.nodes + number;
    /* Only the boxes of leaves cost enough to be worth leaving out, and only where a tile has a crowd to test. */
    const int optional = node->child[0] < 0 && count > FANOUT && index->tree.columns == BOX_COLUMNS;
    const idx columns = optional && rests(&tile->box_rest) ? 0 : index->tree.columns;
    index->build->reach_children(node, boxes_of(&index->tree, number), columns, tile->probes, list, count, masks, n_reaching);
    if (optional && columns) {
        idx spared = 0;
        for (idx c = 0; c < FANOUT && node->last[c] >= 0; c++)
            spared += count - n_reaching[c];
        judge(&tile->box_rest, spared >= count * FANOUT / (index->coded_columns ? 4 : 8));
    }
}

static void visit(Tile *tile, idx number, idx depth, const int32_t *list, idx count)
{
    const Index *index = tile->search->index;
    const Node *node = index->tree.nodes + number;
    uint32_t *masks = tile->child_masks + depth * tile->count;
    int32_t *shorter = tile->lists + (depth + 2) * tile->count, n_reaching[FANOUT];
    idx order[FANOUT], n_pairs = 0;
    reach_children(tile, number, list, count, masks, n_reaching);
    for (idx place = 0, n_children = order_children(n_reaching, order); place < n_children; place++) {
        const idx c = order[place], child = node->child[c], before = tile->n_pairs;
        if (place + 1 < n_children && node->child[order[place + 1]] < 0)
            prefetch_leaf(index, ~node->child[order[place + 1]]);
        const int32_t *going_on = list;
        if (n_reaching[c] < count)
            index->build->pick(list, masks, count, c, shorter), going_on = shorter;
        if (child < 0) {
            scan_leaf(tile, ~child, going_on, n_reaching[c]);
            n_pairs += tile->n_pairs - before;
        } else if (!team_stopped(tile->team)) {
            visit(tile, child, depth + 1, going_on, n_reaching[c]);
        }
    }
    if (n_pairs && __atomic_add_fetch(tile->all_pairs, n_pairs, __ATOMIC_RELAXED) > tile->max_pairs)
        team_fail(tile->team, STATUS_TOO_MANY_PAIRS);
}

/* Gives each query a first limit, from enough leaves around its home. The walk then passes those over. */
static void scan_homes(Tile *tile, const int32_t *everyone)
{
    const Search *search = tile->search;
    const idx n_leaves = parts_of(2 * search->k, LEAF_ROWS);
    for (idx i = 0; i < tile->count; i++) {
        int32_t *home = tile->probes[i].home;
        home[0] = (int32_t)(search->home[tile->queries[i]] / n_leaves * n_leaves);
        home[1] = (int32_t)smaller(home[0] + n_leaves, search->index->tree.n_leaves);
    }
    for (idx begin = 0, end = 0; begin < tile->count; begin = end) {
        const int32_t *home = tile->probes[begin].home;
        while (end < tile->count && tile->probes[end].home[0] == home[0])
            end++;
        for (idx leaf = home[0]; leaf < home[1]; leaf++)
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
