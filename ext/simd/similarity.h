/* What kernel machines need, in one precision: distances, their exponential decay, and weighted sums of that. */

/* The first n values as a vector, filled up with zeros. */
INLINE vec TYPED(first_values)(const real *values, idx n)
{
    vec some = {0};
    memcpy(&some, values, n * sizeof(real));
    return some;
}

/* For `height` rows and `width` vectors of a panel, the sums over the columns of one of these. */
#ifndef CELLS
#define CELLS UNROLLED for (int cell = 0; cell < height * width; cell++)
#define MAX_CELLS 24
enum { PRODUCTS, SQUARED_GAPS, ABSOLUTE_GAPS };
#endif
INLINE void TYPED(column_sums)(int kind, int height, int width, const real *rows, idx d, const real *panel, vec *sum)
{
    CELLS sum[cell] = (vec){0};
    for (idx c = 0; c < d; c++) {
        CELLS {
            const vec theirs = ((const TYPED(unaligned) *)(panel + c * PANEL_ROWS))[cell % width];
            const real own = rows[cell / width * d + c];
            if (kind == PRODUCTS)
                sum[cell] += theirs * own;
            else if (kind == SQUARED_GAPS)
                sum[cell] += (theirs - own) * (theirs - own);
            else
                sum[cell] += (vec)((bits)(theirs - own) & ~(bits)TYPED(splat)(-0.0));
        }
    }
}

/* Products take half the work of differences, but a square that is small beside the rows' norms loses digits. So
 * such a square is measured again, and narrow rows, which have many of them, are measured by differences alone. */
INLINE void TYPED(distance_blocks)(int height, int width, int manhattan, const real *rows, idx n, idx d,
                                   const real *panels, idx m, real *tile)
{
    const real cancelled = sizeof(real) == sizeof(double) ? 1e-5 : 0.03;
    const int by_products = !manhattan && d > 24;
    real row_norms[DISTANCE_ROWS] = {0};
    for (idx i = 0; by_products && i < n; i++) {
        vec some = TYPED(first_values)(rows + i * d, d % LANES), sum = some * some;
        for (idx c = d % LANES; c < d; c += LANES)
            some = *(const TYPED(unaligned) *)(rows + i * d + c), sum += some * some;
        row_norms[i] = TYPED(total)(sum);
    }
    for (idx j = 0; j < m; j += width * LANES) {
        const real *panel = panels + (j - j % PANEL_ROWS) * (d + 1) + j % PANEL_ROWS;
        const TYPED(unaligned) *norms = (const TYPED(unaligned) *)(panel + d * PANEL_ROWS);
        for (idx i = 0; i < n; i += height) {
            vec sum[MAX_CELLS], *out = (vec *)(tile + i * DISTANCE_COLUMNS + j);
#define OUT out[cell / width * (DISTANCE_COLUMNS / LANES) + cell % width]
#define BOTH_NORMS (norms[cell % width] + row_norms[i + cell / width])
#define IS_SOUND (bits)(OUT > cancelled * BOTH_NORMS)
            if (!by_products) {
                if (manhattan)
                    TYPED(column_sums)(ABSOLUTE_GAPS, height, width, rows + i * d, d, panel, sum);
                else
                    TYPED(column_sums)(SQUARED_GAPS, height, width, rows + i * d, d, panel, sum);
                CELLS OUT = sum[cell];
                continue;
            }
            TYPED(column_sums)(PRODUCTS, height, width, rows + i * d, d, panel, sum);
            bits sound = ~(bits){0};
            CELLS {
                OUT = BOTH_NORMS - 2 * sum[cell];
                sound &= i + cell / width < n ? IS_SOUND : sound;
            }
            if (TYPED(total)((vec)(~sound & (bits)TYPED(splat)(1))) > 0) {
                TYPED(column_sums)(SQUARED_GAPS, height, width, rows + i * d, d, panel, sum);
                CELLS OUT = (vec)(((bits)OUT & IS_SOUND) | ((bits)sum[cell] & ~IS_SOUND));
            }
        }
    }
}

/* A single query meets a whole panel at a time, since a block of rows would be mostly padding. */
static void TYPED(distance_tile)(int manhattan, const void *queries, idx n, idx d, const void *panels, idx m, void *tile)
{
    if (n == 1)
        TYPED(distance_blocks)(1, PANEL_ROWS / LANES, manhattan, queries, n, d, panels, m, tile);
    else
        TYPED(distance_blocks)(BLOCK_ROWS, 2, manhattan, queries, n, d, panels, m, tile);
}

