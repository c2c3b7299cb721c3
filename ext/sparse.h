/* Products and distances for sparse rows. Each row of a result has one owner, and sums go in the order stored. */
#ifndef MTLMNN_SPARSE_H
#define MTLMNN_SPARSE_H

#include "simd.h"

/* Compressed rows. Distances need each row's columns to ascend. */
typedef struct {
    idx n, d;
    const idx *start;
    const int32_t *column;
    const double *value;
} Sparse;

/* out = left . right, where those two have the precision of `typed` and contiguous rows. */
void sparse_times_dense(const Typed *typed, Team *team, const Sparse *left, const Rows *right, char *out, idx out_row_bytes);
/* Adds all squared distances to the queries->n x rows->n `out`. `columns` is the transpose of `rows`. */
void add_sparse_squares(Team *team, const Sparse *queries, const Sparse *rows, const Sparse *columns, const double *norms,
                        double *out);

#endif
