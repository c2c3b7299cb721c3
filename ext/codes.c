#include "codes.h"

#include <math.h>

/* The grid reaches this many times as far as a usual row's largest column. */
#define GRID_REACH 1.5f
/* Rounding has moved a row with less slack by under a hundredth of a step. Any other passes the filter. */
#define MAX_SLACK 0.25f
#define ALWAYS (1 << 29)

static float steps_per_unit(const Index *index) { return index->build->byte_levels / GRID_REACH; }

/* With the offset, from 1 to twice the levels plus 1. */
static inline int32_t on_grid(float steps, float levels)
{
    steps = steps < levels ? steps : levels;
    return (int32_t)((steps > -levels ? steps : -levels) + (levels + 1.5f));
}

void encode_panel(const Index *index, idx slot, const float *columns)
{
    const idx width = index->build->panel_rows, n_columns = index->coded_columns;
    const int32_t offset = index->build->byte_levels + 1;
    const float steps = steps_per_unit(index), levels = (float)index->build->byte_levels;
    int32_t *restrict norms = codes_of(index, slot);
    for (idx i = 0; i < (1 + code_words(index)) * width; i++)
        norms[i] = 0;
    for (idx c = 0; c < n_columns; c++) {
        uint32_t *restrict word = (uint32_t *)norms + (1 + c / 4) * width;
        for (idx i = 0; i < width; i++) {
            int32_t code = on_grid(steps * columns[c * width + i], levels);
            word[i] |= (uint32_t)code << 8 * (c % 4);
            norms[i] += (code - offset) * (code - offset);
        }
    }
    for (idx i = 0; i < width; i++)
        norms[i] = index->slack[slot + i] < MAX_SLACK ? norms[i] / 2 : -ALWAYS;
}

void encode_query(const Index *index, const float *record, int32_t *code)
{
    const int32_t offset = index->build->byte_levels + 1;
    const float steps = steps_per_unit(index), levels = (float)index->build->byte_levels;
    int8_t *bytes = (int8_t *)(code + CODE_WORDS);
    int32_t norm = 0, total = 0;
    code[CODE_WORDS + code_words(index) - 1] = 0;
    for (idx c = 0, n_columns = index->coded_columns; c < n_columns; c++) {
        int32_t value = on_grid(steps * record[RECORD_COLUMNS + c], levels) - offset;
        bytes[c] = (int8_t)value, norm += value * value, total += value;
    }
    code[CODE_BASE] = record[RECORD_SLACK] < MAX_SLACK ? offset * total - norm / 2 : ALWAYS;
}

void set_code_bound(const Index *index, int32_t *code, float limit)
{
    float reach = 1.001f * sqrtf(limit) * steps_per_unit(index) + 1.001f * sqrtf((float)index->coded_columns) + 0.1f;
    float half_square = reach * reach / 2;
    code[CODE_BOUND] = code[CODE_BASE] + (half_square < ALWAYS ? (int32_t)half_square + 2 : ALWAYS);
}
