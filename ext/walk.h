/* One tile of queries on its walk through a tree. */
#ifndef MTLMNN_WALK_H
#define MTLMNN_WALK_H

#include "candidates.h"

typedef struct {
    int32_t query, row;
} Pair;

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

    idx record_floats, home_shift, products;
    int32_t *homes;
    double *rows;
    float *records, *moved_records; /* from the index's origin, and from a leaf's */
    float *box_squares, *sums;
    int32_t *lists;
    uint32_t *masks;
    void *scratch;
    int rest[MAX_STAGES], last_rest[MAX_STAGES]; /* panels for which a stage's check is left out */
} Tile;

/* Points the tile's arrays into `memory`, which may be NULL, and returns the bytes that they take. */
idx tile_lay_out(Tile *tile, char *memory);
/* Leaves the results in `candidates` or `pairs`. The caller frees the latter. */
void tile_walk(Tile *tile);

void aim_probe(const Search *search, idx query, const double *row, Probe *probe);
/* The leaf that is reached by always taking the nearest box. */
int32_t home_leaf(const Index *index, const Probe *probe);

#endif
