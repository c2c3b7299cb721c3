"""Target neighbours as users give and get them: row numbers, with -1 for none."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._knn.task_rows import TaskRows
from .._utils.arrays import Array
from .labels import Labels


def check_given_targets(given: Any, labels: Labels, n_rows: int) -> list[Array]:
    """One table for each column of y. Rows past the first `n_rows` get no targets."""
    (codes, tasks), n_columns = labels.as_table(), len(labels.classes)
    tables = [np.asarray(table) for table in (given if labels.multi_label else [given])]
    if len(tables) != n_columns or any(
        t.ndim != 2 or len(t) != n_rows or t.dtype.kind not in "iu" or t.size == 0 for t in tables
    ):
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
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(f"In target_neighbors, target {table[row, column]} of row {row} {reason}.")


def as_positions(table: Array, task: TaskRows) -> Array:
    """A task's targets as positions in it, with -1 last. Targets that are held out of training drop."""
    position = np.full(len(table) + 1, -1, np.int32)
    position[task.rows] = np.arange(len(task.rows))
    targets = position[table[task.rows]]
    return np.take_along_axis(targets, np.argsort(targets < 0, axis=1, kind="stable"), axis=1)


def as_tables(labels: Labels, found: Sequence[tuple[int, Array, Array]], min_width: int) -> list[Array]:
    """One table for each column of y, from each shard's task, anchors and targets."""
    width = max(min_width, *(targets.shape[1] for _, _, targets in found))
    tables = [np.full((labels.n_rows, width), -1, np.intp) for _ in labels.classes]
    for task, anchors, targets in found:
        tables[labels.column(task)][anchors, : targets.shape[1]] = targets
    return tables


def stack_tables(tables: list[Array], new: Array, multi_label: bool) -> list[Array]:
    """The tables after a new task, whose own table is `new`, has followed the old rows."""
    n_old, width = len(tables[0]), max(new.shape[1], tables[0].shape[1])
    grown = [
        np.pad(table, ((0, len(new)), (0, width - table.shape[1])), constant_values=-1) for table in tables
    ]
    if multi_label:
        grown.append(np.full_like(grown[0], -1))
    grown[-1][n_old:, : new.shape[1]] = np.where(new < 0, -1, new + n_old)
    return grown
