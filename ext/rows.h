/* A selection of rows from a float32 or float64 array of any strides and alignment. */
#ifndef MTLMNN_ROWS_H
#define MTLMNN_ROWS_H

#include "team.h"

typedef struct {
    const char *data;
    idx row_bytes, column_bytes;
    idx n, d;
    int is_double;
    const idx *index;     /* row i is the array's row index[i]; NULL for all rows in order */
    const double *centre; /* subtracted in float64 from every row that is read; may be NULL */
} Rows;

static inline const char *row_address(const Rows *rows, idx i)
{
    return rows->data + (rows->index ? rows->index[i] : i) * rows->row_bytes;
}

#endif
