/* The one tiled distance loop, with its two uses: exact nearest neighbours, and impostors within a radius. */
#ifndef MTLMNN_SEARCH_H
#define MTLMNN_SEARCH_H

#include "index.h"

typedef struct {
    const Index *index;
    Rows queries;
    const int32_t *spans; /* n x 4: a query (a, b, c, d) sees only rows [a, b) and [c, d); NULL for all rows */
    idx k;                /* the most rows to find for a query; 0 for no limit */

    /* Nearest neighbours, if `radius` is NULL: n x k, nearest first, with -1 and infinity where rows run out.
     * Squared distances within the factor `1 + tie` are equal, and the lower row comes first. */
    double tie, *squares;
    idx *neighbours;

    /* Impostors: every row within the squared radius, and perhaps a few within rounding of it. They are merged,
     * in ascending order, with those of a query's older partners that are within `keep` times the radius. */
    const double *radius;
    const idx *old_start;
    const int32_t *old_other;
    const double *old_squares;
    double keep;
    idx *start;  /* n + 1 offsets into what search_collect writes */
    int capped;  /* set if k left out any row */

    idx tile_rows;
    int32_t **found; /* one list for each tile of queries */
} Search;

/* Fails with STATUS_TOO_MANY_PAIRS once searches without a limit k have more than `max_pairs` in all. */
void search_all(Team *team, Search *searches, idx count, idx max_pairs);
void search_collect(const Search *search, int32_t *other);
void search_close(Search *search);

#endif
