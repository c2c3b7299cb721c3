/* Dense float64 work, batched so that many small matrices share one parallel region. */
#ifndef MTLMNN_DENSE_H
#define MTLMNN_DENSE_H

#include "simd.h"

/* out = left . right', computed in float64 and stored in either precision. */
typedef struct {
    Rows left, right;
    void *out;
    int out_is_double;
    void *packed; /* workspace */
} Product;

void multiply_all(const Build *build, Team *team, Product *products, idx count);
void cholesky_all(const Build *build, Team *team, const double *matrices, idx count, idx d, double *uppers);

/* The history is m vectors of length n. See `dots` and `combine` in simd/algebra.h. */
void history_dots(const Build *build, Team *team, const float *history, idx m, idx n, const double *vector,
                  double *out);
void history_combine(const Build *build, Team *team, const float *history, idx m, idx n, const double *weights,
                     const double *vector, double *out);

void class_energies(const Build *build, Team *team, const Reference *reference, const double *queries, idx n,
                    double *out);

/* A hash of each row, and in the 2 x d `extremes` each column's least and greatest value. */
void survey_rows(const Build *build, Team *team, const Rows *rows, uint64_t *hashes, double *extremes);

/* The right-hand side of `multiply`, whose columns are the rows of `matrix`. */
static inline idx packed_panels(const Typed *typed, idx columns) { return parts_of(columns, 2 * typed->lanes); }
static inline idx panel_bytes(const Typed *typed, idx depth) { return 2 * typed->lanes * depth * typed->size; }
static inline void pack_panel(const Typed *typed, const Rows *matrix, idx panel, void *packed)
{
    typed->pack(matrix, panel * 2 * typed->lanes, (char *)packed + panel * panel_bytes(typed, matrix->d));
}

static inline Rows square_matrix(const double *data, idx d)
{
    return (Rows){(const char *)data, d * sizeof(double), sizeof(double), d, d, 1, NULL, NULL};
}

#endif
