/* Rows packed into float32 panels for the tile kernel, leaf by leaf of a tree.
 *
 * The kernel expands a squared distance as |a|^2 + |b|^2 - 2 a.b, which cancels. Every norm is therefore
 * shrunk by the worst rounding error, so that the result is a lower bound on the true distance, and adding
 * both rows' `slack` gives an upper bound. That error grows with the norms, so a leaf that is small beside
 * its distance from the origin has an origin of its own.
 */
#ifndef MTLMNN_INDEX_H
#define MTLMNN_INDEX_H

#include "tree.h"

typedef struct {
    const Build *build;
    Rows rows;
    const double *map; /* panels.d x rows.d: maps rows and queries; may be NULL */
    int triangular;    /* whether the map is upper triangular */
    Tree tree;         /* the caller sets its segments and columns */
    Panels panels;     /* and d */
    idx coded_columns; /* how many also get codes, if the build has a use for them */

    float *slack;           /* of each slot */
    double *centre;         /* is subtracted before a map */
    double *origin, scale;  /* are applied after it, before rounding to float32 */
    double *leaf_origins;   /* for the leaves that have `own_origin` */
    char *own_origin;
    int32_t *codes;
    void *packed_map;
    uint64_t *workspace;
} Index;

/* Rows are converted this many at a time: a multiple of every block height, and of LEAF_ROWS. */
#define CONVERT_ROWS 96

void index_open_all(Team *team, Index **indexes, idx count);
void index_close(Index *index);

static inline const float *panel_of(const Index *index, idx slot)
{
    return index->panels.data + slot * (index->panels.n_stages + index->panels.d);
}

size_t convert_scratch(const Index *index);
idx converted_stride(const Index *index);
/* Maps the rows at n <= CONVERT_ROWS positions, as far as so many leading columns. Returns them, inside `scratch`. */
const double *convert_rows(const Index *index, const Rows *rows, const int32_t *positions, idx n, idx columns,
                           void *scratch);
/* A converted row's leading columns, as the boxes have them. */
void write_key(const Index *index, const double *row, float *key);
/* Fills a query's record, apart from its limit, from its converted row. */
void write_record(const Index *index, const double *row, const double *origin, float *record);

#endif
