cdef class Panels:
    """A copy of some rows, of shape (n_rows, d), in float32 or float64 and laid out to be measured to."""

    cdef readonly object values
    cdef idx n

    def __init__(self, rows, dtype):
        self.n, d = rows.shape
        padded = np.zeros(((self.n + c.PANEL_ROWS - 1) // c.PANEL_ROWS, c.PANEL_ROWS, d + 1), dtype)
        by_row = padded.reshape(-1, d + 1)[: self.n]
        by_row[:, :d] = rows
        by_row[:, d] = np.einsum("ij,ij->i", by_row[:, :d], by_row[:, :d], dtype=np.float64)
        self.values = np.ascontiguousarray(padded.transpose(0, 2, 1))

    cdef c.Measure measure(self, Rows queries, bint manhattan) except *:
        shape = len(self.values), queries.rows.d + 1, c.PANEL_ROWS
        cdef bint is_double = self.values.dtype == np.float64
        dtype = np.float64 if is_double else np.float32
        cdef const char *values = <const char *>address(self.values, dtype, shape)
        return c.Measure(&build.typed[is_double], queries.rows, values, self.n, manhattan)


def squared_distances(left, right, int threads, out=None):
    """Return the squared distance between every two rows, in float64 and of shape (len(left), len(right)).

    They are written to `out` if that is given.
    """
    return all_distances(left, right, False, threads, out)


def manhattan_distances(left, right, int threads):
    """Return the sum of absolute differences between every two rows. All else is as for the squares."""
    return all_distances(left, right, True, threads, None)


cdef all_distances(left, right, bint manhattan, int threads, given):
    cdef c.Team team = new_team(threads)
    cdef Panels panels = Panels(right, np.float64)
    cdef c.Measure measure = panels.measure(Rows(left), manhattan)
    cdef bint symmetric = left is right
    shape = len(left), len(right)
    result = np.empty(shape) if given is None else given
    cdef double *out = <double *>address(result, np.float64, shape)
    with nogil:
        c.all_distances(&measure, &team, symmetric, out)
    check(&team)
    return result


def add_terms(scores, Rows queries, Panels rows, bint manhattan, roots, jobs, int threads):
    """Add terms of kernel machines to `scores`, of shape (n_machines, n_scored, n_classes).

    Each job is a pair: rows of the scores, for which the next so many `queries` stand, and the terms that
    they get. No row may be in two jobs. A term is (machine, first, coefs), with `coefs` like a `DualCoefs`
    in the precision of `rows`, for the rows from `first` on. Its kernel values are the `decay` of the squared
    or the Manhattan distances, with the machine's entry of `roots`. Offsets are not added.
    """
    cdef c.Team team = new_team(threads)
    cdef c.Measure measure = rows.measure(queries, manhattan)
    cdef double *out = <double *>address(scores, np.float64, scores.shape)
    cdef list owner = []
    cdef idx n_jobs = len(jobs), stride = scores.shape[2], size = scores.shape[1] * stride, done = 0
    cdef idx number, n, machine, first, m
    cdef c.TermJob *all_jobs = <c.TermJob *>zeroed(owner, n_jobs, sizeof(c.TermJob))
    cdef c.Term *term = <c.Term *>zeroed(owner, sum([len(job[1]) for job in jobs]), sizeof(c.Term))
    for number, (asking, terms) in enumerate(jobs):
        n = len(asking)
        all_jobs[number] = c.TermJob(done, n, <const idx *>address(asking, np.intp, (n,)), term, len(terms))
        done += n
        for machine, first, coefs in terms:
            n, m = coefs.coefficients.shape
            term[0] = c.Term(address(coefs.coefficients, rows.values.dtype, (n, m)),
                             <const idx *>address(coefs.classes, np.intp, (n,)), n, first, m, roots[machine],
                             coefs.rate, out + machine * size, stride)
            term += 1
    if done != len(queries):
        raise TypeError(f"expected {done} queries, got {len(queries)}")
    with nogil:
        c.add_terms(&measure, &team, all_jobs, n_jobs)
    check(&team)


def decay(squares, bint root, double rate, double height, int threads, out=None):
    """Turn squared distances into the values of a Gaussian or, with `root`, an exponential kernel.

    Returns height * exp(-x), where x is rate * squares or, with `root`, the square root of that. From x = 60
    on the value is 0. The result has the shape of `squares`, and is written to `out` if that is given.
    """
    cdef c.Team team = new_team(threads)
    cdef idx n = squares.size
    result = np.empty(squares.shape) if out is None else out
    cdef const double *given = <const double *>address(squares, np.float64, squares.shape)
    cdef double *values = <double *>address(result, np.float64, squares.shape)
    with nogil:
        c.decay_all(build, &team, given, n, root, rate, height, values)
    check(&team)
    return result


def covariance(parameters, squares, left, right, int threads, out=None):
    """Turn squared distances, of shape (n, m), into the values of the regressor's kernel.

    `parameters` are the fields of its `Kernel` but the noise. `left`, of shape (3, n), and `right`, of shape
    (3, m), hold the rows' squared norms, tasks and groups, with NaN for none. The result is written to `out`
    if that is given, which may be `squares`.
    """
    result = np.empty(squares.shape) if out is None else out
    run_covariance(parameters, squares, left, right, result, NULL, threads)
    return result


def covariance_gradient(parameters, squares, rows, derivatives, int threads):
    """Return a loss's gradient by the `parameters`, given its `derivatives` by the `covariance` among `rows`.

    Those are symmetric. They are overwritten with the matrix that takes the mapped rows Z to the loss's
    gradient by Z. For the terms that depend on distances it is a graph Laplacian, as in LMNN.
    """
    sums = np.empty((len(squares), c.N_PARAMETERS))
    cdef double *out = <double *>address(sums, np.float64, sums.shape)
    run_covariance(parameters, squares, rows, rows, derivatives, out, threads)
    return sums.sum(axis=0)


cdef run_covariance(parameters, squares, left, right, out, double *sums, int threads):
    cdef c.Team team = new_team(threads)
    cdef c.Covariance call
    call.parameters, call.sums = parameters, sums
    call.n, call.m = shape = squares.shape
    call.squares = <const double *>address(squares, np.float64, shape)
    call.left = <const double *>address(left, np.float64, (3, call.n))
    call.right = <const double *>address(right, np.float64, (3, call.m))
    call.out = <double *>address(out, np.float64, shape)
    with nogil:
        c.covariance_all(build, &team, &call)
    check(&team)
