/* Distances, hinge losses and weighted outer-product sums over batches of pieces.
 *
 * The sum of w (a - b)(a - b)' over pairs equals x' (L x), with L the Laplacian of the weights:
 * one pass over the pairs, then half a matrix product.
 *
 * The calls come in this order: batch_open; any number of batch_project, then batch_measure or batch_hinge;
 * after batch_hinge or batch_weigh, one batch_scatter, which overwrites the projection.
 *
 * Pieces that have `pulls` come mapped. The caller points their z at those rows for batch_measure or batch_hinge,
 * and their x for batch_spread.
 */
#ifndef MTLMNN_GRADIENT_H
#define MTLMNN_GRADIENT_H

#include "simd.h"

typedef struct {
    const Typed *typed;
    Piece *pieces; /* sorted by slot, all with the same number of columns */
    idx count;
} Batch;

/* The caller owns the workspace, so that one batch after another can use the same pages. */
idx batch_bytes(Batch *batch);
void batch_open(Batch *batch, Team *team, char *memory);

/* Maps each piece's rows by its slot's upper-triangular d x d factor. */
void batch_project(Batch *batch, Team *team, const double *uppers);
/* For each piece: every anchor's reach (one plus its farthest target) and every pair's squared distance. */
void batch_measure(Batch *batch, Team *team, double **reach, double **distances);
/* Adds to the N_SUMS sums, and gives each pair its derivative as a weight. */
void batch_hinge(Batch *batch, Team *team, double smoothing, double *sums);
void batch_weigh(Batch *batch, Team *team, const double **weights);
/* z = L x. */
void batch_spread(Batch *batch, Team *team);
/* Adds `scale` times each piece's weighted sum of outer products to its slot's symmetric d x d matrix. */
void batch_scatter(Batch *batch, Team *team, double scale, double *out);

#endif
