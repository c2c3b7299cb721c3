cdef c.Rows writable(out, idx n, idx d) except *:
    """Return a view of `out`, after checking that a kernel can write an (n, d) result to it."""
    cdef c.Rows rows = Rows(out).rows
    contiguous = n * d == 0 or d == 1 or rows.column_bytes == out.itemsize
    if out.shape != (n, d) or not (contiguous and out.flags.writeable and out.flags.aligned):
        raise ValueError(f"expected a result of shape {(n, d)} with contiguous rows, got {out.shape}")
    return rows


def multiply(list jobs, int threads, dtype=np.float64, bint transposed=False):
    """For each job (rows, matrix, out), write rows @ matrix to out, computing in `dtype`.

    With `transposed`, the product is rows.T @ matrix.
    """
    cdef c.Team team = new_team(threads)
    cdef const c.Typed *typed = &build.typed[np.dtype(dtype) != np.float32]
    cdef idx job, count = len(jobs)
    cdef c.Rows left, right, result
    owner = []
    cdef c.Product *products = <c.Product *>zeroed(owner, count, sizeof(c.Product))
    for job, (rows, matrix, out) in enumerate(jobs):
        left, right = (<Rows?>rows).rows, Rows(matrix.T).rows
        if (left.n if transposed else left.d) != right.d:
            raise ValueError("the shapes of a product do not match")
        result = writable(out, left.d if transposed else left.n, right.n)
        products[job] = c.Product(left, right, transposed, <char *>result.data, result.row_bytes,
                                  result.is_double)
    with nogil:
        c.multiply_all(typed, &team, products, count)
    check(&team)


def map_rows(list rows, list maps, int threads, dtype=np.float64):
    """Return a list with rows @ matrix.T for each `Rows` and its matrix in `maps`.

    Each product is computed in float64, stored as `dtype`, and has shape (len(rows), len(matrix)).
    """
    results = [np.empty((len(source), len(matrix)), dtype) for source, matrix in zip(rows, maps)]
    multiply([(source, matrix.T, out) for source, matrix, out in zip(rows, maps, results)], threads)
    return results


def matmul(left, right, int threads):
    """Return left @ right for two stacks of matrices, of shape (n_matrices, left rows, right columns)."""
    if len(left) != len(right):
        raise ValueError("the stacks' shapes do not match")
    result = np.empty((len(left), left.shape[1], right.shape[2]))
    multiply([(Rows(a), b, out) for a, b, out in zip(left, right, result)], threads)
    return result
