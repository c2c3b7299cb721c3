"""A linear map under which Euclidean distance is a learned distance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .. import _kernels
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
    def _inward(self) -> Array:
        assert self.span is not None
        return self.matrix @ self.span.T

    def apply(self, rows: _kernels.Rows, threads: int, dtype: Any = np.float64) -> Array:
        if self.span is None:
            return _kernels.map_rows([rows], [self.matrix], threads, dtype)[0]
        chosen = rows.array if rows.index is None else rows.array[rows.index]
        scaled = (chosen if rows.centre is None else chosen - rows.centre) * self.column_scale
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
    require_memory(16.0 * d * d, f"A {d} x {d} matrix", "Use transform, or fit with n_components")
