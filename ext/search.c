#include "search.h"

#include <math.h>
#include <string.h>

#include "candidates.h"

/* A tile of queries meets a chunk of panels that fits the second cache. Both sizes are empirical. */
#define TILE_ROWS 192
#define CHUNK_BYTES (128 * 1024)
#define MAX_TILE_CANDIDATES (1 << 20)
/* Covers the rounding of a limit itself, and any tie. */
#define LIMIT_WIDENING (1 + 0x1p-20f)

typedef struct {
    Search *searches;
    idx pairs, max_pairs;
} Searches;

typedef struct {
    Search *search;
    idx first, count; /* its queries */
    Candidates *candidates;
    float *blocks; /* for each block of queries: a bound for each stage, then the negated columns */
    void *scratch;
    idx new_hits;
} Tile;

static idx block_floats(const Index *index) { return (index->panels.n_stages + index->rows.d) * index->build->block_rows; }

static size_t candidates_bytes(void) { return round_up(TILE_ROWS * sizeof(Candidates), 64); }
static size_t blocks_bytes(const Search *search)
{
    return round_up(search->tile_rows / search->index->build->block_rows * block_floats(search->index) * sizeof(float), 64);
}

static void set_bounds(const Index *index, const Candidates *candidates, float *bounds)
{
    for (idx stage = 0; stage < index->panels.n_stages; stage++)
        bounds[stage * index->build->block_rows] = candidates->limit / 2 - candidates->half_norm[stage];
}

static void open_tile(Team *team, Tile *tile)
{
    const Search *search = tile->search;
    const Index *index = search->index;
    idx height = index->build->block_rows, n_stages = index->panels.n_stages, stride = 0;
    const double *rows = NULL;
    memset(tile->candidates, 0, tile->count * sizeof(Candidates));
    for (idx i = 0; i < round_up(tile->count, height); i++) {
        float *bounds = tile->blocks + i / height * block_floats(index) + i % height;
        if (i >= tile->count) {
            for (idx c = 0; c < n_stages + index->rows.d; c++)
                bounds[c * height] = c < n_stages ? -INFINITY : 0;
            continue;
        }
        idx query = tile->first + i;
        if (i % CONVERT_ROWS == 0)
            rows = convert_rows(index, &search->queries, query, tile->first + smaller(i + CONVERT_ROWS, tile->count),
                                tile->scratch, &stride);
        Candidates *candidates = tile->candidates + i;
        candidates->slack = round_row(index, rows + i % CONVERT_ROWS * stride, -1, bounds + n_stages * height, bounds,
                                      height);
        double half_norm = 0;
        for (idx stage = 0; stage < n_stages; stage++)
            candidates->half_norm[stage] = (float)(half_norm += bounds[stage * height]);
        candidates->limit = INFINITY;
        if (search->radius)
            candidates->limit = (float)(search->radius[query] * index->scale * index->scale) * LIMIT_WIDENING;
        candidates->span[3] = (int32_t)index->rows.n;
        if (search->spans)
            memcpy(candidates->span, search->spans + 4 * query, sizeof candidates->span);
        set_bounds(index, candidates, bounds);
        candidates_open(team, candidates, search->k);
    }
}

/* Offers query i of the tile the rows of one panel that passed its bound. */
static inline void offer(Team *team, Tile *tile, idx i, float *bounds, idx first_row, uint32_t mask, const float *values)
{
    const Search *search = tile->search;
    const Index *index = search->index;
    Candidates *candidates = tile->candidates + i;
    const float half_norm = candidates->half_norm[index->panels.n_stages - 1];
    const int32_t *span = candidates->span;
    for (; mask; mask &= mask - 1) {
        int lane = __builtin_ctz(mask);
        idx row = first_row + lane;
        float lower = 2 * (values[lane] + half_norm);
        if (lower > candidates->limit || row < span[0] || (row >= span[1] && row < span[2]) || row >= span[3])
            continue;
        if (candidates->count == candidates->capacity && !make_room(team, search, tile->first + i, candidates, tile->scratch))
            return;
        candidates->hits[candidates->count++] = (Hit){lower, (int32_t)row};
        if (search->k == 0)
            tile->new_hits++;
        else if (search->radius ? note_upper_bound(candidates, search->k, lower, 1)
                                : note_upper_bound(candidates, search->k, lower + candidates->slack + index->slack[row],
                                                   LIMIT_WIDENING))
            set_bounds(index, candidates, bounds);
    }
}

static void scan_panels(Team *team, Tile *tile, idx block, idx begin, idx end)
{
    const Index *index = tile->search->index;
    const idx height = index->build->block_rows, width = index->build->panel_rows;
    const idx count = smaller(height, tile->count - block * height);
    float *bounds = tile->blocks + block * block_floats(index);
    const float *columns = bounds + index->panels.n_stages * height;
    _Alignas(64) float values[MAX_BLOCK_ROWS * MAX_PANEL_ROWS];
    uint32_t masks[MAX_BLOCK_ROWS];
    for (idx panel = begin; panel < end; panel++) {
        panel = index->build->scan(&index->panels, panel, end, columns, bounds, values, masks);
        if (panel == end)
            break;
        uint32_t queries = 0;
        for (idx r = 0; r < count; r++)
            queries |= (uint32_t)(masks[r] != 0) << r;
        for (; queries; queries &= queries - 1) {
            idx r = __builtin_ctz(queries);
            offer(team, tile, block * height + r, bounds + r, panel * width, masks[r], values + r * width);
        }
    }
}

