"""Turning lists, arrays, sparse matrices and the tables of pandas, polars and Arrow into NumPy arrays.

`as_values` is for labels and tasks, which must keep their exact values. `as_matrix` is for features, which
become floats. `as_table` gives all the libraries' data frames one small interface.
"""

import sys
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array

from .._utils.arrays import Array
from .sparse_rows import SparseRows, densify, stays_sparse
from .values import object_array

# The largest magnitude allowed in X. A limit of arithmetic: sums of squares of larger numbers could overflow.
_MAX_VALUE = np.float64(1e100)


def as_values(values: Any) -> Array:
    """Return labels, tasks or cells as an array of the same shape, with no value rounded or turned into text.

    `np.asarray` alone would make floats of integers beside a missing value, and text of numbers beside text.
    In such cases the result has dtype object.
    """
    if isinstance(values, np.ndarray):
        return np.asarray(values)
    if isinstance(values, list | tuple | str | int | np.generic):
        return _from_python(values)
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return np.asarray(values.astype(object) if pd.isna(values).any() else values)
    if arrow := sys.modules.get("pyarrow"):  # narwhals knows only its chunked columns
        if isinstance(values, arrow.Scalar):
            return as_values(arrow.array([values], values.type)).reshape(())
        if isinstance(values, arrow.Array):
            values = arrow.chunked_array([values])
    if (table := as_table(values)) is not None and len(table.names) == 1:
        return table.column(0)[:, None]
    series = nw.from_native(values, series_only=True, pass_through=True)
    return _from_series(series) if isinstance(series, nw.Series) else np.asarray(values)


def _from_python(values: Any) -> Array:
    """Convert a scalar, list or tuple."""
    array = np.asarray(values)
    if array.dtype.kind in "US":  # NumPy would turn a NaN or a number among strings into a string
        cells = np.asarray(values, dtype=object)
        return array if all(isinstance(value, str | bytes) for value in cells.flat) else cells
    if array.dtype.kind == "f" and (np.abs(array) >= np.float64(2**53)).any():  # integers may be rounded
        return np.asarray(values, dtype=object)
    return array


def _from_series(series: Any) -> Array:
    """Convert a narwhals series, which wraps a column of polars or Arrow."""
    dtype = series.dtype
    if zone := getattr(dtype, "time_zone", None):
        return np.asarray(pd.DatetimeIndex(series.to_numpy(), tz="UTC").tz_convert(zone))
    if dtype in (nw.Int128, nw.Decimal) or (series.null_count() and not dtype.is_temporal()):
        return object_array(series.to_list())
    return np.asarray(series.to_native())


class _PandasTable:
    """A pandas DataFrame behind the `Table` interface. `names` lists its columns.

    pandas is read without narwhals, which refuses the repeated column names that pandas allows.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame, self.names = frame, frame.columns.tolist()

    def column(self, position: int) -> Array:
        """Return one column as by `as_values`, in shape (n_rows,)."""
        return as_values(self._frame.iloc[:, position])

    def columns(self, positions: list[int]) -> "Table":
        """Return a `Table` of these columns."""
        return _PandasTable(self._frame.iloc[:, positions])

    def rows(self, numbers: Array) -> Any:
        """Return these rows as a frame of the table's own library."""
        return self._frame.iloc[numbers]

    def heading(self) -> Any:
        """Return a pandas frame with these column names, for scikit-learn to record or check them."""
        return self._frame

    def is_temporal(self) -> list[bool]:
        """Return for each column whether it holds dates or durations."""
        return [dtype.kind in "mM" for dtype in self._frame.dtypes.tolist()]

    def cells(self, name: str) -> Any:
        """Return all cells in a form that `check_array` takes. `name` is what an error calls the table."""
        dtypes = set(self._frame.dtypes.tolist())
        if dtypes == {np.dtype(float)}:  # scikit-learn's look at each column can take longer than predicting
            return self._frame.to_numpy()
        has_sparse = any(isinstance(dtype, pd.SparseDtype) for dtype in dtypes)
        return densify(self._frame, name) if has_sparse else self._frame


class _OtherTable:
    """A polars or Arrow table, read through narwhals. Its methods do what those of `_PandasTable` do."""

    def __init__(self, frame: Any) -> None:
        self._frame, self.names = frame, list(frame.columns)

    def column(self, position: int) -> Array:
        return _from_series(self._frame.get_column(self.names[position]))

    def columns(self, positions: list[int]) -> "Table":
        return _OtherTable(self._frame[:, positions])

    def rows(self, numbers: Array) -> Any:
        return self._frame[numbers, :].to_native()

    def heading(self) -> Any:
        return pd.DataFrame(np.empty((0, len(self.names))), columns=self.names)

    def is_temporal(self) -> list[bool]:
        return [dtype.is_temporal() for dtype in self._frame.schema.values()]

    def cells(self, name: str) -> Any:
        return self._frame.to_numpy()


