/* Passes over the pairs of a piece, in one precision. */

/* Writes round_up(count, 4) squared distances from `anchor` to the rows `other`. */
INLINE void TYPED(distances_in)(const vec *z, idx width, idx anchor, const int32_t *other, idx count, real *out)
{
    const vec *from = z + anchor * width;
    for (idx p = 0; p < count; p += 4) {
        const vec *to[4];
        vec sum[4];
        UNROLLED for (int i = 0; i < 4; i++) {
            to[i] = z + other[smaller(p + i, count - 1)] * width;
            vec difference = from[0] - to[i][0];
            sum[i] = difference * difference;
        }
        for (idx v = 1; v < width; v++) {
            UNROLLED for (int i = 0; i < 4; i++) {
                vec difference = from[v] - to[i][v];
                sum[i] += difference * difference;
            }
        }
        TYPED(four_totals)(sum, out + p);
    }
}

INLINE void TYPED(distances)(const Piece *piece, idx anchor, const int32_t *other, idx count, real *out)
{
    if (piece->stride == LANES)
        TYPED(distances_in)(piece->z, 1, anchor, other, count, out);
    else
        TYPED(distances_in)(piece->z, piece->stride / LANES, anchor, other, count, out);
}

/* Returns how many targets anchor a has. */
INLINE idx TYPED(target_distances)(const Piece *piece, idx a, real *out)
{
    const int32_t *targets = piece->targets + a * piece->k;
    idx count = piece->k;
    while (count > 0 && targets[count - 1] < 0)
        count--;
    TYPED(distances)(piece, piece->anchors[a], targets, count, out);
    for (idx j = 0; piece->base && j < count; j++)
        out[j] += (real)(piece->floor * piece->target_base[a * piece->k + j]);
    return count;
}

/* Returns how many partners it has. */
INLINE idx TYPED(partner_distances)(const Piece *piece, idx a, real *restrict out)
{
    const idx first = piece->start[a], count = piece->start[a + 1] - first;
    TYPED(distances)(piece, piece->anchors[a], piece->other + first, count, out);
    for (idx p = 0; piece->base && p < count; p++)
        out[p] += (real)(piece->floor * piece->base[first + p]);
    return count;
}

static void TYPED(measure)(const Piece *piece, idx begin, idx end, double *reach, double *out, void *scratch)
{
    real *squares = scratch;
    for (idx a = begin; a < end; a++) {
        idx count = TYPED(target_distances)(piece, a, squares);
        reach[a] = 0;
        for (idx j = 0; j < count; j++)
            reach[a] = 1.0 + squares[j] > reach[a] ? 1.0 + squares[j] : reach[a];
        count = TYPED(partner_distances)(piece, a, squares);
        for (idx p = 0; p < count; p++)
            out[piece->start[a] - piece->start[0] + p] = squares[p];
    }
}

/* With violation h, a triple's multiplier is clip(h / smoothing, 0, 1). It adds to the weight of the
 * triple's target pair and subtracts from that of its impostor pair. */
INLINE void TYPED(hinge_of)(int weighted, int pulls, const Piece *piece, idx begin, idx end, double smoothing,
                            double *sums, void *scratch)
{
    real *squares = scratch, *pushes = squares + piece->longest, *target_squares = pushes + piece->longest;
    real *row_weights = target_squares + piece->longest, *bases = row_weights + piece->longest;
    const real slope = (real)(1 / smoothing), half_width = (real)(smoothing / 2);
    const vec one = TYPED(splat)(1);
    vec smooth_total = {0}, hinge_total = {0}, linear_total = {0};
    double multiplier_total = 0, pull_total = 0, floor_slope = 0;

    for (idx a = begin; a < end; a++) {
        const int32_t *other = piece->other + piece->start[a];
        idx count = TYPED(partner_distances)(piece, a, squares);
        piece->n_active[a] = 0;
        if (count == 0 && !pulls)
            continue;
        idx n_targets = TYPED(target_distances)(piece, a, target_squares);

        /* Most of the working set is outside the margin, so go on with the rest alone. */
        real reach = 0;
        for (idx j = 0; j < n_targets; j++)
            reach = 1 + target_squares[j] > reach ? 1 + target_squares[j] : reach;
        int32_t *active_other = piece->active_other + active_offset(piece, a);
        real *active_weight = (real *)piece->active_weight + active_offset(piece, a);
        idx active = 0;
        for (idx p = 0; p < count; p++) {
            real square = squares[p];
            squares[active] = square;
            active_other[active] = other[p];
            if (pulls && piece->base)
                bases[active] = (real)piece->base[piece->start[a] + p];
            active += square < reach;
        }
        if (active == 0 && !pulls)
            continue;
        *(TYPED(unaligned) *)(squares + active) = TYPED(splat)(reach);
        if (weighted) {
            for (idx p = 0; p < active; p++)
                row_weights[p] = (real)piece->row_weight[active_other[p]];
            *(TYPED(unaligned) *)(row_weights + active) = one;
        }

        const real weight = (real)piece->anchor_weight[a];
        idx vectors = parts_of(active, LANES), filled = active;
        vec smooth = {0}, hinge = {0}, linear = {0};
        for (idx j = 0; j < n_targets; j++) {
            vec pull = {0};
            for (idx v = 0; v < vectors; v++) {
                vec violation = TYPED(positive)((1 + target_squares[j]) - ((vec *)squares)[v]);
                vec share = TYPED(least)(violation * slope, one);
                vec counts = one;
                if (weighted)
                    counts = ((vec *)row_weights)[v];
                vec multiplier = share * counts;
                smooth += multiplier * (violation - half_width * share);
                hinge += violation * counts;
                linear += violation * multiplier;
                pull += multiplier;
                if (j > 0)
                    multiplier += ((vec *)pushes)[v];
                ((vec *)pushes)[v] = multiplier;
            }
            real pull_weight = weight * TYPED(total)(pull);
            multiplier_total += pull_weight;
            if (pulls) {
                pull_weight += weight * (real)piece->pull;
                pull_total += weight * target_squares[j];
                floor_slope += piece->base ? pull_weight * piece->target_base[a * piece->k + j] : 0;
            }
            active_other[filled] = piece->targets[a * piece->k + j];
            active_weight[filled] = pull_weight;
            filled += pull_weight > 0;
        }
        for (idx p = 0; p < active; p++)
            active_weight[p] = -weight * pushes[p];
        for (idx p = 0; pulls && piece->base && p < active; p++)
            floor_slope += active_weight[p] * bases[p];
        piece->n_active[a] = (int32_t)filled;
        smooth_total += weight * smooth;
        hinge_total += weight * hinge;
        linear_total += weight * linear;
    }
    sums[SMOOTH_LOSS] = TYPED(total)(smooth_total);
    sums[HINGE_LOSS] = TYPED(total)(hinge_total);
    sums[MULTIPLIER_SUM] = multiplier_total;
    sums[LINEAR_LOSS] = TYPED(total)(linear_total);
    sums[PULL_LOSS] = pull_total, sums[FLOOR_SLOPE] = floor_slope;
}

