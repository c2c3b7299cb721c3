"""Wide sparse input, which stays sparse, and the operations that treat sparse and dense rows alike."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from .. import _kernels
from .._utils.arrays import Array
from .._utils.memory import require_memory

# Sparse input within either limit is made dense, since dense rows are searched faster. Chosen by judgement.
MAX_DENSE_COLUMNS, MAX_DENSE_CELLS = 1024, 1 << 22
# 2**64 over the golden ratio, which spreads small integers over all bits. The kernels' hash uses it too.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class SparseRows(sparse.csr_array):
    """A CSR array in canonical form: float values, ascending columns in each row, and no stored zeros.

    Unlike SciPy's arrays it has a length, so most code can use it where it would use a dense matrix.
    """

    def __len__(self) -> int:
        return int(self.shape[0])

    @classmethod
    def of(cls, matrix: Any) -> "SparseRows":
        """Return a canonical copy of any sparse matrix. float32 stays, and other types become float64."""
        rows = cls(matrix, dtype=np.float32 if matrix.dtype == np.float32 else np.float64, copy=True)
        rows.check_format()
        rows.sum_duplicates()
        rows.eliminate_zeros()
        return rows

    def to_state(self) -> dict[str, Any]:
        """Return the arrays that a model file stores."""
        width = int(self.shape[1])
        return {"width": width, "start": self.indptr, "columns": self.indices, "values": self.data}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "SparseRows":
        """Rebuild the rows from the result of `to_state`, checking that they form a valid matrix."""
        shape = len(state["start"]) - 1, state["width"]
        return cls.of(cls((state["values"], state["columns"], state["start"]), shape))


def stays_sparse(matrix: Any) -> bool:
    """Return whether `matrix` is a numeric sparse matrix that is too wide and too large to be made dense."""
    if not sparse.issparse(matrix) or len(matrix.shape) != 2 or matrix.dtype.kind not in "biuf":
        return False
    return matrix.shape[1] > MAX_DENSE_COLUMNS and math.prod(matrix.shape) > MAX_DENSE_CELLS


def densify(table: Any, name: str, advice: str = "Use TruncatedSVD first") -> Array:
    """Return a sparse matrix, or a pandas frame with sparse columns, as a dense array of the same shape.

    If that cannot fit in memory, raise a MemoryError that calls the table `name` and ends with `advice`.
    """
    require_memory(8.0 * math.prod(table.shape), f"A dense copy of the sparse {name}", advice)
    return table.toarray() if sparse.issparse(table) else table.to_numpy()


def as_dense(X: Any, advice: str = "Use TruncatedSVD first") -> Array:
    """Return a dense copy of X if it is sparse, and otherwise X itself."""
    return densify(X, "X", advice) if sparse.issparse(X) else X


def stack_rows(parts: Sequence[Any]) -> Any:
    """Return the rows of all these matrices one after another: as `SparseRows` if any of them is sparse."""
    if any(map(sparse.issparse, parts)):
        return SparseRows(sparse.vstack(list(map(sparse.csr_array, parts)), "csr"))
    return np.concatenate(parts)


def standard_deviations(X: SparseRows) -> Array:
    """Return the standard deviation of each column, zeros included, in shape (n_features,)."""
    n, d = X.shape
    mean, n_set = np.bincount(X.indices, X.data, d) / n, np.bincount(X.indices, minlength=d)
    of_stored_cells = np.bincount(X.indices, (X.data - mean[X.indices]) ** 2, d)
    return np.sqrt((of_stored_cells + (n - n_set) * mean**2) / n)


def row_hashes(X: Any, rows: Array | None = None, threads: int = 1) -> Array:
    """Return a uint64 hash of each of these `rows` of X, or of all, in shape (n_rows,).

    Zeros add nothing to a hash, so a row has the same one whether it is stored sparse or dense.
    """
    if not sparse.issparse(X):
        return _kernels.survey_rows(_kernels.Rows(X, rows), threads)[0]
    X = X if rows is None else X[rows]
    # Mix each cell's bits with its column as the kernel does, and add up each row's results modulo 2**64.
    mixed = X.data.astype(np.float64).view(np.uint64) + (X.indices + 1).astype(np.uint64) * HASH_MULTIPLIER
    for _ in range(2):
        mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    sums = np.zeros(len(mixed) + 1, np.uint64)
    np.cumsum(mixed ^ mixed >> np.uint64(32), out=sums[1:])
    return np.diff(sums[X.indptr])
