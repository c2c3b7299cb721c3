"""Turning the ways in which users give rows, labels and tasks into checked arrays."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array, validate_data

from .._system.arrays import Array
from .._system.memory import require_memory
from .labels import Labelled, encode

# Squares of larger numbers, summed over many rows, could overflow.
_LARGEST = 1e100


def as_matrix(X: Any, name: str = "X", columns: Any = None, min_rows: int = 1) -> Array:
    """A finite float32 or float64 matrix. Such a matrix is not copied, whatever its layout."""
    columns = getattr(X, "columns", None) if columns is None else columns
    if columns is not None and len(columns) == 0:
        raise ValueError(f"{name} has no feature columns.")
    if sparse.issparse(X):
        require_memory(
            8 * np.prod(X.shape, dtype=float), f"A dense copy of the sparse {name}", "Use TruncatedSVD"
        )
        X = X.toarray()
    try:
        # Arrays that need no conversion skip check_array, which would be a third of a one-row prediction.
        ready = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in (np.float32, np.float64)
        matrix = (
            X
            if ready
            else check_array(
                X,
                dtype=[np.float64, np.float32],
                ensure_all_finite=False,
                input_name=name,
                ensure_min_samples=min_rows,
            )
        )
    except ValueError as error:
        text = (
            [c for c, dtype in getattr(X, "dtypes", {}).items() if dtype.kind == "O"]
            if isinstance(X, pd.DataFrame)
            else []
        )
        if text:
            hint = "Encode it as numbers, or name it as task_column."
            raise ValueError(f"Column {text[0]!r} of {name} is not numeric ({error}). {hint}") from error
        raise
    if matrix.size and not max(-float(matrix.min()), float(matrix.max())) <= _LARGEST:
        row, column = np.argwhere(~(np.abs(matrix) <= np.float64(_LARGEST)))[0]
        value = matrix[row, column]
        what = (
            "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}, over {_LARGEST:g},"
        )
        label = column if columns is None else repr(list(columns)[column])
        raise ValueError(f"{name} contains {what} in row {row}, column {label}.")
    return np.asarray(matrix)


def _as_values(values: Any) -> Array:
    array = np.asarray(values)
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
        # NumPy would turn a NaN or a number among strings into a string.
        objects = np.asarray(values, dtype=object)
        return array if all(isinstance(value, str | bytes) for value in objects.flat) else objects
    return array


def _whole(values: Array) -> Array:
    return np.isfinite(values) & (values == np.round(values))


def encode_tasks(task: Any, n_rows: int) -> tuple[Array, Array]:
    """The distinct tasks, sorted, and each row's number among them. One task may stand for all rows."""
    values = _as_values(task)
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
        if not _whole(tasks).all():
            raise ValueError(
                f"Tasks must be names or whole numbers, but one is {tasks[~_whole(tasks)][0]}. "
                "In a pipeline, pass the task column around any scaler with a ColumnTransformer."
            )
        tasks = tasks.astype(np.int64)
    return tasks, np.broadcast_to(codes, n_rows)


def _split_off_task(X: Any, task_column: Any) -> tuple[Any, Any, Any]:
    """The other columns, their names or positions, and the tasks."""
    names = list(X.columns) if hasattr(X, "columns") else None
    if not isinstance(X, pd.DataFrame):
        X = as_matrix(X) if sparse.issparse(X) else _as_values(X)
    if X.ndim != 2:
        raise ValueError(f"X must be a table with rows and columns; it has shape {X.shape}.")
    width = X.shape[1]
    if isinstance(task_column, Integral):
        if not -width <= int(task_column) < width:
            raise ValueError(f"task_column={task_column} is out of range for the {width} columns of X.")
        position = int(task_column) % width
    elif names is None:
        raise ValueError(
            f"task_column={task_column!r} is a name, but X has none. Pass a DataFrame or a position; "
            "in a pipeline, call set_output(transform='pandas')."
        )
    elif names.count(task_column) != 1:
        raise ValueError(f"task_column={task_column!r} must name one column of X, which has {names[:20]}.")
    else:
        position = names.index(task_column)
    others = [c for c in range(width) if c != position]
    cells = X.iloc if isinstance(X, pd.DataFrame) else X
    features = cells[:, others] if X is not cells or X.dtype.kind not in "US" else X[:, others].astype(float)
    return features, others if names is None else [names[c] for c in others], cells[:, position]


