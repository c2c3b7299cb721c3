cdef class Index:
    """Rows packed for searching. Made by `build_indexes`."""

    cdef c.Index index
    cdef readonly Rows rows
    cdef object upper

    def __dealloc__(self):
        c.index_close(&self.index)


def build_indexes(list rows, int threads, uppers=None):
    """An `Index` for each `Rows`. With `uppers`, it serves impostor search under that triangular factor."""
    cdef c.Team team = new_team(threads)
    cdef idx job, count = len(rows)
    cdef Index index
    owner, indexes = [], []
    cdef c.Index **pointers = <c.Index **>zeroed(owner, count, sizeof(void *))
    for job in range(count):
        index = Index()
        index.rows = <Rows?>rows[job]
        index.index.build, index.index.rows = build, index.rows.rows
        if uppers is not None:
            index.upper = uppers[job]
            index.index.upper = <const double *>address(index.upper, np.float64, (index.index.rows.d,) * 2)
        pointers[job] = &index.index
        indexes.append(index)
    with nogil:
        c.index_open_all(&team, pointers, count)
    check(&team)
    return indexes


cdef int aim(c.Search *search, Index index, Rows queries, spans) except -1:
    if queries.rows.d != index.index.rows.d or queries.centre is not None or index.rows.centre is not None:
        raise ValueError("a search needs uncentred rows and queries with the same columns")
    search.index, search.queries = &index.index, queries.rows
    if spans is not None:
        search.spans = <const int32_t *>address(spans, np.int32, (queries.rows.n, 4))
    return 0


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
        if k < 1 or searches[job].index.upper:
            raise ValueError("a neighbour search needs a positive k and an index without a factor")
        shape = (len(queries), k)
        squares, neighbours = np.empty(shape), np.empty(shape, np.intp)
        searches[job].k, searches[job].tie = k, tie
        searches[job].squares = <double *>address(squares, np.float64, shape)
        searches[job].neighbours = <idx *>address(neighbours, np.intp, shape)
        results.append((squares, neighbours))
    with nogil:
        c.search_all(&team, searches, count, 0)
    check(&team)
    return results
