/* A selection of rows from a float32 or float64 array of any strides and alignment. */
#ifndef MTLMNN_ROWS_H
#define MTLMNN_ROWS_H

#include <string.h>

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

/* Copies n values, which on each side are float32 or float64 as their size in bytes says. */
static inline void convert(const void *from, idx from_size, idx n, void *to, idx to_size)
{
    if (from_size == to_size) {
        memcpy(to, from, n * to_size);
    } else if (to_size == sizeof(double)) {
        for (idx c = 0; c < n; c++)
            ((double *)to)[c] = ((const float *)from)[c];
    } else {
        for (idx c = 0; c < n; c++)
            ((float *)to)[c] = (float)((const double *)from)[c];
    }
}

#endif
