"""Reading the arguments X, y and task, in any in-memory container, into checked arrays and `Labels`.

Dask collections do not get this far: `_dask` computes them first, or calls these functions on each partition.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.utils import column_or_1d

from .._utils.arrays import Array
from .columns import (
    categorical_positions,
    check_columns,
    encoder_of,
    feature_columns,
    set_encoder,
    split_off_column,
    task_position,
)
from .containers import Table, as_table, as_values, require_finite
from .dataset import Dataset
from .encoder import Encoder
from .labels import Labels, RowTasks, no_task_error
from .row_weights import with_sample_weights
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


def require_one_source(estimator: Any, task: Any) -> None:
    """Raise a ValueError if the estimator has a `task_column`, and `task` is given as well."""
    if getattr(estimator, "task_column", None) is not None and task is not None:
        raise ValueError("Give the tasks either through task_column or through task=, not both.")


def require_task_name(estimator: Any, task: Any) -> None:
    """Raise a ValueError if `add_task` has no way of knowing the new task's name."""
    if task is None and estimator.task_column is None:
        raise ValueError("add_task needs the new task's name: pass task=.")


def unseen_task_of(estimator: Any) -> str:
    """Return `unseen_task` for `Vocabulary.groups`.

    Cross-validation by task asks about new tasks through the task column, so "auto" answers those.
    """
    is_lenient = estimator.unseen_task == "auto" and estimator.task_column is not None
    return "warn" if is_lenient else estimator.unseen_task


def read_rows(
    estimator: Any,
    X: Any,
    task: Any,
    *,
    reset: bool,
    keep_sparse: bool = False,
    new_levels: str = "check",
    known_tasks: Array | None = None,
) -> tuple[Array, RowTasks | None]:
    """Return the encoded rows, of shape (n_rows, n_features), and the result of `read_tasks` or None.

    Tasks come from `task` or from the estimator's `task_column`, which is then left out of the rows. With
    `reset`, the estimator records the columns of X, and gets a new encoder if it has `categorical_features`.
    Otherwise `new_levels` says what its encoder does about new categories: "check" refuses a column that has
    only those, "learn" gives them codes, and "ignore" does neither. With `keep_sparse`, wide sparse input is
    returned as `SparseRows`. `known_tasks` stands for `tasks_` while the fit is still under way.
    """
    if X is None and not reset:
        left_out = hasattr(estimator, "kneighbors")
        advice = " For the fitted rows, each leaving itself out, call kneighbors()." if left_out else ""
        raise ValueError(f"X is None, where rows are needed.{advice}")
    X = check_columns(estimator, X, reset)
    if (position := task_position(estimator)) is not None:
        require_one_source(estimator, task)
        X, task = split_off_column(X, position)
    tasks = None if task is None else read_tasks(task, X.n_rows if isinstance(X, Table) else X.shape[0])
    categorical = categorical_positions(estimator) if reset else ()
    if reset:
        set_encoder(estimator, None)
    if keep_sparse and stays_sparse(X) and not categorical and encoder_of(estimator).is_plain:
        require_finite(X := SparseRows.of(X), "X", feature_columns(estimator))
        return X, tasks
    X = as_dense(X)
    if reset and hasattr(estimator, "categorical_features"):
        encoder, rows = Encoder.fit_transform(X, feature_columns(estimator), categorical)
        set_encoder(estimator, encoder)
        return rows, tasks
    encoder = encoder_of(estimator)
    if encoder.typed and new_levels == "learn":
        set_encoder(estimator, encoder := encoder.extended(X))
    elif encoder.typed and new_levels == "check":
        known = estimator.tasks_ if known_tasks is None else known_tasks
        encoder.require_matches(X, tasks is not None and bool(places_in(known, tasks[0]).max() < 0))
    return encoder.transform(X), tasks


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
            "Unknown label type: y holds continuous values or infinity, where classes are needed. "
            "To predict an amount, use MultiTaskKernelRegressor."
        )
    if not gaps_allowed and (codes < 0).any():
        raise ValueError(
            f"y is missing (NaN or None) in row {np.argmax(codes < 0)}; only a 2-D y may have gaps."
        )
    return classes, codes


def read_amounts(y: Any, n_rows: int) -> Array:
    """Return the y of a regression as finite floats, of shape (n_rows,)."""
    columns, _ = label_columns(y, n_rows)
    if len(columns) > 1:
        raise ValueError(f"y has {len(columns)} columns, but a regression takes one amount for each row.")
    if getattr(y, "ndim", 1) == 2:
        column_or_1d(np.empty((n_rows, 1)), warn=True)  # scikit-learn's warning about a column vector
    if columns[0].dtype.kind in "cmM":
        raise ValueError(f"y must hold real numbers, not values of the type {columns[0].dtype}.")
    try:
        amounts = pd.Series(columns[0]).to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must hold numbers ({error}). For classes, use a classifier.") from None
    require_finite(amounts[:, None], "y", None)
    return amounts


def read_labels(
    y: Any, tasks: RowTasks | None, n_rows: int, known_tasks: Array | None = None, are_amounts: bool = False
) -> Labels:
    """Return a 1-D or 2-D y as `Labels`. `tasks` is the result of `read_tasks`, or None if none were given.

    Without `tasks`, the rows of a 1-D y belong to the only one of `known_tasks`, or else to a task named 0.
    If the values `are_amounts`, each distinct one is held as a class.
    """
    columns, names = label_columns(y, n_rows)
    encoded = (encode_labels(column, len(columns) > 1) for column in columns)
    classes, codes = zip(*([encode(read_amounts(y, n_rows))] if are_amounts else encoded), strict=True)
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
    sample_weight: Any = None,
    *,
    known_tasks: Array | None = None,
    **options: Any,
) -> Dataset:
    """Return X, y, task and the weights as a `Dataset`. The `options` are those of `read_rows`."""
    earlier, read = vars(estimator).get("_encoder"), partial(read_rows, estimator, known_tasks=known_tasks)
    matrix, tasks = read(X, task, **options)
    labels = read_labels(y, tasks, len(matrix), known_tasks, is_regressor(estimator))
    labels = with_sample_weights(labels, sample_weight)
    has_learned = vars(estimator).get("_encoder") is not earlier and not sparse.issparse(matrix)
    if has_learned and len(used := labels.without_zero_weights.labelled_rows) < len(matrix):
        # The encoder must learn no category or median from rows that are left out.
        set_encoder(estimator, earlier)
        read(take_rows(X, used), None, **options)
        matrix, _ = read(X, None, reset=False, new_levels="ignore")
    return Dataset(matrix, labels, X)
