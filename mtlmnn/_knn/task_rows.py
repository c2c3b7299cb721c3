"""A task's rows in the order in which the kernels search them."""

from dataclasses import dataclass

import numpy as np

from .._utils.arrays import Array


@dataclass(frozen=True)
class TaskRows:
    """The numbers of one task's rows in X, sorted by class. A *position* is an index into `rows`.

    So each class is one range of positions, which a search can be limited to, or can skip.
    """

    rows: Array  # (n_rows,)
    class_start: Array  # (n_classes + 1,): class c has the positions class_start[c]:class_start[c + 1]
    weights: Array | None = None  # (n_rows,), by position; None for all ones

    @classmethod
    def from_labels(cls, rows: Array, labels: Array, weights: Array | None = None) -> "TaskRows":
        """Sort `rows` by their integer `labels`. Within a class they keep their order."""
        order = np.argsort(labels, kind="stable")
        changes = np.flatnonzero(np.diff(labels[order])) + 1
        class_start = np.concatenate([[0], changes, [len(rows)]]).astype(np.intp)
        return cls(rows[order].astype(np.intp), class_start, None if weights is None else weights[order])

    def sorted_by(self, keys: Array) -> "TaskRows":
        """Return a copy with each class's rows in the order of `keys`, which has one for each position."""
        order = np.lexsort((keys, self.class_bounds(np.arange(len(keys)))[0]))
        weights = None if self.weights is None else self.weights[order]
        return TaskRows(self.rows[order], self.class_start, weights)

    def class_bounds(self, positions: Array) -> tuple[Array, Array]:
        """Return the position at which each one's class begins, and the position just past its end."""
        following = np.searchsorted(self.class_start, positions, side="right")
        return self.class_start[following - 1], self.class_start[following]
