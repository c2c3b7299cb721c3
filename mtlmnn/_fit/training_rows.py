"""Which rows a fit learns from, and with what weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._data.copies import Copies, merge_copies, relative_weights
from .._data.labels import Labels
from .._data.targets import as_positions, as_tables
from .._knn.task_rows import TaskRows
from .._utils.arrays import Array
from .config import FitConfig, Start
from .structure import BlockStructure


@dataclass(frozen=True)
class TrainingRows:
    """`tasks` has the rows of each of the roster's tasks, without copies and those of weight zero."""

    labels: Labels
    structure: BlockStructure
    tasks: list[TaskRows]
    copies: Copies | None
    numbers: Array | None = None  # of these rows in X, if `tasks` numbers them otherwise

    @classmethod
    def choose(cls, labels: Labels, hashes: Array, config: FitConfig, start: Start) -> "TrainingRows":
        distinct, copies = labels.counted, None
        if config.cleans and start.targets is None:
            distinct, copies = merge_copies(distinct, hashes)
        structure = BlockStructure.choose(distinct, config, start)
        tasks = list(map(distinct.task_rows, structure.numbers))
        return cls(labels, structure, relative_weights(tasks) if config.cleans else tasks, copies)

    def used(self) -> Array:
        used = np.zeros(self.labels.n_rows, bool)
        for task in self.tasks:
            used[task.rows] = True
        return np.flatnonzero(used)

    def packed(self, hashes: Array) -> "TrainingRows":
        """The same rows numbered from 0, for a fit in their span.

        The span's basis follows their order. Weighted rows go by their hashes, so that it is the same
        wherever in X a row and its copies stand.
        """
        tasks = [task if task.weights is None else task.sorted_by(hashes[task.rows]) for task in self.tasks]
        numbers = np.concatenate([task.rows for task in tasks])
        numbers = numbers[np.sort(np.unique(numbers, return_index=True)[1])]
        places = np.empty(self.labels.n_rows, np.intp)
        places[numbers] = np.arange(len(numbers))
        return replace(self, tasks=[replace(task, rows=places[task.rows]) for task in tasks], numbers=numbers)

    def _in_x(self, rows: Array) -> Array:
        return rows if self.numbers is None else np.where(rows < 0, -1, self.numbers[rows])

    def as_positions(self, tables: Sequence[Array]) -> list[Array]:
        """Each task's targets, from a table for each column of y."""
        return [
            as_positions(tables[self.labels.column(number)], replace(task, rows=self._in_x(task.rows)))
            for number, task in zip(self.structure.numbers, self.tasks, strict=True)
        ]

    def as_tables(self, found: list[tuple[int, Array, Array]], min_width: int) -> list[Array]:
        """The reverse, from `Shards.target_rows`. A copy has the targets of its original."""
        found = [
            (self.structure.numbers[t], self._in_x(own), self._in_x(targets)) for t, own, targets in found
        ]
        tables = as_tables(self.labels, found, min_width)
        if self.copies is not None:
            self.copies.give_targets(tables)
        return tables
