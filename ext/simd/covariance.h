/* The regressor's kernel and its derivatives, from squared distances. mtlmnn/_regression/kernel.py has the formula. */

/* Serves `count` columns from j on. Without `sums` it writes their covariances to `out`. With them, `out` holds a
 * loss's derivatives by the covariances, and is replaced as `covariance_gradient` in similarity.pxi says. */
INLINE void covariance_lanes(const Covariance *c, idx i, idx j, idx count, vec *sums)
{
    const double *p = c->parameters, *left = c->left + i;
    double *out = c->out + i * c->m + j;
    const vec one = splat_double(1), square = first_values_double(c->squares + i * c->m + j, count);
    const vec line = (left[0] + first_values_double(c->right + j, count) - square) * 0.5;
    const vec same_task = (vec)((bits)one & (bits)(first_values_double(c->right + c->m + j, count) == left[c->n]));
    const vec same_group = (vec)((bits)one & (bits)(first_values_double(c->right + 2 * c->m + j, count) == left[2 * c->n]));
    vec distance = square * p[RATE];
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        distance[lane] = sqrt(distance[lane]);
    const vec fading = falling_exp_double(distance), curve = fading + distance * fading;
    const vec near = falling_exp_double(square * p[NEAR_RATE]);
    const vec of_curve = p[CURVE] + p[TASK_CURVE] * same_task, of_line = p[SLOPES] + p[TASK_SLOPES] * same_task;
    vec result = 1 + of_curve * curve + of_line * line + p[TASK_INTERCEPT] * same_task + p[GROUP] * same_group + p[NEAR] * near;
    if (sums) {
        const vec all = first_values_double(out, count), own = all * same_task;
        const vec by_curve = all * of_curve * fading * -0.5, by_near = all * near * -p[NEAR];
        const vec by_square = by_curve * p[RATE] + by_near * p[NEAR_RATE];
        sums[CURVE] += all * curve, sums[TASK_CURVE] += own * curve;
        sums[SLOPES] += all * line, sums[TASK_SLOPES] += own * line;
        sums[TASK_INTERCEPT] += own, sums[GROUP] += all * same_group, sums[NEAR] += all * near;
        sums[RATE] += by_curve * square, sums[NEAR_RATE] += by_near * square;
        sums[N_PARAMETERS] += by_square;
        result = 2 * all * of_line - 4 * by_square;
    }
    memcpy(out, &result, count * sizeof(double));
}

INLINE void covariance_columns(const Covariance *c, idx i, vec *sums)
{
    idx j = 0;
    for (; j + LANES <= c->m; j += LANES)
        covariance_lanes(c, i, j, LANES, sums);
    if (j < c->m)
        covariance_lanes(c, i, j, c->m - j, sums);
}

static void covariance_row(const Covariance *given, idx i)
{
    const Covariance c = *given; /* writing to `out` cannot change this copy, so it stays in registers */
    vec sums[N_PARAMETERS + 1] = {0};
    if (!c.sums) {
        covariance_columns(&c, i, NULL);
        return;
    }
    covariance_columns(&c, i, sums);
    for (int k = 0; k < N_PARAMETERS; k++)
        c.sums[i * N_PARAMETERS + k] = total_double(sums[k]);
    c.out[i * c.m + i] += 4 * total_double(sums[N_PARAMETERS]);
}
