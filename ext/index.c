#include "index.h"

#include <math.h>
#include <string.h>

#include "dense.h"

#define SAMPLE_ROWS 9
#define FIRST_STAGE 16
/* A row whose squared norm passes this could overflow float32, so it passes every filter instead. */
#define LARGEST_NORM 1e30
#define ALWAYS_NEAR -1e37f
/* Covers products that underflow. */
#define ABSOLUTE_ERROR 1e-30

static idx padded_width(const Index *index) { return round_up(index->rows.d, index->build->typed[1].lanes); }

size_t convert_scratch(const Index *index) { return 2 * CONVERT_ROWS * padded_width(index) * sizeof(double); }

const double *convert_rows(const Index *index, const Rows *rows, idx begin, idx end, void *scratch, idx *stride)
{
    const Typed *typed = &index->build->typed[1];
    Rows centred = *rows;
    centred.centre = index->centre;
    *stride = padded_width(index);
    double *plain = scratch, *mapped = plain + CONVERT_ROWS * *stride;
    typed->gather(&centred, begin, end, plain, *stride);
    if (!index->upper)
        return plain;
    typed->multiply(plain, *stride, end - begin, rows->d, index->factor, rows->d, 1, mapped, *stride);
    return mapped;
}

float round_row(const Index *index, const double *row, double sign, float *out, float *halves, idx step)
{
    const Panels *panels = &index->panels;
    /* Rounding the inputs costs 4 units of roundoff, and each of the d + n_stages additions 2 more. */
    const double error = (2.0 * panels->d + 32) * 0x1p-24, scale = sign * index->scale;
    double norm = 0;
    for (idx stage = 0, c = 0; stage < panels->n_stages; stage++) {
        double sums[4] = {0};
        for (; c < panels->stage_end[stage]; c++) {
            double value = scale * row[c];
            out[c * step] = (float)value;
            sums[c & 3] += value * value;
        }
        double part = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        halves[stage * step] = (float)((part * (1 - error) - ABSOLUTE_ERROR) / 2);
        norm += part;
    }
    if (norm < LARGEST_NORM)
        return (float)(2 * (error * norm + MAX_STAGES * ABSOLUTE_ERROR));
    for (idx c = 0; c < panels->d; c++)
        out[c * step] = 0;
    for (idx stage = 0; stage < panels->n_stages; stage++)
        halves[stage * step] = stage ? 0 : ALWAYS_NEAR;
    return INFINITY;
}

static double middle_of(double a, double b, double c)
{
    double low = a < b ? a : b, high = a < b ? b : a;
    return c < low ? low : c > high ? high : c;
}

/* The middle of three middles, among SAMPLE_ROWS values. No three of them can drag it away. */
static double ninther(const double *values, idx step)
{
    double middles[3];
    for (idx i = 0; i < 3; i++)
        middles[i] = middle_of(values[i * step], values[(i + 3) * step], values[(i + 6) * step]);
    return middle_of(middles[0], middles[1], middles[2]);
}

/* Any centre and scale give exact results. These, from a few rows, keep the rounding bound tight. */
static void choose_frame(Index *index, double *sample)
{
    idx n = index->rows.n, d = index->rows.d;
    double sizes[SAMPLE_ROWS] = {0}, largest = 0;
    memset(sample, 0, SAMPLE_ROWS * d * sizeof(double));
    for (idx i = 0; i < SAMPLE_ROWS && n > 0; i++)
        index->build->typed[1].gather(&index->rows, i * n / SAMPLE_ROWS, i * n / SAMPLE_ROWS + 1, sample + i * d, d);
    for (idx c = 0; c < d; c++)
        index->centre[c] = ninther(sample + c, d);
    for (idx i = 0; i < SAMPLE_ROWS && !index->upper; i++) {
        for (idx c = 0; c < d; c++) {
            double size = fabs(sample[i * d + c] - index->centre[c]);
            sizes[i] = size > sizes[i] ? size : sizes[i];
        }
        largest = sizes[i] > largest ? sizes[i] : largest;
    }
    double usual = ninther(sizes, 1);
    index->scale = usual > 1e-300 ? 1 / usual : largest > 1e-300 ? 1 / largest : 1;
}

static void plan_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    Index *index = ((Index **)context)[job];
    const Typed *typed = &index->build->typed[1];
    Panels *panels = &index->panels;
    idx d = panels->d = index->rows.d, padded = round_up(index->rows.n, index->build->panel_rows);

    /* Only the solver's rows, which come with a factor, have their most telling columns first. */
    panels->n_stages = 0;
    for (idx end = FIRST_STAGE; index->upper && 3 * end <= 2 * d && panels->n_stages < MAX_STAGES - 1; end *= 2)
        panels->stage_end[panels->n_stages++] = end;
    panels->stage_end[panels->n_stages++] = d;

    panels->data = allocate(team, padded * (d + panels->n_stages) * sizeof(float));
    index->slack = allocate(team, index->rows.n * sizeof(float));
    index->centre = allocate(team, d * sizeof(double));
    index->factor = allocate(team, index->upper ? packed_panels(typed, d) * panel_bytes(typed, d) : 0);
    if (!panels->data || !index->slack || !index->centre || !index->factor)
        return;
    choose_frame(index, scratch);
    Rows upper = square_matrix(index->upper, d);
    for (idx panel = 0; index->upper && panel < packed_panels(typed, d); panel++)
        pack_panel(typed, &upper, panel, index->factor);
}

static idx count_pack_items(void *context, idx job) { return parts_of(((Index **)context)[job]->rows.n, CONVERT_ROWS); }

static void pack_item(Team *team, void *context, idx job, idx item, void *scratch)
{
    const Index *index = ((Index **)context)[job];
    idx width = index->build->panel_rows, n_stages = index->panels.n_stages, height = n_stages + index->rows.d;
    idx begin = item * CONVERT_ROWS, end = smaller(begin + CONVERT_ROWS, index->rows.n), stride;
    const double *rows = convert_rows(index, &index->rows, begin, end, scratch, &stride);
    for (idx i = begin; i < round_up(end, width); i++) {
        float *halves = index->panels.data + i / width * width * height + i % width;
        if (i < end) {
            index->slack[i] = round_row(index, rows + (i - begin) * stride, 1, halves + n_stages * width, halves, width);
        } else {
            for (idx c = 0; c < height; c++)
                halves[c * width] = c ? 0 : -ALWAYS_NEAR;
        }
    }
}

void index_open_all(Team *team, Index **indexes, idx count)
{
    idx scratch = 0;
    double work = 0;
    for (idx job = 0; job < count; job++) {
        scratch = larger(scratch, convert_scratch(indexes[job]));
        work += 32.0 * indexes[job]->rows.n * indexes[job]->rows.d;
    }
    run_items(team, indexes, count, one_item, plan_item, scratch / CONVERT_ROWS * SAMPLE_ROWS, work);
    run_items(team, indexes, count, count_pack_items, pack_item, scratch, work);
}

void index_close(Index *index)
{
    release(index->panels.data);
    release(index->slack);
    release(index->centre);
    release(index->factor);
}
