"""Turning lists, arrays, sparse matrices and the tables of pandas, polars and Arrow into NumPy arrays.

`as_values` is for labels, tasks and categories, which must keep their exact values. `as_matrix` is for
numbers, which become floats. `as_table` gives all the libraries' data frames one small interface.
"""

import re
import sys
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array

from .._utils.arrays import Array
from .sparse_rows import SparseRows, densify
from .values import object_array

# The largest magnitude allowed in X. A limit of arithmetic: sums of squares of larger numbers could overflow.
_MAX_VALUE = np.float64(1e100)
# What pandas, Arrow and Dask call an index without a name, once it has been written to a file.
STORED_INDEX = re.compile(r"Unnamed: 0|__index_level_\d+__|__null_dask_index__")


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
    if array.dtype.kind in "US":  # NumPy would make plain text of a NaN, a number or an Enum among strings
        cells = np.asarray(values, dtype=object)
        return (
            array if set(map(type, cells.flat)) <= {type(array.flat[0].item()), array.dtype.type} else cells
        )
    if array.dtype.kind == "f" and (np.abs(array) >= np.float64(2**53)).any():  # integers may be rounded
        return np.asarray(values, dtype=object)
    return array


def _from_series(series: Any) -> Array:
    """Convert a narwhals series, which wraps a column of polars or Arrow."""
    dtype = series.dtype
    if zone := getattr(dtype, "time_zone", None):
        return np.asarray(pd.DatetimeIndex(series.to_numpy(), tz="UTC").tz_convert(zone))
    if dtype in (nw.List, nw.Array):
        cells = series.to_numpy()
        return object_array(series.to_list() if series.null_count() else list(cells))
    if dtype in (nw.Int128, nw.Decimal, nw.Time) or (series.null_count() and not dtype.is_temporal()):
        return object_array(series.to_list())
    return np.asarray(series.to_native())


class _PandasTable:
    """A pandas DataFrame behind the `Table` interface. `names` lists its columns.

    pandas is read without narwhals, which refuses the repeated column names that pandas allows.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame, self.names, self.n_rows = frame, frame.columns.tolist(), len(frame)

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

    def declared_kinds(self) -> list[str | None]:
        """Return for each column what its type says that it holds, or None if only its values can tell."""
        kinds = dict.fromkeys("biuf", "number") | {"M": "date", "m": "duration"}
        return [
            "category" if isinstance(dtype, pd.CategoricalDtype) else kinds.get(dtype.kind)
            for dtype in self._frame.dtypes.tolist()
        ]

    def index_columns(self) -> list[Any]:
        """Return the names of the columns that hold the index of a pandas frame which was once stored."""
        return [name for name in self.names if isinstance(name, str) and STORED_INDEX.fullmatch(name)]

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
        self._frame, self.names, self.n_rows = frame, list(frame.columns), len(frame)

    def column(self, position: int) -> Array:
        return _from_series(self._frame.get_column(self.names[position]))

    def columns(self, positions: list[int]) -> "Table":
        return _OtherTable(self._frame[:, positions])

    def rows(self, numbers: Array) -> Any:
        return self._frame[numbers, :].to_native()

    def heading(self) -> Any:
        return pd.DataFrame(np.empty((0, len(self.names))), columns=self.names)

    def declared_kinds(self) -> list[str | None]:
        kinds: dict[Any, str] = {nw.Boolean: "number", nw.Categorical: "category", nw.Enum: "category"}
        kinds |= {nw.Date: "date", nw.Datetime: "date", nw.Duration: "duration", nw.Time: "duration"}
        return ["number" if t.is_numeric() else kinds.get(type(t)) for t in self._frame.schema.dtypes()]

    def index_columns(self) -> list[Any]:
        metadata = getattr(self._frame.to_native().schema, "pandas_metadata", None) or {}
        stored = metadata.get("index_columns", ())
        return [name for name in self.names if name in stored or STORED_INDEX.fullmatch(name)]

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


def as_matrix(X: Any, name: str = "X", min_rows: int = 1) -> Array:
    """Return X as a finite float32 or float64 matrix of shape (n_rows, n_features), or raise a ValueError.

    An array that is such a matrix already is not copied, whatever its layout. Messages call it `name`.
    """
    table = as_table(X)
    matrix = as_floats(X if table is None else table, name, min_rows)
    require_finite(matrix, name, None if table is None else table.names)
    return matrix


def is_finite(matrix: Any) -> bool:
    """Return whether no cell of a dense or sparse matrix is NaN, infinite or too large."""
    cells = matrix.data if isinstance(matrix, SparseRows) else matrix
    return not cells.size or bool(max(-float(cells.min()), float(cells.max())) <= _MAX_VALUE)


def require_finite(matrix: Any, name: str, columns: Sequence[Any] | None) -> None:
    """Raise a ValueError that names the first cell which is NaN, infinite or too large."""
    if is_finite(matrix):
        return
    cells = matrix.data if isinstance(matrix, SparseRows) else matrix
    first = np.argmin(np.abs(cells) <= _MAX_VALUE)
    if isinstance(matrix, SparseRows):
        row, column = np.searchsorted(matrix.indptr, first, side="right") - 1, matrix.indices[first]
    else:
        row, column = divmod(first, matrix.shape[1])
    value = cells.flat[first]
    what = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}, over {_MAX_VALUE:g},"
    label = column if columns is None else repr(columns[column])
    raise ValueError(f"{name} contains {what} in row {row}, column {label}.")


def as_floats(X: Any, name: str = "X", min_rows: int = 1) -> Array:
    """Return an array, a sparse matrix or a `Table` as a dense matrix of floats, with NaN for any gaps."""
    # Arrays that need no conversion skip check_array, which would be a third of a one-row prediction.
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in (np.float32, np.float64):
        return X
    if isinstance(X, Table):
        return _from_table(X, name, min_rows)
    X, floats = densify(X, name) if sparse.issparse(X) else X, [np.float64, np.float32]
    return np.asarray(
        check_array(X, dtype=floats, ensure_all_finite=False, input_name=name, ensure_min_samples=min_rows)
    )


def _from_table(table: Table, name: str, min_rows: int) -> Array:
    """Return a table's cells as floats, or raise a ValueError that names a column which is not numeric."""
    if not table.names:
        raise ValueError(f"{name} has no feature columns.")
    kinds = table.declared_kinds()
    if set(kinds) == {"number"}:
        return as_floats(table.cells(name), name, min_rows)
    columns = []
    for position, (column, kind) in enumerate(zip(table.names, kinds, strict=True)):
        if kind in ("date", "duration"):  # NumPy would count them in whatever unit the column has
            raise ValueError(f"Column {column!r} of {name} holds dates or times, where numbers are needed.")
        values = table.column(position)
        try:
            columns.append(np.where(pd.isna(values), np.nan, values).astype(np.float64))
        except (TypeError, ValueError) as error:
            raise ValueError(f"Column {column!r} of {name} is not numeric ({error}).") from None
    return as_floats(np.column_stack(columns), name, min_rows)
