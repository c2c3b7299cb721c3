#include "search.h"

#include <stdlib.h>
#include <string.h>

#include "walk.h"

/* A tile's records should stay in the second cache. Its size depends on no thread count, and so no result does. */
#define MAX_TILE_ROWS 480
#define TILE_BYTES (256 * 1024)
#define MIN_TILES 24
#define MAX_TILE_CANDIDATES (1 << 20)

typedef struct {
    Search *searches;
    idx pairs, max_pairs, tile_bytes;
} Searches;

static Search *search_of(void *context, idx job) { return ((Searches *)context)->searches + job; }

static idx count_home_items(void *context, idx job)
{
    const Search *search = search_of(context, job);
    return search->home ? parts_of(search->queries.n, CONVERT_ROWS) : 0;
}

static void home_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Search *search = search_of(context, job);
    const Index *index = search->index;
    idx begin = item * CONVERT_ROWS, n = smaller(CONVERT_ROWS, search->queries.n - begin);
    const double *rows = convert_rows(index, &search->queries, search->order + begin, n, index->tree.columns, scratch);
    for (idx i = 0, stride = converted_stride(index); i < n; i++) {
        Probe probe;
        aim_probe(search, begin + i, rows + i * stride, &probe);
        search->home[begin + i] = home_leaf(index, &probe);
    }
}

static idx count_sorts(void *context, idx job)
{
    const Search *search = search_of(context, job);
    return search->home && search->queries.n > search->tile_rows;
}

static void sort_by_home(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Search *search = search_of(context, job);
    idx n_leaves = search->index->tree.n_leaves;
    int32_t *next = allocate(team, (n_leaves + 1) * sizeof(int32_t));
    if (!next)
        return;
    memset(next, 0, (n_leaves + 1) * sizeof(int32_t));
    for (idx i = 0; i < search->queries.n; i++)
        next[search->home[i] + 1]++;
    for (idx leaf = 0; leaf < n_leaves; leaf++)
        next[leaf + 1] += next[leaf];
    for (idx i = 0; i < search->queries.n; i++)
        search->order[next[search->home[i]]++] = (int32_t)i;
    release(next);
}

/* Follows n rows by the query's older partners that are still near. `marks` has a clear bit for each row. */
static idx add_old_partners(const Search *search, idx query, int32_t *rows, idx n, uint8_t *marks)
{
    const double near = search->keep * search->radius[query];
    idx count = n;
    for (idx i = 0; i < n; i++)
        marks[rows[i] >> 3] |= 1 << (rows[i] & 7);
    for (idx p = search->old_start[query]; p < search->old_start[query + 1]; p++) {
        int32_t row = rows[count] = search->old_other[p];
        count += (search->old_squares[p] < near) & ~marks[row >> 3] >> (row & 7);
    }
    for (idx i = 0; i < n; i++)
        marks[rows[i] >> 3] = 0;
    return count;
}

static int32_t *write_impostors(Tile *tile, uint8_t *marks)
{
    Search *search = tile->search;
    idx counts[MAX_TILE_ROWS] = {0}, next[MAX_TILE_ROWS], most = 0;
    for (idx p = 0; p < tile->n_pairs; p++)
        counts[tile->pairs[p].query]++;
    for (idx i = 0; i < tile->count; i++) {
        if (search->k) {
            keep_nearest(tile->candidates + i, search->k);
            counts[i] = tile->candidates[i].count;
            if (counts[i] == search->k)
                __atomic_store_n(&search->capped, 1, __ATOMIC_RELAXED);
        }
        next[i] = most;
        most += counts[i] + search->old_start[tile->queries[i] + 1] - search->old_start[tile->queries[i]];
    }
    int32_t *found = allocate(tile->team, most * sizeof(int32_t)), *out = found;
    if (!found)
        return NULL;
    for (idx p = 0; p < tile->n_pairs; p++)
        found[next[tile->pairs[p].query]++] = tile->pairs[p].row;
    for (idx i = 0; i < tile->count; i++) {
        for (idx j = 0; search->k && j < counts[i]; j++)
            found[next[i]++] = row_of(tile->candidates[i].hits[j]);
        memmove(out, found + next[i] - counts[i], counts[i] * sizeof(int32_t));
        out += search->start[tile->queries[i] + 1] = add_old_partners(search, tile->queries[i], out, counts[i], marks);
    }
    return found;
}