static void TYPED(hinge)(const Piece *piece, idx begin, idx end, double smoothing, double *sums, void *scratch)
{
    if (piece->pulls)
        TYPED(hinge_of)(piece->row_weight != NULL, 1, piece, begin, end, smoothing, sums, scratch);
    else if (piece->row_weight)
        TYPED(hinge_of)(1, 0, piece, begin, end, smoothing, sums, scratch);
    else
        TYPED(hinge_of)(0, 0, piece, begin, end, smoothing, sums, scratch);
}

static void TYPED(weigh)(const Piece *piece, idx begin, idx end, const double *weights)
{
    for (idx a = begin; a < end; a++) {
        int32_t *active_other = piece->active_other + active_offset(piece, a);
        real *active_weight = (real *)piece->active_weight + active_offset(piece, a);
        idx active = 0;
        for (idx p = piece->start[a]; p < piece->start[a + 1]; p++) {
            active_other[active] = piece->other[p];
            active_weight[active] = (real)weights[p - piece->start[0]];
            active += active_weight[active] != 0;
        }
        piece->n_active[a] = (int32_t)active;
    }
}

/* One anchor's pairs, for `width` vectors of each row. Only rows in [begin, end) are written. */
INLINE void TYPED(laplacian_columns)(int width, const vec *x, vec *z, idx stride, idx anchor, const int32_t *other,
                                     const real *weight, idx count, idx begin, idx end)
{
    vec from[4], sum[4];
    UNROLLED for (int v = 0; v < width; v++)
        from[v] = x[anchor * stride + v], sum[v] = (vec){0};
    if (anchor >= begin && anchor < end) {
        for (idx p = 0; p < count; p++) {
            UNROLLED for (int v = 0; v < width; v++)
                sum[v] += weight[p] * (from[v] - x[other[p] * stride + v]);
        }
        UNROLLED for (int v = 0; v < width; v++)
            z[anchor * stride + v] += sum[v];
    }
    for (idx p = 0; p < count; p++) {
        idx row = other[p];
        real w = weight[p];
        if ((size_t)(row - begin) < (size_t)(end - begin)) {
            UNROLLED for (int v = 0; v < width; v++)
                z[row * stride + v] += w * (x[row * stride + v] - from[v]);
        }
    }
}

/* Rows [begin, end) of z = L x, where L is the Laplacian of the active pairs. Each row's terms are added in
 * the order of the anchors, so how the rows are shared among threads leaves no trace in the result. */
static void TYPED(laplacian)(const Piece *piece, idx begin, idx end)
{
    const idx stride = piece->stride / LANES;
    const vec *x = piece->x;
    vec *z = piece->z;
    memset(z + begin * stride, 0, (end - begin) * stride * sizeof(vec));
    for (idx a = 0; a < piece->n_anchors; a++) {
        idx count = piece->n_active[a], anchor = piece->anchors[a], v = 0;
        if (count == 0)
            continue;
        const int32_t *other = piece->active_other + active_offset(piece, a);
        const real *weight = (const real *)piece->active_weight + active_offset(piece, a);
        for (; v + 4 <= stride; v += 4)
            TYPED(laplacian_columns)(4, x + v, z + v, stride, anchor, other, weight, count, begin, end);
        if (stride - v == 3)
            TYPED(laplacian_columns)(3, x + v, z + v, stride, anchor, other, weight, count, begin, end);
        else if (stride - v == 2)
            TYPED(laplacian_columns)(2, x + v, z + v, stride, anchor, other, weight, count, begin, end);
        else if (stride - v == 1)
            TYPED(laplacian_columns)(1, x + v, z + v, stride, anchor, other, weight, count, begin, end);
    }
}
