/* Small float64 kernels: one exact distance, a Cholesky factor, and the two passes of L-BFGS. */

#define AT(pointer) (*(unaligned_double *)(pointer))

static double squared_distance(const double *a, const double *b, idx d)
{
    vec sum = {0};
    idx c = 0;
    for (; c + LANES <= d; c += LANES) {
        vec difference = AT(a + c) - AT(b + c);
        sum += difference * difference;
    }
    double total = total_double(sum);
    for (; c < d; c++)
        total += (a[c] - b[c]) * (a[c] - b[c]);
    return total;
}

/* Columns [c, c + width * LANES) of row r, before the division by its pivot. */
INLINE void eliminate(int width, const double *matrix, double *upper, idx d, idx r, idx c)
{
    vec sum[4];
    UNROLLED for (int v = 0; v < width; v++)
        sum[v] = AT(matrix + r * d + c + v * LANES);
    for (idx p = 0; p < r; p++) {
        UNROLLED for (int v = 0; v < width; v++)
            sum[v] -= upper[p * d + r] * AT(upper + p * d + c + v * LANES);
    }
    UNROLLED for (int v = 0; v < width; v++)
        AT(upper + r * d + c + v * LANES) = sum[v];
}

/* upper' upper = matrix, for a positive semidefinite matrix. Raising the diagonal by a few roundings keeps
 * the pivots of a singular one positive. */
static void cholesky(const double *matrix, idx d, double *upper)
{
    for (idx r = 0; r < d; r++) {
        double *row = upper + r * d;
        /* From the right, so that any excess falls left of the diagonal and is cleared. */
        idx c = d;
        for (; c > r + LANES && c >= 4 * LANES; c -= 4 * LANES)
            eliminate(4, matrix, upper, d, r, c - 4 * LANES);
        for (; c > r && c >= LANES; c -= LANES)
            eliminate(1, matrix, upper, d, r, c - LANES);
        while (c-- > r) {
            row[c] = matrix[r * d + c];
            for (idx p = 0; p < r; p++)
                row[c] -= upper[p * d + r] * upper[p * d + c];
        }
        row[r] += matrix[r * d + r] * (8 + 2 * d) * DBL_EPSILON;
        double scale = row[r] > 0 ? 1 / sqrt(row[r]) : 0;
        memset(row, 0, r * sizeof(double));
        for (c = r; c < d; c++)
            row[c] *= scale;
    }
}

INLINE vec widen(const float *values)
{
    typedef float narrow __attribute__((vector_size(VECTOR_BYTES / 2), may_alias, aligned(1)));
    return __builtin_convertvector(*(const narrow *)values, vec);
}

/* out[i] = history[i] . vector */
static void dots(const float *history, idx m, idx stride, const double *vector, idx n, double *out)
{
    for (idx i = 0; i < m; i++, history += stride) {
        vec sum[4] = {{0}};
        idx c = 0;
        for (; c + 4 * LANES <= n; c += 4 * LANES) {
            UNROLLED for (int v = 0; v < 4; v++)
                sum[v] += widen(history + c + v * LANES) * AT(vector + c + v * LANES);
        }
        out[i] = total_double((sum[0] + sum[1]) + (sum[2] + sum[3]));
        for (; c < n; c++)
            out[i] += history[c] * vector[c];
    }
}

/* out = weights[m] * vector + sum of weights[i] * history[i] */
static void combine(const float *history, idx m, idx stride, const double *weights, const double *vector, idx n,
                    double *restrict out)
{
    for (idx c = 0; c < n; c++)
        out[c] = weights[m] * vector[c];
    for (idx i = 0; i < m; i++, history += stride) {
        for (idx c = 0; c < n; c++)
            out[c] += weights[i] * history[c];
    }
}
