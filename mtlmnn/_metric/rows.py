"""The training rows that a model keeps and answers from, called its reference rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .. import _kernels
from .._data.class_support import ClassSupport
from .._data.copies import merge_copies
from .._data.labels import Labels, RowsByTask
from .._data.sparse_rows import SparseRows, row_hashes, stack_rows
from .._preprocessing.column_stats import ColumnStats, sample_rows
from .._utils.arrays import Array
from .subjects import find_subjects


@dataclass(frozen=True)
class StoredRows:
    """The rows of X, as matrices that follow one another. Rows are numbered through all of them.

    The batches stay apart so that `add_task` does not have to copy the other tasks' rows.
    """

    batches: tuple[Array, ...]

    def whole(self) -> Array:
        """Return all rows as one matrix of shape (n_rows, n_features). A single batch is not copied."""
        return self.batches[0] if len(self.batches) == 1 else stack_rows(self.batches)

    def take(self, rows: Array) -> Array:
        """Return the rows with these numbers, in their order, of shape (len(rows), n_features)."""
        if len(self.batches) == 1:
            return self.batches[0][rows]
        order = np.argsort(rows)
        ascending = stack_rows([batch[numbers] for batch, numbers in self.locate(rows[order])])
        return ascending[np.argsort(order)]

    def locate(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Yield each batch that has some of these ascending rows, and their numbers within it."""
        first, last = np.searchsorted(self._starts, rows[[0, -1]], side="right") - 1
        parts = np.split(rows, np.searchsorted(rows, self._starts[first + 1 : last + 1]))
        for number, part in enumerate(parts, first):
            if len(part):
                yield self.batches[number], (part - self._starts[number]).astype(np.intp, copy=False)

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *map(len, self.batches)])

    def to_state(self) -> list[Any]:
        """Return the batches as the plain values of a model file."""
        return [batch.to_state() if isinstance(batch, SparseRows) else batch for batch in self.batches]

    @classmethod
    def from_state(cls, state: list[Any]) -> "StoredRows":
        """Return the rows that `to_state` has described."""
        return cls(tuple(SparseRows.from_state(part) if isinstance(part, dict) else part for part in state))


class ReferenceSet:
    """Stored rows with their labels. It is the same for every metric that measures them.

    A task is a position in `labels.tasks`, or None for a task that the fit did not see.

    Attributes
    ----------
    rows : StoredRows
    labels : Labels
        Without the entries of weight zero.
    cleaned : bool
        Whether the fit clipped outliers and merged equal rows.
    groups : array or None
        The codes of the `groups` of the fit.
    """

    def __init__(
        self,
        rows: StoredRows,
        labels: Labels,
        cleaned: bool,
        groups: Array | None = None,
        subjects: Array | None = None,
    ) -> None:
        self.rows = rows
        self.labels = labels.without_zero_weights
        self.cleaned = cleaned
        self.groups, self._subjects = groups, subjects

    def subjects(self, threads: int) -> Array:
        """Return the result of `find_subjects` for these rows. It is worked out once, unless it was given."""
        if self._subjects is None:
            self._subjects = find_subjects(self.rows.whole(), self.labels, self.groups, threads)
        return self._subjects

    def support(self, task: int | None, borrows: bool = True, pooled: bool = False) -> Array:
        """Return the probability that the task has each class at all, of shape (n_classes,).

        A rule that `borrows` other tasks' rows can answer a class that the task's own rows have missed. With
        `pooled` rows, every task has every class.
        """
        codes = self.labels.codes[:0] if task is None else self.labels.codes_of(task)
        has_class = np.bincount(codes, minlength=self.n_classes(task)) > 0
        if len(codes) and (not borrows or has_class.all()):
            return has_class * 1.0
        if pooled or not len(codes) or self._is_known.sum() <= 2:
            return self._is_known * 1.0
        return np.maximum(has_class, self._class_support.of_task(task))

    def supports(self, groups: RowsByTask, borrows: bool, pooled: bool) -> Array:
        """Return the `support` for each query's task, of shape (n_queries, n_classes)."""
        table = np.empty((sum(len(rows) for _, rows in groups), self.n_classes(groups[0][0])))
        for task, rows in groups:
            table[rows] = self.support(task, borrows, pooled)
        return table

    @cached_property
    def _is_known(self) -> Array:
        return np.bincount(self.labels.codes, minlength=self.n_classes(None)) > 0

    @cached_property
    def _class_support(self) -> ClassSupport:
        """Repeated measures of one class say no more about a task's classes than one of them does."""
        labels, subjects = self.labels, self.subjects(1)
        of_entry, classes = subjects[labels.rows], np.zeros(len(subjects), np.intp)
        classes[of_entry] = labels.codes
        is_mixed = np.bincount(of_entry, classes[of_entry] != labels.codes)[of_entry] > 0
        keys = np.arange(len(subjects))
        keys[labels.rows[~is_mixed]] = len(keys) + of_entry[~is_mixed]
        return ClassSupport(merge_copies(labels, keys.astype(np.uint64))[0])

    @cached_property
    def distinct(self) -> Labels:
        """The labels with each set of equal rows as one entry of their total weight. Weights average 1."""
        labels = self.labels
        rows, hashes = labels.labelled_rows, np.zeros(labels.n_rows, np.uint64)
        hashes[rows] = np.concatenate([row_hashes(*piece) for piece in self.rows.locate(rows)])
        merged, _ = merge_copies(labels, hashes)
        weights = np.ones(len(merged.rows)) if merged.weights is None else merged.weights
        # Kernel ridge regression divides by the weights, so none may underflow.
        weights = np.maximum(weights / weights.mean(), 1e-12)
        return replace(merged, sample_weights=weights, class_weights=None)

    def clipped(self, X: Array) -> Array:
        """Return queries with their far cells clipped, so that no one cell decides an answer."""
        if not self.cleaned or sparse.issparse(X) or self._bounds is None:
            return X
        low, high = self._bounds
        return X if ((low <= X) & (high >= X)).all() else X.clip(low, high).astype(X.dtype)

    @cached_property
    def _bounds(self) -> tuple[Array, Array] | None:
        if any(map(sparse.issparse, self.rows.batches)):
            return None
        rows = self.labels.labelled_rows
        ends = np.vstack(
            [_kernels.survey_rows(_kernels.Rows(*piece), 1)[1] for piece in self.rows.locate(rows)]
        )
        profile = ColumnStats.of(self.rows.take(sample_rows(self.distinct.labelled_rows)))
        return ends.min(axis=0) - profile.clip_radius, ends.max(axis=0) + profile.clip_radius

    def n_classes(self, task: int | None) -> int:
        """Return the number of classes in the task's column of y."""
        return len(self.labels.classes[self.labels.column(task)])

    def has_rows(self, task: int | None) -> bool:
        """Return whether the task has reference rows. One that has none is answered from all tasks' rows.

        The columns of a 2-D y cannot stand in for each other, so there such a task is an error.
        """
        if task is not None and len(self.labels.rows_of(task)):
            return True
        if not self.labels.multi_label:
            return False
        if task is None:
            raise ValueError("A model of a 2-D y has no reference rows for an unseen task.")
        raise ValueError(f"Task {self.labels.key_at(task)!r} has no labelled rows yet.")
