"""Lists, arrays and the tables of pandas, polars and Arrow, read so that each column keeps its type."""

import sys
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array

from .._utils.arrays import Array
from .sparse_rows import SparseRows, densified, stays_sparse
from .values import objects

# Past this, a float no longer holds every whole number.
_EXACT_IN_A_FLOAT = 2**53


def is_lazy(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "dask"


def computed(value: Any) -> Any:
    """The value, or if it is a Dask collection its result."""
    return value.compute() if is_lazy(value) else value


def as_values(values: Any) -> Array:
    """Labels, tasks or cells as an array in which no value has been rounded or turned into text."""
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
    array = np.asarray(values)
    if array.dtype.kind in "US":  # NumPy would turn a NaN or a number among strings into a string
        cells = np.asarray(values, dtype=object)
        return array if all(isinstance(value, str | bytes) for value in cells.flat) else cells
    if array.dtype.kind == "f" and (np.abs(array) >= np.float64(_EXACT_IN_A_FLOAT)).any():
        return np.asarray(values, dtype=object)
    return array


def _from_series(series: Any) -> Array:
    dtype = series.dtype
    if zone := getattr(dtype, "time_zone", None):
        return np.asarray(pd.DatetimeIndex(series.to_numpy(), tz="UTC").tz_convert(zone))
    if dtype in (nw.Int128, nw.Decimal) or (series.null_count() and not dtype.is_temporal()):
        return objects(series.to_list())
    return np.asarray(series.to_native())


class _PandasTable:
    """pandas is read without narwhals, which refuses the repeated column names that pandas allows."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame, self.names = frame, frame.columns.tolist()

    def column(self, position: int) -> Array:
        return as_values(self._frame.iloc[:, position])

    def columns(self, positions: list[int]) -> "Table":
        return _PandasTable(self._frame.iloc[:, positions])

    def rows(self, numbers: Array) -> Any:
        return self._frame.iloc[numbers]

    def heading(self) -> Any:
        return self._frame

    def dated(self) -> list[bool]:
        return [dtype.kind in "mM" for dtype in self._frame.dtypes.tolist()]

    def cells(self, name: str) -> Any:
        dtypes = set(self._frame.dtypes.tolist())
        if dtypes == {np.dtype(float)}:  # scikit-learn's look at each column can take longer than predicting
            return self._frame.to_numpy()
        has_sparse = any(isinstance(dtype, pd.SparseDtype) for dtype in dtypes)
        return densified(self._frame, name) if has_sparse else self._frame


class _OtherTable:
    def __init__(self, frame: Any) -> None:
        self._frame, self.names = frame, list(frame.columns)

    def column(self, position: int) -> Array:
        return _from_series(self._frame.get_column(self.names[position]))

    def columns(self, positions: list[int]) -> "Table":
        return _OtherTable(self._frame[:, positions])

    def rows(self, numbers: Array) -> Any:
        return self._frame[numbers, :].to_native()

    def heading(self) -> Any:
        """A table with these names, which every supported scikit-learn can read."""
        return pd.DataFrame(np.empty((0, len(self.names))), columns=self.names)

    def dated(self) -> list[bool]:
        return [dtype.is_temporal() for dtype in self._frame.schema.values()]

    def cells(self, name: str) -> Any:
        return self._frame.to_numpy()


Table = _PandasTable | _OtherTable


def as_table(given: Any) -> Table | None:
    """`given` as a table with named columns, or None if it is not one."""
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
    """Whether `matrix` may still be the memory of `source`, which it was read from.

    Read-only memory is no safer: its owner can make it writable, or rewrite the file that it maps.
    """
    if source is None or isinstance(source, list | tuple) or sparse.issparse(source):  # those were copied
        return False
    return not isinstance(source, np.ndarray) or np.may_share_memory(matrix, source)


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
