/* The fused tile kernel: distances from a block of queries to a panel of rows, compared with each query's
 * bound while they are still in registers. */

INLINE uint32_t sign_bits(bits v)
{
#ifdef SIGN_BITS
    return (uint32_t)SIGN_BITS(v);
#else
    uint32_t mask = 0;
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        mask |= (uint32_t)(v[lane] < 0) << lane;
    return mask;
#endif
}

#ifndef FLOAT_MIN
#define FLOAT_MIN least_float
#define FLOAT_MAX greatest_float
#endif

/* Takes `height` entries of the list from `first`, repeating its last, and appends those that stay at `kept`. */
INLINE idx sift_block(int height, int whole, int resumes, const Sieve *sieve, idx first, idx kept)
{
    const idx last = sieve->count - 1;
    const int32_t *list = sieve->list + first;
    const float *record[BLOCK_ROWS];
    vec sum[BLOCK_ROWS][2], *saved = (vec *)sieve->sums;
    const vec *norms = (const vec *)sieve->panel + 2 * sieve->stage;
    vec start[2] = {norms[0], norms[1]};
    idx begin = 0, end = sieve->panels->stage_end[sieve->stage];
    if (resumes) {
        const vec *counted = (const vec *)sieve->panel + 2 * sieve->done;
        start[0] -= counted[0], start[1] -= counted[1];
        begin = sieve->panels->stage_end[sieve->done];
    }
    UNROLLED for (int r = 0; r < height; r++) {
        idx i = whole ? r : smaller(r, last - first);
        record[r] = sieve->records + list[i] * sieve->record_floats;
        sum[r][0] = start[0], sum[r][1] = start[1];
        if (resumes)
            sum[r][0] += saved[2 * (first + i)], sum[r][1] += saved[2 * (first + i) + 1];
    }
    const vec *column = (const vec *)sieve->panel + 2 * (sieve->panels->n_stages + begin);
    _Pragma("GCC unroll 2") for (idx c = RECORD_COLUMNS + begin; c < RECORD_COLUMNS + end; c++, column += 2) {
        UNROLLED for (int r = 0; r < height; r++)
            sum[r][0] += record[r][c] * column[0], sum[r][1] += record[r][c] * column[1];
    }
    bits signs = {0};
    const idx own_bound = RECORD_BOUNDS + sieve->stage;
    UNROLLED for (int r = 0; r < height; r++)
        signs |= (bits)(FLOAT_MIN(sum[r][0], sum[r][1]) - record[r][own_bound]);
    if (!sign_bits(signs))
        return kept;
    UNROLLED for (int r = 0; r < height; r++) {
        if (!whole && first + r > last)
            break;
        float bound = record[r][own_bound];
        uint32_t mask = sign_bits((bits)(sum[r][0] - bound)) | sign_bits((bits)(sum[r][1] - bound)) << LANES;
        saved[2 * kept] = sum[r][0], saved[2 * kept + 1] = sum[r][1];
        sieve->list[kept] = list[r], sieve->masks[kept] = mask;
        kept += mask != 0;
    }
    return kept;
}

INLINE void sift_all(int resumes, Sieve *shared)
{
    const Sieve sieve = *shared; /* a copy that no store can alias */
    idx first = 0, kept = 0;
    for (; first + BLOCK_ROWS <= sieve.count; first += BLOCK_ROWS)
        kept = sift_block(BLOCK_ROWS, 1, resumes, &sieve, first, kept);
    for (; first < sieve.count; first += BLOCK_ROWS / 2)
        kept = sift_block(BLOCK_ROWS / 2, 0, resumes, &sieve, first, kept);
    shared->count = kept, shared->done = sieve.stage;
}

static void sift(Sieve *sieve)
{
    if (sieve->done < 0)
        sift_all(0, sieve);
    else
        sift_all(1, sieve);
}
