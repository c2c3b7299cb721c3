cdef class Index:
    """Rows to be searched, once `open_indexes` has packed them.

    Impostors are measured after `linear_map`. For nearest neighbours that must be a rotation, which only
    helps to prune. With `segments`, the positions at which runs of rows begin and end, each run is put in a
    k-d order of the leading columns. So many `coded_columns` are first compared as bytes. `products` counts
    the multiply-adds that searches have taken, with four of bytes as one.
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
        """The positions, leaf after leaf."""
        if not self.ready:
            raise ValueError("the index is not open")
        slots = np.array(<int32_t[:self.index.tree.n_leaves * c.LEAF_ROWS]>self.index.tree.position)
        return slots[slots >= 0]


def open_indexes(list indexes, int threads):
    """Packs them all in the same parallel regions, and returns them."""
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
    """For each (index, queries, spans), the squared distances and positions of the k nearest rows.

    A query with spans (a, b, c, d) sees only positions a:b and c:d. Where they run out, it gets inf and -1.
    Squared distances within a factor 1 + tie are equal, and then the lower position comes first.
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
