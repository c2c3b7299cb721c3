#include "candidates.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    double square;
    Hit hit;
} Settled;

static idx first_capacity(idx k) { return 2 * k + 58; }

void candidates_open(Team *team, Candidates *candidates, idx k)
{
    candidates->capacity = first_capacity(k);
    candidates->hits = malloc(candidates->capacity * sizeof(Hit));
    candidates->best = k ? malloc(k * sizeof(float)) : NULL;
    if (!candidates->hits || (k && !candidates->best))
        team_fail(team, STATUS_NO_MEMORY);
}

void candidates_close(Candidates *candidates)
{
    free(candidates->hits);
    free(candidates->best);
}

static void drop_beyond_limit(Candidates *candidates)
{
    idx kept = 0;
    for (idx i = 0; i < candidates->count; i++) {
        candidates->hits[kept] = candidates->hits[i];
        kept += candidates->hits[kept].lower <= candidates->limit;
    }
    candidates->count = kept;
}

/* For capped impostors, where bounds serve as distances: keeps k, giving up rows that tie with the last. */
static void keep_k(Candidates *candidates, idx k)
{
    drop_beyond_limit(candidates);
    idx excess = candidates->count - k, kept = 0;
    for (idx i = 0; i < candidates->count; i++) {
        if (excess > 0 && candidates->hits[i].lower >= candidates->best[0])
            excess--;
        else
            candidates->hits[kept++] = candidates->hits[i];
    }
    candidates->count = kept;
}

/* A stable merge sort, so that ties keep the order of their rows. */
static void sort_by_distance(Settled *items, Settled *spare, idx n, double tie)
{
    if (n < 2)
        return;
    idx half = n / 2, left = 0, right = half, out = 0;
    sort_by_distance(items, spare, half, tie);
    sort_by_distance(items + half, spare, n - half, tie);
    memcpy(spare, items, half * sizeof(Settled));
    while (left < half)
        items[out++] = right < n && items[right].square * (1 + tie) < spare[left].square ? items[right++] : spare[left++];
}

size_t settle_scratch(const Search *search)
{
    return 2 * first_capacity(search->k) * sizeof(Settled) + 2 * search->queries.d * sizeof(double);
}

/* Measures the candidates from their float64 differences and keeps the k nearest, in order. */
static const Settled *settle(const Search *search, idx query, Candidates *candidates, void *scratch)
{
    const Build *build = search->index->build;
    idx d = search->queries.d;
    double *from = scratch, *to = from + d;
    Settled *settled = (Settled *)(to + d);
    build->typed[1].gather(&search->queries, query, query + 1, from, d);
    for (idx i = 0; i < candidates->count; i++) {
        Hit hit = candidates->hits[i];
        build->typed[1].gather(&search->index->rows, hit.row, hit.row + 1, to, d);
        settled[i] = (Settled){build->squared_distance(from, to, d), hit};
    }
    sort_by_distance(settled, settled + candidates->count, candidates->count, search->tie);
    candidates->count = smaller(candidates->count, search->k);
    for (idx i = 0; i < candidates->count; i++)
        candidates->hits[i] = settled[i].hit;
    return settled;
}

int make_room(Team *team, const Search *search, idx query, Candidates *candidates, void *scratch)
{
    if (search->k == 0) {
        Hit *grown = realloc(candidates->hits, 2 * candidates->capacity * sizeof(Hit));
        if (!grown) {
            team_fail(team, STATUS_NO_MEMORY);
            return 0;
        }
        candidates->hits = grown;
        candidates->capacity *= 2;
    } else if (search->radius) {
        keep_k(candidates, search->k);
    } else {
        drop_beyond_limit(candidates);
        if (4 * candidates->count > 3 * candidates->capacity) /* too close for float32 to tell apart */
            settle(search, query, candidates, scratch);
    }
    return 1;
}

void write_neighbours(const Search *search, idx query, Candidates *candidates, void *scratch)
{
    drop_beyond_limit(candidates);
    const Settled *settled = settle(search, query, candidates, scratch);
    for (idx j = 0; j < search->k; j++) {
        search->squares[query * search->k + j] = j < candidates->count ? settled[j].square : INFINITY;
        search->neighbours[query * search->k + j] = j < candidates->count ? settled[j].hit.row : -1;
    }
}

idx write_impostors(const Search *search, idx query, Candidates *candidates, int32_t *out)
{
    if (search->k)
        keep_k(candidates, search->k);
    const Hit *hit = candidates->hits, *last = hit + candidates->count;
    const double near = search->keep * search->radius[query];
    idx count = 0;
    for (idx p = search->old_start[query]; p < search->old_start[query + 1]; p++) {
        int32_t row = search->old_other[p];
        while (hit < last && hit->row < row)
            out[count++] = hit++->row;
        int found = hit < last && hit->row == row;
        out[count] = row;
        count += found | (search->old_squares[p] < near);
        hit += found;
    }
    while (hit < last)
        out[count++] = hit++->row;
    return count;
}
