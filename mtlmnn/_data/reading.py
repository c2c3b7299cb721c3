"""Reading the arguments X, y and task, in any in-memory container, into checked arrays and `Labels`.

Dask collections do not get this far: `_dask` computes them first, or calls these functions on each partition.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from .._utils.arrays import Array
from .containers import Table, as_floats, as_table, as_values, require_finite
from .dataset import Dataset
from .encoder import Encoder
from .labels import Labels, RowTasks, no_task_error
from .sparse_rows import SparseRows, as_dense, densify, stays_sparse
from .values import encode, exact_array, keys_of, places_in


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


def unseen_task_of(estimator: Any) -> str:
    """Return `unseen_task` for `Vocabulary.groups`. Cross-validation by task asks for new ones in a column."""
    is_lenient = estimator.unseen_task == "auto" and estimator.task_column is not None
    return "warn" if is_lenient else estimator.unseen_task


def find_column(column: Any, names: Sequence[Any], parameter: str = "task_column") -> int:
    """Return the position of a column that a `parameter` gives by name or position. An array's are a range."""
    if isinstance(column, Integral):
        if not -len(names) <= int(column) < len(names):
            raise ValueError(f"{parameter}={column} is out of range for the {len(names)} columns of X.")
        return int(column) % len(names)
    if isinstance(names, range):
        raise ValueError(
            f"{parameter}={column!r} is a name, but X has none. Pass a DataFrame or a position; "
            "in a pipeline, call set_output(transform='pandas')."
        )
    if names.count(column) != 1:
        raise ValueError(f"{parameter}={column!r} must name one column of X, which has {names[:20]}.")
    return names.index(column)


def _listed_columns(estimator: Any) -> list[Any]:
    """Return the names or positions in the estimator's `categorical_features`, which may also be a mask."""
    given = getattr(estimator, "categorical_features", None)
    listed = [] if given is None or isinstance(given, str) else as_values(given).tolist()
    return np.flatnonzero(listed).tolist() if listed and isinstance(listed[0], bool) else listed


def _without_stored_index(estimator: Any, table: Table, reset: bool) -> Table:
    """Return the table without any stored index, apart from one that a parameter names or the fit had."""
    if not (stored := table.index_columns()):
        return table
    chosen = [getattr(estimator, "task_column", None), *_listed_columns(estimator)]
    wanted = chosen if reset else _recorded_columns(estimator)
    if not reset and isinstance(wanted, range) and len(wanted) == len(table.names):
        return table
    kept = [at for at, name in enumerate(table.names) if name not in stored or name in wanted]
    if reset and kept != list(range(len(kept))) and any(isinstance(own, Integral) for own in chosen):
        raise ValueError(f"X has the stored index {stored[0]!r}. Drop it, or give other columns by name.")
    return table.columns(kept)


def _as_table_or_array(estimator: Any, X: Any, reset: bool) -> Any:
    """Return X as a `Table`, a sparse matrix or a 2-D array, after recording or checking its columns."""
    if (table := as_table(X)) is not None:
        table = _without_stored_index(estimator, table, reset)
        validate_data(estimator, table.heading(), reset=reset, skip_check_array=True)
        return table
    if not sparse.issparse(X):
        X = as_values(X)
    if X.ndim != 2:
        as_floats(X)  # for scikit-learn's own message
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    return X


def _split_off_task(X: Any, position: int) -> tuple[Any, Array]:
    """Return a `Table`, sparse matrix or array without this column, and that column's values."""
    others = [at for at in range(len(X.names) if isinstance(X, Table) else X.shape[1]) if at != position]
    if not others:
        raise ValueError("X has no feature columns.")
    if isinstance(X, Table):
        return X.columns(others), X.column(position)
    if sparse.issparse(X):
        return X.tocsr()[:, others], X.tocsr()[:, [position]].toarray()
    return X[:, others], X[:, position]


