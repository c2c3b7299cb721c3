/* Dense float64 work, batched so that many small matrices share one parallel region. */
#ifndef MTLMNN_DENSE_H
#define MTLMNN_DENSE_H

#include "simd.h"

void cholesky_all(const Build *build, Team *team, const double *matrices, idx count, idx d, double *uppers);

/* The history is m vectors of length n. See `dots` and `combine` in simd/algebra.h. */
void history_dots(const Build *build, Team *team, const float *history, idx m, idx n, const double *vector,
                  double *out);
void history_combine(const Build *build, Team *team, const float *history, idx m, idx n, const double *weights,
                     const double *vector, double *out);
/* With y = gradient - old_gradient: s.s, s.y and y.y. Writes s and then y to the 2 x n `pair`, unless it is NULL. */
void history_pair(Team *team, const double *s, const double *old_gradient, const double *gradient, idx n, float *pair,
                  double *products);

/* For each block: its weight times the squared distance of its d x d matrix from `prior` times I. */
typedef struct {
    const double *matrices, *weights, *priors;
    idx count, d;
    double *values;        /* one for each row of each matrix */
    const double *linear;  /* is added to `gradient`, along with the penalties' derivative */
    double *gradient;      /* may be NULL */
} Penalties;
void penalise(Team *team, Penalties *penalties);

void class_energies(const Build *build, Team *team, const Reference *reference, const double *queries, idx n,
                    double *out);

/* A hash of each row, and in the 2 x d `extremes` each column's least and greatest value. */
void survey_rows(const Build *build, Team *team, const Rows *rows, uint64_t *hashes, double *extremes);

static inline Rows square_matrix(const double *data, idx d)
{
    return (Rows){(const char *)data, d * sizeof(double), sizeof(double), d, d, 1, NULL, NULL};
}

#endif
