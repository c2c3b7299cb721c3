cdef class Index:
    """Rows that `nearest` and `impostors` can search, once `open_indexes` has packed them.

    Impostors are measured after `linear_map` is applied. For nearest neighbours the map must be a rotation,
    which changes no distance and only helps to prune. If `segments` is given, it holds the positions at which
    runs of rows (such as classes) begin and end, and each run is sorted into a k-d tree on the leading
    columns. The first `coded_columns` columns are compared as bytes before they are compared as floats.
    `products` counts the multiply-adds that searches have taken, with four on bytes counted as one.
    """

    cdef c.Index index
    cdef readonly Rows rows
    cdef readonly idx products
    cdef tuple arrays
    cdef bint opened, ready

    def __init__(self, Rows rows not None, linear_map=None, segments=None, idx coded_columns=0,
                 bint triangular=False):
        cdef idx d = rows.rows.d if linear_map is None else len(linear_map)
        self.index.tree.columns = 0 if segments is None else min(d, c.BOX_COLUMNS)
        if segments is None:
            segments = np.array([0, len(rows)], np.intp)
        elif segments[0] != 0 or segments[len(segments) - 1] != len(rows) or (np.diff(segments) < 0).any():
            raise ValueError("segments must ascend from 0 to the number of rows")
        self.rows, self.arrays = rows, (linear_map, segments)
        self.index.build, self.index.rows, self.index.panels.d = build, rows.rows, d
        self.index.coded_columns = max(coded_columns, 0)
        self.index.tree.n_segments = len(segments) - 1
        self.index.tree.segment_start = <const idx *>address(segments, np.intp, (len(segments),))
        if linear_map is not None:
            self.index.map = <const double *>address(linear_map, np.float64, (d, rows.rows.d))
            self.index.triangular = triangular

    def __dealloc__(self):
        c.index_close(&self.index)

    def order(self):
        """Return the rows' positions in the order of the tree's leaves, of shape (n_rows,)."""
        if not self.ready:
            raise ValueError("the index is not open")
        slots = np.array(<int32_t[:self.index.tree.n_leaves * c.LEAF_ROWS]>self.index.tree.position)
        return slots[slots >= 0]


def open_indexes(list indexes, int threads):
    """Pack a list of `Index` objects for searching, sharing the threads among them, and return the list."""
    cdef c.Team team = new_team(threads)
    cdef idx job, count = len(indexes)
    cdef Index index
    owner = []
    cdef c.Index **pointers = <c.Index **>zeroed(owner, count, sizeof(void *))
    for job, index in enumerate(indexes):
        if index.opened:
            raise ValueError("an index is opened only once")
        index.opened, pointers[job] = True, &index.index
    with nogil:
        c.index_open_all(&team, pointers, count)
    check(&team)
    for index in indexes:
        index.ready = True
    return indexes


cdef int aim(c.Search *search, Index index, Rows queries, spans) except -1:
    """Point `search` at an open index and its queries, after checking that they fit together."""
    if queries.rows.d != index.index.rows.d or queries.centre is not None or index.rows.centre is not None:
        raise ValueError("a search needs uncentred rows and queries with the same columns")
    if not index.ready:
        raise ValueError("the index is not open")
    search.index, search.queries = &index.index, queries.rows
    if spans is not None:
        search.spans = <const int32_t *>address(spans, np.int32, (queries.rows.n, 4))
    return 0


cdef close_searches(c.Search *searches, list jobs):
    cdef idx job
    for job in range(len(jobs)):
        (<Index>jobs[job][0]).products += searches[job].products
        c.search_close(&searches[job])


def nearest(list jobs, idx k, double tie, int threads):
    """Find the exact k nearest rows for each job (index, queries, spans).

    Returns, for each job, the squared distances and the positions, both of shape (n_queries, k), nearest
    first. `spans` is None or has shape (n_queries, 4): a query with spans (a, b, c, d) sees only positions
    a:b and c:d. Where fewer than k rows are seen, the rest are inf and -1. Squared distances within a factor
    1 + tie count as equal, and then the lower position comes first.
    """
    cdef c.Team team = new_team(threads)
    cdef idx job, count = len(jobs)
    owner, results = [], []
    cdef c.Search *searches = <c.Search *>zeroed(owner, count, sizeof(c.Search))
    for job, (index, queries, spans) in enumerate(jobs):
        aim(&searches[job], index, queries, spans)
        if k < 1:
            raise ValueError("a neighbour search needs a positive k")
        shape = (len(queries), k)
        squares, neighbours = np.empty(shape), np.empty(shape, np.intp)
        searches[job].k, searches[job].tie = k, tie
        searches[job].squares = <double *>address(squares, np.float64, shape)
        searches[job].neighbours = <idx *>address(neighbours, np.intp, shape)
        results.append((squares, neighbours))
    with nogil:
        c.search_all(&team, searches, count, 0)
    close_searches(searches, jobs)
    check(&team)
    return results
