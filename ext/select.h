/* Choosing the rows with the least keys. */
#ifndef MTLMNN_SELECT_H
#define MTLMNN_SELECT_H

#include <string.h>

#include "team.h"

/* A number that sorts by the key and then by the row. */
static inline uint64_t keyed_row(float key, int32_t row)
{
    uint32_t bits;
    memcpy(&bits, &key, sizeof bits);
    return (uint64_t)(bits ^ (-(bits >> 31) | 0x80000000u)) << 32 | (uint32_t)row;
}

static inline int32_t row_of(uint64_t keyed) { return (int32_t)(keyed & INT32_MAX); }

static inline float key_of(uint64_t keyed)
{
    uint32_t bits = (uint32_t)(keyed >> 32);
    float key;
    bits ^= ((bits >> 31) - 1) | 0x80000000u;
    memcpy(&key, &bits, sizeof key);
    return key;
}

/* Puts the `wanted` least of n distinct values first. The partition has no branch to mispredict. */
static inline void select_least(uint64_t *values, idx n, idx wanted)
{
    uint64_t random = 1;
    while (wanted > 0 && wanted < n) {
        uint64_t three[3];
        for (int i = 0; i < 3; i++) {
            random = random * 6364136223846793005u + 1442695040888963407u;
            three[i] = values[(random >> 32) * n >> 32];
        }
        uint64_t low = three[0] < three[1] ? three[0] : three[1], high = three[0] ^ three[1] ^ low;
        uint64_t pivot = three[2] < low ? low : three[2] > high ? high : three[2];
        idx below = 0;
        for (idx i = 0; i < n; i++) {
            uint64_t value = values[i];
            values[i] = values[below], values[below] = value;
            below += value < pivot;
        }
        if (below > wanted)
            n = below;
        else
            values += below, n -= below, wanted -= below;
    }
}

#endif
