"""Target neighbours as users give and get them.

A row's *targets* are the rows of its own task and class that the metric should pull close to it. A *table* of
targets has shape (n_rows, n_neighbors), and holds row numbers, with -1 where there is none. There is one
table for each column of y.
"""

from typing import Any

import numpy as np

from .._utils.arrays import Array
from .labels import Labels


def check_given_targets(given: Any, labels: Labels, n_rows: int) -> list[Array]:
    """Return the argument `target_neighbors` as a list of tables, or raise a ValueError that names the fault.

    The user's tables cover the first `n_rows` rows of `labels`. Any further rows get no targets.
    """
    (codes, tasks), n_columns = labels.as_table(), len(labels.classes)
    tables = [np.asarray(table) for table in (given if labels.multi_label else [given])]
    well_formed = all(t.ndim == 2 and len(t) == n_rows and t.dtype.kind in "iu" and t.size for t in tables)
    if len(tables) != n_columns or not well_formed:
        each = f"{n_columns} tables, one for each column of y, of " if labels.multi_label else ""
        raise ValueError(
            f"target_neighbors must be {each}whole numbers in {n_rows} rows and at least one column."
        )
    checked = []
    for column, table in enumerate(tables):
        _refuse(table, (table < -1) | (table >= n_rows), f"is not a row number below {n_rows}, or -1")
        table = table.astype(np.intp)
        present, classes = table >= 0, codes[:, column]
        _refuse(table, table == np.arange(n_rows)[:, None], "is the row itself")
        if tasks is not None:
            _refuse(table, present & (tasks[table] != tasks[:n_rows, None]), "is in another task")
        _refuse(table, present & (classes[table] != classes[:n_rows, None]), "is of another class")
        ordered = np.sort(table, axis=1)
        _refuse(ordered, (np.diff(ordered, axis=1, prepend=-1) == 0) & (ordered >= 0), "is given twice")
        checked.append(np.pad(table, ((0, labels.n_rows - n_rows), (0, 0)), constant_values=-1))
    return checked


def _refuse(table: Array, wrong: Array, reason: str) -> None:
    """Raise a ValueError for the first entry of `table` that the mask `wrong` marks, if there is one."""
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(f"In target_neighbors, target {table[row, column]} of row {row} {reason}.")


def stack_tables(tables: list[Array], new: Array, multi_label: bool) -> list[Array]:
    """Return the tables after the rows of a new task have been appended to X.

    `new` is that task's table, in which its rows are numbered from 0. For a 2-D y it adds a table to the
    list.
    """
    n_old, width = len(tables[0]), max(new.shape[1], tables[0].shape[1])
    grown = [np.pad(old, ((0, len(new)), (0, width - old.shape[1])), constant_values=-1) for old in tables]
    if multi_label:
        grown.append(np.full_like(grown[0], -1))
    grown[-1][n_old:, : new.shape[1]] = np.where(new < 0, -1, new + n_old)
    return grown