static void scan_chunk(Team *team, Tile *tile, idx begin, idx end)
{
    const idx height = tile->search->index->build->block_rows, width = tile->search->index->build->panel_rows;
    for (idx block = 0; block * height < tile->count; block++) {
        /* Rows are sorted by class, so whole panels lie outside the spans of all a block's queries. */
        idx first = INT32_MAX, gap_begin = 0, gap_end = INT32_MAX, last = 0;
        for (idx i = block * height; i < smaller((block + 1) * height, tile->count); i++) {
            const int32_t *span = tile->candidates[i].span;
            first = smaller(first, span[0]), gap_begin = larger(gap_begin, span[1]);
            gap_end = smaller(gap_end, span[2]), last = larger(last, span[3]);
        }
        gap_begin = parts_of(gap_begin, width);
        gap_end = larger(gap_begin, gap_end / width);
        scan_panels(team, tile, block, larger(begin, first / width), smaller(end, gap_begin));
        scan_panels(team, tile, block, larger(begin, gap_end), smaller(end, parts_of(last, width)));
    }
}

static void write_tile(Team *team, Tile *tile, idx number)
{
    Search *search = tile->search;
    if (!search->radius) {
        for (idx i = 0; i < tile->count; i++)
            write_neighbours(search, tile->first + i, tile->candidates + i, tile->scratch);
        return;
    }
    idx most = search->old_start[tile->first + tile->count] - search->old_start[tile->first];
    for (idx i = 0; i < tile->count; i++)
        most += tile->candidates[i].count;
    int32_t *out = search->found[number] = allocate(team, most * sizeof(int32_t));
    for (idx i = 0; out && i < tile->count; i++) {
        if (search->k && tile->candidates[i].n_best == search->k)
            __atomic_store_n(&search->capped, 1, __ATOMIC_RELAXED);
        out += search->start[tile->first + i + 1] = write_impostors(search, tile->first + i, tile->candidates + i, out);
    }
}

static idx tiles_of(const Search *search) { return parts_of(search->queries.n, search->tile_rows); }
static idx count_tiles(void *context, idx job) { return tiles_of(((Searches *)context)->searches + job); }

static void search_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Searches *all = context;
    Search *search = all->searches + job;
    const Index *index = search->index;
    char *blocks = (char *)scratch + candidates_bytes();
    idx first = item * search->tile_rows;
    Tile tile = {search, first, smaller(search->tile_rows, search->queries.n - first), scratch, (float *)blocks,
                 blocks + blocks_bytes(search), 0};
    idx n_panels = parts_of(index->rows.n, index->build->panel_rows);
    idx chunk = parts_of(CHUNK_BYTES, (index->rows.d + 1) * index->build->panel_rows * sizeof(float));

    open_tile(team, &tile);
    for (idx panel = 0; panel < n_panels && !team_stopped(team); panel += chunk) {
        scan_chunk(team, &tile, panel, smaller(panel + chunk, n_panels));
        if (tile.new_hits && __atomic_add_fetch(&all->pairs, tile.new_hits, __ATOMIC_RELAXED) > all->max_pairs)
            team_fail(team, STATUS_TOO_MANY_PAIRS);
        tile.new_hits = 0;
    }
    if (!team_stopped(team))
        write_tile(team, &tile, item);
    for (idx i = 0; i < tile.count; i++)
        candidates_close(tile.candidates + i);
}

void search_all(Team *team, Search *searches, idx count, idx max_pairs)
{
    Searches all = {searches, 0, max_pairs};
    idx queries = 0, scratch = 0;
    double work = 0;
    for (idx job = 0; job < count; job++)
        queries += searches[job].queries.n;
    for (Search *search = searches; search < searches + count; search++) {
        /* Tiles are whole blocks, so their size changes no query's result. */
        idx wanted = smaller(queries / (4 * team->threads), MAX_TILE_CANDIDATES / (search->k + 1));
        search->tile_rows = smaller(TILE_ROWS, round_up(larger(wanted, 1), ROW_PADDING));
        scratch = larger(scratch, blocks_bytes(search) + larger(convert_scratch(search->index), settle_scratch(search)));
        work += (double)search->queries.n * (search->index->rows.n + 256) * search->queries.d;
        if (search->radius && (search->found = allocate(team, tiles_of(search) * sizeof(int32_t *))))
            memset(search->found, 0, tiles_of(search) * sizeof(int32_t *));
    }
    run_items(team, &all, count, count_tiles, search_item, candidates_bytes() + scratch, work);
    for (Search *search = searches; search < searches + count && team->status == STATUS_OK; search++) {
        for (idx i = 0; search->radius && i <= search->queries.n; i++)
            search->start[i] = i ? search->start[i - 1] + search->start[i] : 0;
    }
}

void search_collect(const Search *search, int32_t *other)
{
    for (idx tile = 0; tile < tiles_of(search); tile++) {
        idx begin = search->start[tile * search->tile_rows];
        idx end = search->start[smaller((tile + 1) * search->tile_rows, search->queries.n)];
        memcpy(other + begin, search->found[tile], (end - begin) * sizeof(int32_t));
    }
}

void search_close(Search *search)
{
    for (idx tile = 0; search->found && tile < tiles_of(search); tile++)
        release(search->found[tile]);
    release(search->found);
}
