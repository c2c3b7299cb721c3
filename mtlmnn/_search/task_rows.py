"""A task's rows in the order that the kernels search them."""

from dataclasses import dataclass

import numpy as np

from .._system.arrays import Array


@dataclass(frozen=True)
class TaskRows:
    """One task's row numbers, sorted by class and then by number. A *position* indexes `rows`."""

    rows: Array
    class_start: Array

    @classmethod
    def from_labels(cls, rows: Array, labels: Array) -> "TaskRows":
        """`rows` ascend, and `labels` holds an integer for each."""
        order = np.argsort(labels, kind="stable")
        changes = np.flatnonzero(np.diff(labels[order])) + 1
        return cls(rows[order].astype(np.intp), np.concatenate([[0], changes, [len(rows)]]).astype(np.intp))

    def class_bounds(self, positions: Array) -> tuple[Array, Array]:
        """Where each position's class begins and ends."""
        label = np.searchsorted(self.class_start, positions, side="right")
        return self.class_start[label - 1], self.class_start[label]
