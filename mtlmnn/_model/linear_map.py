"""A linear map under which Euclidean distance is a learned distance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .. import _kernels
from .._data.sparse_rows import as_dense
from .._system.arrays import Array
from .._system.memory import require_memory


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
