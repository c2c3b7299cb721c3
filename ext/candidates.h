/* The rows that may yet be among one query's k nearest. */
#ifndef MTLMNN_CANDIDATES_H
#define MTLMNN_CANDIDATES_H

#include <math.h>

#include "search.h"
#include "select.h"

typedef uint64_t Hit; /* a row, keyed by a lower bound on its squared distance */

typedef struct {
    Hit *hits;
    idx count, capacity;
    float *best; /* a max-heap of the k least upper bounds */
    idx n_best;
} Candidates;

/* For n queries, with their lists behind them. */
size_t candidates_bytes(idx k, idx n);
void candidates_open(Candidates *candidates, idx k, idx n);

/* No row beyond the squared distance `limit` can be a result. */
size_t settle_scratch(const Search *search);
void make_room(const Search *search, idx query, Candidates *candidates, float limit, void *scratch);
void write_neighbours(const Search *search, idx query, Candidates *candidates, float limit, void *scratch);
/* Where bounds serve as distances: keeps at most k, and returns the k-th, or infinity. */
float keep_nearest(Candidates *candidates, idx k);

/* Returns the k-th least upper bound so far. */
static inline float note_upper_bound(Candidates *candidates, idx k, float upper)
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
        return heap[0];
    }
    heap[place] = upper;
    return candidates->n_best < k ? INFINITY : heap[0];
}

#endif
