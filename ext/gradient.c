#include "gradient.h"

#include <string.h>

#include "dense.h"
#include "products.h"

#define ITEM_ROWS (4 * ROW_PADDING)
#define ITEM_ANCHORS 128
#define MERGE_ROWS 16
#define MAX_SEGMENTS 64
/* A pair's bookkeeping, as a number of columns. */
#define PAIR_OVERHEAD 32

/* The arguments of one call, for its items. */
typedef struct {
    const Typed *typed;
    Piece *pieces;
    idx count, d, stride;
    const double *uppers, **weights;
    double **reach, **distances, smoothing, scale, *out;
    char *shared;     /* packed factors or partial sums */
    idx *first;       /* where each piece's units of `shared` begin */
    idx unit_bytes, pairs, rows, threads;
} Call;

static idx n_pairs(const Piece *piece) { return active_offset(piece, piece->n_anchors); }

static Call new_call(const Batch *batch)
{
    Call call = {.typed = batch->typed, .pieces = batch->pieces, .count = batch->count};
    for (idx p = 0; p < batch->count; p++) {
        call.d = batch->pieces[p].rows.d;
        call.stride = batch->pieces[p].stride;
        call.pairs += n_pairs(batch->pieces + p);
        call.rows += batch->pieces[p].rows.n;
    }
    return call;
}

static double pair_work(const Call *call) { return 4.0 * call->pairs * (call->d + PAIR_OVERHEAD); }
static double row_work(const Call *call) { return (double)call->rows * call->stride * call->stride; }

/* Gives piece p `count(call, p)` units of shared memory. */
static int share_out(Call *call, Team *team, CountFunction count, idx unit_bytes)
{
    call->first = allocate(team, (call->count + 1) * sizeof(idx));
    if (!call->first)
        return 0;
    call->first[0] = 0;
    for (idx p = 0; p < call->count; p++)
        call->first[p + 1] = call->first[p] + count(call, p);
    call->unit_bytes = unit_bytes;
    call->shared = allocate(team, call->first[call->count] * unit_bytes);
    return call->shared != NULL;
}

static void *unit(const Call *call, idx piece, idx number)
{
    return call->shared + (call->first[piece] + number) * call->unit_bytes;
}

static void end_call(Call *call)
{
    release(call->first);
    release(call->shared);
}

static idx count_row_items(void *context, idx job)
{
    return parts_of(((Call *)context)->pieces[job].rows.n, ITEM_ROWS);
}

static idx count_anchor_items(void *context, idx job)
{
    return parts_of(((Call *)context)->pieces[job].n_anchors, ITEM_ANCHORS);
}

static idx anchors_end(const Piece *piece, idx item) { return smaller((item + 1) * ITEM_ANCHORS, piece->n_anchors); }

static size_t pair_scratch(const Call *call)
{
    idx longest = 0;
    for (idx p = 0; p < call->count; p++)
        longest = larger(longest, call->pieces[p].longest);
    return 5 * longest * call->typed->size;
}

static void gather_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Call *call = context;
    const Piece *piece = call->pieces + job;
    idx begin = item * ITEM_ROWS;
    call->typed->gather(&piece->rows, begin, smaller(begin + ITEM_ROWS, piece->rows.n),
                        (char *)piece->x + begin * piece->stride * call->typed->size, piece->stride);
}

/* Points the pieces' workspace into `memory`, which may be NULL, and returns the bytes that it takes. */
static idx lay_out(Batch *batch, char *memory)
{
    idx size = batch->typed->size, used = 0;
    for (Piece *piece = batch->pieces; piece < batch->pieces + batch->count; piece++) {
        piece->stride = round_up(piece->rows.d, batch->typed->lanes);
        if (!piece->pulls) { /* a register block reads up to a block of rows, or of columns, past the last */
            piece->x = carve(memory, &used, (piece->rows.n + MAX_BLOCK_ROWS) * piece->stride * size);
            piece->z = carve(memory, &used, (piece->rows.n + MAX_BLOCK_ROWS) * piece->stride * size);
        }
        piece->n_active = carve(memory, &used, piece->n_anchors * sizeof(int32_t));
        piece->active_other = carve(memory, &used, n_pairs(piece) * sizeof(int32_t));
        piece->active_weight = carve(memory, &used, n_pairs(piece) * size);
    }
    return used;
}

