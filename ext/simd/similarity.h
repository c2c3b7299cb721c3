/* What kernel machines need: squared distances from products, Manhattan distances, and their exponential decay. */

/* A square below this share of the two squared norms has lost too many digits, and is measured again. */
#define CANCELLED 1e-5
/* Past this exponent a value is 0, since the subnormals that tiny ones breed slow a factorisation badly. */
#define LAST_EXPONENT 60.0

/* From the products of `row` with the n rows of `others`, whose squared norms are given. */
static void squares_from_products(const double *row, const double *others, const double *norms, idx n, idx d,
                                  const double *products, double *restrict out)
{
    double row_norm = 0;
    for (idx c = 0; c < d; c++)
        row_norm += row[c] * row[c];
    bits sound = ~(bits){0};
    idx j = 0;
    for (; j + LANES <= n; j += LANES) {
        vec both = row_norm + AT(norms + j), square = both - 2 * AT(products + j);
        sound &= (bits)(square > CANCELLED * both);
        AT(out + j) = square;
    }
    idx first_to_check = j;
    for (; j < n; j++)
        out[j] = row_norm + norms[j] - 2 * products[j];
    for (idx lane = 0; lane < LANES; lane++)
        first_to_check = sound[lane] ? first_to_check : 0;
    for (j = first_to_check; j < n; j++) {
        if (!(out[j] > CANCELLED * (row_norm + norms[j])))
            out[j] = squared_distance(row, others + j * d, d);
    }
}

/* The Manhattan distances from `row` to n others, whose values in column c start at `columns + c * stride`. */
static void manhattan(const double *row, const double *columns, idx stride, idx n, idx d, double *restrict out)
{
    idx j = 0;
    for (; j + 4 * LANES <= n; j += 4 * LANES) {
        vec sums[4] = {{0}};
        for (idx c = 0; c < d; c++) {
            UNROLLED for (int v = 0; v < 4; v++)
                sums[v] += (vec)((bits)(row[c] - AT(columns + c * stride + j + v * LANES)) & INT64_MAX);
        }
        memcpy(out + j, sums, sizeof sums);
    }
    for (; j < n; j++) {
        out[j] = 0;
        for (idx c = 0; c < d; c++)
            out[j] += fabs(row[c] - columns[c * stride + j]);
    }
}

/* exp(-x) for x >= 0, as 2^-k times a Taylor series in what is left of x. */
INLINE vec falling_exp(vec x)
{
    const double rounder = 0x1.8p52, ln2_high = 0x1.62e42fefp-1, ln2_low = 0x1.473de6af278edp-34;
    bits counts = (bits)(x < LAST_EXPONENT);
    x = (vec)((bits)x & counts);
    vec shifted = x * 1.4426950408889634 + rounder, k = shifted - rounder;
    vec rest = (k * ln2_high - x) + k * ln2_low, sum = splat_double(1.0 / 479001600);
    static const double terms[] = {1.0 / 39916800, 1.0 / 3628800, 1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720,
                                   1.0 / 120,      1.0 / 24,      1.0 / 6,      0.5,         1,          1};
    UNROLLED for (int term = 0; term < 12; term++)
        sum = sum * rest + terms[term];
    return (vec)(((bits)sum - (((bits)shifted & 0xff) << 52)) & counts);
}

INLINE vec decayed(vec x, int root, double rate, double height)
{
    x *= rate;
    if (root) {
        UNROLLED for (int lane = 0; lane < LANES; lane++)
            x[lane] = sqrt(x[lane]);
    }
    return height * falling_exp(x);
}

/* out = height * exp(-rate * squares), or with `root` height * exp(-sqrt(rate * squares)). */
static void decay(const double *squares, idx n, int root, double rate, double height, double *out)
{
    idx i = 0;
    for (; i + LANES <= n; i += LANES)
        AT(out + i) = decayed(AT(squares + i), root, rate, height);
    vec last = {0};
    memcpy(&last, squares + i, (n - i) * sizeof(double));
    last = decayed(last, root, rate, height);
    memcpy(out + i, &last, (n - i) * sizeof(double));
}
