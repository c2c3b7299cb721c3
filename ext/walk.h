/* One tile of queries on its walk through a tree. */
#ifndef MTLMNN_WALK_H
#define MTLMNN_WALK_H

#include "candidates.h"

typedef struct {
    int32_t query, row;
} Pair;

/* A filter that does not pay for itself is left out for ever longer, so that rows which cannot be pruned cost
 * no more than they must. */
typedef struct {
    int left, last; /* turns of its rest */
} Rest;

typedef struct {
    Team *team;
    Search *search;
    const int32_t *queries; /* their numbers in the search */
    idx count;
    idx *all_pairs, max_pairs; /* of all tiles */

    Probe *probes;
    Candidates *candidates; /* if the search has a k; or else: */
    Pair *pairs;
    idx n_pairs, pair_capacity;

    idx record_floats, products;
    double *rows;
    float *records, *moved_records; /* from the index's origin, and from a leaf's */
    float *sums;
    int32_t *codes, *lists;
    uint32_t *row_masks, *child_masks;
    void *scratch;
    Rest stage_rest[MAX_STAGES], code_rest, box_rest;
} Tile;

/* Points the tile's arrays into `memory`, which may be NULL, and returns the bytes that they take. */
idx tile_lay_out(Tile *tile, char *memory);
/* Leaves the results in `candidates` or `pairs`. The caller frees the latter. */
void tile_walk(Tile *tile);

void aim_probe(const Search *search, idx query, const double *row, Probe *probe);
/* The leaf that is reached by always taking the nearest box. */
int32_t home_leaf(const Index *index, const Probe *probe);

#endif
