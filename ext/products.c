#include "products.h"

/* An item's rows meet so much of one panel at a time, which stays in the first cache. */
#define DEPTH 192
#define ITEM_COLUMNS 256
#define ITEM_ROWS (4 * ROW_PADDING)

typedef struct {
    const Typed *typed;
    Product *products;
} Products;

static idx rows_of(const Product *product) { return product->transposed ? product->left.d : product->left.n; }

/* A small product needs short items to keep several threads busy. */
static idx item_rows(const Product *product) { return rows_of(product) > 256 ? ITEM_ROWS : ROW_PADDING; }

static idx count_panels(void *context, idx job)
{
    Products *all = context;
    return packed_panels(all->typed, all->products[job].right.n);
}

static void pack_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Products *all = context;
    pack_panel(all->typed, &all->products[job].right, item, all->products[job].packed);
}

static idx count_items(void *context, idx job)
{
    const Product *product = ((Products *)context)->products + job;
    return parts_of(rows_of(product), item_rows(product)) * parts_of(product->right.n, ITEM_COLUMNS);
}

static Rows some_columns(Rows rows, idx begin, idx count)
{
    rows.data += begin * rows.column_bytes, rows.d = count;
    rows.centre = rows.centre ? rows.centre + begin : NULL;
    return rows;
}

static void multiply_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Typed *typed = ((Products *)context)->typed;
    const Product *product = ((Products *)context)->products + job;
    const idx height = item_rows(product), blocks = parts_of(rows_of(product), height), depth = product->right.d;
    const idx row = item % blocks * height, n = smaller(height, rows_of(product) - row);
    const idx column = item / blocks * ITEM_COLUMNS, width = smaller(ITEM_COLUMNS, product->right.n - column);
    const idx stride = round_up(width, typed->lanes), size = typed->size;
    char *result = scratch, *left = result + height * stride * size;
    for (idx done = 0; done < larger(depth, 1); done += DEPTH) {
        idx part = smaller(DEPTH, depth - done);
        Rows block = product->transposed ? some_columns(product->left, row, n) : some_columns(product->left, done, part);
        if (product->transposed)
            typed->gather(&block, done, done + part, left, height);
        else
            typed->gather(&block, row, row + n, left, part);
        Part step = {left, product->transposed ? height : 0, n, part, depth, width, done > 0,
                     product->packed + (column * depth + done * 2 * typed->lanes) * size};
        typed->multiply_part(&step, result, stride);
    }
    const idx out_size = product->out_is_double ? sizeof(double) : sizeof(float);
    char *out = product->out + row * product->out_row_bytes + column * out_size;
    for (idx i = 0; i < n; i++)
        convert(result + i * stride * size, size, width, out + i * product->out_row_bytes, out_size);
}

void multiply_all(const Typed *typed, Team *team, Product *products, idx count)
{
    Products all = {.typed = typed, .products = products};
    idx bytes = 0, scratch = 0;
    double work = 0;
    for (idx job = 0; job < count; job++) {
        const Product *p = products + job;
        bytes += count_panels(&all, job) * panel_bytes(typed, p->right.d);
        idx width = smaller(round_up(p->right.n, typed->lanes), ITEM_COLUMNS);
        scratch = larger(scratch, item_rows(p) * (smaller(p->right.d, DEPTH) + width) * typed->size);
        work += (double)rows_of(p) * p->right.n * p->right.d;
    }
    char *packed = allocate(team, bytes), *next = packed;
    if (!packed)
        return;
    for (idx job = 0; job < count; job++) {
        products[job].packed = next;
        next += count_panels(&all, job) * panel_bytes(typed, products[job].right.d);
    }
    run_items(team, &all, count, count_panels, pack_item, 0, bytes);
    run_items(team, &all, count, count_items, multiply_item, scratch, work);
    release(packed);
}
