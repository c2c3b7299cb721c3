/* A piecewise linear map for each column. */
#ifndef MTLMNN_INTERPOLATE_H
#define MTLMNN_INTERPOLATE_H

#include "simd.h"

/* `knots` and `values` have m entries for each column, and knots never descend. Beyond the first and the last,
 * the map is level. `out` is n x d, in the precision of the rows. */
void interpolate_columns(const Build *build, Team *team, const Rows *rows, const double *knots, const double *values,
                         idx m, void *out);

#endif
