"""The map under which a task's rows are searched. It has as many columns as is cheapest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from .. import _kernels
from .._data.sparse_rows import as_dense
from .._search.exact import centre_of
from .._search.sparse import SparsePoints
from .._system.arrays import Array
from .linear_map import LinearMap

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
