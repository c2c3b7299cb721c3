/* The filters of a search: boxes, and the fused tile kernel, which compares distances from a block of queries
 * to a panel of rows with each query's limit while they are still in registers. */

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

#define BOX_VECTORS (FANOUT / LANES)
typedef int32_t unaligned_bits __attribute__((vector_size(VECTOR_BYTES), may_alias, aligned(1)));

static void reach_children(const Node *node, const float *boxes, idx columns, const Probe *probes, const int32_t *list,
                           idx count, float *squares, int32_t *n_reaching)
{
    for (int v = 0; v < BOX_VECTORS; v++) {
        const bits first = ((const unaligned_bits *)node->first)[v], last = ((const unaligned_bits *)node->last)[v];
        const vec *ends = (const vec *)boxes + v;
        bits reaching = {0};
        /* Four queries share the loads, and hide each other's latency. */
        for (idx i = 0; i < count; i += 4) {
            const Probe *probe[4];
            vec sum[4];
            UNROLLED for (int r = 0; r < 4; r++)
                probe[r] = probes + list[smaller(i + r, count - 1)], sum[r] = (vec){0};
            for (idx c = 0; c < columns; c++) {
                vec low = ends[2 * c * BOX_VECTORS], high = ends[(2 * c + 1) * BOX_VECTORS];
                UNROLLED for (int r = 0; r < 4; r++) {
                    vec key = splat_float(probe[r]->key[c]), gap = key - FLOAT_MIN(FLOAT_MAX(key, low), high);
                    sum[r] += gap * gap;
                }
            }
            UNROLLED for (int r = 0; r < 4; r++) {
                if (i + r >= count)
                    break;
                const int32_t *span = probe[r]->span;
                bits seen = ((first < span[1]) & (last >= span[0])) | ((first < span[3]) & (last >= span[2]));
                vec lower = sum[r] * (1 - 0x1p-18f);
                lower = (vec)(((bits)lower & seen) | ((bits)splat_float(INFINITY) & ~seen));
                ((unaligned_float *)squares)[(i + r) * BOX_VECTORS + v] = lower;
                reaching -= lower < probe[r]->limit;
            }
        }
        ((unaligned_bits *)n_reaching)[v] = reaching;
    }
}

/* Takes `height` entries of the list from `first`, repeating its last, and appends those that stay at `kept`. */
INLINE idx sift_block(int height, int resumes, const Sieve *sieve, idx first, idx kept)
{
    const idx last = sieve->count - 1;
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
        idx i = smaller(first + r, last);
        record[r] = sieve->records + sieve->list[i] * sieve->record_floats;
        sum[r][0] = start[0], sum[r][1] = start[1];
        if (resumes)
            sum[r][0] += saved[2 * i], sum[r][1] += saved[2 * i + 1];
    }
    const vec *column = (const vec *)sieve->panel + 2 * (sieve->panels->n_stages + begin);
    _Pragma("GCC unroll 2") for (idx c = RECORD_COLUMNS + begin; c < RECORD_COLUMNS + end; c++, column += 2) {
        UNROLLED for (int r = 0; r < height; r++)
            sum[r][0] += record[r][c] * column[0], sum[r][1] += record[r][c] * column[1];
    }
    bits signs = {0};
    const idx norm = RECORD_NORMS + sieve->stage;
    UNROLLED for (int r = 0; r < height; r++)
        signs |= (bits)(FLOAT_MIN(sum[r][0], sum[r][1]) - (record[r][RECORD_HALF_LIMIT] - record[r][norm]));
    if (!sign_bits(signs))
        return kept;
    UNROLLED for (int r = 0; r < height; r++) {
        if (first + r > last)
            break;
        float bound = record[r][RECORD_HALF_LIMIT] - record[r][norm];
        uint32_t mask = sign_bits((bits)(sum[r][0] - bound)) | sign_bits((bits)(sum[r][1] - bound)) << LANES;
        saved[2 * kept] = sum[r][0], saved[2 * kept + 1] = sum[r][1];
        sieve->list[kept] = sieve->list[first + r], sieve->masks[kept] = mask;
        kept += mask != 0;
    }
    return kept;
}

INLINE void sift_all(int resumes, Sieve *shared)
{
    const Sieve sieve = *shared; /* a copy that no store can alias */
    idx first = 0, kept = 0;
    for (; sieve.count - first > BLOCK_ROWS / 2; first += BLOCK_ROWS)
        kept = sift_block(BLOCK_ROWS, resumes, &sieve, first, kept);
    if (first < sieve.count)
        kept = sift_block(BLOCK_ROWS / 2, resumes, &sieve, first, kept);
    shared->count = kept, shared->done = sieve.stage;
}

static void sift(Sieve *sieve)
{
    if (sieve->done < 0)
        sift_all(0, sieve);
    else
        sift_all(1, sieve);
}
