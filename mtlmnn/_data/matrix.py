"""Feature columns as a checked matrix of numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array

from .._utils.arrays import Array
from .containers import Table, as_table, densified
from .sparse_rows import SparseRows, stays_sparse

# Squares of larger numbers, summed over many rows, could overflow.
_LARGEST = 1e100
_ADVICE = "Encode it as numbers, or name it as task_column."


def as_matrix(
    X: Any,
    name: str = "X",
    columns: Sequence[Any] | None = None,
    min_rows: int = 1,
    keep_sparse: bool = False,
) -> Array:
    """A finite float32 or float64 matrix. Such a matrix is not copied, whatever its layout.

    `columns` says what errors call the columns of an array. With `keep_sparse`, it may be `SparseRows`.
    """
    if keep_sparse and stays_sparse(X):
        return _checked_sparse(SparseRows.of(X), name, columns)
    table = X if isinstance(X, Table) else as_table(X)
    columns = columns if table is None else table.names
    if columns is not None and len(columns) == 0:
        raise ValueError(f"{name} has no feature columns.")
    if table is not None:
        matrix = _from_table(table, name, min_rows)
    else:
        matrix = _as_floats(densified(X, name) if sparse.issparse(X) else X, name, min_rows)
    if matrix.size and not max(-float(matrix.min()), float(matrix.max())) <= _LARGEST:
        row, column = np.argwhere(~(np.abs(matrix) <= np.float64(_LARGEST)))[0]
        raise _unusable(matrix[row, column], name, row, column, columns)
    return matrix


def _checked_sparse(rows: SparseRows, name: str, columns: Sequence[Any] | None) -> Any:
    for place in np.flatnonzero(~(np.abs(rows.data) <= np.float64(_LARGEST)))[:1]:
        row = np.searchsorted(rows.indptr, place, side="right") - 1
        raise _unusable(rows.data[place], name, row, rows.indices[place], columns)
    return rows


def _unusable(value: float, name: str, row: Any, column: int, columns: Sequence[Any] | None) -> ValueError:
    what = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}, over {_LARGEST:g},"
    label = column if columns is None else repr(columns[column])
    return ValueError(f"{name} contains {what} in row {row}, column {label}.")


def _as_floats(X: Any, name: str, min_rows: int) -> Array:
    # Arrays that need no conversion skip check_array, which would be a third of a one-row prediction.
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in (np.float32, np.float64):
        return X
    floats = [np.float64, np.float32]
    return np.asarray(
        check_array(X, dtype=floats, ensure_all_finite=False, input_name=name, ensure_min_samples=min_rows)
    )


def _from_table(table: Table, name: str, min_rows: int) -> Array:
    # Some libraries would quietly count dates in whatever unit the column has.
    if any(dated := table.dated()):
        raise ValueError(
            f"Column {table.names[dated.index(True)]!r} of {name} holds dates or times. {_ADVICE}"
        )
    try:
        return _as_floats(table.cells(name), name, min_rows)
    except MemoryError:
        raise
    except Exception:  # each library has its own errors, and none names the column
        for position, column in enumerate(table.names):
            try:
                table.column(position).astype(np.float64)
            except (TypeError, ValueError) as error:
                raise ValueError(f"Column {column!r} of {name} is not numeric ({error}). {_ADVICE}") from None
        raise
