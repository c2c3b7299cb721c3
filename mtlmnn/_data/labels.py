"""Rows with coded labels and tasks, and how batches of them join."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .._search.task_rows import TaskRows
from .._system.arrays import Array


def encode(values: Array) -> tuple[Array, Array]:
    """The distinct values, sorted, and each value's place among them, or -1 if it is missing."""
    if values.dtype.kind in "US" or (values.dtype.kind in "iu" and len(values) < 100):
        distinct, codes = np.unique(values, return_inverse=True)
    else:
        codes, distinct = pd.factorize(values.astype(values.dtype.newbyteorder("="), copy=False), sort=True)
    if distinct.dtype == object and pd.api.types.infer_dtype(distinct) in _NUMBERS:
        distinct = np.array(distinct.tolist())
    return distinct, codes.astype(np.int32)


_NUMBERS = ("integer", "floating", "mixed-integer-float", "boolean")


def common_dtype(arrays: Sequence[Array]) -> Any:
    """A type that holds all the values as given: numbers never turn into text."""
    kinds = {array.dtype.kind for array in arrays}
    return np.result_type(*arrays) if len(kinds) == 1 or kinds <= set("iuf") else object


def union(arrays: Sequence[Array]) -> Array:
    present = [array for array in arrays if len(array)] or arrays
    return encode(np.concatenate(present, dtype=common_dtype(present)))[0]


def places_in(whole: Array, part: Array) -> Array:
    """Where each value of `part` stands in `whole`, then -1, so that the code -1 maps to itself."""
    places = {value: place for place, value in enumerate(whole.tolist())}
    return np.array([places.get(value, -1) for value in part.tolist()] + [-1], np.int32)


@dataclass(frozen=True)
class Labelled:
    """With a 1-D y, `labels` has one column and `task_of_row` gives places in `tasks`. With a 2-D y, that is
    None and each task has a column. `classes` decodes each column, and -1 leaves a row out."""

    X: Array
    tasks: Array
    task_of_row: Array | None
    classes: list[Array]
    labels: Array

    @property
    def multi_label(self) -> bool:
        return self.task_of_row is None

    def column(self, task: int | None) -> int:
        return task if self.multi_label and task is not None else 0

    def rows_of(self, task: int | None) -> Array:
        """A task's labelled rows, or for None those of all tasks."""
        present = self.labels[:, self.column(task)] >= 0
        if task is not None and self.task_of_row is not None:
            present &= self.task_of_row == task
        return np.flatnonzero(present)

    def rows_by_task(self) -> list[Array]:
        if self.task_of_row is None:
            return [self.rows_of(task) for task in range(len(self.tasks))]
        rows = self.rows_of(None)
        tasks = self.task_of_row[rows]
        ends = np.cumsum(np.bincount(tasks, minlength=len(self.tasks)))
        return np.split(rows[np.argsort(tasks, kind="stable")], ends[:-1])

    def task_rows(self) -> list[TaskRows]:
        by_task = enumerate(self.rows_by_task())
        return [TaskRows.from_labels(rows, self.labels[rows, self.column(task)]) for task, rows in by_task]

    def task_classes(self) -> dict[Any, Array]:
        found = {}
        for task, (name, rows) in enumerate(zip(self.tasks.tolist(), self.rows_by_task(), strict=True)):
            column = self.column(task)
            found[name] = self.classes[column][np.flatnonzero(np.bincount(self.labels[rows, column]))]
        return found

    def only(self, keep: Array) -> "Labelled":
        """The same rows, with labels only where the n x 1 or n x T mask is true."""
        return replace(self, labels=np.where(keep, self.labels, np.int32(-1)))


def joint_vocabulary(parts: Sequence[Labelled]) -> tuple[Array, list[Array]]:
    """The `tasks` and `classes` of the parts together, without a look at their rows."""
    if len({part.multi_label for part in parts}) > 1:
        raise ValueError(
            "A model fitted on a 2-D y needs a 2-D y from then on, and one fitted on a 1-D y a 1-D one."
        )
    if not parts[0].multi_label:
        return union([part.tasks for part in parts]), [union([part.classes[0] for part in parts])]
    by_task: dict[Any, list[Array]] = {}
    for part in parts:
        for task, classes in zip(part.tasks.tolist(), part.classes, strict=True):
            by_task.setdefault(task, []).append(classes)
    tasks = np.array(list(by_task), common_dtype([part.tasks for part in parts]))
    return tasks, [union(classes) for classes in by_task.values()]


def join(parts: Sequence[Labelled]) -> Labelled:
    if len(parts) == 1:
        return parts[0]
    tasks, classes = joint_vocabulary(parts)
    labels, task_of_row = [], []
    for part in parts:
        places = places_in(tasks, part.tasks)
        codes = np.full((len(part.X), len(classes)), -1, np.int32)
        for old, own in enumerate(part.classes):
            new = places[old] if part.multi_label else 0
            codes[:, new] = places_in(classes[new], own)[part.labels[:, old]]
        labels.append(codes)
        if part.task_of_row is not None:
            task_of_row.append(places[part.task_of_row])
    X = np.concatenate([part.X for part in parts])
    return Labelled(
        X, tasks, np.concatenate(task_of_row) if task_of_row else None, classes, np.concatenate(labels)
    )
