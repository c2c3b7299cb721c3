cdef class Pairs:
    """Anchors with their partners, and optionally their targets and weights, as positions in `rows`.

    Anchor a's partners are other[start[a]:start[a + 1]]. `targets` has shape (n_anchors, k), and is padded
    with -1 where an anchor has fewer. `slot` says which of a batch's factors measures these pairs, and to
    which of its sums they add. A triple counts for its anchor's weight times its partner's `row_weight`.
    `bases` is for a `MappedBatch`: two arrays of further squared distances, shaped as `other` and as
    `targets`.
    """

    cdef c.Piece piece
    cdef readonly Rows rows
    cdef readonly idx slot, n_pairs
    cdef tuple arrays

    def __init__(self, Rows rows not None, idx slot, anchors, start, other, targets=None, anchor_weight=None,
                 row_weight=None, bases=None):
        cdef idx n = len(anchors)
        if targets is None:
            targets, anchor_weight = np.empty((n, 0), np.int32), np.empty(n)
        self.rows, self.slot = rows, slot
        self.arrays = (anchors, start, other, targets, anchor_weight, row_weight, bases)
        self.piece.rows, self.piece.slot = rows.rows, slot
        self.piece.n_anchors, self.piece.k = n, targets.shape[1]
        self.piece.anchors = <const int32_t *>address(anchors, np.int32, (n,))
        self.piece.anchor_weight = <const double *>address(anchor_weight, np.float64, (n,))
        if row_weight is not None:
            self.piece.row_weight = <const double *>address(row_weight, np.float64, (len(rows),))
        self.piece.targets = <const int32_t *>address(targets, np.int32, (n, self.piece.k))
        self.piece.start = <const idx *>address(start, np.intp, (n + 1,))
        self.n_pairs = self.piece.start[n] - self.piece.start[0]
        self.piece.other = <const int32_t *>address(other, np.int32, (self.piece.start[n],))
        if bases is not None:
            self.piece.base = <const double *>address(bases[0], np.float64, other.shape)
            self.piece.target_base = <const double *>address(bases[1], np.float64, targets.shape)


