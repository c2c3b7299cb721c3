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

/* The scratch holds d + k + 2 * n_classes + n + BLOCK_ROWS vectors. */
INLINE void energies_with(const double *weight, const Reference *reference, const double *rows, idx count, double *out,
                          void *scratch)
{
    const idx d = reference->d, k = reference->k, n_classes = reference->n_classes;
    const idx *start = reference->class_start, n = start[n_classes];
    vec *queries = scratch, *nearest = queries + d, *own = nearest + k, *invaded = own + n_classes;
    vec *squares = invaded + n_classes, all_invaded = {0};
    for (idx c = 0; c < d; c++) {
        for (idx lane = 0; lane < LANES; lane++)
            queries[c][lane] = rows[smaller(lane, count - 1) * d + c];
    }
    squares_to_all(reference, queries, squares);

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
            vec push = violations(1 + nearest[j], squares, weight, 0, start[label]) +
                       violations(1 + nearest[j], squares, weight, start[label + 1], n);
            energy += nearest[j] + reference->push_weight * push;
        }
        /* A class with fewer than k rows must not win by having fewer terms. */
        own[label] = energy * ((double)k / n_targets);
        invaded[label] = invasion;
        all_invaded += invasion;
    }
    for (idx label = 0; label < n_classes; label++) {
        vec energy = own[label] + reference->push_weight * (all_invaded - invaded[label]);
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
