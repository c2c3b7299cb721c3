/* The Cholesky factor of one large matrix, on all threads. */
#ifndef MTLMNN_FACTOR_H
#define MTLMNN_FACTOR_H

#include "simd.h"

/* Replaces the upper triangle of the n x n matrix by U, with U' U = matrix. It goes by that triangle alone,
 * and leaves the other as it is. A large one is factored in the precision of `typed`. Returns 0 if the
 * matrix is not positive definite. */
int factor_in_place(const Build *build, const Typed *typed, Team *team, double *matrix, idx n, double *workspace);

/* In float64 values. The caller allocates it, since NumPy asks for huge pages, which fault far less often. */
idx factor_workspace(const Typed *typed, idx n);

#endif