cdef class PairBatch:
    """Computes distances, losses and gradients for several `Pairs` at once. It is not thread-safe.

    The `pieces` must be sorted by slot, and their rows are copied in the precision `dtype`. The batch takes
    over the `memory` of an earlier one that will not be used again, if that is large enough.
    """

    cdef c.Batch batch
    cdef list pieces, owner
    cdef readonly object memory
    cdef int threads
    cdef idx d, n_slots

    def __init__(self, list pieces, dtype, int threads, memory=None):
        cdef c.Team team = new_team(threads)
        cdef Pairs pairs
        cdef idx p
        self.pieces, self.owner, self.threads = list(pieces), [], threads
        self.d = (<Pairs?>pieces[0]).piece.rows.d
        self.batch.typed = &build.typed[np.dtype(dtype) != np.float32]
        self.batch.pieces = <c.Piece *>zeroed(self.owner, len(pieces), sizeof(c.Piece))
        for p, pairs in enumerate(pieces):
            if pairs.piece.rows.d != self.d or pairs.slot < max(self.n_slots - 1, 0):
                raise ValueError("pieces must have the same columns and be sorted by slot")
            self.batch.pieces[p], self.n_slots = pairs.piece, pairs.slot + 1
            self.batch.pieces[p].pulls = isinstance(self, MappedBatch)
        self.batch.count = len(pieces)
        needed = c.batch_bytes(&self.batch)
        self.memory = memory if memory is not None and len(memory) >= needed else np.empty(needed, np.uint8)
        cdef char *workspace = <char *>address(self.memory, np.uint8, self.memory.shape)
        with nogil:
            c.batch_open(&self.batch, &team, workspace)
        check(&team)

    cdef double *stack(self, matrices) except NULL:
        return <double *>address(matrices, np.float64, (max(len(matrices), self.n_slots), self.d, self.d))

    cdef double **pointers(self, list owner, list arrays, list lengths) except NULL:
        cdef double **table = <double **>zeroed(owner, self.batch.count, sizeof(void *))
        for p in range(self.batch.count):
            table[p] = <double *>address(arrays[p], np.float64, (lengths[p],))
        return table

    def measure(self, uppers):
        """Measure the pairs under the upper-triangular factors `uppers`, of shape (n_slots, d, d).

        Returns two lists with an array for each piece: the anchors' reaches, of shape (n_anchors,), and the
        pairs' squared distances, of shape (n_pairs,).
        """
        cdef c.Team team = new_team(self.threads)
        cdef const double *factors = self.stack(uppers)
        with nogil:
            c.batch_project(&self.batch, &team, factors)
        return self.measured(&team)

    cdef tuple measured(self, c.Team *team):
        n_anchors = [(<Pairs>pairs).piece.n_anchors for pairs in self.pieces]
        n_pairs = [pairs.n_pairs for pairs in self.pieces]
        owner, reaches, squares = [], [np.empty(n) for n in n_anchors], [np.empty(n) for n in n_pairs]
        cdef double **reach_table = self.pointers(owner, reaches, n_anchors)
        cdef double **square_table = self.pointers(owner, squares, n_pairs)
        with nogil:
            c.batch_measure(&self.batch, team, reach_table, square_table)
        check(team)
        return reaches, squares

    def hinge(self, uppers, double smoothing, double scale, gradients):
        """Compute the loss over all triples under the factors `uppers`, and its gradient.

        Returns `scale` times (smoothed loss, hinge loss, sum of multipliers), of shape (3,). Adds `scale`
        times the smoothed loss's derivative by each slot's metric to `gradients`, of shape (n_slots, d, d).
        """
        cdef c.Team team = new_team(self.threads)
        cdef const double *factors = self.stack(uppers)
        cdef double *out = self.stack(gradients)
        result = np.zeros(c.N_SUMS)
        cdef double[::1] sums = result
        with nogil:
            c.batch_project(&self.batch, &team, factors)
            c.batch_hinge(&self.batch, &team, smoothing, &sums[0])
            c.batch_scatter(&self.batch, &team, scale, out)
        check(&team)
        return scale * result[:3]

    def outer_sum(self, list weights, totals):
        """Add weight * outer(v, v) to totals[slot], for the difference v of each pair of each piece.

        `weights` holds an array of shape (n_pairs,) for each piece, and `totals` has shape (n_slots, d, d).
        """
        cdef c.Team team = new_team(self.threads)
        cdef double *out = self.stack(totals)
        owner = []
        cdef double **table = self.pointers(owner, weights, [pairs.n_pairs for pairs in self.pieces])
        with nogil:
            c.batch_weigh(&self.batch, &team, <const double **>table)
            c.batch_scatter(&self.batch, &team, 1, out)
        check(&team)


def renumber(const int32_t[::1] anchors, const int32_t[:, ::1] targets, const idx[::1] start,
             const int32_t[::1] other, idx first, idx max_rows, int32_t[::1] places):
    """Take anchors from `first` on until they touch `max_rows` rows, and number those rows from 0.

    Returns a list of four arrays: the old numbers of the rows touched, and then the anchors taken, their
    targets and their partners in the new numbers. `places`, of shape (n_rows,), is workspace that holds -1
    before and after the call.
    """
    cdef idx a = first, j, p, count = 0, n = anchors.shape[0], k = targets.shape[1]
    arrays = [np.empty(places.shape[0], np.intp), np.empty(n - first, np.int32),
              np.empty((n - first, k), np.int32), np.empty(start[n] - start[first], np.int32)]
    cdef idx[::1] rows = arrays[0]
    cdef int32_t[::1] new_anchors = arrays[1], new_other = arrays[3]
    cdef int32_t[:, ::1] new_targets = arrays[2]
    with nogil:
        while a < n and count < max_rows:
            new_anchors[a - first] = place_of(anchors[a], &places[0], &rows[0], &count)
            for j in range(k):
                new_targets[a - first, j] = place_of(targets[a, j], &places[0], &rows[0], &count)
            for p in range(start[a], start[a + 1]):
                new_other[p - start[first]] = place_of(other[p], &places[0], &rows[0], &count)
            a += 1
        for j in range(count):
            places[rows[j]] = -1
    lengths = (count, a - first, a - first, start[a] - start[first])
    return [array[:length].copy() for array, length in zip(arrays, lengths)]


cdef inline int32_t place_of(int32_t row, int32_t *places, idx *rows, idx *count) noexcept nogil:
    """Return the new number of `row`, giving it the next free one if it has none yet."""
    if row < 0:
        return row
    if places[row] < 0:
        places[row], rows[count[0]] = <int32_t>count[0], row
        count[0] += 1
    return places[row]
