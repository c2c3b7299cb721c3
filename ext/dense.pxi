def cholesky(const double[:, :, ::1] matrices, int threads):
    """Factor a stack of positive semidefinite matrices, which may be singular.

    Returns, for each matrix M, the upper-triangular U with U.T @ U = M, in an array of shape (n_matrices, d,
    d).
    """
    cdef c.Team team = new_team(threads)
    cdef idx count = matrices.shape[0], d = matrices.shape[1]
    if matrices.shape[2] != d:
        raise ValueError("the matrices are not square")
    result = np.empty((count, d, d))
    cdef double[:, :, ::1] uppers = result
    with nogil:
        c.cholesky_all(build, &team, &matrices[0, 0, 0], count, d, &uppers[0, 0, 0])
    check(&team)
    return result


def factor_in_place(matrix, int threads, dtype=np.float64):
    """Overwrite the upper triangle of an (n, n) matrix with the U for which U.T @ U is that matrix.

    The matrix is float64, and a large one is factored in `dtype`. Returns whether it was positive definite.
    If it was not, its contents are of no use.
    """
    cdef c.Team team = new_team(threads)
    cdef idx n = len(matrix)
    cdef double *values = <double *>address(matrix, np.float64, (n, n))
    cdef const c.Typed *typed = &build.typed[np.dtype(dtype) != np.float32]
    cdef double[::1] workspace = np.empty(c.factor_workspace(typed, n))
    cdef bint positive
    with nogil:
        positive = c.factor_in_place(build, typed, &team, values, n, &workspace[0])
    check(&team)
    return positive


def history_dots(const float[:, ::1] history, vector, int threads):
    """Return history @ vector in float64, of shape (m,), for a float32 L-BFGS history of shape (m, n)."""
    cdef c.Team team = new_team(threads)
    cdef idx m = history.shape[0], n = history.shape[1]
    cdef const double *values = <const double *>address(vector, np.float64, (n,))
    result = np.empty(m)
    cdef double[::1] out = result
    with nogil:
        c.history_dots(build, &team, &history[0, 0], m, n, values, &out[0])
    check(&team)
    return result


def history_combine(const float[:, ::1] history, weights, vector, int threads):
    """Return weights[:-1] @ history + weights[-1] * vector in float64, of shape (n,)."""
    cdef c.Team team = new_team(threads)
    cdef idx m = history.shape[0], n = history.shape[1]
    cdef const double *factors = <const double *>address(weights, np.float64, (m + 1,))
    cdef const double *values = <const double *>address(vector, np.float64, (n,))
    result = np.empty(n)
    cdef double[::1] out = result
    with nogil:
        c.history_combine(build, &team, &history[0, 0], m, n, factors, values, &out[0])
    check(&team)
    return result


def history_pair(step, old_gradient, gradient, pair, int threads):
    """Return the dot products [s @ s, s @ y, y @ y] of an L-BFGS step s and the gradient's change y.

    If `pair` is not None, s and y are written to it. It is float32, of shape (2, n).
    """
    cdef c.Team team = new_team(threads)
    cdef idx n = len(step)
    cdef const double *s = <const double *>address(step, np.float64, (n,))
    cdef const double *old = <const double *>address(old_gradient, np.float64, (n,))
    cdef const double *new = <const double *>address(gradient, np.float64, (n,))
    cdef double[3] products = [0, 0, 0]
    cdef float *out = NULL
    if pair is not None:
        out = <float *>address(pair, np.float32, (2, n))
    with nogil:
        c.history_pair(&team, s, old, new, n, out, products)
    check(&team)
    return products


