"""Reading the arguments X, y and task, in any in-memory container, into checked arrays and `Labels`.

Dask collections do not get this far: `_dask` computes them first, or calls these functions on each partition.
"""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from .._utils.arrays import Array
from .containers import Table, as_matrix, as_table, as_values, densify
from .dataset import Dataset
from .labels import Labels, RowTasks, no_task_error
from .values import encode, exact_array, keys_of


def _is_whole(values: Array) -> Array:
    return np.isfinite(values) & (values == np.round(values))


def read_tasks(task: Any, n_rows: int) -> RowTasks:
    """Return the sorted distinct tasks, and each row's index among them in shape (n_rows,).

    `task` has a value for each row, or is a single value that stands for all rows.
    """
    values = as_values(task)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim > 1 or (values.ndim == 1 and len(values) != n_rows):
        raise ValueError(
            f"task must be one value, or one for each of {n_rows} rows; it has shape {values.shape}."
        )
    tasks, codes = encode(np.atleast_1d(values))
    if (codes < 0).any():
        raise ValueError(f"The task is missing in row {np.argmax(codes < 0)}.")
    if tasks.dtype.kind == "f":
        if not _is_whole(tasks).all():
            raise ValueError(
                f"Tasks must be names or whole numbers, but one is {tasks[~_is_whole(tasks)][0]}. "
                "In a pipeline, pass the task column around any scaler with a ColumnTransformer."
            )
        tasks = exact_array(list(map(int, tasks.tolist())))
    return tasks, np.broadcast_to(codes, n_rows)


def task_column_of(estimator: Any, task: Any) -> Any:
    """Return the estimator's `task_column`, or None. Raise a ValueError if `task` is given as well."""
    task_column = getattr(estimator, "task_column", None)
    if task_column is not None and task is not None:
        raise ValueError("Give the tasks either through task_column or through task=, not both.")
    return task_column


def _find_column(task_column: Any, names: list[Any] | None, width: int) -> int:
    """Return the position of `task_column`, a name or a position, among the `width` columns of X."""
    if isinstance(task_column, Integral):
        if not -width <= int(task_column) < width:
            raise ValueError(f"task_column={task_column} is out of range for the {width} columns of X.")
        return int(task_column) % width
    if names is None:
        raise ValueError(
            f"task_column={task_column!r} is a name, but X has none. Pass a DataFrame or a position; "
            "in a pipeline, call set_output(transform='pandas')."
        )
    if names.count(task_column) != 1:
        raise ValueError(f"task_column={task_column!r} must name one column of X, which has {names[:20]}.")
    return names.index(task_column)


def _split_off_task(X: Any, table: Table | None, task_column: Any, keep_sparse: bool) -> tuple[Array, Array]:
    """Return the feature matrix without the task column, and that column's values."""
    if table is None:
        X = as_matrix(X, keep_sparse=keep_sparse) if sparse.issparse(X) else as_values(X)
        if X.ndim != 2:
            raise ValueError(f"X must be a table with rows and columns; it has shape {X.shape}.")
    names, width = (None, X.shape[1]) if table is None else (table.names, len(table.names))
    position = _find_column(task_column, names, width)
    others = [column for column in range(width) if column != position]
    if not others:
        raise ValueError("X has no feature columns.")
    if table is not None:
        return as_matrix(table.columns(others)), table.column(position)
    if sparse.issparse(X):
        return as_matrix(X[:, others], keep_sparse=True), X[:, [position]].toarray()
    features = X[:, others].astype(float) if X.dtype.kind in "US" else X[:, others]
    return as_matrix(features, columns=others), X[:, position]


def read_rows(
    estimator: Any, X: Any, task: Any, *, reset: bool, keep_sparse: bool = False
) -> tuple[Array, RowTasks | None]:
    """Return the feature matrix, of shape (n_rows, n_features), and the result of `read_tasks` or None.

    Tasks come from `task` or from the estimator's `task_column`, which is then left out of the matrix. With
    `reset`, the estimator records the number and names of the columns of X, as in scikit-learn. Otherwise
    they must match that record. With `keep_sparse`, wide sparse input is returned as `SparseRows`.
    """
    if X is None and not reset:
        left_out = hasattr(estimator, "kneighbors")
        advice = " For the fitted rows, each leaving itself out, call kneighbors()." if left_out else ""
        raise ValueError(f"X is None, where rows are needed.{advice}")
    table = as_table(X)
    if table is not None and not reset:  # wrong columns explain other errors
        validate_data(estimator, table.heading(), reset=False, skip_check_array=True)
    if (task_column := task_column_of(estimator, task)) is None:
        matrix = as_matrix(X if table is None else table, keep_sparse=keep_sparse)
    else:
        matrix, task = _split_off_task(X, table, task_column, keep_sparse)
    if table is None or reset:
        validate_data(estimator, X if table is None else table.heading(), reset=reset, skip_check_array=True)
    return matrix, None if task is None else read_tasks(task, len(matrix))


