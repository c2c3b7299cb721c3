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
/* Squared distances between rows first[p] and second[p]. */
void sparse_pair_squares(Team *team, const Sparse *rows, const idx *first, const idx *second, idx n, double *out);
/* Adds all squared distances to the queries->n x rows->n `out`. `columns` is the transpose of `rows`. */
void add_sparse_squares(Team *team, const Sparse *queries, const Sparse *rows, const Sparse *columns, const double *norms,
                        double *out);
/* The squared norm of each row of first . second . third, which is never held. */
void triple_product_norms(Team *team, const Sparse *first, const Sparse *second, const Sparse *third, double *out);

#endif