static idx tiles_of(const Search *search) { return parts_of(search->queries.n, search->tile_rows); }
static idx count_tiles(void *context, idx job) { return tiles_of(search_of(context, job)); }

static void search_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Searches *all = context;
    Search *search = all->searches + job;
    idx first = item * search->tile_rows;
    Tile tile = {team, search, search->order + first, smaller(search->tile_rows, search->queries.n - first),
                 &all->pairs, all->max_pairs};
    tile_lay_out(&tile, scratch);
    tile_walk(&tile);
    __atomic_add_fetch(&search->products, tile.products * search->index->build->panel_rows, __ATOMIC_RELAXED);
    if (search->radius && !team_stopped(team))
        search->found[item] = write_impostors(&tile, (uint8_t *)scratch + all->tile_bytes);
    for (idx i = 0; !search->radius && i < tile.count; i++)
        write_neighbours(search, tile.queries[i], tile.candidates + i, tile.probes[i].limit, tile.scratch);
    free(tile.pairs);
}

static void open_search(Team *team, Search *search, idx all_queries)
{
    const Index *index = search->index;
    idx n = search->queries.n, fitting = larger(TILE_BYTES / (sizeof(float) * (index->panels.d + 1)), 4 * ROW_PADDING);
    idx wanted = smaller(smaller(all_queries / MIN_TILES, fitting), MAX_TILE_CANDIDATES / (search->k + 1));
    search->tile_rows = smaller(MAX_TILE_ROWS, round_up(larger(wanted, 1), ROW_PADDING));
    if (search->radius && (search->found = allocate(team, tiles_of(search) * sizeof(int32_t *))))
        memset(search->found, 0, tiles_of(search) * sizeof(int32_t *));
    if (index->tree.columns && index->rows.n)
        search->home = allocate(team, n * sizeof(int32_t));
    search->order = allocate(team, n * sizeof(int32_t));
    for (idx i = 0; search->order && i < n; i++)
        search->order[i] = (int32_t)i;
}

void search_all(Team *team, Search *searches, idx count, idx max_pairs)
{
    Searches all = {searches, 0, max_pairs, 0};
    idx queries = 0, mark_bytes = 0, converting = 0;
    double work = 0, homing = 0;
    for (idx job = 0; job < count; job++)
        queries += searches[job].queries.n;
    for (Search *search = searches; search < searches + count; search++) {
        open_search(team, search, queries);
        all.tile_bytes = larger(all.tile_bytes, tile_lay_out(&(Tile){.search = search}, NULL));
        converting = larger(converting, convert_scratch(search->index));
        mark_bytes = larger(mark_bytes, search->radius ? search->index->rows.n / 8 + 1 : 0);
        work += (double)search->queries.n * (search->index->rows.n + 256) * search->queries.d;
        homing += search->home ? 4096.0 * search->queries.n : 0;
    }
    if (homing > 0) {
        run_items(team, &all, count, count_home_items, home_item, converting, homing);
        run_items(team, &all, count, count_sorts, sort_by_home, 0, homing / 64);
    }
    run_items(team, &all, count, count_tiles, search_item, all.tile_bytes + mark_bytes, work);
    for (Search *search = searches; search < searches + count && team->status == STATUS_OK; search++) {
        for (idx i = 0; search->radius && i <= search->queries.n; i++)
            search->start[i] = i ? search->start[i - 1] + search->start[i] : 0;
    }
}

void search_collect(const Search *search, int32_t *other)
{
    const int32_t *found = NULL;
    for (idx i = 0; i < search->queries.n; i++) {
        const idx *start = search->start + search->order[i];
        found = i % search->tile_rows ? found : search->found[i / search->tile_rows];
        memcpy(other + start[0], found, (start[1] - start[0]) * sizeof(int32_t));
        found += start[1] - start[0];
    }
}

void search_close(Search *search)
{
    for (idx tile = 0; search->found && tile < tiles_of(search); tile++)
        release(search->found[tile]);
    release(search->found);
    release(search->order);
    release(search->home);
}
