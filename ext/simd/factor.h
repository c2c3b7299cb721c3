/* The two steps of a large Cholesky factorisation, each on a tile of BAND_ROWS rows by two vectors. */

/* tile -= band' strip, over a depth of BAND_ROWS. `band` has BLOCK_ROWS of its columns at a time.
 * `next` is fetched meanwhile, as the strip of the next call. */
static void update_tile(const double *band, const double *strip, const double *next, double *tile)
{
    for (idx row = 0; row < BAND_ROWS; row += BLOCK_ROWS) {
        vec sum[BLOCK_ROWS][2], *out = (vec *)tile + 2 * row;
        UNROLLED for (int r = 0; r < BLOCK_ROWS; r++) {
            sum[r][0] = sum[r][1] = (vec){0};
            __builtin_prefetch(next + 2 * (row + r) * LANES, 0, 2);
            __builtin_prefetch(next + (2 * (row + r) + 1) * LANES, 0, 2);
        }
        accumulate_double(sum, 2, band + row * BAND_ROWS, 1, BLOCK_ROWS, strip, 2 * LANES, BAND_ROWS);
        UNROLLED for (int r = 0; r < BLOCK_ROWS; r++)
            out[2 * r] -= sum[r][0], out[2 * r + 1] -= sum[r][1];
    }
}

/* Solves upper' x = tile in place. */
static void solve_tile(const double *upper, double *tile)
{
    for (idx row = 0; row < BAND_ROWS; row += BLOCK_ROWS) {
        vec sum[BLOCK_ROWS][2], *out = (vec *)tile + 2 * row;
        UNROLLED for (int r = 0; r < BLOCK_ROWS; r++)
            sum[r][0] = sum[r][1] = (vec){0};
        accumulate_double(sum, 2, upper + row, 1, BAND_ROWS, tile, 2 * LANES, row);
        UNROLLED for (int r = 0; r < BLOCK_ROWS; r++) {
            const double *factors = upper + (row + r) * BAND_ROWS + row, inverse = 1 / factors[r];
            vec left = (out[2 * r] - sum[r][0]) * inverse, right = (out[2 * r + 1] - sum[r][1]) * inverse;
            out[2 * r] = left, out[2 * r + 1] = right;
            UNROLLED for (int later = r + 1; later < BLOCK_ROWS; later++)
                sum[later][0] += factors[later] * left, sum[later][1] += factors[later] * right;
        }
    }
}
