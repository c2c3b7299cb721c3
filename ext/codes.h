/* The leading columns of rows and queries on a coarse grid, a byte each, for a first and cheap filter.
 *
 * Clamping to the grid brings no two rows farther apart, and rounding moves each by half a step a column at
 * most. So a limit that is widened by that much misses nothing.
 *
 * A panel has half the squared norms, and then words of four columns, offset to be unsigned. A query's are
 * negated, so that a sum is |row|^2 / 2 - query . row, plus what the offset adds.
 */
#ifndef MTLMNN_CODES_H
#define MTLMNN_CODES_H

#include "index.h"

#define MAX_CODED_COLUMNS 256

static inline idx code_words(const Index *index) { return parts_of(index->coded_columns, 4); }
static inline int32_t *codes_of(const Index *index, idx slot) { return index->codes + slot * (1 + code_words(index)); }

/* Both take float32 columns that are measured from the index's origin, and their slack. */
void encode_panel(const Index *index, idx slot, const float *columns);
void encode_query(const Index *index, const float *record, int32_t *code);
void set_code_bound(const Index *index, int32_t *code, float limit);

#endif