def _recorded_columns(estimator: Any) -> list[Any]:
    """Return the names of the columns that the estimator was fitted on, or else their positions."""
    names = getattr(estimator, "feature_names_in_", None)
    return list(range(estimator.n_features_in_)) if names is None else names.tolist()


def task_position(estimator: Any) -> int | None:
    """Return the position of the task column in the X that the estimator was fitted on, or None."""
    task_column, columns = task_column_of(estimator, None), _recorded_columns(estimator)
    return None if task_column is None else _find_column(task_column, columns, len(columns))


def feature_columns(estimator: Any) -> list[Any]:
    """Return the names, or else the positions, of the fitted columns of X without the task column."""
    position = task_position(estimator)
    return [name for place, name in enumerate(_recorded_columns(estimator)) if place != position]


def take_rows(X: Any, rows: Array) -> Any:
    """Return these rows of a user's X with all its columns. A table stays one; all else becomes an array."""
    if (table := as_table(X)) is not None:
        return table.rows(rows)
    return X.tocsr()[rows].toarray() if sparse.issparse(X) else as_values(X)[rows]


def label_columns(y: Any, n_rows: int) -> tuple[list[Array], Array]:
    """Return the columns of y, each of shape (n_rows,), and an array of their names or positions."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if (table := as_table(y)) is not None:
        names = np.asarray(table.heading().columns)
        if len(set(keys_of(names))) < len(names):
            raise ValueError("The columns of y name its tasks, so they must differ.")
        columns = [table.column(position) for position in range(len(names))]
    else:
        values = densify(y, "y") if sparse.issparse(y) else as_values(y)
        if values.ndim not in (1, 2):
            raise ValueError(f"y must have one or two dimensions; it has shape {values.shape}.")
        columns = [values] if values.ndim == 1 else list(values.T)
        names = np.arange(len(columns))
    if not columns or len(columns[0]) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(columns[0]) if columns else 'no columns'}.")
    return columns, names


def encode_labels(column: Array, gaps_allowed: bool) -> tuple[Array, Array]:
    """Return the sorted classes of one column of y, and each row's code, which is -1 for a missing label."""
    classes, codes = encode(column)
    if classes.dtype.kind == "c" or (classes.dtype.kind == "f" and not _is_whole(classes).all()):
        raise ValueError(
            "Unknown label type: y holds continuous values or infinity, where classes are needed."
        )
    if not gaps_allowed and (codes < 0).any():
        raise ValueError(
            f"y is missing (NaN or None) in row {np.argmax(codes < 0)}; only a 2-D y may have gaps."
        )
    return classes, codes


def read_labels(y: Any, tasks: RowTasks | None, n_rows: int, known_tasks: Array | None = None) -> Labels:
    """Return a 1-D or 2-D y as `Labels`. `tasks` is the result of `read_tasks`, or None if none were given.

    Without `tasks`, the rows of a 1-D y belong to the only one of `known_tasks`, or else to a task named 0.
    """
    columns, names = label_columns(y, n_rows)
    classes, codes = zip(*(encode_labels(column, len(columns) > 1) for column in columns), strict=True)
    table = np.stack(codes, axis=1)
    if len(columns) > 1:
        if tasks is not None:
            raise ValueError("Each column of a 2-D y is a task, so task and task_column cannot be given too.")
        return Labels.from_table(names, list(classes), table, None)
    if tasks is None:
        known = np.zeros(1, np.int64) if known_tasks is None else known_tasks
        if len(known) > 1:
            raise no_task_error(len(known))
        tasks = known, np.zeros(n_rows, np.int32)
    return Labels.from_table(tasks[0], list(classes), table, tasks[1])


def read_dataset(
    estimator: Any,
    X: Any,
    y: Any,
    task: Any,
    *,
    reset: bool,
    known_tasks: Array | None = None,
    keep_sparse: bool = False,
) -> Dataset:
    """Return X, y and task as a `Dataset`. The options are those of `read_rows` and `read_labels`."""
    matrix, tasks = read_rows(estimator, X, task, reset=reset, keep_sparse=keep_sparse)
    return Dataset(matrix, read_labels(y, tasks, len(matrix), known_tasks), X)
