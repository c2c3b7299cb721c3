"""Exact searches among rows that stay sparse. They measure every pair, a batch of queries at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .. import _kernels
from .._utils.arrays import Array, batch_size, batches
from .._utils.runtime import thread_map


@dataclass(frozen=True)
class SparsePoints:
    """Rows that have some `dense` columns, followed by the sparse columns `rest`.

    Sparse rows take this form under a metric that is a multiple of I plus a part of low rank. `rest` is a CSR
    matrix with sorted indices. Like an array, the points have a length and can be indexed by row.
    """

    dense: Array
    rest: Any

    @classmethod
    def of(cls, rest: Any) -> "SparsePoints":
        """Return the rows of a CSR matrix, with no dense columns."""
        return cls(np.empty((rest.shape[0], 0)), rest)

    @classmethod
    def joined(cls, parts: Sequence["SparsePoints"]) -> "SparsePoints":
        """Return the rows of all parts, in their order."""
        dense = np.vstack([part.dense for part in parts])
        return cls(dense, sparse.vstack([part.rest for part in parts], "csr"))

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Any) -> "SparsePoints":
        return SparsePoints(self.dense[rows], self.rest[rows])

    @property
    def nbytes(self) -> int:
        """The memory that the rows take, counting a value and an index for each sparse entry."""
        return self.dense.nbytes + 12 * self.rest.nnz

    @cached_property
    def _for_kernels(self) -> tuple[_kernels.Sparse, _kernels.Sparse, Array]:
        """The sparse part by row and by column, and its rows' squared norms."""
        sq_norms = np.ravel(self.rest.astype(np.float64).power(2).sum(axis=1))
        return _kernels.Sparse(self.rest), _kernels.Sparse(self.rest.T.tocsr()), sq_norms

    def sq_distances_from(self, queries: "SparsePoints", threads: int) -> Array:
        """Return the squared distances from each query to each row, of shape (n_queries, n_rows)."""
        if self.dense.shape[1]:
            left, right = np.ascontiguousarray(queries.dense), np.ascontiguousarray(self.dense)
            sq_distances = _kernels.squared_distances(left, right, threads)
        else:
            sq_distances = np.zeros((len(queries), len(self)))
        _kernels.Sparse(queries.rest).add_squares(*self._for_kernels, sq_distances, threads)
        return sq_distances

    def sq_distance_batches(
        self, queries: "SparsePoints", spans: Array | None, threads: int
    ) -> Iterator[tuple[slice, Array]]:
        """Yield a slice of the queries at a time, with its squared distances to all rows.

        If there are `spans`, from `make_spans`, the distances outside them are infinite.
        """
        for batch in batches(len(queries), len(self)):
            sq_distances = self.sq_distances_from(queries[batch], threads)
            if spans is not None:
                for row, (a, b, c, d) in zip(sq_distances, spans[batch].tolist(), strict=True):
                    row[:a] = row[b:c] = row[d:] = np.inf
            yield batch, sq_distances

    def nearest(
        self, queries: "SparsePoints", spans: Array | None, k: int, tie: float, threads: int
    ) -> tuple[Array, Array]:
        """Return the squared distances and positions of each query's k nearest rows, both (n_queries, k).

        As in `_kernels.nearest`, distances within a factor of 1 + `tie` are equal and the lower position
        comes first. Where a query's `spans` have too few rows, it gets infinity and -1.
        """
        sq_distances, positions = np.full((len(queries), k), np.inf), np.full((len(queries), k), -1, np.intp)
        for batch, to_all in self.sq_distance_batches(queries, spans, threads):
            query, rank, position = _smallest_entries(to_all, k, tie, threads)
            sq_distances[batch][query, rank] = to_all[query, position]
            positions[batch][query, rank] = position
        return sq_distances, positions


def _smallest_entries(matrix: Array, k: int, tie: float, threads: int) -> tuple[Array, Array, Array]:
    """Return the row, the rank within it and the column of each row's up to k smallest finite entries."""
    last = min(k, matrix.shape[1]) - 1
    is_large = 4 * len(matrix) > batch_size(matrix.shape[1])  # or starting threads would not pay
    parts = np.array_split(matrix, threads if is_large else 1)
    kth = np.concatenate(thread_map(lambda part: np.partition(part, last)[:, last], parts, threads))
    # Keep all entries up to the k-th, and those that tie with it. Sort them by row, and then by value.
    limits = np.minimum(kth * (1 + tie), np.finfo(float).max)
    row, column = np.divmod(np.flatnonzero(matrix <= limits[:, None]), matrix.shape[1])
    order = np.lexsort((matrix[row, column], row))
    row, column, values = row[order], column[order], matrix[row, column][order]
    # Within each run of tied values, the lower column comes first.
    run = np.cumsum(values > np.r_[-1, values[:-1]] * (1 + tie))
    column = column[np.lexsort((column, run, row))]
    rank = np.arange(len(row)) - np.searchsorted(row, row)
    return row[rank < k], rank[rank < k], column[rank < k]
