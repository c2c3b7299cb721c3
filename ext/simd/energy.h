/* The energy rule for one vector of queries: each lane is a query. */

static void squares_to_all(const Reference *reference, const vec *queries, vec *squares)
{
    idx n = reference->class_start[reference->n_classes], d = reference->d;
    for (idx i = 0; i < n; i += BLOCK_ROWS) {
        const double *rows[BLOCK_ROWS];
        vec sum[BLOCK_ROWS];
        UNROLLED for (int r = 0; r < BLOCK_ROWS; r++)
            rows[r] = reference->z + smaller(i + r, n - 1) * d, sum[r] = (vec){0};
        for (idx c = 0; c < d; c++) {
            UNROLLED for (int r = 0; r < BLOCK_ROWS; r++) {
                vec difference = queries[c] - rows[r][c];
                sum[r] += difference * difference;
            }
        }
        UNROLLED for (int r = 0; r < BLOCK_ROWS; r++)
            squares[i + r] = sum[r];
    }
}

INLINE vec weighted(const double *weight, idx i, vec value)
{
    if (weight)
        value *= weight[i];
    return value;
}

INLINE vec violations(vec reach, const vec *squares, const double *weight, idx begin, idx end)
{
    vec sum[2] = {{0}};
    idx i = begin;
    for (; i + 2 <= end; i += 2) {
        sum[0] += weighted(weight, i, positive_double(reach - squares[i]));
        sum[1] += weighted(weight, i + 1, positive_double(reach - squares[i + 1]));
    }
    if (i < end)
        sum[0] += weighted(weight, i, positive_double(reach - squares[i]));
    return sum[0] + sum[1];
}

static int by_size(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* How many of the n ascending values are at most this one. */
INLINE idx rank_among(const double *values, idx n, double value)
{
    const double *first = values;
    for (; n > 1; n -= n / 2)
        first += first[n / 2] <= value ? n / 2 : 0;
    return first - values + (*first <= value);
}

/* One lane's violations over all rows, for each of m reaches, in place. With the reaches in order, a row is counted
 * once, at the first that it is within. The workspace has 3 m + 2 places. */
static void violations_in_order(vec *reaches, idx m, idx lane, const vec *squares, const double *weight, idx n,
                                double *workspace)
{
    double *ordered = workspace, *weights = ordered + m, *sums = weights + m + 1;
    for (idx t = 0; t < m; t++)
        ordered[t] = reaches[t][lane];
    qsort(ordered, m, sizeof(double), by_size);
    memset(weights, 0, 2 * (m + 1) * sizeof(double));
    for (idx i = 0; i < n; i++) {
        idx first = rank_among(ordered, m, squares[i][lane]);
        double counts = weight ? weight[i] : 1;
        weights[first] += counts, sums[first] += first < m ? counts * (ordered[first] - squares[i][lane]) : 0;
    }
    for (idx t = 1; t < m; t++) {
        sums[t] += sums[t - 1] + weights[t - 1] * (ordered[t] - ordered[t - 1]);
        weights[t] += weights[t - 1];
    }
    for (idx t = 0; t < m; t++)
        reaches[t][lane] = sums[larger(rank_among(ordered, m, reaches[t][lane]) - 1, 0)];
}

/* With more targets than this in all classes, putting them in order costs less than a pass over the rows for each. */
#define MAX_PASSES (40 * LANES)

INLINE void energies_with(const double *weight, const Reference *reference, const double *rows, idx count, double *out,
                          void *scratch)
{
    const idx d = reference->d, k = reference->k, n_classes = reference->n_classes;
    const idx *start = reference->class_start, n = start[n_classes];
    vec *queries = scratch, *nearest = queries + d, *energies = nearest + k, *invaded = energies + n_classes;
    vec *squares = invaded + n_classes, *reaches = squares + n + BLOCK_ROWS, all_invaded = {0};
    const idx max_targets = smaller(n_classes * k, n), in_order = max_targets > MAX_PASSES;
    for (idx c = 0; c < (reference->z ? d : n); c++) {
        for (idx lane = 0; lane < LANES; lane++)
            (reference->z ? queries : squares)[c][lane] = rows[smaller(lane, count - 1) * d + c];
    }
    if (reference->z)
        squares_to_all(reference, queries, squares);

    idx m = 0;
    for (idx label = 0; label < n_classes; label++) {
        idx n_targets = smaller(k, start[label + 1] - start[label]);
        vec invasion = {0}, energy = {0};
        for (idx j = 0; j < k; j++)
            nearest[j] = splat_double(INFINITY);
        for (idx i = start[label]; i < start[label + 1]; i++) {
            vec carried = squares[i];
            for (idx j = 0; j < k; j++) {
                invasion += weighted(weight, i, positive_double(reference->reach[i * k + j] - squares[i]));
                vec kept = least_double(nearest[j], carried);
                carried = greatest_double(nearest[j], carried);
                nearest[j] = kept;
            }
        }
        for (idx j = 0; j < n_targets; j++) {
            vec reach = reaches[m++] = 1 + nearest[j], push;
            if (in_order) /* all rows follow below */
                push = -violations(reach, squares, weight, start[label], start[label + 1]);
            else
                push = violations(reach, squares, weight, 0, start[label]) + violations(reach, squares, weight, start[label + 1], n);
            energy += nearest[j] + reference->push_weight * push;
        }
        energies[label] = energy;
        invaded[label] = invasion;
        all_invaded += invasion;
    }
    for (idx lane = 0; in_order && lane < count; lane++)
        violations_in_order(reaches, m, lane, squares, weight, n, (double *)(reaches + m));
    for (idx label = 0; label < n_classes; label++) {
        idx n_targets = smaller(k, start[label + 1] - start[label]);
        for (idx j = 0; in_order && j < n_targets; j++)
            energies[label] += reference->push_weight * *reaches++;
        /* A class with fewer than k rows must not win by having fewer terms. */
        vec energy = energies[label] * ((double)k / n_targets) + reference->push_weight * (all_invaded - invaded[label]);
        for (idx lane = 0; lane < count; lane++)
            out[lane * n_classes + label] = energy[lane];
    }
}

static void energies(const Reference *reference, const double *rows, idx count, double *out, void *scratch)
{
    if (reference->weight)
        energies_with(reference->weight, reference, rows, count, out, scratch);
    else
        energies_with(NULL, reference, rows, count, out, scratch);
}
