"""A linear map under which Euclidean distance is a learned distance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .. import _kernels
from .._data.sparse_rows import as_dense
from .._knn.exact import centre_of
from .._knn.sparse import SparsePoints
from .._utils.arrays import Array
from .._utils.memory import require_memory


@dataclass(frozen=True)
class LinearMap:
    """x -> matrix @ x. For wide data, x -> u + span @ matrix @ span.T @ u, with u = column_scale * x."""

    matrix: Array
    span: Array | None = None
    column_scale: Array | None = None

    @property
    def nbytes(self) -> int:
        return self.matrix.nbytes + (0 if self.span is None else 2 * self.span.nbytes)

    @cached_property
    def _by_column(self) -> Array:
        return np.ascontiguousarray(self.matrix.T)

    @cached_property
    def _inward(self) -> Array:
        assert self.span is not None
        return self.matrix @ self.span.T

    def apply(
        self, X: Any, rows: Array | None, centre: Array | None, threads: int, dtype: Any = np.float64
    ) -> Array:
        """To these rows of X (or all), less `centre`."""
        if self.span is None and not sparse.issparse(X):
            return _kernels.map_rows([_kernels.Rows(X, rows, centre)], [self.matrix], threads, dtype)[0]
        chosen = X if rows is None else X[rows]
        if self.span is None:
            mapped = _kernels.Sparse(chosen).times(
                self._by_column, np.empty((len(chosen), len(self.matrix))), threads
            )
            return np.asarray(mapped if centre is None else mapped - self.matrix @ centre, dtype)
        chosen = as_dense(chosen, "Fit with n_components")
        scaled = (chosen if centre is None else chosen - centre) * self.column_scale
        if self.span.size:
            inside = _kernels.map_rows([_kernels.Rows(scaled)], [self._inward], threads)[0]
            scaled += _kernels.map_rows([_kernels.Rows(inside)], [self.span], threads)[0]
        return np.ascontiguousarray(scaled, dtype)

    def dense(self) -> Array:
        if self.span is None:
            return self.matrix.copy()
        require_square(len(self.span))
        return (np.eye(len(self.span)) + self.span @ self.matrix @ self.span.T) * self.column_scale


def require_square(d: int) -> None:
    require_memory(
        16.0 * d * d, f"A {d} x {d} matrix", "Use transform on a few rows at a time, or fit with n_components"
    )


Points = Array | SparsePoints


@dataclass(frozen=True)
class SearchMap:
    """The `maps` side by side, and then the columns themselves times `column_scale`, if there is one."""

    maps: list[LinearMap]
    column_scale: Array | None = None
    n_shared: int = 0  # the first maps, which other tasks have too

    @property
    def nbytes(self) -> int:
        return sum(own.nbytes for own in self.maps[self.n_shared :])

    def centre(self, sample: Any) -> Array | None:
        """For rows like these. It is None if they are to stay sparse."""
        return (
            None if sparse.issparse(sample) and self.column_scale is not None else centre_of(as_dense(sample))
        )

    def apply(self, X: Any, rows: Array | None, centre: Array | None, threads: int) -> Any:
        """`Points` for these rows of X, or for all."""
        parts = [own.apply(X, rows, centre, threads) for own in self.maps]
        if self.column_scale is not None:
            chosen = X if rows is None else X[rows]
            if centre is None:
                rest = sparse.csr_array(chosen, dtype=np.float64, copy=True)
                rest.data *= self.column_scale[rest.indices]
                return SparsePoints(np.hstack([np.empty((rest.shape[0], 0)), *parts]), rest)
            parts.append((as_dense(chosen) - centre) * self.column_scale)
        return np.ascontiguousarray(parts[0] if len(parts) == 1 else np.hstack(parts))


def squares_between(queries: Any, rows: Points, threads: int) -> Array:
    if isinstance(rows, SparsePoints):
        return rows.squares_from(queries, threads)
    return _kernels.squared_distances(queries, rows, threads)
