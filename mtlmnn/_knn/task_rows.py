"""A task's rows in the order that the kernels search them."""

from dataclasses import dataclass

import numpy as np

from .._utils.arrays import Array


@dataclass(frozen=True)
class TaskRows:
    """One task's row numbers, sorted by class and then by number. A *position* indexes `rows`."""

    rows: Array
    class_start: Array
    weights: Array | None = None  # by position; None for ones

    @classmethod
    def from_labels(cls, rows: Array, labels: Array, weights: Array | None = None) -> "TaskRows":
        """`rows` ascend, and `labels` holds an integer for each."""
        order = np.argsort(labels, kind="stable")
        changes = np.flatnonzero(np.diff(labels[order])) + 1
        class_start = np.concatenate([[0], changes, [len(rows)]]).astype(np.intp)
        return cls(rows[order].astype(np.intp), class_start, None if weights is None else weights[order])

    def sorted_by(self, keys: Array) -> "TaskRows":
        """With each class's rows in the order of their `keys` instead."""
        order = np.lexsort((keys, self.class_bounds(np.arange(len(keys)))[0]))
        return TaskRows(
            self.rows[order], self.class_start, None if self.weights is None else self.weights[order]
        )

    def class_bounds(self, positions: Array) -> tuple[Array, Array]:
        """Where each position's class begins and ends."""
        label = np.searchsorted(self.class_start, positions, side="right")
        return self.class_start[label - 1], self.class_start[label]
