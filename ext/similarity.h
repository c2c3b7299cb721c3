/* All distances between two sets of float64 rows, and the kernel values that follow from them. */
#ifndef MTLMNN_SIMILARITY_H
#define MTLMNN_SIMILARITY_H

#include "simd.h"

/* `left` is n x d, `right` m x d and `out` n x m. */
void squared_distances(const Build *build, Team *team, const double *left, idx n, const double *right, idx m, idx d,
                       double *out);
void manhattan_distances(const Build *build, Team *team, const double *left, idx n, const double *right, idx m, idx d,
                         double *out);

/* See `decay` in simd/similarity.h. `out` may be `squares`. */
void decay_all(const Build *build, Team *team, const double *squares, idx n, int root, double rate, double height,
               double *out);

#endif
