/* Rows packed into float32 panels for the tile kernel.
 *
 * The kernel expands a squared distance as |a|^2 + |b|^2 - 2 a.b, which cancels. Every norm is therefore
 * shrunk by the worst rounding error, so that the result is a lower bound on the true distance, and adding
 * both rows' `slack` gives an upper bound.
 */
#ifndef MTLMNN_INDEX_H
#define MTLMNN_INDEX_H

#include "simd.h"

typedef struct {
    const Build *build;
    Rows rows;
    const double *upper; /* a triangular d x d factor that maps rows and queries, or NULL */

    Panels panels;
    float *slack;
    double *centre, scale; /* applied before rounding to float32 */
    void *factor;          /* `upper`, packed */
} Index;

/* Rows are converted this many at a time: a multiple of every block height and panel width. */
#define CONVERT_ROWS 96

void index_open_all(Team *team, Index **indexes, idx count);
void index_close(Index *index);

size_t convert_scratch(const Index *index);
/* Centres, maps and scales rows [begin, end). Returns them, inside `scratch`, at the stride given back. */
const double *convert_rows(const Index *index, const Rows *rows, idx begin, idx end, void *scratch, idx *stride);
/* Rounds a converted row, times `sign`, into out[0], out[step], ...; writes each stage's shrunk half norm
 * into halves[0], halves[step], ...; and returns the slack. */
float round_row(const Index *index, const double *row, double sign, float *out, float *halves, idx step);

#endif
