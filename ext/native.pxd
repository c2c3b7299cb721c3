# The C interface. The headers beside this file document it.
from libc.stdint cimport int32_t, uint64_t

ctypedef Py_ssize_t idx


cdef extern from "team.h" nogil:
    enum:
        STATUS_OK, STATUS_NO_MEMORY, STATUS_INTERRUPTED, STATUS_TOO_MANY_PAIRS
    ctypedef struct Team:
        int threads
        int status
        int (*interrupted)() noexcept nogil
        double next_poll
    int openmp_threads()


cdef extern from "simd.h" nogil:
    enum:
        N_SUMS
    ctypedef struct Rows:
        const char *data
        idx row_bytes, column_bytes, n, d
        int is_double
        const idx *index
        const double *centre
    ctypedef struct Piece:
        Rows rows
        idx slot, n_anchors, k
        const int32_t *anchors
        const double *anchor_weight
        const double *row_weight
        const int32_t *targets
        const idx *start
        const int32_t *other
        int pulls
        double pull, floor
        const double *base
        const double *target_base
        void *x
        void *z
        int32_t *n_active
        int32_t *active_other
        void *active_weight
    idx active_offset(const Piece *piece, idx a)
    ctypedef struct Typed:
        idx size, lanes
    ctypedef struct Reference:
        const double *z
        idx d, n_classes, k
        const idx *class_start
        const double *weight
        const double *reach
        double push_weight
    ctypedef struct Build:
        const char *name
        Typed typed[2]
    const Build *runnable_build(int number)


cdef extern from "products.h" nogil:
    ctypedef struct Product:
        Rows left, right
        int transposed
        char *out
        idx out_row_bytes
        int out_is_double
    void multiply_all(const Typed *typed, Team *team, Product *products, idx count)


cdef extern from "sparse.h" nogil:
    ctypedef struct Sparse:
        idx n, d
        const idx *start
        const int32_t *column
        const double *value
    void sparse_times_dense(const Typed *typed, Team *team, const Sparse *left, const Rows *right, char *out,
                            idx out_row_bytes)
    void add_sparse_squares(Team *team, const Sparse *queries, const Sparse *rows, const Sparse *columns,
                            const double *norms, double *out)


cdef extern from "dense.h" nogil:
    void cholesky_all(const Build *build, Team *team, const double *matrices, idx count, idx d,
                      double *uppers)
    void history_dots(const Build *build, Team *team, const float *history, idx m, idx n,
                      const double *vector, double *out)
    void history_combine(const Build *build, Team *team, const float *history, idx m, idx n,
                         const double *weights, const double *vector, double *out)
    void history_pair(Team *, const double *, const double *, const double *, idx, float *, double *)
    ctypedef struct Penalties:
        const double *matrices
        const double *weights
        const double *priors
        idx count, d
        double *values
        const double *linear
        double *gradient
    void penalise(Team *, Penalties *)
    void class_energies(const Build *build, Team *team, const Reference *reference, const double *queries,
                        idx n, double *out)
    void survey_rows(const Build *build, Team *team, const Rows *rows, uint64_t *hashes, double *extremes)


cdef extern from "similarity.h" nogil:
    enum: PANEL_ROWS
    ctypedef struct Term:
        const void *coefficients
        const idx *classes
        idx n_classes, first, n_rows
        int root
        double rate
        double *scores
        idx score_stride
    ctypedef struct Measure:
        const Typed *typed
        Rows queries
        const char *panels
        idx m
        int manhattan
    ctypedef struct TermJob:
        idx first, n
        const idx *asking
        const Term *terms
        idx n_terms
    void all_distances(const Measure *measure, Team *team, int symmetric, double *out)
    void add_terms(const Measure *measure, Team *team, const TermJob *jobs, idx n_jobs)
    void decay_all(const Build *build, Team *team, const double *squares, idx n, int root, double rate,
                   double height, double *out)
    enum: N_PARAMETERS
    ctypedef struct Covariance:
        double parameters[N_PARAMETERS]
        const double *squares
        const double *left
        const double *right
        idx n, m
        double *out
        double *sums
    void covariance_all(const Build *build, Team *team, const Covariance *covariance)


cdef extern from "factor.h" nogil:
    int factor_in_place(const Build *build, const Typed *typed, Team *team, double *matrix, idx n,
                        double *workspace)
    idx factor_workspace(const Typed *typed, idx n)


cdef extern from "interpolate.h" nogil:
    void interpolate_columns(const Build *build, Team *team, const Rows *rows, const double *knots,
                             const double *values, idx m, void *out)


cdef extern from "gradient.h" nogil:
    ctypedef struct Batch:
        const Typed *typed
        Piece *pieces
        idx count
    idx batch_bytes(Batch *batch)
    void batch_open(Batch *batch, Team *team, char *memory)
    void batch_project(Batch *batch, Team *team, const double *uppers)
    void batch_measure(Batch *batch, Team *team, double **reach, double **distances)
    void batch_hinge(Batch *batch, Team *team, double smoothing, double *sums)
    void batch_weigh(Batch *batch, Team *team, const double **weights)
    void batch_spread(Batch *batch, Team *team)
    void batch_scatter(Batch *batch, Team *team, double scale, double *out)


cdef extern from "search.h" nogil:
    enum:
        LEAF_ROWS, BOX_COLUMNS
    ctypedef struct Panels:
        idx d
    ctypedef struct Tree:
        const idx *segment_start
        idx n_segments, columns, n_leaves
        int32_t *position
    ctypedef struct Index:
        const Build *build
        Rows rows
        const double *map
        int triangular
        idx coded_columns
        Tree tree
        Panels panels
    ctypedef struct Search:
        const Index *index
        Rows queries
        const int32_t *spans
        idx k
        double tie
        double *squares
        idx *neighbours
        const double *radius
        const idx *old_start
        const int32_t *old_other
        const double *old_squares
        double keep
        idx *start
        int capped
        idx products
    void index_open_all(Team *team, Index **indexes, idx count)
    void index_close(Index *index)
    void search_all(Team *team, Search *searches, idx count, idx max_pairs)
    void search_collect(const Search *search, int32_t *other)
    void search_close(Search *search)
