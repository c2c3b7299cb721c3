"""The columns of a user's X: recording and checking their names, and finding those that parameters name."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from .._utils.arrays import Array
from .containers import Table, as_floats, as_table, as_values
from .encoder import Encoder


def check_columns(estimator: Any, X: Any, reset: bool) -> Any:
    """Return X as a `Table` without any stored index, as a sparse matrix, or as a 2-D array.

    With `reset`, the estimator records the number and names of the columns, as in scikit-learn. Otherwise
    they must match that record.
    """
    if (table := as_table(X)) is not None:
        table = _without_stored_index(estimator, table, reset)
        validate_data(estimator, table.heading(), reset=reset, skip_check_array=True)
        return table
    if not sparse.issparse(X):
        X = as_values(X)
    if X.ndim != 2:
        as_floats(X)  # it raises scikit-learn's own error
    # validate_data is slow for a one-row call, and cannot object if the fit had as many unnamed columns.
    if reset or _recorded(estimator) != range(X.shape[1]):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    return X


def _without_stored_index(estimator: Any, table: Table, reset: bool) -> Table:
    """Return the table without any stored index, apart from one that a parameter names or the fit had."""
    if not (stored := table.index_columns()):
        return table
    wanted = [getattr(estimator, "task_column", None), *_listed(estimator)] if reset else _recorded(estimator)
    if wanted == range(len(table.names)):  # the fit had as many columns, without names
        return table
    kept = [at for at, name in enumerate(table.names) if name not in stored or name in wanted]
    if reset and kept != list(range(len(kept))) and any(isinstance(column, Integral) for column in wanted):
        raise ValueError(f"X has the stored index {stored[0]!r}. Drop it, or give other columns by name.")
    return table.columns(kept)


def find_column(column: Any, names: Sequence[Any], parameter: str = "task_column") -> int:
    """Return the position of a column that a `parameter` gives. The `names` of an array are a range."""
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


def split_off_column(X: Any, position: int) -> tuple[Any, Array]:
    """Return a `Table`, sparse matrix or array without this column, and that column's values."""
    others = [at for at in range(len(X.names) if isinstance(X, Table) else X.shape[1]) if at != position]
    if not others:
        raise ValueError("X has no feature columns.")
    if isinstance(X, Table):
        return X.columns(others), X.column(position)
    if sparse.issparse(X):
        X = X.tocsr()
        return X[:, others], X[:, [position]].toarray()
    return X[:, others], X[:, position]


def _recorded(estimator: Any) -> Sequence[Any]:
    """Return the names of the columns that the estimator was fitted on, or else the range of positions."""
    names = getattr(estimator, "feature_names_in_", None)
    return range(estimator.n_features_in_) if names is None else names.tolist()


def _listed(estimator: Any) -> list[Any]:
    """Return the names or positions in the estimator's `categorical_features`, which may also be a mask."""
    given = getattr(estimator, "categorical_features", None)
    listed = [] if given is None or isinstance(given, str) else as_values(given).tolist()
    return np.flatnonzero(listed).tolist() if listed and isinstance(listed[0], bool) else listed


def task_position(estimator: Any) -> int | None:
    """Return the position of the task column in the X that the estimator was fitted on, or None."""
    task_column = getattr(estimator, "task_column", None)
    return None if task_column is None else find_column(task_column, _recorded(estimator))


def feature_columns(estimator: Any) -> Sequence[Any]:
    """Return the names, or else the positions, of the fitted columns of X without the task column."""
    columns, position = _recorded(estimator), task_position(estimator)
    return columns if position is None else [*columns[:position], *columns[position + 1 :]]


def categorical_positions(estimator: Any) -> set[int]:
    """Return the positions of the estimator's `categorical_features` among its `feature_columns`."""
    columns, task = _recorded(estimator), task_position(estimator)
    places = {find_column(column, columns, "categorical_features") for column in _listed(estimator)}
    return {at - (task is not None and at > task) for at in places if at != task}


def encoder_of(estimator: Any) -> Encoder:
    """Return a fitted estimator's encoder. One that has stored none takes finite numbers alone."""
    return vars(estimator).get("_encoder") or Encoder(feature_columns(estimator))


def set_encoder(estimator: Any, encoder: Encoder | None) -> None:
    """Store the encoder beside the estimator's record of its columns, which a failed fit restores."""
    vars(estimator)["_encoder"] = encoder