def read_rows(estimator: Any, X: Any, task: Any, *, reset: bool) -> tuple[Array, tuple[Array, Array] | None]:
    """The feature columns, and the result of `encode_tasks` if tasks were given.

    With `reset`, the estimator records the columns of X; otherwise they must match that record.
    """
    features, columns = X, None
    if not reset and hasattr(X, "columns"):
        validate_data(estimator, X, reset=False, skip_check_array=True)  # wrong columns explain other errors
    if (task_column := getattr(estimator, "task_column", None)) is not None:
        if task is not None:
            raise ValueError("Give the tasks either through task_column or through task=, not both.")
        features, columns, task = _split_off_task(X, task_column)
    matrix = as_matrix(features, columns=columns)
    if reset or not hasattr(X, "columns"):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    return matrix, None if task is None else encode_tasks(task, len(matrix))


def label_columns(y: Any, n_rows: int) -> tuple[list[Array], Array]:
    """The columns of y, and their names or positions."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, pd.DataFrame):
        if y.columns.has_duplicates:
            raise ValueError("The columns of y name its tasks, so they must differ.")
        columns, names = (
            [np.asarray(y[name].astype(object) if y[name].hasnans else y[name]) for name in y],
            y.columns,
        )
    else:
        values = _as_values(y.toarray() if sparse.issparse(y) else y)
        if values.ndim not in (1, 2):
            raise ValueError(f"y must have one or two dimensions; it has shape {values.shape}.")
        columns = [values] if values.ndim == 1 else list(values.T)
        names = range(len(columns))
    if not columns or len(columns[0]) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(columns[0]) if columns else 'no columns'}.")
    return columns, np.asarray(names)


def _encode_labels(column: Array) -> tuple[Array, Array]:
    classes, codes = encode(column)
    if classes.dtype.kind == "c" or (classes.dtype.kind == "f" and not _whole(classes).all()):
        raise ValueError(
            "Unknown label type: y holds continuous values or infinity, where classes are needed."
        )
    return classes, codes


def read_labelled(
    estimator: Any, X: Any, y: Any, task: Any, *, reset: bool, default_task: Any = 0
) -> Labelled:
    """Rows with their labels and tasks. Without tasks, all rows belong to `default_task`."""
    matrix, tasks = read_rows(estimator, X, task, reset=reset)
    columns, names = label_columns(y, len(matrix))
    classes, codes = zip(*map(_encode_labels, columns), strict=True)
    labels = np.stack(codes, axis=1)
    if len(columns) > 1:
        if tasks is not None:
            raise ValueError("Each column of a 2-D y is a task, so task and task_column cannot be given too.")
        return Labelled(matrix, names, None, list(classes), labels)
    if (labels < 0).any():
        raise ValueError(
            f"y is missing (NaN or None) in row {np.argmax(labels < 0)}; only a 2-D y may have gaps."
        )
    if tasks is None and default_task is None:
        raise no_task_error(len(estimator.tasks_))
    names, task_of_row = tasks or encode_tasks(default_task, len(matrix))
    return Labelled(matrix, names, np.array(task_of_row), list(classes), labels)


def require_classes(data: Labelled) -> None:
    """Refuses data from which there is nothing to learn."""
    for task, classes in zip(data.tasks.tolist(), data.classes, strict=False):
        if len(classes) == 0:
            raise ValueError(f"Column {task!r} of y has no labels at all.")
    if max(len(classes) for classes in data.classes) < 2:
        rows = "1 sample" if len(data.X) == 1 else f"{len(data.X)} samples"
        raise ValueError(f"y has only one class, in {rows}; at least two classes are needed.")


def no_task_error(n_tasks: int) -> ValueError:
    return ValueError(
        f"This model has {n_tasks} tasks, so it needs to know each row's. Pass task=. In a pipeline or a "
        "search, which may drop that argument, keep the task in a column of X and set task_column."
    )


def rows_by_task(
    known: Array, tasks: tuple[Array, Array] | None, n_rows: int, unseen_task: str
) -> list[tuple[int | None, Array]]:
    """Groups new rows by their task's place in `known`, or None for an unseen task that is allowed."""
    if tasks is None:
        if len(known) > 1:
            raise no_task_error(len(known))
        return [(0, np.arange(n_rows))]
    names, codes = tasks
    places = {name: place for place, name in enumerate(known.tolist())}
    order = np.argsort(codes, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(codes))[:-1])
    for name in names.tolist():
        if name not in places and unseen_task != "shared":
            raise ValueError(
                f"Task {name!r} was not seen in training, which had {known[:20].tolist()}. "
                "Set unseen_task='shared' to use what all tasks share."
            )
    return [(places.get(name), rows) for name, rows in zip(names.tolist(), groups, strict=True)]
