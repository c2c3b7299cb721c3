/* Matrix products, batched so that many small ones share one parallel region. */
#ifndef MTLMNN_PRODUCTS_H
#define MTLMNN_PRODUCTS_H

#include "simd.h"

/* out = left . right', or left' . right' if `transposed`. It is stored in either precision. */
typedef struct {
    Rows left, right;
    int transposed;
    char *out;
    idx out_row_bytes;
    int out_is_double;
    char *packed; /* workspace */
} Product;

/* Computes in the precision of `typed`. */
void multiply_all(const Typed *typed, Team *team, Product *products, idx count);

/* The right-hand side of `multiply`, whose columns are the rows of `matrix`. */
static inline idx packed_panels(const Typed *typed, idx columns) { return parts_of(columns, 2 * typed->lanes); }
static inline idx panel_bytes(const Typed *typed, idx depth) { return 2 * typed->lanes * depth * typed->size; }
static inline void pack_panel(const Typed *typed, const Rows *matrix, idx panel, void *packed)
{
    typed->pack(matrix, panel * 2 * typed->lanes, (char *)packed + panel * panel_bytes(typed, matrix->d));
}

#endif
