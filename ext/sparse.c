#include "sparse.h"

#include <string.h>

#define ITEM_ROWS 64
#define ITEM_PAIRS 1024
/* A square below this share of the two norms has lost too many digits, and is measured again. */
#define CANCELLED 1e-4

/* The arguments of one call, for its items. */
typedef struct {
    const Sparse *a, *b, *c;
    const Typed *typed;
    const Rows *dense;
    const idx *first, *second;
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
    const Sparse *left = call->a;
    for (idx i = item * call->item_size; i < item_end(call, item); i++) {
        idx p = left->start[i];
        call->typed->combine_rows(call->dense->data, call->dense->row_bytes, call->dense->d, left->column + p, left->value + p,
                                  left->start[i + 1] - p, (char *)call->out + i * call->out_row_bytes);
    }
}

void sparse_times_dense(const Typed *typed, Team *team, const Sparse *left, const Rows *right, char *out, idx out_row_bytes)
{
    Call call = {left, .typed = typed, .dense = right, .out = out, out_row_bytes, left->n, ITEM_ROWS};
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

/* dense += weight * the row */
static inline void add_row(double *dense, double weight, const Sparse *matrix, idx row)
{
    for (idx p = matrix->start[row], end = matrix->start[row + 1]; p < end; p++)
        dense[matrix->column[p]] += weight * matrix->value[p];
}

/* Pairs come anchor by anchor, so the first row is spread out once for all its partners. */
static void pair_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Call *call = context;
    const Sparse *rows = call->a;
    double *dense = scratch, *out = call->out;
    for (idx p = item * call->item_size, end = item_end(call, item); p < end;) {
        const idx first = call->first[p];
        const double norm = norm_of(rows, first);
        add_row(dense, 1, rows, first);
        for (; p < end && call->first[p] == first; p++) {
            double norms = norm, dot = 0;
            for (idx q = rows->start[call->second[p]]; q < rows->start[call->second[p] + 1]; q++)
                norms += rows->value[q] * rows->value[q], dot += rows->value[q] * dense[rows->column[q]];
            out[p] = norms - 2 * dot >= CANCELLED * norms ? norms - 2 * dot : square_between(rows, first, rows, call->second[p]);
        }
        add_row(dense, -1, rows, first);
    }
}

void sparse_pair_squares(Team *team, const Sparse *rows, const idx *first, const idx *second, idx n, double *out)
{
    Call call = {rows, .first = first, .second = second, .out = out, .n = n, .item_size = ITEM_PAIRS};
    run_items(team, &call, 1, count_items, pair_item, rows->d * sizeof(double), 1024.0 * n);
}

/* dense += row i of a . b */
static void add_product_row(double *dense, const Sparse *a, idx i, const Sparse *b)
{
    for (idx p = a->start[i]; p < a->start[i + 1]; p++)
        add_row(dense, a->value[p], b, a->column[p]);
}

static void squares_item(Team *team, void *context, idx job, idx query, void *scratch)
{
    const Call *call = context;
    const idx n = call->b->n;
    double *dots = scratch, *out = (double *)call->out + query * n;
    const double norm = norm_of(call->a, query);
    add_product_row(dots, call->a, query, call->c);
    for (idx j = 0; j < n; j++) {
        double norms = norm + call->norms[j], square = norms - 2 * dots[j];
        out[j] += square >= CANCELLED * norms ? square : square_between(call->a, query, call->b, j);
        dots[j] = 0;
    }
}

void add_sparse_squares(Team *team, const Sparse *queries, const Sparse *rows, const Sparse *columns, const double *norms,
                        double *out)
{
    Call call = {queries, rows, columns, .norms = norms, .out = out, .n = queries->n, .item_size = 1};
    run_items(team, &call, 1, count_items, squares_item, rows->n * sizeof(double), 64.0 * queries->n * rows->n);
}

static void triple_item(Team *team, void *context, idx job, idx i, void *scratch)
{
    const Call *call = context;
    double *middle = scratch, *last = middle + call->b->d, sums[4] = {0};
    if (call->a->start[i] < call->a->start[i + 1]) {
        add_product_row(middle, call->a, i, call->b);
        for (idx j = 0; j < call->b->d; j++) {
            if (middle[j] != 0)
                add_row(last, middle[j], call->c, j), middle[j] = 0;
        }
        for (idx j = 0; j < call->c->d; j += 4) {
            for (idx lane = 0; lane < 4; lane++)
                sums[lane] += last[j + lane] * last[j + lane];
        }
        memset(last, 0, call->c->d * sizeof(double));
    }
    ((double *)call->out)[i] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

void triple_product_norms(Team *team, const Sparse *first, const Sparse *second, const Sparse *third, double *out)
{
    Call call = {first, second, third, .out = out, .n = first->n, .item_size = 1};
    run_items(team, &call, 1, count_items, triple_item, (second->d + third->d + 4) * sizeof(double),
              16.0 * first->n * (second->d + third->d));
}
