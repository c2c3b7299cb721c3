"""Linear maps under which the Euclidean distance is a task's learned distance."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .. import _kernels
from .._data.sparse_rows import as_dense
from .._knn.index import TIE, median_centre, plan_index
from .._knn.sparse import SparsePoints
from .._utils.arrays import Array
from .._utils.memory import require_memory

# Mapped rows. Sparse rows stay sparse under a metric that is a multiple of the identity plus a low rank.
Points = Array | SparsePoints


def sq_distances(queries: Any, rows: Points, threads: int) -> Array:
    """Return the squared Euclidean distances between points of one kind, of shape (n_queries, n_rows)."""
    if isinstance(rows, SparsePoints):
        return rows.sq_distances_from(queries, threads)
    return _kernels.squared_distances(queries, rows, threads)


def manhattan_distances(queries: Any, rows: Points, threads: int) -> Array:
    """Return the sums of absolute differences between points of one kind, of shape (n_queries, n_rows)."""
    if not isinstance(rows, SparsePoints):
        return _kernels.manhattan_distances(queries, rows, threads)
    from sklearn.metrics import pairwise

    return pairwise.manhattan_distances(*(sparse.hstack([p.dense, p.rest], "csr") for p in (queries, rows)))


def searcher(rows: Points, threads: int) -> Callable[[Any, Array | None, int, int], tuple[Array, Array]]:
    """Return a function from queries, spans, k and threads to the nearest squared distances and positions."""
    if isinstance(rows, SparsePoints):
        return lambda queries, spans, k, threads: rows.nearest(queries, spans, k, TIE, threads)
    # It serves many calls, so it is planned for as many queries as it has rows.
    (index,) = _kernels.open_indexes([plan_index(_kernels.Rows(rows), len(rows) ** 2)], threads)
    return lambda queries, spans, k, threads: _kernels.nearest(
        [(index, _kernels.Rows(queries), spans)], k, TIE, threads
    )[0]


def require_square(n_features: int) -> None:
    """Raise MemoryError if a square matrix of this size, and a copy of it, cannot fit."""
    advice = "Use transform on a few rows at a time, or fit with n_components"
    require_memory(16.0 * n_features**2, f"A {n_features} x {n_features} matrix", advice)


@dataclass(frozen=True)
class LinearMap:
    """The map x -> matrix @ x.

    After a fit on more columns than rows, it is the identity outside the orthonormal columns of `span`:
    x -> u + span @ matrix @ span.T @ u, with u = column_scale * x. That needs no square matrix of X's width.
    """

    matrix: Array
    span: Array | None = None
    column_scale: Array | None = None

    @property
    def nbytes(self) -> int:
        """Its size in the cache."""
        return self.matrix.nbytes + (0 if self.span is None else 2 * self.span.nbytes)

    @cached_property
    def _transposed(self) -> Array:
        return np.ascontiguousarray(self.matrix.T)

    @cached_property
    def _into_span(self) -> Array:
        assert self.span is not None
        return self.matrix @ self.span.T

    def apply(
        self, X: Any, rows: Array | None, centre: Array | None, threads: int, dtype: Any = np.float64
    ) -> Array:
        """Return the images of these rows of X, or of all, less `centre`, of shape (n_rows, n_outputs)."""
        if self.span is None and not sparse.issparse(X):
            return _kernels.map_rows([_kernels.Rows(X, rows, centre)], [self.matrix], threads, dtype)[0]
        chosen = X if rows is None else X[rows]
        if self.span is None:
            mapped = np.empty((len(chosen), len(self.matrix)))
            _kernels.Sparse(chosen).times(self._transposed, mapped, threads)
            return np.asarray(mapped if centre is None else mapped - self.matrix @ centre, dtype)
        chosen = as_dense(chosen, "Fit with n_components")
        scaled = (chosen if centre is None else chosen - centre) * self.column_scale
        if self.span.size:
            inside = _kernels.map_rows([_kernels.Rows(scaled)], [self._into_span], threads)[0]
            scaled += _kernels.map_rows([_kernels.Rows(inside)], [self.span], threads)[0]
        return np.ascontiguousarray(scaled, dtype)

    def dense(self) -> Array:
        """Return the map as a new matrix of shape (n_outputs, n_features)."""
        if self.span is None:
            return self.matrix.copy()
        require_square(len(self.span))
        return (np.eye(len(self.span)) + self.span @ self.matrix @ self.span.T) * self.column_scale


@dataclass(frozen=True)
class SearchMap:
    """The cheapest map to search under. Unlike that of `transform`, it may have any number of outputs.

    Its outputs are those of all the `maps`, and then the columns times `column_scale`, if there is one.
    """

    maps: list[LinearMap]
    column_scale: Array | None = None
    n_shared: int = 0  # the first maps, which other tasks have too

    @property
    def nbytes(self) -> int:
        """Its size in the cache, without what it shares."""
        return sum(linear_map.nbytes for linear_map in self.maps[self.n_shared :])

    def centre(self, sample: Any) -> Array | None:
        """Return a centre of shape (n_features,) for rows like these, or None if they are to stay sparse."""
        stays_sparse = sparse.issparse(sample) and self.column_scale is not None
        return None if stays_sparse else median_centre(as_dense(sample))

    def apply(self, X: Any, rows: Array, centre: Array | None, threads: int) -> Any:
        """Return `Points` for these rows of X less `centre`. They are sparse if that is None."""
        parts = [linear_map.apply(X, rows, centre, threads) for linear_map in self.maps]
        if self.column_scale is not None:
            if centre is None:
                scaled = sparse.csr_array(X[rows], dtype=np.float64, copy=True)
                scaled.data *= self.column_scale[scaled.indices]
                return SparsePoints(np.hstack([np.empty((len(rows), 0)), *parts]), scaled)
            parts.append(as_dense(X[rows]) - centre)
            parts[-1] *= self.column_scale
        return np.ascontiguousarray(parts[0] if len(parts) == 1 else np.hstack(parts))
