#include "candidates.h"

#include <string.h>

typedef struct {
    double square;
    Hit hit;
} Settled;

static idx capacity_for(idx k) { return 2 * k + 2 * MAX_PANEL_ROWS; }

size_t candidates_bytes(idx k, idx n) { return n * (sizeof(Candidates) + capacity_for(k) * sizeof(Hit) + k * sizeof(float)); }

void candidates_open(Candidates *candidates, idx k, idx n)
{
    Hit *hits = (Hit *)(candidates + n);
    float *best = (float *)(hits + n * capacity_for(k));
    for (idx i = 0; i < n; i++)
        candidates[i] = (Candidates){hits + i * capacity_for(k), 0, capacity_for(k), best + i * k, 0};
}

static void drop_beyond(Candidates *candidates, float limit)
{
    idx kept = 0;
    for (idx i = 0; i < candidates->count; i++) {
        candidates->hits[kept] = candidates->hits[i];
        kept += key_of(candidates->hits[kept]) <= limit;
    }
    candidates->count = kept;
}

float keep_nearest(Candidates *candidates, idx k)
{
    if (candidates->count < k)
        return INFINITY;
    select_least(candidates->hits, candidates->count, k);
    Hit last = 0;
    for (idx i = 0; i < k; i++)
        last = candidates->hits[i] > last ? candidates->hits[i] : last;
    candidates->count = k;
    return key_of(last);
}

static int comes_before(const Settled *a, const Settled *b, double tie)
{
    return row_of(a->hit) < row_of(b->hit) ? !(b->square * (1 + tie) < a->square) : a->square * (1 + tie) < b->square;
}

static void sort_by_distance(Settled *items, Settled *spare, idx n, double tie)
{
    if (n < 2)
        return;
    idx half = n / 2, left = 0, right = half, out = 0;
    sort_by_distance(items, spare, half, tie);
    sort_by_distance(items + half, spare, n - half, tie);
    memcpy(spare, items, half * sizeof(Settled));
    while (left < half)
        items[out++] = right < n && comes_before(items + right, spare + left, tie) ? items[right++] : spare[left++];
}

size_t settle_scratch(const Search *search)
{
    return 2 * capacity_for(search->k) * sizeof(Settled) + 2 * search->queries.d * sizeof(double);
}

/* Measures the candidates from their float64 differences and keeps the k nearest, in order. */
static const Settled *settle(const Search *search, idx query, Candidates *candidates, void *scratch)
{
    const Build *build = search->index->build;
    idx d = search->queries.d;
    double *from = scratch, *to = from + d;
    Settled *settled = (Settled *)(to + d);
    for (idx i = 0; i < candidates->count; i++)
        __builtin_prefetch(row_address(&search->index->rows, row_of(candidates->hits[i])));
    build->typed[1].gather(&search->queries, query, query + 1, from, d);
    for (idx i = 0; i < candidates->count; i++) {
        Hit hit = candidates->hits[i];
        build->typed[1].gather(&search->index->rows, row_of(hit), row_of(hit) + 1, to, d);
        settled[i] = (Settled){build->squared_distance(from, to, d), hit};
    }
    sort_by_distance(settled, settled + candidates->count, candidates->count, search->tie);
    candidates->count = smaller(candidates->count, search->k);
    for (idx i = 0; i < candidates->count; i++)
        candidates->hits[i] = settled[i].hit;
    return settled;
}

void make_room(const Search *search, idx query, Candidates *candidates, float limit, void *scratch)
{
    drop_beyond(candidates, limit);
    if (4 * candidates->count > 3 * candidates->capacity) /* too close for float32 to tell apart */
        settle(search, query, candidates, scratch);
}

void write_neighbours(const Search *search, idx query, Candidates *candidates, float limit, void *scratch)
{
    drop_beyond(candidates, limit);
    const Settled *settled = settle(search, query, candidates, scratch);
    for (idx j = 0; j < search->k; j++) {
        search->squares[query * search->k + j] = j < candidates->count ? settled[j].square : INFINITY;
        search->neighbours[query * search->k + j] = j < candidates->count ? row_of(settled[j].hit) : -1;
    }
}
