"""The training rows that a model keeps and answers from, called its reference rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from .. import _kernels
from .._data.class_support import ClassSupport
from .._data.copies import merge_copies
from .._data.labels import Labels, RowsByTask, Vocabulary
from .._data.sparse_rows import SparseRows, row_hashes, stack_rows
from .._data.values import places_in
from .._preprocessing.column_stats import ColumnStats, sample_rows
from .._utils.arrays import Array
from .._utils.cache import Memo
from .subjects import find_subjects

if TYPE_CHECKING:  # it imports scikit-learn, which `mtlmnn --help` does not wait for
    from .._data.encoder import Encoder


@dataclass(frozen=True)
class StoredRows:
    """The rows of X, as matrices that follow one another. Rows are numbered through all of them.

    The batches stay apart so that `add_task` does not have to copy the other tasks' rows.
    """

    batches: tuple[Array, ...]

    def whole(self) -> Array:
        """Return all rows as one matrix of shape (n_rows, n_features). A single batch is not copied."""
        return self.batches[0] if len(self.batches) == 1 else stack_rows(self.batches)

    def first(self, n_rows: int) -> "StoredRows":
        """Return the batches that hold the first so many rows."""
        return StoredRows(self.batches[: self._starts.searchsorted(n_rows)])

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


class ReferenceSet(Memo):
    """Stored rows with their labels. It is the same for every metric that measures them.

    A task is a position in `labels.tasks`, or None for a task that the fit did not see.

    The rows fall into *parts*: those of the last fit, and those of each task that has been added since. A
    task is answered from the first part and its own, so adding one changes no other's answers. Each part is a
    reference set itself, and keeps what has been worked out from it while further tasks are added.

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
        super().__init__()
        self.rows = rows
        self.labels = labels.without_zero_weights
        self.cleaned = cleaned
        self.groups, self._subjects = groups, subjects
        self._parts: dict[Any, ReferenceSet] = {}  # by the key of the added task, or None for the fitted rows

    def with_task(self, rows: StoredRows, labels: Labels) -> "ReferenceSet":
        """Return the set of these rows and labels, which are this one's followed by an added task's."""
        grown = ReferenceSet(rows, labels, self.cleaned, self.groups)
        grown._parts = self._parts | {None: self.fitted}
        if "_hashes" in vars(self):  # the property's cache
            grown._hashes = np.r_[self._hashes, row_hashes(rows.batches[-1])]
        return grown

    @property
    def fitted(self) -> "ReferenceSet":
        """The part that the last fit had. Its rows have the same numbers, but not its tasks or classes."""
        labels = self.labels
        if labels.n_fitted and None not in self._parts:
            own = labels.without(~labels.is_fitted, keeps_unused=True)
            own = replace(own, n_rows=labels.n_fitted, n_fitted=None, origins=None)
            self._parts[None] = ReferenceSet(self.rows.first(labels.n_fitted), own, self.cleaned, self.groups)
        return self._parts.get(None, self)

    def part(self, task: int | None) -> "ReferenceSet":
        """Return the part that holds the task's rows. An added task's are numbered from 0 in it."""
        if task is None or not self.labels.is_added(task):
            return self.fitted
        if (key := self.labels.key_at(task)) not in self._parts:
            ((batch, _),) = self.rows.locate(self.labels.rows_of(task))
            self._parts[key] = ReferenceSet(
                StoredRows((batch,)), self.labels.of_added_task(task), self.cleaned
            )
        return self._parts[key]

    def owners(self, task: int | None, pooled: bool) -> list[int | None]:
        """Return whose rows the task searches: its own, those of the pool for None, or both in that case."""
        if self.has_rows(task) and not pooled:
            return [task]
        return [None, task] if self.labels.is_added(task) else [None]

    def is_alone(self, task: int | None) -> bool:
        """Return whether there are no other tasks' rows that the task could use."""
        labels = self.labels
        has_all = len(labels.rows_of(task)) == len(self.fitted.labels.rows) and not labels.is_added(task)
        return labels.multi_label or has_all

    def class_sizes(self, task: int | None) -> Array:
        """Return the number of each class's distinct rows that the task may use, of shape (n_classes,)."""

        def count(owner: int | None) -> Array:
            return np.bincount(self.distinct.codes_of(owner), minlength=self.n_classes(task))

        owners = self.owners(task, not self.labels.multi_label)
        return np.sum([self.once(("class sizes", owner), partial(count, owner)) for owner in owners], axis=0)

    def subjects(self, threads: int) -> Array:
        """Return the result of `find_subjects` for these rows. It is worked out once, unless it was given."""
        if self._subjects is None:
            self._subjects = find_subjects(self.rows.whole(), self.labels, self.groups, threads)
        return self._subjects

    def subjects_for(self, task: int | None, threads: int) -> Array:
        """Return the `subjects` of the task's part by their rows' numbers here, with -1 for earlier rows."""
        subjects = self.part(task).subjects(threads)
        first = self.labels.rows_of(task)[0] if self.labels.is_added(task) else 0
        return np.pad(subjects, (first, 0), constant_values=-1) if first else subjects

    def support(self, task: int | None, borrows: bool = True, pooled: bool = False) -> Array:
        """Return the probability that the task has each class at all, of shape (n_classes,).

        A rule that `borrows` other tasks' rows can answer a class that the task's own rows have missed. With
        `pooled` rows, every task has every class.
        """
        codes = self.labels.codes[:0] if task is None else self.labels.codes_of(task)
        has_class = np.bincount(codes, minlength=self.n_classes(task)) > 0
        if len(codes) and (not borrows or has_class.all()):
            return has_class * 1.0
        is_known = self.class_sizes(task) > 0
        if pooled or not len(codes) or is_known.sum() <= max(has_class.sum(), 2):
            return is_known * 1.0
        return np.maximum(has_class, self.once(("support", task), partial(self._class_support, task)))

    def supports(self, groups: RowsByTask, borrows: bool, pooled: bool) -> Array:
        """Return the `support` for each query's task, of shape (n_queries, n_classes)."""
        table = np.empty((sum(len(rows) for _, rows in groups), self.n_classes(groups[0][0])))
        for task, rows in groups:
            table[rows] = self.support(task, borrows, pooled)
        return table

    def _class_support(self, task: int | None) -> Array:
        part = self.part(task)

        def fit() -> tuple[Vocabulary, ClassSupport]:
            labels = Labels.joined([own.independent for own in dict.fromkeys([self.fitted, part])])
            return Vocabulary(labels.tasks, labels.classes, False), ClassSupport(labels)

        names, support = part.once("class support", fit)
        chances = np.append(support.of_task(names.place_of(self.labels.key_at(task))), 0)
        return chances[places_in(names.classes[0], self.labels.classes[0])]

    @cached_property
    def independent(self) -> Labels:
        """The labels with repeated measures of one class merged, which say no more about a task's classes."""
        labels, subjects = self.labels, self.subjects(1)
        of_entry, classes = subjects[labels.rows], np.zeros(len(subjects), np.intp)
        classes[of_entry] = labels.codes
        is_mixed = np.bincount(of_entry, classes[of_entry] != labels.codes)[of_entry] > 0
        keys = np.arange(len(subjects))
        keys[labels.rows[~is_mixed]] = len(keys) + of_entry[~is_mixed]
        return merge_copies(labels, keys.astype(np.uint64))[0]

    @cached_property
    def _hashes(self) -> Array:
        rows, hashes = self.labels.labelled_rows, np.zeros(self.labels.n_rows, np.uint64)
        hashes[rows] = np.concatenate([row_hashes(*piece) for piece in self.rows.locate(rows)])
        return hashes

    @cached_property
    def distinct(self) -> Labels:
        """The labels with equal rows as one entry of their total weight. Each part's weights average 1."""
        merged, _ = merge_copies(self.labels, self._hashes)
        weights = np.ones(len(merged.rows)) if merged.weights is None else merged.weights
        parts = np.where(merged.is_fitted, 0, 1 + merged.task_of_entry)
        means = np.bincount(parts, weights)[parts] / np.bincount(parts)[parts]
        # Kernel ridge regression divides by the weights, so none may underflow.
        weights = np.maximum(weights / means, 1e-12)
        return replace(merged, sample_weights=weights, class_weights=None)

    def with_known_categories(self, X: Array, groups: RowsByTask, encoder: "Encoder") -> Array:
        """Return queries in which a category is unknown again if only another added task has brought it."""

        def codes_in(part: ReferenceSet, columns: Array) -> Array:
            return part.once(columns.tobytes(), lambda: np.unique(row_hashes(part.rows.whole()[:, columns])))

        if not (self.labels.n_fitted and self.rows.batches and encoder.categories):
            return X
        X = X.copy()
        for at, categories in encoder.categories.items():
            columns = np.flatnonzero(encoder.sources == at)
            codes = row_hashes(X[:, columns])
            for task, rows in groups:
                known = np.r_[codes_in(self.fitted, columns), codes_in(self.part(task), columns)]
                X[np.ix_(rows[~np.isin(codes[rows], known)], columns)] = categories.unknown.astype(np.float32)
        return X

    def clipped(self, X: Array, groups: RowsByTask) -> Array:
        """Return queries with their outliers clipped, so that no one cell decides an answer."""
        if not self.cleaned or sparse.issparse(X) or (bounds := self.fitted.bounds) is None:
            return X
        if ((bounds[0] <= X) & (bounds[1] >= X)).all():
            return X
        clipped = X.clip(*bounds).astype(X.dtype)
        for task, rows in groups:
            if self.labels.is_added(task) and (own := self.part(task).bounds) is not None:
                clipped[rows] = X[rows].clip(np.minimum(bounds[0], own[0]), np.maximum(bounds[1], own[1]))
        return clipped

    @cached_property
    def bounds(self) -> tuple[Array, Array] | None:
        """Those of each column, past which a value is an outlier. Sparse rows have none."""
        if any(map(sparse.issparse, self.rows.batches)):
            return None
        X = self.rows.whole()
        _, (low, high) = _kernels.survey_rows(_kernels.Rows(X, self.labels.labelled_rows), 1)
        radius = ColumnStats.of(X[sample_rows(self.distinct.labelled_rows)]).clip_radius
        return low - radius, high + radius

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