/* exp(-x) for x >= 0, as 2^-k times a Taylor series in what is left of x. From x = 60 on it is 0, since the
 * subnormals that tiny values breed slow a factorisation badly. */
INLINE vec TYPED(falling_exp)(vec x)
{
    static const real terms[] = {1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800, 1.0 / 362880, 1.0 / 40320, 1.0 / 5040,
                                 1.0 / 720,       1.0 / 120,      1.0 / 24,      1.0 / 6,      0.5,         1, 1};
    const int is_double = sizeof(real) == sizeof(double), first = is_double ? 0 : 6, digits = is_double ? 52 : 23;
    const real rounder = is_double ? 0x1.8p52 : 0x1.8p23, ln2_high = 0x1.63p-1, ln2_low = -2.1219444005469058e-4;
    bits counts = (bits)(x < 60);
    x = (vec)((bits)x & counts);
    vec shifted = x * (real)1.4426950408889634 + rounder, k = shifted - rounder;
    vec rest = (k * ln2_high - x) + k * ln2_low, sum = TYPED(splat)(terms[first]);
    UNROLLED for (int term = first + 1; term < 13; term++)
        sum = sum * rest + terms[term];
    return (vec)(((bits)sum - (((bits)shifted & 0xff) << digits)) & counts);
}

INLINE vec TYPED(decayed)(vec x, int root, real rate)
{
    x *= rate;
    if (root) {
        UNROLLED for (int lane = 0; lane < LANES; lane++)
            x[lane] = sizeof(real) == sizeof(double) ? sqrt(x[lane]) : sqrtf(x[lane]);
    }
    return TYPED(falling_exp)(x);
}

/* out = height * exp(-rate * values), or with `root` height * exp(-sqrt(rate * values)). */
static void TYPED(decay)(const real *values, idx n, int root, real rate, real height, real *out)
{
    idx i = 0;
    for (; i + LANES <= n; i += LANES)
        *(TYPED(unaligned) *)(out + i) = height * TYPED(decayed)(*(const TYPED(unaligned) *)(values + i), root, rate);
    if (i < n) {
        vec last = height * TYPED(decayed)(TYPED(first_values)(values + i, n - i), root, rate);
        memcpy(out + i, &last, (n - i) * sizeof(real));
    }
}

/* Four queries and two classes at a time. A query's sum is the same wherever it stands among the others. */
static void TYPED(add_term)(const Term *term, idx first, idx m, const void *tile, const idx *asking, idx n)
{
    const idx whole = m / LANES, left_over = m % LANES;
    for (idx i = 0; i < n; i += 4) {
        vec kernel[4][DISTANCE_COLUMNS / LANES];
        for (int q = 0; q < 4; q++) {
            kernel[q][(m - 1) / LANES] = (vec){0};
            if (i + q < n)
                TYPED(decay)((const real *)tile + (i + q) * DISTANCE_COLUMNS, m, term->root, term->rate, 1, (real *)kernel[q]);
            else
                memset(kernel[q], 0, m * sizeof(real));
        }
        for (idx c = 0; c < term->n_classes; c += 2) {
            const real *coefficients[2];
            vec sum[2][4];
            UNROLLED for (int k = 0; k < 2; k++) {
                coefficients[k] = (const real *)term->coefficients + smaller(c + k, term->n_classes - 1) * term->n_rows + first;
                vec last = left_over ? TYPED(first_values)(coefficients[k] + whole * LANES, left_over) : (vec){0};
                UNROLLED for (int q = 0; q < 4; q++)
                    sum[k][q] = last * kernel[q][(m - 1) / LANES];
            }
            for (idx v = 0; v < whole; v++) {
                UNROLLED for (int cell = 0; cell < 8; cell++)
                    sum[cell / 4][cell % 4] += ((const TYPED(unaligned) *)coefficients[cell / 4])[v] * kernel[cell % 4][v];
            }
            UNROLLED for (int k = 0; k < 2; k++) {
                real totals[4];
                TYPED(four_totals)(sum[k], totals);
                for (idx q = 0; c + k < term->n_classes && q < smaller(4, n - i); q++)
                    term->scores[asking[i + q] * term->score_stride + term->classes[c + k]] += totals[q];
            }
        }
    }
}
