cdef class MappedBatch(PairBatch):
    """A `PairBatch` whose rows the caller has mapped already. The `rows` of a piece give only a shape.

    The mapped rows `z` of all pieces come one after another in one array, which is aligned to 64 bytes and
    has a multiple of 16 columns.
    """

    cdef point(self, rows, bint as_x):
        """Point each piece's `x` or `z` (see simd.h) at its part of the array `rows`."""
        cdef idx p, n = sum([len(pairs.rows) for pairs in self.pieces])
        dtype = np.float32 if self.batch.typed.size == sizeof(float) else np.float64
        cdef char *data = <char *>address(rows, dtype, (n, self.d))
        if <size_t>data % 64 or self.d % 16:
            raise ValueError("mapped rows must be aligned and padded")
        for p in range(self.batch.count):
            if as_x:
                self.batch.pieces[p].x = data
            else:
                self.batch.pieces[p].z = data
            data += self.batch.pieces[p].rows.n * self.d * self.batch.typed.size

    cdef use(self, z, double floor, double pull):
        self.point(z, False)
        for p in range(self.batch.count):
            self.batch.pieces[p].floor, self.batch.pieces[p].pull = floor, pull

    def measure_mapped(self, z, double floor):
        """Return what `measure` does, with `floor` times `bases` added to each squared distance."""
        cdef c.Team team = new_team(self.threads)
        self.use(z, floor, 0)
        return self.measured(&team)

    def hinge_mapped(self, z, double floor, double smoothing, double pull, spread=None):
        """Compute the loss over all triples, and return the sums that simd.h lists, of shape (N_SUMS,).

        `floor` is as in `measure_mapped`, and `pull` is the weight of the distances to the targets. If
        `spread` is given, L @ z is written to it, where L is the Laplacian of the graph whose edge weights
        are the loss's derivatives by the pairs' squared distances.
        """
        cdef c.Team team = new_team(self.threads)
        result = np.zeros(c.N_SUMS)
        cdef double[::1] sums = result
        self.use(z, floor, pull)
        with nogil:
            c.batch_hinge(&self.batch, &team, smoothing, &sums[0])
        if spread is not None and team.status == c.STATUS_OK:
            self.point(z, True)
            self.point(spread, False)
            with nogil:
                c.batch_spread(&self.batch, &team)
        check(&team)
        return result

    def derivatives(self, idx number):
        """Return the non-zero derivatives of piece `number` from the last `hinge_mapped`, in float64 only.

        The three arrays are the count of such pairs for each anchor, of shape (n_anchors,), and then each
        pair's other row and its derivative, both of shape (counts.sum(),).
        """
        if self.batch.typed.size != sizeof(double) or not 0 <= number < self.batch.count:
            raise ValueError("no such piece in float64")
        cdef const c.Piece *piece = &self.batch.pieces[number]
        cdef idx a, p, filled = 0
        counts = np.empty(piece.n_anchors, np.intp)
        cdef idx[::1] count = counts
        for a in range(piece.n_anchors):
            count[a] = piece.n_active[a]
        others, weights = np.empty(counts.sum(), np.int32), np.empty(counts.sum())
        cdef int32_t[::1] other = others
        cdef double[::1] weight = weights
        for a in range(piece.n_anchors):
            for p in range(c.active_offset(piece, a), c.active_offset(piece, a) + count[a]):
                other[filled], weight[filled] = piece.active_other[p], (<double *>piece.active_weight)[p]
                filled += 1
        return counts, others, weights
