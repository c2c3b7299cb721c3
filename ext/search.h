/* The one pruned distance loop, with its two uses: exact nearest neighbours, and impostors within a radius.
 *
 * A tile of queries that lie together walks the tree. Each box, and then each stage of a panel's columns,
 * shortens the list of those that go on.
 */
#ifndef MTLMNN_SEARCH_H
#define MTLMNN_SEARCH_H

#include "index.h"

typedef struct {
    const Index *index;
    Rows queries;
    const int32_t *spans; /* n x 4: a query (a, b, c, d) sees only rows [a, b) and [c, d); NULL for all rows */
    idx k;                /* the most rows to find for a query; 0 for no limit */

    /* Nearest neighbours, if `radius` is NULL: n x k, nearest first, with -1 and infinity where rows run out.
     * Squared distances within the factor `1 + tie` are equal, and the lower row comes first.
     * They are those of the rows as given, so the index's map must be a rotation. */
    double tie, *squares;
    idx *neighbours;

    /* Impostors: every row within the squared radius, and perhaps a few within rounding of it. They are followed
     * by those of a query's older partners that are within `keep` times the radius. */
    const double *radius;
    const idx *old_start;
    const int32_t *old_other;
    const double *old_squares;
    double keep;
    idx *start;  /* n + 1 offsets into what search_collect writes */
    int capped;  /* set if k left out any row */

    idx products; /* the multiply-adds of queries with rows that it took */

    idx tile_rows;
    int32_t *order;  /* the queries, tile after tile */
    int32_t *home;   /* for each query, a leaf that it lies in or near */
    int32_t **found; /* one list for each tile */
} Search;

/* Fails with STATUS_TOO_MANY_PAIRS once searches without a limit k have more than `max_pairs` in all. */
void search_all(Team *team, Search *searches, idx count, idx max_pairs);
void search_collect(const Search *search, int32_t *other);
void search_close(Search *search);

#endif
