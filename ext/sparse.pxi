cdef class Sparse:
    """A view of a SciPy CSR matrix. Its arrays are copied only if the kernels need other types."""

    cdef c.Sparse matrix
    cdef tuple arrays

    def __init__(self, matrix):
        if matrix.format != "csr" or max(matrix.shape) >= INT32_MAX:
            raise ValueError(f"expected compressed rows, with under {INT32_MAX} rows and columns")
        kinds = zip((matrix.indptr, matrix.indices, matrix.data), (np.intp, np.int32, np.float64))
        self.arrays = tuple([np.require(array, kind, ["C", "A"]) for array, kind in kinds])
        start, column, value = self.arrays
        self.matrix.n, self.matrix.d = matrix.shape
        self.matrix.start = <const idx *>address(start, np.intp, (self.matrix.n + 1,))
        self.matrix.column = <const int32_t *>address(column, np.int32, column.shape)
        self.matrix.value = <const double *>address(value, np.float64, column.shape)

    def times(self, right, out, int threads):
        """Write self @ right to `out`, computing in the precision of `out`, and return `out`."""
        cdef c.Team team = new_team(threads)
        if right.dtype != out.dtype or right.strides[1] != right.itemsize or not right.flags.aligned:
            right = np.require(right, out.dtype, ["C", "A"])
        cdef c.Rows rows = Rows(right).rows, result = writable(out, self.matrix.n, rows.d)
        if rows.n != self.matrix.d:
            raise ValueError("the shapes of a product do not match")
        with nogil:
            c.sparse_times_dense(&build.typed[result.is_double], &team, &self.matrix, &rows,
                                 <char *>result.data, result.row_bytes)
        check(&team)
        return out

    def add_squares(self, Sparse rows not None, Sparse columns not None, norms, squares, int threads):
        """Add the squared distances from this matrix's rows to `rows` into `squares`.

        `columns` is the transpose of `rows`, and `norms`, of shape (n_rows,), holds their squared norms.
        `squares` has shape (n_queries, n_rows).
        """
        cdef c.Team team = new_team(threads)
        if not self.matrix.d == rows.matrix.d == columns.matrix.n or rows.matrix.n != columns.matrix.d:
            raise ValueError("the queries and the rows differ in their columns")
        cdef const double *given = <const double *>address(norms, np.float64, (rows.matrix.n,))
        cdef double *out = <double *>address(squares, np.float64, (self.matrix.n, rows.matrix.n))
        with nogil:
            c.add_sparse_squares(&team, &self.matrix, &rows.matrix, &columns.matrix, given, out)
        check(&team)