def read_rows(
    estimator: Any,
    X: Any,
    task: Any,
    *,
    reset: bool,
    keep_sparse: bool = False,
    extend: bool = False,
    check: bool = True,
) -> tuple[Array, RowTasks | None]:
    """Return the encoded rows, of shape (n_rows, n_features), and the result of `read_tasks` or None.

    Tasks come from `task` or from the estimator's `task_column`, which is then left out of the rows. With
    `reset`, the estimator records the number and names of the columns of X, as in scikit-learn, and gets a
    new encoder. Otherwise they must match that record, and with `extend` the encoder learns any new
    categories. Without `check`, rows in which none is known pass too. With `keep_sparse`, wide sparse input
    is returned as `SparseRows`.
    """
    if X is None and not reset:
        left_out = hasattr(estimator, "kneighbors")
        advice = " For the fitted rows, each leaving itself out, call kneighbors()." if left_out else ""
        raise ValueError(f"X is None, where rows are needed.{advice}")
    X = _as_table_or_array(estimator, X, reset)
    if task_column_of(estimator, task) is not None:
        X, task = _split_off_task(X, task_position(estimator))
    tasks = None if task is None else read_tasks(task, X.n_rows if isinstance(X, Table) else X.shape[0])
    columns, listed = _recorded_columns(estimator), _listed_columns(estimator) if reset else []
    stays = keep_sparse and stays_sparse(X) and not listed and (reset or encoder_of(estimator).is_plain)
    X = as_dense(X) if not stays else SparseRows.of(X)
    if reset and (stays or not hasattr(estimator, "categorical_features")):
        vars(estimator).pop("_encoder", None)
    elif reset:
        position = task_position(estimator)
        places = {find_column(column, columns, "categorical_features") for column in listed} - {position}
        categorical = {at - (position is not None and at > position) for at in places}
        vars(estimator)["_encoder"], rows = Encoder.fit_transform(X, feature_columns(estimator), categorical)
        return rows, tasks
    encoder = encoder_of(estimator)
    if stays:
        require_finite(X, "X", encoder.names)
        return X, tasks
    if encoder.categories and extend:
        vars(estimator)["_encoder"] = encoder = encoder.extended(X)
    elif encoder.categories and check:
        known = getattr(estimator, "tasks_", None)
        encoder.require_matches(X, tasks is not None and (places_in(known, tasks[0]) < 0).all())
    return encoder.transform(X), tasks


def record_plain_columns(estimator: Any, heading: Any, fills: Array | None) -> None:
    """Do what `read_rows` does on `reset`, for finite numbers that are elsewhere. `heading` has no rows."""
    _as_table_or_array(estimator, heading, reset=True)
    if fills is not None:
        vars(estimator)["_encoder"] = Encoder(feature_columns(estimator), fills=fills)


def _recorded_columns(estimator: Any) -> Sequence[Any]:
    """Return the names of the columns that the estimator was fitted on, or else the range of positions."""
    names = getattr(estimator, "feature_names_in_", None)
    return range(estimator.n_features_in_) if names is None else names.tolist()


def task_position(estimator: Any) -> Any:
    """Return the position of the task column in the X that the estimator was fitted on, or None."""
    task_column = task_column_of(estimator, None)
    return None if task_column is None else find_column(task_column, _recorded_columns(estimator))


def feature_columns(estimator: Any) -> Sequence[Any]:
    """Return the names, or else the positions, of the fitted columns of X without the task column."""
    columns, position = _recorded_columns(estimator), task_position(estimator)
    return columns if position is None else [*columns[:position], *columns[position + 1 :]]


def encoder_of(estimator: Any) -> Encoder:
    """Return a fitted estimator's encoder. One that has stored none takes finite numbers alone."""
    return vars(estimator).get("_encoder") or Encoder(feature_columns(estimator))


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
    extend: bool = False,
) -> Dataset:
    """Return X, y and task as a `Dataset`. The options are those of `read_rows` and `read_labels`."""
    matrix, tasks = read_rows(estimator, X, task, reset=reset, keep_sparse=keep_sparse, extend=extend)
    return Dataset(matrix, read_labels(y, tasks, len(matrix), known_tasks), X)
