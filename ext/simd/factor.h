/* The two steps of a large Cholesky factorisation in one precision, each on a tile of BAND_ROWS rows by two vectors. */

/* tile -= band' strip, over a depth of BAND_ROWS. `band` has BLOCK_ROWS of its columns at a time.
 * `next` is fetched meanwhile, as the strip of the next call. */
static void TYPED(update_tile)(const void *band, const void *strip, const void *next, void *tile)
{
    for (idx row = 0; row < BAND_ROWS; row += BLOCK_ROWS) {
        vec sum[BLOCK_ROWS][2], *out = (vec *)tile + 2 * row;
        UNROLLED for (int r = 0; r < BLOCK_ROWS; r++) {
            sum[r][0] = sum[r][1] = (vec){0};
            __builtin_prefetch((const real *)next + 2 * (row + r) * LANES, 0, 2);
            __builtin_prefetch((const real *)next + (2 * (row + r) + 1) * LANES, 0, 2);
        }
        TYPED(accumulate)(sum, 2, (const real *)band + row * BAND_ROWS, 1, BLOCK_ROWS, strip, 2 * LANES, BAND_ROWS);
        UNROLLED for (int r = 0; r < BLOCK_ROWS; r++)
            out[2 * r] -= sum[r][0], out[2 * r + 1] -= sum[r][1];
    }
}

/* Solves upper' x = tile in place. */
static void TYPED(solve_tile)(const void *triangle, void *tile)
{
    /* Adding and subtracting `flush` turns entries to 0 whose products would be subnormal, and so slow. */
    const real *upper = triangle, flush = sizeof(real) == sizeof(float) ? 1e-10 : 0;
    for (idx row = 0; row < BAND_ROWS; row += BLOCK_ROWS) {
        vec sum[BLOCK_ROWS][2], *out = (vec *)tile + 2 * row;
        UNROLLED for (int r = 0; r < BLOCK_ROWS; r++)
            sum[r][0] = sum[r][1] = (vec){0};
        TYPED(accumulate)(sum, 2, upper + row, 1, BAND_ROWS, tile, 2 * LANES, row);
        UNROLLED for (int r = 0; r < BLOCK_ROWS; r++) {
            const real *factors = upper + (row + r) * BAND_ROWS + row, inverse = 1 / factors[r];
            vec left = (out[2 * r] - sum[r][0]) * inverse, right = (out[2 * r + 1] - sum[r][1]) * inverse;
            left = (left + flush) - flush, right = (right + flush) - flush;
            out[2 * r] = left, out[2 * r + 1] = right;
            UNROLLED for (int later = r + 1; later < BLOCK_ROWS; later++)
                sum[later][0] += factors[later] * left, sum[later][1] += factors[later] * right;
        }
    }
}
