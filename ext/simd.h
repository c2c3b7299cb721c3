/* The vector kernels, as one table of functions for each instruction set. */
#ifndef MTLMNN_SIMD_H
#define MTLMNN_SIMD_H

#include "rows.h"

/* Row counts of padded buffers are multiples of this, which every build's block height divides. */
#define ROW_PADDING 24
#define MAX_BLOCK_ROWS 8
#define MAX_PANEL_ROWS 32
#define MAX_STAGES 9
/* Of a search tree. Every build's panel divides a leaf, and its vector the children of a node. */
#define LEAF_ROWS 32
#define FANOUT 16
#define BOX_COLUMNS 16
/* A large matrix is factored this many rows at a time. Block heights and two vectors of float64 divide it. */
#define BAND_ROWS 96
/* Distances are measured to panels of so many rows, and held in tiles of this shape. */
#define PANEL_ROWS 32
#define DISTANCE_ROWS (2 * ROW_PADDING)
#define DISTANCE_COLUMNS 256

/* Anchors with their targets and other partners, as positions in `rows`. */
typedef struct {
    Rows rows;
    idx slot; /* which of a batch's metrics measures these pairs, and which sum they add to */
    idx n_anchors, k;
    const int32_t *anchors;
    const double *anchor_weight;
    const double *row_weight; /* what each row counts for as an impostor; NULL for ones */
    const int32_t *targets; /* n_anchors x k, with -1 after the last */
    const idx *start;       /* anchor a's partners are other[start[a] .. start[a + 1]) */
    const int32_t *other;

    /* For rows that come mapped. `floor` times its base square is added to each squared distance, unless those are
     * NULL, and each target pair's weight gains `pull` times its anchor's. */
    int pulls;
    double pull, floor;
    const double *base, *target_base;

    /* Workspace, in the batch's precision. */
    idx stride, longest;
    void *x; /* the rows, padded */
    void *z; /* the mapped rows, and later the Laplacian times x */
    /* The pairs of non-zero weight. Anchor a's begin at active_offset(a). */
    int32_t *n_active, *active_other;
    void *active_weight;
} Piece;

static inline idx active_offset(const Piece *piece, idx a)
{
    return piece->start[a] - piece->start[0] + a * piece->k;
}

/* LINEAR_LOSS is the sum of multipliers times violations. The last two are only for a piece that has `pulls`:
 * the weighted squares to the targets, and the derivative by `floor` of what the pairs' weights stand for. */
enum { SMOOTH_LOSS, HINGE_LOSS, MULTIPLIER_SUM, LINEAR_LOSS, PULL_LOSS, FLOOR_SLOPE, N_SUMS };

/* n rows of a product, over some of its depth. */
typedef struct {
    const void *left;
    idx transposed_stride; /* 0 if `left` lies row by row */
    idx n, depth, packed_depth, columns;
    int add;
    const void *packed;
} Part;

/* One term of a kernel machine. It adds `coefficients`, n_classes x n_rows, times a query's kernel values with the
 * rows from `first` on to the columns `classes` of that query's scores. `root` and `rate` are as for `decay`. */
typedef struct {
    const void *coefficients;
    const idx *classes;
    idx n_classes, first, n_rows;
    int root;
    double rate, *scores;
    idx score_stride;
} Term;

/* The arguments of the regressor's kernel between n and m rows. `left` and `right` hold those rows' squared norms,
 * then their tasks, then their groups. `squares` and `out` are n x m. `sums` is n x N_PARAMETERS, or NULL. */
enum { CURVE, TASK_CURVE, SLOPES, TASK_SLOPES, TASK_INTERCEPT, GROUP, NEAR, RATE, NEAR_RATE, N_PARAMETERS };
typedef struct {
    double parameters[N_PARAMETERS];
    const double *squares, *left, *right;
    idx n, m;
    double *out, *sums;
} Covariance;

/* Kernels that exist in float32 and in float64. Padded buffers are 64-byte aligned. */
typedef struct {
    idx size, lanes;
    /* Copies rows [begin, end) to `out`, zero-filling each to `stride`. */
    void (*gather)(const Rows *rows, idx begin, idx end, void *out, idx stride);
    /* Lays out rows [begin, begin + 2 * lanes) of `rows` as the columns of one panel. */
    void (*pack)(const Rows *rows, idx begin, void *panel);
    /* out = a . packed. If `triangular`, column c of the product starts from column c of a. */
    void (*multiply)(const void *a, idx a_stride, idx n, idx depth, const void *packed, idx columns,
                     int triangular, void *out, idx out_stride);
    void (*multiply_part)(const Part *part, void *out, idx out_stride);
    /* out = the sum of weight[p] times row which[p]. */
    void (*combine_rows)(const char *rows, idx row_bytes, idx d, const int32_t *which, const double *weight, idx count,
                         void *out);
    void (*measure)(const Piece *piece, idx begin, idx end, double *reach, double *distances, void *scratch);
    void (*hinge)(const Piece *piece, idx begin, idx end, double smoothing, double *sums, void *scratch);
    void (*weigh)(const Piece *piece, idx begin, idx end, const double *weights);
    void (*laplacian)(const Piece *piece, idx begin, idx end);
    /* The upper triangle of x' z over rows [begin, end). */
    void (*outer)(const Piece *piece, idx begin, idx end, void *out);
    /* total += a row of that triangle. */
    void (*add_to)(double *total, const void *values, idx n);
    /* The distances from n rows to m others. A panel of those has each column in turn, and last the squared norms. */
    void (*distance_tile)(int manhattan, const void *rows, idx n, idx d, const void *panels, idx m, void *tile);
    /* Adds what m of the term's rows, from its row `first` on, give n queries, whose distances to them are in `tile`. */
    void (*add_term)(const Term *term, idx first, idx m, const void *tile, const idx *asking, idx n);
    void (*update_tile)(const void *band, const void *strip, const void *next, void *tile);
    void (*solve_tile)(const void *upper, void *tile);
} Typed;