def penalise(matrices, weights, priors, linear, gradient, int threads):
    """Return the sum of weights[i] * ||matrices[i] - priors[i] * I||^2, in the Frobenius norm.

    If `gradient` is not None, the derivative of that sum and `linear` are both added to it. Both have the
    shape of `matrices`, (n_matrices, d, d).
    """
    cdef c.Team team = new_team(threads)
    cdef idx count = len(matrices), d = matrices.shape[1]
    values = np.empty((count, d))
    cdef c.Penalties penalties = c.Penalties(
        <const double *>address(matrices, np.float64, (count, d, d)),
        <const double *>address(weights, np.float64, (count,)),
        <const double *>address(priors, np.float64, (count,)),
        count, d, <double *>address(values, np.float64, (count, d)),
        <const double *>address(linear, np.float64, (count, d, d)), NULL)
    if gradient is not None:
        penalties.gradient = <double *>address(gradient, np.float64, (count, d, d))
    with nogil:
        c.penalise(&team, &penalties)
    check(&team)
    return float(values.sum())


def class_energies(z, const idx[::1] class_start, weight, reach, double push_weight, queries, int threads):
    """Return what each query would add to the loss as a member of each class, as (n_queries, n_classes).

    `z` holds the mapped training rows, sorted by class. Class c is z[class_start[c]:class_start[c + 1]], and
    none is empty. `reach`, of shape (n_rows, k), is one plus the squared distance from each row to each of
    its targets, or 0 for a missing target. `weight` has shape (n_rows,), or is None. If `z` is None,
    `queries` holds squared distances to the training rows, of shape (n_queries, n_rows).
    """
    cdef c.Team team = new_team(threads)
    cdef c.Reference reference
    cdef idx n = len(queries), n_classes = class_start.shape[0] - 1
    cdef idx n_rows = class_start[n_classes]
    reference.d, reference.k, reference.z = n_rows, reach.shape[1], NULL
    if z is not None:
        reference.d = z.shape[1]
        reference.z = <const double *>address(z, np.float64, (n_rows, reference.d))
    reference.weight = NULL
    if weight is not None:
        reference.weight = <const double *>address(weight, np.float64, (n_rows,))
    reference.reach = <const double *>address(reach, np.float64, (n_rows, reference.k))
    reference.n_classes, reference.class_start = n_classes, &class_start[0]
    reference.push_weight = push_weight
    cdef const double *rows = <const double *>address(queries, np.float64, (n, reference.d))
    result = np.empty((n, n_classes))
    cdef double[:, ::1] out = result
    with nogil:
        c.class_energies(build, &team, &reference, rows, n, &out[0, 0])
    check(&team)
    return result


def survey_rows(Rows rows not None, int threads):
    """Hash the rows and find the range of each column, in one pass.

    Returns a 64-bit hash of each row's values, of shape (n_rows,), and the minimum and maximum of each
    column, of shape (2, n_features).
    """
    cdef c.Team team = new_team(threads)
    hashes, extremes = np.empty(len(rows), np.uint64), np.empty((2, rows.rows.d))
    cdef uint64_t *hash_data = <uint64_t *>address(hashes, np.uint64, hashes.shape)
    cdef double *extreme_data = <double *>address(extremes, np.float64, extremes.shape)
    with nogil:
        c.survey_rows(build, &team, &rows.rows, hash_data, extreme_data)
    check(&team)
    return hashes, extremes


def interpolate_columns(Rows rows not None, knots, values, int threads):
    """Apply `numpy.interp(column, knots[j], values[j])` to each column j.

    Returns an array of shape (n_rows, n_features), in the precision of `rows`.
    """
    cdef c.Team team = new_team(threads)
    cdef idx m = knots.shape[1]
    if m == 0:
        raise ValueError("there are no knots")
    cdef const double *given = <const double *>address(knots, np.float64, (rows.rows.d, m))
    cdef const double *wanted = <const double *>address(values, np.float64, (rows.rows.d, m))
    result = np.empty((len(rows), rows.rows.d), rows.array.dtype)
    cdef void *out = address(result, result.dtype, result.shape)
    with nogil:
        c.interpolate_columns(build, &team, &rows.rows, given, wanted, m, out)
    check(&team)
    return result
