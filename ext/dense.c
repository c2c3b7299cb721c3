#include "dense.h"

#include <math.h>
#include <string.h>

typedef struct {
    const Build *build;
    const double *matrices;
    idx d;
    double *uppers;
} Factors;

static void cholesky_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Factors *all = context;
    all->build->cholesky(all->matrices + job * all->d * all->d, all->d, all->uppers + job * all->d * all->d);
}

void cholesky_all(const Build *build, Team *team, const double *matrices, idx count, idx d, double *uppers)
{
    Factors all = {build, matrices, d, uppers};
    run_items(team, &all, count, one_item, cholesky_item, 0, (double)count * d * d * d);
}

#define HISTORY_CHUNK 2048

typedef struct {
    const Build *build;
    const float *history;
    idx m, n;
    const double *weights, *vector;
    double *out;
} History;

static idx count_chunks(void *context, idx job) { return parts_of(((History *)context)->n, HISTORY_CHUNK); }

static void dots_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    History *h = context;
    idx begin = item * HISTORY_CHUNK;
    h->build->dots(h->history + begin, h->m, h->n, h->vector + begin, smaller(HISTORY_CHUNK, h->n - begin),
                   h->out + item * h->m);
}

void history_dots(const Build *build, Team *team, const float *history, idx m, idx n, const double *vector,
                  double *out)
{
    idx chunks = parts_of(n, HISTORY_CHUNK);
    History h = {build, history, m, n, NULL, vector, allocate(team, chunks * m * sizeof(double))};
    run_items(team, &h, 1, count_chunks, dots_item, 0, 4.0 * m * n);
    for (idx i = 0; i < m && team->status == STATUS_OK; i++) {
        out[i] = 0;
        for (idx chunk = 0; chunk < chunks; chunk++)
            out[i] += h.out[chunk * m + i];
    }
    release(h.out);
}

static void combine_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    History *h = context;
    idx begin = item * HISTORY_CHUNK;
    h->build->combine(h->history + begin, h->m, h->n, h->weights, h->vector + begin,
                      smaller(HISTORY_CHUNK, h->n - begin), h->out + begin);
}

void history_combine(const Build *build, Team *team, const float *history, idx m, idx n, const double *weights,
                     const double *vector, double *out)
{
    History h = {build, history, m, n, weights, vector, out};
    run_items(team, &h, 1, count_chunks, combine_item, 0, 4.0 * m * n);
}

typedef struct {
    const double *s, *old_gradient, *gradient;
    idx n;
    float *pair;
    double *products;
} Pair;

static idx count_pair_chunks(void *context, idx job) { return parts_of(((Pair *)context)->n, HISTORY_CHUNK); }

static void pair_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Pair p = *(Pair *)context;
    const idx begin = item * HISTORY_CHUNK, end = smaller(begin + HISTORY_CHUNK, p.n);
    double s_s = 0, s_y = 0, y_y = 0;
#pragma omp simd reduction(+ : s_s, s_y, y_y)
    for (idx i = begin; i < end; i++) {
        double s = p.s[i], y = p.gradient[i] - p.old_gradient[i];
        s_s += s * s, s_y += s * y, y_y += y * y;
    }
    for (idx i = begin; p.pair && i < end; i++)
        p.pair[i] = (float)p.s[i], p.pair[p.n + i] = (float)(p.gradient[i] - p.old_gradient[i]);
    p.products[3 * item] = s_s, p.products[3 * item + 1] = s_y, p.products[3 * item + 2] = y_y;
}

void history_pair(Team *team, const double *s, const double *old_gradient, const double *gradient, idx n, float *pair,
                  double *products)
{
    idx chunks = parts_of(n, HISTORY_CHUNK);
    Pair p = {s, old_gradient, gradient, n, pair, allocate(team, 3 * chunks * sizeof(double))};
    run_items(team, &p, 1, count_pair_chunks, pair_item, 0, 16.0 * n);
    for (idx i = 0; i < 3 * chunks && team->status == STATUS_OK; i++)
        products[i % 3] += p.products[i];
    release(p.products);
}

#define PENALTY_ROWS 32

