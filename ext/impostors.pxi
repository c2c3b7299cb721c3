def impostors(list jobs, double keep, idx cap, idx max_pairs, int threads):
    """Find the rows near each anchor, which become its partners in the solver's working set.

    A job is (index, anchors, spans, radius, old_start, old_other, old_squares). `spans` is as in `nearest`,
    and `radius`, of shape (n_anchors,), is squared. The last three give the previous partners and their
    squared distances, laid out as in `Pairs`. An anchor's new partners are the rows within its radius (only
    the nearest `cap`, unless that is 0) and its previous partners within `keep` times that radius.

    Returns (start, other, capped) for each job, where `capped` says whether the cap left out any row. Without
    a cap, returns None if there are more than `max_pairs` pairs in all.
    """
    cdef c.Team team = new_team(threads)
    cdef idx job, n, n_old, count = len(jobs)
    owner, starts, results = [], [], []
    cdef c.Search *searches = <c.Search *>zeroed(owner, count, sizeof(c.Search))
    for job, (index, anchors, spans, radius, old_start, old_other, old_squares) in enumerate(jobs):
        aim(&searches[job], index, anchors, spans)
        n = len(anchors)
        starts.append(np.empty(n + 1, np.intp))
        searches[job].k, searches[job].keep = cap, keep
        searches[job].start = <idx *>address(starts[job], np.intp, (n + 1,))
        searches[job].radius = <const double *>address(radius, np.float64, (n,))
        searches[job].old_start = <const idx *>address(old_start, np.intp, (n + 1,))
        n_old = searches[job].old_start[n]
        searches[job].old_other = <const int32_t *>address(old_other, np.int32, (n_old,))
        searches[job].old_squares = <const double *>address(old_squares, np.float64, (n_old,))
    try:
        with nogil:
            c.search_all(&team, searches, count, max_pairs)
        check(&team)
        if team.status == c.STATUS_TOO_MANY_PAIRS:
            return None
        for job in range(count):
            other = np.empty(searches[job].start[searches[job].queries.n], np.int32)
            c.search_collect(&searches[job], <int32_t *>address(other, np.int32, other.shape))
            results.append((starts[job], other, bool(searches[job].capped)))
        return results
    finally:
        close_searches(searches, jobs)