idx batch_bytes(Batch *batch) { return lay_out(batch, NULL) + 64; }

void batch_open(Batch *batch, Team *team, char *memory)
{
    idx size = batch->typed->size, lanes = batch->typed->lanes;
    lay_out(batch, memory + (64 - (uintptr_t)memory % 64));
    for (Piece *piece = batch->pieces; piece < batch->pieces + batch->count; piece++) {
        idx longest = piece->k, row_bytes = piece->stride * size;
        for (idx a = 0; a < piece->n_anchors; a++)
            longest = larger(longest, piece->start[a + 1] - piece->start[a]);
        piece->longest = round_up(longest + lanes + 4, lanes);
        if (!piece->pulls)
            memset((char *)piece->x + piece->rows.n * row_bytes, 0, MAX_BLOCK_ROWS * row_bytes);
    }
    Call call = new_call(batch);
    if (!batch->pieces->pulls)
        run_items(team, &call, call.count, count_row_items, gather_item, 0, 16.0 * call.rows * call.stride);
}

static int opens_slot(const Call *call, idx p) { return p == 0 || call->pieces[p].slot != call->pieces[p - 1].slot; }

static idx count_factor_panels(void *context, idx job)
{
    Call *call = context;
    return opens_slot(call, job) ? packed_panels(call->typed, call->d) : 0;
}

static void pack_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Call *call = context;
    Rows upper = square_matrix(call->uppers + call->pieces[job].slot * call->d * call->d, call->d);
    pack_panel(call->typed, &upper, item, unit(call, job, 0));
}

static void project_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Call *call = context;
    const Piece *piece = call->pieces + job;
    idx begin = item * ITEM_ROWS, offset = begin * call->stride * call->typed->size;
    /* The slot's factor is the last one packed up to this piece. */
    const void *factor = unit(call, job + 1, -packed_panels(call->typed, call->d));
    call->typed->multiply((char *)piece->x + offset, call->stride, smaller(ITEM_ROWS, piece->rows.n - begin), call->d,
                          factor, call->d, 1, (char *)piece->z + offset, call->stride);
}

void batch_project(Batch *batch, Team *team, const double *uppers)
{
    Call call = new_call(batch);
    call.uppers = uppers;
    if (share_out(&call, team, count_factor_panels, panel_bytes(call.typed, call.d))) {
        run_items(team, &call, call.count, count_factor_panels, pack_item, 0,
                  4.0 * call.first[call.count] * call.unit_bytes);
        run_items(team, &call, call.count, count_row_items, project_item, 0, row_work(&call));
    }
    end_call(&call);
}

static void measure_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Call *call = context;
    const Piece *piece = call->pieces + job;
    call->typed->measure(piece, item * ITEM_ANCHORS, anchors_end(piece, item), call->reach[job], call->distances[job],
                         scratch);
}

void batch_measure(Batch *batch, Team *team, double **reach, double **distances)
{
    Call call = new_call(batch);
    call.reach = reach;
    call.distances = distances;
    run_items(team, &call, call.count, count_anchor_items, measure_item, pair_scratch(&call), pair_work(&call));
}

static void hinge_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Call *call = context;
    const Piece *piece = call->pieces + job;
    call->typed->hinge(piece, item * ITEM_ANCHORS, anchors_end(piece, item), call->smoothing, unit(call, job, item),
                       scratch);
}

