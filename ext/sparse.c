#include "sparse.h"

#define ITEM_ROWS 64
#define ITEM_ENTRIES 16384
/* A square below this share of the two norms has lost too many digits, and is measured again. */
#define CANCELLED 1e-4

/* The arguments of one call, for its items. */
typedef struct {
    const Sparse *left, *rows, *columns;
    const Typed *typed;
    const Rows *dense;
    const double *norms;
    void *out;
    idx out_row_bytes, n, item_size;
} Call;

static idx count_items(void *context, idx job) { return parts_of(((Call *)context)->n, ((Call *)context)->item_size); }
static idx item_end(const Call *call, idx item) { return smaller((item + 1) * call->item_size, call->n); }
static double entries(const Sparse *matrix) { return (double)matrix->start[matrix->n]; }

static void dense_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Call *call = context;
    const Sparse *left = call->left;
    for (idx i = item * call->item_size; i < item_end(call, item); i++) {
        idx p = left->start[i];
        call->typed->combine_rows(call->dense->data, call->dense->row_bytes, call->dense->d, left->column + p, left->value + p,
                                  left->start[i + 1] - p, (char *)call->out + i * call->out_row_bytes);
    }
}

void sparse_times_dense(const Typed *typed, Team *team, const Sparse *left, const Rows *right, char *out, idx out_row_bytes)
{
    idx item_rows = smaller(ITEM_ROWS, 1 + ITEM_ENTRIES / larger(right->d, 1));
    Call call = {left, .typed = typed, .dense = right, .out = out, out_row_bytes, left->n, item_rows};
    run_items(team, &call, 1, count_items, dense_item, 0, 4 * entries(left) * right->d);
}

static double square_between(const Sparse *a, idx i, const Sparse *b, idx j)
{
    idx p = a->start[i], q = b->start[j];
    const idx p_end = a->start[i + 1], q_end = b->start[j + 1];
    double total = 0;
    while (p < p_end && q < q_end) {
        int from_a = a->column[p] <= b->column[q], from_b = b->column[q] <= a->column[p];
        double difference = from_a * a->value[p] - from_b * b->value[q];
        total += difference * difference;
        p += from_a, q += from_b;
    }
    for (; p < p_end; p++)
        total += a->value[p] * a->value[p];
    for (; q < q_end; q++)
        total += b->value[q] * b->value[q];
    return total;
}

static double norm_of(const Sparse *matrix, idx row)
{
    double total = 0;
    for (idx p = matrix->start[row]; p < matrix->start[row + 1]; p++)
        total += matrix->value[p] * matrix->value[p];
    return total;
}

static void squares_item(Team *team, void *context, idx job, idx query, void *scratch)
{
    const Call *call = context;
    const idx n = call->rows->n;
    double *dots = scratch, *out = (double *)call->out + query * n;
    const double norm = norm_of(call->left, query);
    for (idx p = call->left->start[query]; p < call->left->start[query + 1]; p++) {
        const idx *start = call->columns->start + call->left->column[p];
        const double value = call->left->value[p];
        for (idx q = start[0], end = start[1]; q < end; q++)
            dots[call->columns->column[q]] += value * call->columns->value[q];
    }
    for (idx j = 0; j < n; j++) {
        double norms = norm + call->norms[j], square = norms - 2 * dots[j];
        out[j] += square >= CANCELLED * norms ? square : square_between(call->left, query, call->rows, j);
        dots[j] = 0;
    }
}

void add_sparse_squares(Team *team, const Sparse *queries, const Sparse *rows, const Sparse *columns, const double *norms,
                        double *out)
{
    Call call = {queries, rows, columns, .norms = norms, .out = out, .n = queries->n, .item_size = 1};
    run_items(team, &call, 1, count_items, squares_item, rows->n * sizeof(double), 64.0 * queries->n * rows->n);
}
