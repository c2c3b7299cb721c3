/* The rows that may yet be among one query's results, in ascending order of row. */
#ifndef MTLMNN_CANDIDATES_H
#define MTLMNN_CANDIDATES_H

#include "search.h"

typedef struct {
    float lower; /* bound on the squared distance */
    int32_t row;
} Hit;

typedef struct {
    Hit *hits;
    idx count, capacity;
    float *best; /* a max-heap of the k least upper bounds */
    idx n_best;
    float limit; /* no row beyond this squared distance can be a result */
    float slack, half_norm[MAX_STAGES];
    int32_t span[4];
} Candidates;

void candidates_open(Team *team, Candidates *candidates, idx k);
void candidates_close(Candidates *candidates);

size_t settle_scratch(const Search *search);
/* Frees at least one place in a full list. Returns 0 if memory ran out. */
int make_room(Team *team, const Search *search, idx query, Candidates *candidates, void *scratch);
void write_neighbours(const Search *search, idx query, Candidates *candidates, void *scratch);
/* Returns how many partners were written to `out`. */
idx write_impostors(const Search *search, idx query, Candidates *candidates, int32_t *out);

/* Returns whether the limit fell. */
static inline int note_upper_bound(Candidates *candidates, idx k, float upper, float widening)
{
    float *heap = candidates->best;
    idx place = 0;
    if (candidates->n_best < k) {
        for (place = candidates->n_best++; place > 0 && heap[(place - 1) / 2] < upper; place = (place - 1) / 2)
            heap[place] = heap[(place - 1) / 2];
    } else if (upper < heap[0]) {
        for (idx child = 1; child < k; place = child, child = 2 * child + 1) {
            child += child + 1 < k && heap[child + 1] > heap[child];
            if (heap[child] <= upper)
                break;
            heap[place] = heap[child];
        }
    } else {
        return 0;
    }
    heap[place] = upper;
    if (candidates->n_best < k || heap[0] * widening >= candidates->limit)
        return 0;
    candidates->limit = heap[0] * widening;
    return 1;
}

#endif
