/* The fused tile kernel: distances from a block of queries to panels of rows, compared with each query's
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

INLINE int any_below(vec sum[BLOCK_ROWS][2], const float *bounds)
{
    bits signs = {0};
    UNROLLED for (int r = 0; r < BLOCK_ROWS; r++)
        signs |= (bits)(sum[r][0] - bounds[r]) | (bits)(sum[r][1] - bounds[r]);
    return sign_bits(signs) != 0;
}

INLINE idx scan_stages(idx n_stages, const Panels *panels, idx begin, idx end, const float *block,
                       const float *bounds, float *values, uint32_t *masks)
{
    const idx height = n_stages + panels->d, first_columns = panels->stage_end[0];
    for (idx panel = begin; panel < end; panel++) {
        const vec *norms = (const vec *)panels->data + panel * height * 2;
        const float *columns = (const float *)(norms + 2 * n_stages);
        vec sum[BLOCK_ROWS][2];
        UNROLLED for (int r = 0; r < BLOCK_ROWS; r++)
            sum[r][0] = norms[0], sum[r][1] = norms[1];
        accumulate_float(sum, 2, block, 1, BLOCK_ROWS, columns, 2 * LANES, first_columns);
        int near = any_below(sum, bounds);

        /* The distance over the leading columns is a lower bound, and often rules the whole panel out. */
        for (idx stage = 1; near && stage < n_stages; stage++) {
            idx done = panels->stage_end[stage - 1];
            UNROLLED for (int r = 0; r < BLOCK_ROWS; r++)
                sum[r][0] += norms[2 * stage], sum[r][1] += norms[2 * stage + 1];
            accumulate_float(sum, 2, block + done * BLOCK_ROWS, 1, BLOCK_ROWS, columns + done * 2 * LANES,
                             2 * LANES, panels->stage_end[stage] - done);
            near = any_below(sum, bounds + stage * BLOCK_ROWS);
        }
        if (__builtin_expect(near, 0)) {
            const float *last = bounds + (n_stages - 1) * BLOCK_ROWS;
            UNROLLED for (int r = 0; r < BLOCK_ROWS; r++) {
                ((unaligned_float *)values)[2 * r] = sum[r][0];
                ((unaligned_float *)values)[2 * r + 1] = sum[r][1];
                masks[r] = sign_bits((bits)(sum[r][0] - last[r])) | sign_bits((bits)(sum[r][1] - last[r])) << LANES;
            }
            return panel;
        }
    }
    return end;
}

/* `block` holds the negated queries column by column, so a sum is |row|^2 / 2 - query . row.
 * Returns the first panel in [begin, end) with a sum below its query's bound, or `end`. For that panel,
 * `values` gets all the sums and `masks` a bit for each that is below. */
static idx scan(const Panels *panels, idx begin, idx end, const float *block, const float *bounds, float *values,
                uint32_t *masks)
{
    if (panels->n_stages == 1)
        return scan_stages(1, panels, begin, end, block, bounds, values, masks);
    return scan_stages(panels->n_stages, panels, begin, end, block, bounds, values, masks);
}
