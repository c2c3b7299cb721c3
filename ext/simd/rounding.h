/* Rounding float64 rows to the float32 that a search filters by, with their squared norms up to each stage. */

typedef float half_vec __attribute__((vector_size(VECTOR_BYTES / 2), may_alias, aligned(1)));

static void round_query(const Panels *panels, const double *row, const double *origin, double scale, float *out,
                        double *norms)
{
    vec sum = {0};
    double rest = 0;
    for (idx stage = 0, c = 0; stage < panels->n_stages; stage++) {
        for (; c + LANES <= panels->stage_end[stage]; c += LANES) {
            vec value = scale * (AT(row + c) - AT(origin + c));
            *(half_vec *)(out + c) = __builtin_convertvector(value, half_vec);
            sum += value * value;
        }
        for (; c < panels->stage_end[stage]; c++) {
            double value = scale * (row[c] - origin[c]);
            out[c] = (float)value;
            rest += value * value;
        }
        norms[stage] = total_double(sum) + rest;
    }
}

/* A panel has four vectors' worth of float64 rows. */
static void round_panel(const Panels *panels, const double *rows, idx stride, const double *origin, double scale,
                        float *out, double *norms)
{
    for (idx v = 0; v < 4; v++, rows += LANES * stride) {
        vec sum = {0};
        for (idx stage = 0, c = 0; stage < panels->n_stages; stage++) {
            for (; c < panels->stage_end[stage]; c++) {
                vec value = {0};
                UNROLLED for (int lane = 0; lane < LANES; lane++)
                    value[lane] = rows[lane * stride + c];
                value = scale * (value - origin[c]);
                ((half_vec *)out)[4 * c + v] = __builtin_convertvector(value, half_vec);
                sum += value * value;
            }
            AT(norms + (4 * stage + v) * LANES) = sum;
        }
    }
}