static idx count_penalty_items(void *context, idx job) { return parts_of(((Penalties *)context)->d, PENALTY_ROWS); }

static void penalty_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Penalties p = *(Penalties *)context;
    const double weight = p.weights[job];
    double *excess = scratch;
    for (idx r = item * PENALTY_ROWS; r < smaller((item + 1) * PENALTY_ROWS, p.d); r++) {
        const idx first = (job * p.d + r) * p.d;
        double value = 0;
        memcpy(excess, p.matrices + first, p.d * sizeof(double));
        excess[r] -= p.priors[job];
#pragma omp simd reduction(+ : value)
        for (idx c = 0; c < p.d; c++)
            value += weight * excess[c] * excess[c];
        p.values[job * p.d + r] = value;
        for (idx c = 0; p.gradient && c < p.d; c++)
            p.gradient[first + c] += p.linear[first + c] + 2 * weight * excess[c];
    }
}

void penalise(Team *team, Penalties *p)
{
    run_items(team, p, p->count, count_penalty_items, penalty_item, p->d * sizeof(double), 16.0 * p->count * p->d * p->d);
}

typedef struct {
    const Build *build;
    const Reference *reference;
    const double *queries;
    idx n, lanes;
    double *out;
} Energies;

static idx count_query_vectors(void *context, idx job)
{
    Energies *e = context;
    return parts_of(e->n, e->lanes);
}

static void energy_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Energies *e = context;
    idx begin = item * e->lanes;
    e->build->energies(e->reference, e->queries + begin * e->reference->d, smaller(e->lanes, e->n - begin),
                       e->out + begin * e->reference->n_classes, scratch);
}

void class_energies(const Build *build, Team *team, const Reference *reference, const double *queries, idx n,
                    double *out)
{
    Energies e = {build, reference, queries, n, build->typed[1].lanes, out};
    idx rows = reference->class_start[reference->n_classes];
    idx vectors = reference->d + reference->k + 2 * reference->n_classes + rows + MAX_BLOCK_ROWS;
    vectors += 3 * smaller(reference->n_classes * reference->k, rows) + 1; /* the targets' reaches, and their order */
    run_items(team, &e, 1, count_query_vectors, energy_item, vectors * e.lanes * sizeof(double),
              (double)n * rows * reference->d);
}

#define SURVEY_PARTS 32

typedef struct {
    const Build *build;
    const Rows *rows;
    idx parts, stride;
    uint64_t *hashes;
    double *extremes; /* two padded rows for each part */
} Survey;

static idx count_survey_parts(void *context, idx job) { return ((Survey *)context)->parts; }

static void survey_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Survey *s = context;
    double *low = s->extremes + 2 * item * s->stride, *high = low + s->stride;
    for (idx c = 0; c < s->stride; c++)
        low[c] = INFINITY, high[c] = -INFINITY;
    for (idx i = s->rows->n * item / s->parts, end = s->rows->n * (item + 1) / s->parts; i < end; i++) {
        s->build->typed[1].gather(s->rows, i, i + 1, scratch, s->stride);
        s->hashes[i] = s->build->survey(scratch, s->rows->d, low, high);
    }
}

void survey_rows(const Build *build, Team *team, const Rows *rows, uint64_t *hashes, double *extremes)
{
    idx d = rows->d, stride = round_up(d, build->typed[1].lanes), parts = smaller(SURVEY_PARTS, rows->n / 64 + 1);
    Survey s = {build, rows, parts, stride, hashes, allocate(team, 2 * parts * stride * sizeof(double))};
    run_items(team, &s, 1, count_survey_parts, survey_item, stride * sizeof(double), 16.0 * rows->n * stride);
    for (idx part = 0; part < parts && team->status == STATUS_OK; part++) {
        const double *low = s.extremes + 2 * part * stride, *high = low + stride;
        for (idx c = 0; c < d; c++) {
            extremes[c] = part && extremes[c] < low[c] ? extremes[c] : low[c];
            extremes[d + c] = part && extremes[d + c] > high[c] ? extremes[d + c] : high[c];
        }
    }
    release(s.extremes);
}
