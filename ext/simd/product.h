/* Reading rows, and dense products, in one precision. */

INLINE void TYPED(read_row)(const char *row, idx step, int is_double, const double *centre, idx d,
                            real *restrict out, idx out_step)
{
    for (idx c = 0; c < d; c++) {
        double wide;
        float narrow;
        if (is_double)
            memcpy(&wide, row + c * step, sizeof wide);
        else
            memcpy(&narrow, row + c * step, sizeof narrow), wide = narrow;
        out[c * out_step] = (real)(centre ? wide - centre[c] : wide);
    }
}

static void TYPED(gather)(const Rows *rows, idx begin, idx end, void *buffer, idx stride)
{
    real *out = buffer;
    idx d = rows->d, step = rows->column_bytes;
    for (idx i = begin; i < end; i++, out += stride) {
        const char *row = row_address(rows, i);
        if (rows->index && i + 8 < end)
            __builtin_prefetch(row_address(rows, i + 8));
        /* Constant steps let the compiler vectorise the usual layouts. */
        if (rows->is_double && step == sizeof(double))
            TYPED(read_row)(row, sizeof(double), 1, rows->centre, d, out, 1);
        else if (!rows->is_double && step == sizeof(float))
            TYPED(read_row)(row, sizeof(float), 0, rows->centre, d, out, 1);
        else
            TYPED(read_row)(row, step, rows->is_double, rows->centre, d, out, 1);
        for (idx c = d; c < stride; c++)
            out[c] = 0;
    }
}

static void TYPED(pack)(const Rows *rows, idx begin, void *buffer)
{
    real *panel = buffer;
    idx count = smaller(2 * LANES, rows->n - begin);
    if (count < 2 * LANES)
        memset(panel, 0, rows->d * 2 * sizeof(vec));
    if (rows->row_bytes == (idx)(rows->is_double ? sizeof(double) : sizeof(float)) && !rows->index && !rows->centre) {
        Rows columns = {row_address(rows, begin), rows->column_bytes, rows->row_bytes, rows->d, count, rows->is_double};
        TYPED(gather)(&columns, 0, rows->d, panel, 2 * LANES);
        return;
    }
    for (idx i = 0; i < count; i++)
        TYPED(read_row)(row_address(rows, begin + i), rows->column_bytes, rows->is_double, rows->centre, rows->d,
                        panel + i, 2 * LANES);
}

INLINE void TYPED(product_block)(int width, const real *a, idx a_row, idx a_column, const real *b, idx b_row,
                                 idx depth, int add, real *out, idx out_stride)
{
    vec sum[BLOCK_ROWS][2];
    UNROLLED for (int r = 0; r < BLOCK_ROWS; r++)
        sum[r][0] = sum[r][1] = (vec){0};
    TYPED(accumulate)(sum, width, a, a_row, a_column, b, b_row, depth);
    UNROLLED for (int r = 0; r < BLOCK_ROWS; r++) {
        vec *row = (vec *)(out + r * out_stride);
        UNROLLED for (int v = 0; v < width; v++) {
            if (add)
                sum[r][v] += row[v];
            row[v] = sum[r][v];
        }
    }
}

static void TYPED(multiply)(const void *rows, idx a_stride, idx n, idx depth, const void *packed, idx columns,
                            int triangular, void *result, idx out_stride)
{
    for (idx c = 0; c < columns; c += 2 * LANES) {
        idx skip = triangular ? c : 0;
        const real *panel = (const real *)packed + c * depth + skip * 2 * LANES;
        for (idx i = 0; i < n; i += BLOCK_ROWS) {
            const real *a = (const real *)rows + i * a_stride + skip;
            real *out = (real *)result + i * out_stride + c;
            if (columns - c > LANES)
                TYPED(product_block)(2, a, a_stride, 1, panel, 2 * LANES, depth - skip, 0, out, out_stride);
            else
                TYPED(product_block)(1, a, a_stride, 1, panel, 2 * LANES, depth - skip, 0, out, out_stride);
        }
    }
}

INLINE void TYPED(part_with)(idx a_row, idx a_column, const Part *part, real *result, idx stride)
{
    for (idx c = 0; c < part->columns; c += 2 * LANES) {
        const real *panel = (const real *)part->packed + c * part->packed_depth;
        for (idx i = 0; i < part->n; i += BLOCK_ROWS) {
            const real *a = (const real *)part->left + i * a_row;
            real *out = result + i * stride + c;
            if (part->columns - c > LANES)
                TYPED(product_block)(2, a, a_row, a_column, panel, 2 * LANES, part->depth, part->add, out, stride);
            else
                TYPED(product_block)(1, a, a_row, a_column, panel, 2 * LANES, part->depth, part->add, out, stride);
        }
    }
}

static void TYPED(multiply_part)(const Part *part, void *result, idx stride)
{
    if (part->transposed_stride)
        TYPED(part_with)(1, part->transposed_stride, part, result, stride);
    else
        TYPED(part_with)(part->depth, 1, part, result, stride);
}

INLINE void TYPED(combine_columns)(int width, const char *rows, idx row_bytes, const int32_t *which, const double *weight,
                                   idx count, real *out)
{
    vec sum[4] = {{0}};
    for (idx p = 0; p < count; p++) {
        UNROLLED for (int v = 0; v < width; v++)
            sum[v] += (real)weight[p] * ((const TYPED(unaligned) *)(rows + which[p] * row_bytes))[v];
    }
    UNROLLED for (int v = 0; v < width; v++)
        ((TYPED(unaligned) *)out)[v] = sum[v];
}

static void TYPED(combine_rows)(const char *rows, idx row_bytes, idx d, const int32_t *which, const double *weight,
                                idx count, void *result)
{
    real *out = result;
    idx c = 0;
    for (; c + 4 * LANES <= d; c += 4 * LANES)
        TYPED(combine_columns)(4, rows + c * sizeof(real), row_bytes, which, weight, count, out + c);
    for (; c < d && d >= LANES; c += LANES) { /* the last vector overlaps the one before */
        idx at = smaller(c, d - LANES);
        TYPED(combine_columns)(1, rows + at * sizeof(real), row_bytes, which, weight, count, out + at);
    }
    for (; c < d; c++) {
        out[c] = 0;
        for (idx p = 0; p < count; p++)
            out[c] += (real)weight[p] * ((const real *)(rows + which[p] * row_bytes))[c];
    }
}

static void TYPED(outer)(const Piece *piece, idx begin, idx end, void *result)
{
    const idx chunk_rows = 96; /* one panel of z for this many rows stays in the first cache */
    idx d = piece->rows.d, stride = piece->stride;
    for (idx row = begin; row < end; row += chunk_rows) {
        idx depth = smaller(chunk_rows, end - row);
        const real *x = (const real *)piece->x + row * stride, *z = (const real *)piece->z + row * stride;
        for (idx c = 0; c < d; c += 2 * LANES) {
            for (idx i = 0; i < smaller(d, c + 2 * LANES); i += BLOCK_ROWS) {
                real *out = (real *)result + i * stride + c;
                if (d - c > LANES)
                    TYPED(product_block)(2, x + i, 1, stride, z + c, stride, depth, row > begin, out, stride);
                else
                    TYPED(product_block)(1, x + i, 1, stride, z + c, stride, depth, row > begin, out, stride);
            }
        }
    }
}

static void TYPED(add_to)(double *restrict total, const void *values, idx n)
{
    for (idx c = 0; c < n; c++)
        total[c] += ((const real *)values)[c];
}
