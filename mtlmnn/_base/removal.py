"""`remove`, for the estimators that store their rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._data.columns import encoder_of, set_encoder
from .._data.containers import as_values
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.values import names_of
from .._utils.arrays import Array
from .._utils.runtime import serial_blas
from .base import Estimator, fitted_model
from .docstrings import documented


class RemovalMixin(Estimator):
    """`remove` for an estimator whose model has its rows as `data`, and which implements `_refit`."""

    def _refit(self, data: Dataset) -> None:
        """Fit to these rows from the start, under any settings that have been chosen, and adopt the model."""
        raise NotImplementedError

    @documented
    def remove(self, rows: Any = None, *, task: Any = None) -> Any:
        """Erase rows or whole tasks, by fitting again on the rest. The other rows keep their numbers.

        No value of the erased rows stays in the model, nor does a class or a category that only they had. The
        CV class keeps its `best_params_` and `cv_results_`, which were worked out with those rows: call `fit`
        if they must not have had even that part. To correct a label, remove the row and `partial_fit` it.

        Parameters
        ----------
        rows : array of int, or None
            Row numbers, as `explain` and `kneighbors` give them. Those that are not stored are skipped.
        task : one value, a list, or None
            The tasks to erase. With `rows`, only those rows are erased, which must belong to these tasks.

        Returns
        -------
        self : object
            The estimator, fitted.
        """
        data = fitted_model(self).data
        labels = data.labels.without_zero_weights  # a model of an earlier release may hold such entries
        rest = labels.without(_entries_to_remove(labels, rows, task))
        if rows is not None and len(rest.rows) == len(data.labels.rows):
            return self
        if not len(rest.rows):
            raise ValueError("That would remove every row of the model.")
        with self._fitting(), serial_blas():
            data = data.only(rest)
            if isinstance(data.X, np.ndarray):  # sparse rows are never encoded
                encoder, X = encoder_of(self).refitted(data.X)
                set_encoder(self, encoder)
                data = replace(data, X=X)
            self._refit(data)
        return self


def row_attributes(labels: Labels) -> dict[str, Any]:
    """Return the fitted attribute that says which rows are stored."""
    return {"fetched_rows_": None if labels.origins is None else labels.origins[:-1]}


def _entries_to_remove(labels: Labels, rows: Any, task: Any) -> Array:
    """Return a mask of the entries that the arguments of `remove` name, after checking those."""
    if rows is None and task is None:
        raise ValueError("Say what to remove: pass rows=, or task=.")
    in_tasks = np.full(len(labels.tasks), task is None)
    for name in () if task is None else names_of(as_values(task).ravel()):
        if (place := labels.place_of(name)) is None:
            raise ValueError(f"There is no task {name!r} to remove; the model has {labels.listing()}.")
        in_tasks[place] = True
    if rows is None:
        return in_tasks[labels.task_of_entry]
    numbers, count = as_values(rows).ravel(), labels.n_original_rows
    if len(numbers) and (numbers.dtype.kind not in "iu" or not 0 <= numbers.min() <= numbers.max() < count):
        raise ValueError(f"rows must be whole numbers from 0 to {count - 1}, as explain and kneighbors give.")
    stored = labels.original_rows(labels.rows)
    is_named = np.isin(stored, numbers)
    is_gone = is_named & in_tasks[labels.task_of_entry]
    if len(others := np.setdiff1d(stored[is_named], stored[is_gone])):
        raise ValueError(f"Row {others[0]} is not in task {task!r}. Rows are numbered through all tasks.")
    return is_gone
