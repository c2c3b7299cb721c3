/* Distances between two sets of rows, the kernel values that follow from them, and weighted sums of those. */
#ifndef MTLMNN_SIMILARITY_H
#define MTLMNN_SIMILARITY_H

#include "simd.h"

/* Squared or Manhattan distances from `queries` to m rows, which are laid out as `distance_tile` takes them. */
typedef struct {
    const Typed *typed;
    Rows queries;
    const char *panels;
    idx m;
    int manhattan;
} Measure;

/* A run of the queries, their rows in the scores, and the terms that they all get. */
typedef struct {
    idx first, n;
    const idx *asking;
    const Term *terms;
    idx n_terms;
} TermJob;

/* `out` is queries.n x m, and all is float64. If `symmetric`, the queries are the rows themselves. */
void all_distances(const Measure *measure, Team *team, int symmetric, double *out);

/* Adds each job's terms to their scores. A distance is measured once, however many terms use it. */
void add_terms(const Measure *measure, Team *team, const TermJob *jobs, idx n_jobs);

/* See `decay` in simd/similarity.h. `out` may be `squares`. */
void decay_all(const Build *build, Team *team, const double *squares, idx n, int root, double rate, double height,
               double *out);

/* See simd/covariance.h. `out` may be `squares`, unless there are `sums`. */
void covariance_all(const Build *build, Team *team, const Covariance *covariance);

#endif
