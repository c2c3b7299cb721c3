"""Exact searches among rows that stay sparse. They measure every pair, a slab of queries at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .. import _kernels
from .._utils.arrays import Array
from .._utils.runtime import thread_map

_SLAB_ENTRIES = 1 << 21


@dataclass(frozen=True)
class SparsePoints:
    """Rows with some dense columns, followed by sparse ones."""

    dense: Array
    rest: Any  # compressed rows, with ascending columns

    @classmethod
    def of(cls, rest: Any) -> "SparsePoints":
        return cls(np.empty((rest.shape[0], 0)), rest)

    @classmethod
    def joined(cls, parts: Sequence["SparsePoints"]) -> "SparsePoints":
        return cls(np.vstack([own.dense for own in parts]), sparse.vstack([own.rest for own in parts], "csr"))

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Any) -> "SparsePoints":
        return SparsePoints(self.dense[rows], self.rest[rows])

    @property
    def nbytes(self) -> int:
        return self.dense.nbytes + 12 * self.rest.nnz

    @cached_property
    def _searchable(self) -> tuple[_kernels.Sparse, _kernels.Sparse, Array]:
        norms = np.ravel(self.rest.astype(np.float64).power(2).sum(axis=1))
        return _kernels.Sparse(self.rest), _kernels.Sparse(self.rest.T.tocsr()), norms

    def squares_from(self, queries: "SparsePoints", threads: int) -> Array:
        """A row for each query."""
        if self.dense.shape[1]:
            own, others = map(np.ascontiguousarray, (queries.dense, self.dense))
            squares = _kernels.squared_distances(own, others, threads)
        else:
            squares = np.zeros((len(queries), len(self)))
        _kernels.Sparse(queries.rest).add_squares(*self._searchable, squares, threads)
        return squares

    def slabs(
        self, queries: "SparsePoints", spans: Array | None, threads: int
    ) -> Iterator[tuple[slice, Array]]:
        """Some queries with their squares, which are infinite outside the spans that the kernels take."""
        size = max(_SLAB_ENTRIES // max(len(self), 1), 1)
        for own in (slice(begin, begin + size) for begin in range(0, len(queries), size)):
            squares = self.squares_from(queries[own], threads)
            for row, (a, b, c, d) in zip(squares, [] if spans is None else spans[own].tolist(), strict=False):
                row[:a] = row[b:c] = row[d:] = np.inf
            yield own, squares

    def nearest(
        self, queries: "SparsePoints", spans: Array | None, k: int, tie: float, threads: int
    ) -> tuple[Array, Array]:
        """As `_kernels.nearest`."""
        squares, rows = np.full((len(queries), k), np.inf), np.full((len(queries), k), -1, np.intp)
        for own, slab in self.slabs(queries, spans, threads):
            query, place, row = _least(slab, k, tie, threads)
            squares[own][query, place], rows[own][query, place] = slab[query, row], row
        return squares, rows


def _least(squares: Array, k: int, tie: float, threads: int) -> tuple[Array, Array, Array]:
    """The row, rank and column of each of a row's up to k least finite entries."""
    last = min(k, squares.shape[1]) - 1
    parts = np.array_split(squares, threads if squares.size > _SLAB_ENTRIES // 4 else 1)
    limits = np.concatenate(thread_map(lambda own: np.partition(own, last)[:, last], parts, threads))
    query, column = np.divmod(
        np.flatnonzero(squares <= np.minimum(limits * (1 + tie), np.finfo(float).max)[:, None]),
        squares.shape[1],
    )
    order = np.lexsort((squares[query, column], query))
    query, column, values = query[order], column[order], squares[query, column][order]
    ties = np.cumsum(values > np.r_[-1, values[:-1]] * (1 + tie))
    column = column[np.lexsort((column, ties, query))]
    rank = np.arange(len(query)) - np.searchsorted(query, query)
    return query[rank < k], rank[rank < k], column[rank < k]