void batch_hinge(Batch *batch, Team *team, double smoothing, double *sums)
{
    Call call = new_call(batch);
    call.smoothing = smoothing;
    if (share_out(&call, team, count_anchor_items, N_SUMS * sizeof(double)))
        run_items(team, &call, call.count, count_anchor_items, hinge_item, pair_scratch(&call), pair_work(&call));
    for (idx i = 0; team->status == STATUS_OK && i < call.first[call.count] * N_SUMS; i++)
        sums[i % N_SUMS] += ((double *)call.shared)[i];
    end_call(&call);
}

static void weigh_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Call *call = context;
    const Piece *piece = call->pieces + job;
    call->typed->weigh(piece, item * ITEM_ANCHORS, anchors_end(piece, item), call->weights[job]);
}

void batch_weigh(Batch *batch, Team *team, const double **weights)
{
    Call call = new_call(batch);
    call.weights = weights;
    run_items(team, &call, call.count, count_anchor_items, weigh_item, 0, 16.0 * call.pairs);
}

/* Every owner of rows reads all of a piece's active pairs, so a piece gets only its share of the threads. */
static idx count_owners(void *context, idx job)
{
    Call *call = context;
    idx share = parts_of(n_pairs(call->pieces + job) * call->threads, larger(call->pairs, 1));
    return smaller(larger(share, 1), parts_of(call->pieces[job].rows.n, ITEM_ROWS));
}

static void laplacian_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Call *call = context;
    idx n = call->pieces[job].rows.n, owners = count_owners(call, job);
    call->typed->laplacian(call->pieces + job, n * item / owners, n * (item + 1) / owners);
}

void batch_spread(Batch *batch, Team *team)
{
    Call call = new_call(batch);
    call.threads = team->threads;
    run_items(team, &call, call.count, count_owners, laplacian_item, 0, pair_work(&call));
}

/* Depends on the shape alone, since each segment is a partial sum. */
static idx count_segments(void *context, idx job)
{
    Call *call = context;
    return smaller(MAX_SEGMENTS, parts_of(call->pieces[job].rows.n, larger(256, 2 * call->d)));
}

static void outer_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Call *call = context;
    idx n = call->pieces[job].rows.n, segments = count_segments(call, job);
    call->typed->outer(call->pieces + job, n * item / segments, n * (item + 1) / segments, unit(call, job, item));
}

static idx count_merges(void *context, idx job)
{
    Call *call = context;
    return opens_slot(call, job) ? parts_of(call->d, MERGE_ROWS) : 0;
}

static void merge_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Call *call = context;
    idx d = call->d, next = job + 1, begin = item * MERGE_ROWS, n = smaller(MERGE_ROWS, d - begin);
    while (next < call->count && !opens_slot(call, next))
        next++;
    double *total = scratch, *out = call->out + call->pieces[job].slot * d * d;
    memset(total, 0, n * d * sizeof(double));
    for (idx segment = 0; segment < call->first[next] - call->first[job]; segment++) {
        const char *partial = unit(call, job, segment);
        for (idx r = begin; r < begin + n; r++)
            call->typed->add_to(total + (r - begin) * d + r, partial + (r * call->stride + r) * call->typed->size, d - r);
    }
    for (idx r = begin; r < begin + n; r++) {
        for (idx c = r; c < d; c++)
            out[r * d + c] += call->scale * total[(r - begin) * d + c];
    }
    for (idx c = begin + 1; c < d; c++) {
        for (idx r = begin; r < smaller(c, begin + n); r++)
            out[c * d + r] = out[r * d + c];
    }
}

void batch_scatter(Batch *batch, Team *team, double scale, double *out)
{
    Call call = new_call(batch);
    call.scale = scale;
    call.out = out;
    batch_spread(batch, team);
    if (share_out(&call, team, count_segments, (call.d + MAX_BLOCK_ROWS) * call.stride * call.typed->size)) {
        run_items(team, &call, call.count, count_segments, outer_item, 0, row_work(&call));
        run_items(team, &call, call.count, count_merges, merge_item, MERGE_ROWS * call.d * sizeof(double),
                  (double)call.first[call.count] * call.unit_bytes);
    }
    end_call(&call);
}
