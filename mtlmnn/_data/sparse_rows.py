"""Wide sparse input, which stays sparse."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from .. import _kernels
from .._utils.arrays import Array
from .._utils.memory import require_memory

# Anything narrower or smaller is made dense, since dense rows are searched faster.
_MOST_DENSE_COLUMNS, _MOST_DENSE_CELLS = 1024, 1 << 22


class SparseRows(sparse.csr_array):
    """Compressed rows with ascending columns and no zeros. As an array does, they have a length."""

    def __len__(self) -> int:
        return int(self.shape[0])

    @classmethod
    def of(cls, matrix: Any) -> "SparseRows":
        """A copy, in float32 or float64."""
        rows = cls(matrix, dtype=np.float32 if matrix.dtype == np.float32 else np.float64, copy=True)
        rows.check_format()
        rows.sum_duplicates()
        rows.eliminate_zeros()
        return rows

    def to_state(self) -> dict[str, Any]:
        return {
            "width": int(self.shape[1]),
            "start": self.indptr,
            "columns": self.indices,
            "values": self.data,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "SparseRows":
        shape = len(state["start"]) - 1, state["width"]
        return cls.of(cls((state["values"], state["columns"], state["start"]), shape))


def stays_sparse(matrix: Any) -> bool:
    if not sparse.issparse(matrix) or len(matrix.shape) != 2 or matrix.dtype.kind not in "biuf":
        return False
    return (
        matrix.shape[1] > _MOST_DENSE_COLUMNS
        and int(matrix.shape[0]) * int(matrix.shape[1]) > _MOST_DENSE_CELLS
    )


def densified(table: Any, name: str, advice: str = "Use TruncatedSVD first") -> Array:
    """A sparse matrix, or a pandas frame with sparse columns, as an array."""
    needed = 8 * np.prod(table.shape, dtype=float)
    require_memory(needed, f"A dense copy of the sparse {name}", advice)
    return table.toarray() if sparse.issparse(table) else table.to_numpy()


def as_dense(X: Any, advice: str = "Use TruncatedSVD first") -> Array:
    return densified(X, "X", advice) if sparse.issparse(X) else X


def stacked(parts: Sequence[Any]) -> Any:
    """Sparse if any part is."""
    if any(map(sparse.issparse, parts)):
        return SparseRows(sparse.vstack(list(map(sparse.csr_array, parts)), "csr"))
    return np.concatenate(parts)


def standard_deviations(X: SparseRows) -> Array:
    n, d = X.shape
    mean, n_set = np.bincount(X.indices, X.data, d) / n, np.bincount(X.indices, minlength=d)
    return np.sqrt((np.bincount(X.indices, (X.data - mean[X.indices]) ** 2, d) + (n - n_set) * mean**2) / n)


def row_hashes(X: Any, rows: Array | None = None, threads: int = 1) -> Array:
    """As `_kernels.survey_rows` gives them, in which zeros count for nothing."""
    if not sparse.issparse(X):
        return _kernels.survey_rows(_kernels.Rows(X, rows), threads)[0]
    X = X if rows is None else X[rows]
    mixed = X.data.astype(np.float64).view(np.uint64) + (X.indices + 1).astype(np.uint64) * np.uint64(
        0x9E3779B97F4A7C15
    )
    for _ in range(2):
        mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    sums = np.zeros(len(mixed) + 1, np.uint64)
    np.cumsum(mixed ^ mixed >> np.uint64(32), out=sums[1:])
    return np.diff(sums[X.indptr])
