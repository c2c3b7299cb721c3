#include "similarity.h"

#include <string.h>

#define DECAY_CHUNK 16384

typedef struct {
    Measure measure;
    const TermJob *jobs;
    int symmetric;
    double *out;
} Call;

/* An item's scratch holds a tile of distances, followed by its queries. */
static idx tile_bytes(const Measure *m) { return DISTANCE_ROWS * DISTANCE_COLUMNS * m->typed->size; }
static size_t scratch_bytes(const Measure *m) { return tile_bytes(m) + DISTANCE_ROWS * m->queries.d * m->typed->size; }
static double work(const Measure *m) { return (double)m->queries.n * m->m * (m->queries.d + 16); }

static void read_queries(const Measure *m, idx first, idx n, char *scratch)
{
    m->typed->gather(&m->queries, first, first + n, scratch + tile_bytes(m), m->queries.d);
}

/* Fills the tile for n queries and the rows from `column` on, and returns where those end. */
static idx measure_tile(const Measure *m, idx n, idx column, char *scratch)
{
    idx d = m->queries.d, count = smaller(DISTANCE_COLUMNS, m->m - column);
    m->typed->distance_tile(m->manhattan, scratch + tile_bytes(m), n, d, m->panels + column * (d + 1) * m->typed->size,
                            count, scratch);
    return column + count;
}

static idx count_bands(void *context, idx job) { return parts_of(((Call *)context)->measure.queries.n, DISTANCE_ROWS); }

static void distances_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Call *call = context;
    const Measure *m = &call->measure;
    const idx row = item * DISTANCE_ROWS, n = smaller(DISTANCE_ROWS, m->queries.n - row);
    const double *tile = scratch;
    read_queries(m, row, n, scratch);
    /* Of a symmetric matrix, an item writes its band from the diagonal block on, and what lies below that block. */
    const idx first = call->symmetric ? row : 0;
    for (idx column = first - first % PANEL_ROWS; column < m->m; column += DISTANCE_COLUMNS) {
        idx begin = larger(column, first), end = measure_tile(m, n, column, scratch);
        for (idx i = 0; i < n; i++)
            memcpy(call->out + (row + i) * m->m + begin, tile + i * DISTANCE_COLUMNS + begin - column, (end - begin) * sizeof(double));
        for (idx j = larger(column, row + n); call->symmetric && j < end; j++) {
            for (idx i = 0; i < n; i++)
                call->out[j * m->m + row + i] = tile[i * DISTANCE_COLUMNS + j - column];
        }
    }
}

void all_distances(const Measure *measure, Team *team, int symmetric, double *out)
{
    Call call = {*measure, NULL, symmetric, out};
    run_items(team, &call, 1, count_bands, distances_item, scratch_bytes(measure), work(measure));
}

static idx count_job_bands(void *context, idx job) { return parts_of(((Call *)context)->jobs[job].n, DISTANCE_ROWS); }

static void terms_item(Team *team, void *context, idx number, idx item, void *scratch)
{
    const Measure *m = &((Call *)context)->measure;
    const TermJob *job = ((Call *)context)->jobs + number;
    const idx row = item * DISTANCE_ROWS, n = smaller(DISTANCE_ROWS, job->n - row);
    read_queries(m, job->first + row, n, scratch);
    for (idx column = 0; column < m->m; column += DISTANCE_COLUMNS) {
        idx last = measure_tile(m, n, column, scratch);
        for (const Term *term = job->terms; term < job->terms + job->n_terms; term++) {
            idx begin = larger(column, term->first), end = smaller(last, term->first + term->n_rows);
            if (begin < end)
                m->typed->add_term(term, begin - term->first, end - begin,
                                   (char *)scratch + (begin - column) * m->typed->size, job->asking + row, n);
        }
    }
}

void add_terms(const Measure *measure, Team *team, const TermJob *jobs, idx n_jobs)
{
    Call call = {*measure, jobs, 0, NULL};
    run_items(team, &call, n_jobs, count_job_bands, terms_item, scratch_bytes(measure), work(measure));
}

typedef struct {
    const Build *build;
    const double *squares;
    idx n;
    int root;
    double rate, height, *out;
} Decay;

static idx count_chunks(void *context, idx job) { return parts_of(((Decay *)context)->n, DECAY_CHUNK); }

static void decay_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Decay *all = context;
    idx begin = item * DECAY_CHUNK;
    all->build->decay(all->squares + begin, smaller(DECAY_CHUNK, all->n - begin), all->root, all->rate, all->height,
                      all->out + begin);
}

void decay_all(const Build *build, Team *team, const double *squares, idx n, int root, double rate, double height,
               double *out)
{
    Decay all = {build, squares, n, root, rate, height, out};
    run_items(team, &all, 1, count_chunks, decay_item, 0, 4.0 * n);
}

typedef struct {
    const Build *build;
    const Covariance *covariance;
} CovarianceCall;

static idx count_row_bands(void *context, idx job) { return parts_of(((CovarianceCall *)context)->covariance->n, DISTANCE_ROWS); }

static void covariance_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const CovarianceCall *call = context;
    for (idx row = item * DISTANCE_ROWS; row < smaller((item + 1) * DISTANCE_ROWS, call->covariance->n); row++)
        call->build->covariance_row(call->covariance, row);
}

void covariance_all(const Build *build, Team *team, const Covariance *covariance)
{
    CovarianceCall call = {build, covariance};
    run_items(team, &call, 1, count_row_bands, covariance_item, 0, 16.0 * covariance->n * covariance->m);
}