Table = _PandasTable | _OtherTable


def as_table(given: Any) -> Table | None:
    """Return `given` as a `Table` if it is a data frame of any supported library, and otherwise None."""
    if isinstance(given, Table):
        return given
    if isinstance(given, pd.DataFrame):
        return _PandasTable(given)
    if isinstance(given, np.ndarray | list | tuple | pd.Series):
        return None
    if nw.dependencies.is_polars_lazyframe(given):
        raise ValueError("A polars LazyFrame has no rows yet: call its collect() first.")
    if (arrow := sys.modules.get("pyarrow")) and isinstance(given, arrow.RecordBatch):
        given = arrow.Table.from_batches([given])
    frame = nw.from_native(given, eager_only=True, pass_through=True)
    return _OtherTable(frame) if isinstance(frame, nw.DataFrame) else None


def may_be_shared(matrix: Array, source: Any) -> bool:
    """Return whether `matrix` may still use the memory of `source`, the user's X that it was read from.

    Read-only memory is no safer: its owner can make it writable, or rewrite the file that it maps.
    """
    if source is None or isinstance(source, list | tuple) or sparse.issparse(source):  # those were copied
        return False
    return not isinstance(source, np.ndarray) or np.may_share_memory(matrix, source)


def as_matrix(
    X: Any,
    name: str = "X",
    columns: Sequence[Any] | None = None,
    min_rows: int = 1,
    keep_sparse: bool = False,
) -> Array:
    """Return X as a finite float32 or float64 matrix of shape (n_rows, n_features), or raise a ValueError.

    An array that is such a matrix already is not copied, whatever its layout. With `keep_sparse`, wide sparse
    input is returned as `SparseRows`. Error messages call the argument `name`, and the columns of an array by
    their entries in `columns`.
    """
    matrix: Any
    if keep_sparse and stays_sparse(X):
        matrix = SparseRows.of(X)
    elif (table := as_table(X)) is not None:
        matrix, columns = _from_table(table, name, min_rows), table.names
    else:
        matrix = _as_floats(densify(X, name) if sparse.issparse(X) else X, name, min_rows)
    _require_finite(matrix, name, columns)
    return matrix


def _require_finite(matrix: Any, name: str, columns: Sequence[Any] | None) -> None:
    """Raise a ValueError that names the first cell which is NaN, infinite or too large."""
    cells = matrix.data if isinstance(matrix, SparseRows) else matrix
    if not cells.size or max(-float(cells.min()), float(cells.max())) <= _MAX_VALUE:  # false for NaN
        return
    first = np.argmin(np.abs(cells) <= _MAX_VALUE)
    if isinstance(matrix, SparseRows):
        row, column = np.searchsorted(matrix.indptr, first, side="right") - 1, matrix.indices[first]
    else:
        row, column = divmod(first, matrix.shape[1])
    value = cells.flat[first]
    what = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}, over {_MAX_VALUE:g},"
    label = column if columns is None else repr(columns[column])
    raise ValueError(f"{name} contains {what} in row {row}, column {label}.")


def _as_floats(X: Any, name: str, min_rows: int) -> Array:
    """Return X as a 2-D float array with at least `min_rows` rows. Its values are not checked."""
    # Arrays that need no conversion skip check_array, which would be a third of a one-row prediction.
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in (np.float32, np.float64):
        return X
    floats = [np.float64, np.float32]
    return np.asarray(
        check_array(X, dtype=floats, ensure_all_finite=False, input_name=name, ensure_min_samples=min_rows)
    )


def _from_table(table: Table, name: str, min_rows: int) -> Array:
    """Return a table's cells as floats, or raise a ValueError that names a column which is not numeric."""
    if not table.names:
        raise ValueError(f"{name} has no feature columns.")
    advice = "Encode it as numbers, or name it as task_column."
    # Some libraries would quietly count dates in whatever unit the column has.
    if any(dated := table.is_temporal()):
        raise ValueError(
            f"Column {table.names[dated.index(True)]!r} of {name} holds dates or times. {advice}"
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
                raise ValueError(f"Column {column!r} of {name} is not numeric ({error}). {advice}") from None
        raise
