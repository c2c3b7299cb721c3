def squared_distances(left, right, int threads):
    """Return the squared distance between every two rows, of shape (len(left), len(right)).

    Both matrices are contiguous float64. Centred rows are quicker, because a distance that is small beside
    the rows' norms has to be computed again from their differences.
    """
    return all_distances(left, right, False, threads)


def manhattan_distances(left, right, int threads):
    """Return the sum of absolute differences between every two rows. All else is as for the squares."""
    return all_distances(left, right, True, threads)


cdef all_distances(left, right, bint manhattan, int threads):
    cdef c.Team team = new_team(threads)
    cdef idx n = len(left), m = len(right), d = left.shape[1]
    cdef const double *rows = <const double *>address(left, np.float64, (n, d))
    cdef const double *columns = <const double *>address(right, np.float64, (m, d))
    result = np.empty((n, m))
    cdef double *out = <double *>address(result, np.float64, (n, m))
    with nogil:
        if manhattan:
            c.manhattan_distances(build, &team, rows, n, columns, m, d, out)
        else:
            c.squared_distances(build, &team, rows, n, columns, m, d, out)
    check(&team)
    return result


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