/* Rows packed for the tile kernel. A panel holds, for each stage, half the squared norms of the columns
 * up to its end, and then every column; each of those is `panel_rows` floats. */
typedef struct {
    float *data;
    idx d, n_stages, stage_end[MAX_STAGES];
} Panels;

/* A query as the tile kernel takes it: floats at these offsets. Its columns are negated, so that a sum with
 * a panel is |row|^2 / 2 - query . row, which each stage compares with its bound. */
enum { RECORD_SLACK, RECORD_NORMS, RECORD_BOUNDS = RECORD_NORMS + MAX_STAGES, RECORD_COLUMNS = RECORD_BOUNDS + MAX_STAGES };

/* A query rounded to bytes: 32-bit words at these offsets. See codes.h. */
enum { CODE_BOUND, CODE_BASE, CODE_WORDS };

/* A list of queries against one panel. `sift` adds the columns from stage `done` (at first -1) to `stage`, and
 * shortens the list to the queries with a row within their limit. Each has a panel's worth of `sums`, and a
 * mask of such rows. */
typedef struct {
    const Panels *panels;
    const float *panel, *records;
    idx record_floats, done, stage, count;
    int32_t *list;
    float *sums;
    uint32_t *masks;
} Sieve;

typedef struct {
    int32_t child[FANOUT];               /* a node, or the complement of a leaf */
    int32_t first[FANOUT], last[FANOUT]; /* the range of its rows' positions, which is empty for no child */
    int32_t place;                       /* FANOUT times its parent, plus its place among that one's children */
} Node;

/* A query as the boxes take it. */
typedef struct {
    float key[BOX_COLUMNS];
    float limit;     /* no row at this squared distance or beyond can be a result */
    int32_t span[4]; /* see `Search` */
    int32_t home[2]; /* the range of leaves that it has been through already */
} Probe;

/* Reference rows sorted by class, for the energy rule. */
typedef struct {
    const double *z; /* n x d; or NULL, and then a query comes as its d = n squared distances */
    idx d, n_classes, k;
    const idx *class_start;
    const double *weight; /* of each row; NULL for ones */
    const double *reach;  /* n x k: one plus each target's squared distance, 0 where missing */
    double push_weight;
} Reference;

typedef struct {
    const char *name;
    idx block_rows, panel_rows;
    int byte_levels; /* the largest size of a code; 0 without a kernel for bytes */
    Typed typed[2]; /* float32, float64 */
    /* For each listed query, a mask of the children in its reach; for each child, how many reach it. */
    void (*reach_children)(const Node *node, const float *boxes, idx columns, const Probe *probes, const int32_t *list,
                           idx count, uint32_t *masks, int32_t *n_reaching);
    idx (*nearest_child)(const Node *node, const float *boxes, idx columns, const Probe *probe);
    /* Copies the entries whose masks have this bit, and returns how many. */
    idx (*pick)(const int32_t *list, const uint32_t *masks, idx count, idx bit, int32_t *out);
    void (*sift)(Sieve *sieve);
    /* Copies the listed queries that some row of the panel may be near to, and returns how many. */
    idx (*sift_coarsely)(const int32_t *panel, idx words, const int32_t *codes, const int32_t *list, idx count,
                         int32_t *out);
    void (*round_query)(const Panels *panels, const double *row, const double *origin, double scale, float *out,
                        double *norms);
    void (*round_panel)(const Panels *panels, const double *rows, idx stride, const double *origin, double scale,
                        float *out, double *norms);
    double (*squared_distance)(const double *a, const double *b, idx d);
    void (*cholesky)(const double *matrix, idx d, double *upper);
    void (*dots)(const float *history, idx m, idx stride, const double *vector, idx n, double *out);
    void (*combine)(const float *history, idx m, idx stride, const double *weights, const double *vector, idx n,
                    double *out);
    void (*energies)(const Reference *reference, const double *queries, idx n, double *out, void *scratch);
    uint64_t (*survey)(const double *row, idx d, double *low, double *high);
    void (*decay)(const double *squares, idx n, int root, double rate, double height, double *out);
    void (*covariance_row)(const Covariance *covariance, idx row);
} Build;

/* The builds that this CPU can run, fastest first, then NULL. */
const Build *runnable_build(int number);

#endif
