"""The tasks and classes of a data set, in one layout for a 1-D and a 2-D y.

With a 1-D y, each row belongs to one task, and all tasks draw on one list of classes. With a 2-D y, each
column is a task with its own classes, and a row belongs to every task in which it has a label.

Users know tasks and classes by their names. Inside the package a task is its *number*, an index into
`Vocabulary.tasks`, and a class is its *code*, an index into the classes of its column of y.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from .._knn.task_rows import TaskRows
from .._utils.arrays import Array
from .._utils.text import as_text, value_key
from .values import key_among, keys_of, names_of, places_in, unify_dtypes, union

# The distinct tasks of some rows, and each row's index among them.
RowTasks = tuple[Array, Array]
# Pairs of a task's number and the numbers of its rows. None stands for all tasks that the model has not seen.
RowsByTask = list[tuple[int | None, Array]]


@dataclass(frozen=True)
class Vocabulary:
    """The names of the tasks, and of the classes in each column of y.

    The names of the fields, here and in `Labels`, are part of the model file's format.
    """

    tasks: Array  # (n_tasks,)
    classes: list[Array]  # the sorted classes of each column of y
    multi_label: bool  # whether y is 2-D, in which case task t is its column t

    @cached_property
    def task_keys(self) -> list[Any]:
        """The key of each task, as `values.key_of` gives it. Dicts by task use these."""
        return keys_of(self.tasks)

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {key: place for place, key in enumerate(self.task_keys)}

    def place_of(self, name: Any) -> int | None:
        """Return the number of the task with this name, or None if there is no such task."""
        return self._places.get(key_among(self.tasks, name))

    def key_at(self, task: int | None) -> Any:
        """Return the key of the task with this number, or None for None."""
        return None if task is None else self.task_keys[task]

    def column(self, task: int | None) -> int:
        """Return the column of y that holds this task's labels."""
        return task if self.multi_label and task is not None else 0

    def listing(self) -> list[Any]:
        """Return the names of the first few tasks, for an error message."""
        return names_of(self.tasks[:20])

    def groups(self, tasks: RowTasks | None, n_rows: int, unseen_task: str) -> RowsByTask:
        """Return `n_rows` query rows grouped by task, given their `tasks` as from `read_tasks`.

        `tasks` may be None only if there is a single task. Rows of unseen tasks form one group if
        `unseen_task` is "shared" or "warn", and otherwise raise a ValueError.
        """
        if tasks is None:
            if self.multi_label:
                raise ValueError(f"Each column of y has its own metric. Pass task=, one of {self.listing()}.")
            if len(self.tasks) > 1:
                raise no_task_error(len(self.tasks))
            return [(0, np.arange(n_rows))]
        names, codes = names_of(tasks[0]), tasks[1]
        places = list(map(self.place_of, names))
        if None in places and unseen_task != "shared":
            new = [name for name, place in zip(names, places, strict=True) if place is None]
            found = f"Task {new[0]!r} was not seen in training, which had {self.listing()}."
            if unseen_task != "warn" or self._has_like(new):
                raise ValueError(f"{found} Set unseen_task='shared' to use what all tasks share.")
            warnings.warn(f"{found} It gets what all tasks share, as by unseen_task='shared'.", stacklevel=2)
        if len(places) == 1:
            return [(places[0], np.arange(n_rows))]
        return group_rows(np.array([-1 if place is None else place for place in places], np.int32)[codes])

    def require_one_new_task(self, added: "Vocabulary") -> None:
        """Raise a ValueError unless `added` has a single task, and these tasks lack it."""
        if len(added.tasks) != 1:
            raise ValueError(f"add_task takes one task at a time, got {added.listing()}.")
        if self.place_of(added.task_keys[0]) is not None:
            raise ValueError(
                f"Task {added.listing()[0]!r} exists already. Use partial_fit to add rows to it."
            )

    def _has_like(self, names: list[Any]) -> bool:
        """Return whether any of these differs from a task only in its type, its case or its spelling."""
        known = {value_key(as_text(task).casefold()) for task in names_of(self.tasks)}
        # A zero is no slip, since MAPIE asks about a row of those.
        return any(name != 0 and value_key(as_text(name).casefold()) in known for name in names)

    def to_state(self) -> dict[str, Any]:
        """Return the fields as a dict, for a model file."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Any:
        """Rebuild an instance from the result of `to_state`."""
        return cls(**state)


def group_rows(task_of_row: Array) -> RowsByTask:
    """Return the ascending rows of each task that occurs in `task_of_row`, where -1 is an unseen task."""
    order = np.argsort(task_of_row, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(task_of_row[order])) + 1)
    return [(None if (task := int(task_of_row[rows[0]])) < 0 else task, rows) for rows in parts]


def no_task_error(n_tasks: int) -> ValueError:
    """Return the error for rows that come without tasks to a model of several tasks."""
    return ValueError(
        f"This model has {n_tasks} tasks, so it needs to know each row's. Pass task=. In a pipeline or a "
        "search, which may drop that argument, keep the task in a column of X and set task_column."
    )


@dataclass(frozen=True)
class Labels(Vocabulary):
    """The labels and weights of `n_rows` rows, stored by task like a CSR matrix.

    An *entry* gives one row a class in one task. Entries are sorted by task, and then by row. A row may have
    no entry, so a subset of the labels, such as a training fold, still refers to the same X.

    Where a method takes None for a task, it means the *pool*: all tasks of a 1-D y together, apart from those
    that `add_task` has added. Nothing that is worked out from the pool changes when a task is added.
    """

    n_rows: int
    task_start: Array  # (n_tasks + 1,) where each task's entries begin, and then where the last one's end
    rows: Array  # (n_entries,) the row of X
    codes: Array  # (n_entries,) the class, as an index into the classes of the task's column of y
    sample_weights: Array | None = None  # (n_entries,), or None for ones
    class_weights: Array | None = None  # likewise
    # If X is only some of the user's rows: each one's number among those, followed by their count.
    origins: Array | None = None
    saw_all: bool = False  # whether the rows that `origins` skips were left out here, and not by sampling
    n_fitted: int | None = None  # if tasks have been added, the number of rows before theirs

    @classmethod
    def from_table(
        cls, tasks: Array, classes: list[Array], table: Array, task_of_row: Array | None
    ) -> "Labels":
        """Build labels from `table`, of shape (n_rows, n_columns), which holds codes and -1 for no label.

        `task_of_row` has each row's task number, or is None if the columns are the tasks.
        """
        columns, rows = np.nonzero(table.T >= 0)
        task_of_entry = columns if task_of_row is None else task_of_row[rows]
        order = np.argsort(task_of_entry, kind="stable")
        task_start = _starts(np.bincount(task_of_entry, minlength=len(tasks)))
        entries = rows[order], table[rows, columns][order].astype(np.int32, copy=False)
        return cls(tasks, classes, task_of_row is None, len(table), task_start, *entries)

    @property
    def sizes(self) -> Array:
        """The number of entries in each task, in shape (n_tasks,)."""
        return np.diff(self.task_start)

    @property
    def task_of_entry(self) -> Array:
        """Each entry's task number, in shape (n_entries,)."""
        return np.repeat(np.arange(len(self.tasks), dtype=np.int32), self.sizes)

    @property
    def strata(self) -> Array:
        """One integer for each entry's task and class: the task's number times 2**32, plus the code."""
        return self.task_of_entry.astype(np.int64) << 32 | self.codes

    @property
    def class_of_entry(self) -> Array:
        """One integer for each entry's class, which tells the columns of a 2-D y apart."""
        return self.strata if self.multi_label else self.codes

    @property
    def labelled_rows(self) -> Array:
        """The ascending numbers of the rows that have an entry."""
        return np.flatnonzero(np.bincount(self.rows))

    def entries_of(self, task: int) -> slice:
        """Return the slice of the entries that belong to this task."""
        return slice(self.task_start[task], self.task_start[task + 1])

    def entries_in(self, column: int) -> slice:
        """Return the slice of the entries that come from this column of y."""
        return self.entries_of(column) if self.multi_label else slice(None)

    @cached_property
    def weights(self) -> Array | None:
        """Each entry's sample weight times its class weight, in shape (n_entries,), or None for ones."""
        if self.sample_weights is None or self.class_weights is None:
            return self.class_weights if self.sample_weights is None else self.sample_weights
        return self.sample_weights * self.class_weights

    @property
    def without_zero_weights(self) -> "Labels":
        """The same labels without the entries of weight zero."""
        return self if self.weights is None or self.weights.all() else self.subset(self.weights > 0)

    @cached_property
    def _pooled(self) -> tuple[Array, Array, Array | None]:
        """The rows, codes and weights of the pool's entries, in the order of the rows."""
        order = np.argsort(self.rows, kind="stable")[: np.count_nonzero(self.is_fitted)]
        return self.rows[order], self.codes[order], _taken(self.weights, order)

    @property
    def is_fitted(self) -> Array:
        """A mask of the entries that are not those of an added task."""
        return self.rows < (self.n_fitted or self.n_rows)

    def is_added(self, task: int | None) -> bool:
        """Return whether this task came from `add_task`, after the last fit."""
        return bool(self.n_fitted and task is not None and (self.rows_of(task)[:1] >= self.n_fitted).any())

    def rows_of(self, task: int | None) -> Array:
        """Return the ascending row numbers of this task's entries."""
        return self._pooled[0] if task is None else self.rows[self.entries_of(task)]

    def codes_of(self, task: int | None) -> Array:
        """Return the class code of each row in `rows_of(task)`."""
        return self._pooled[1] if task is None else self.codes[self.entries_of(task)]

    def weights_of(self, task: int | None) -> Array | None:
        """Return the weight of each row in `rows_of(task)`, or None for ones."""
        return self._pooled[2] if task is None else _taken(self.weights, self.entries_of(task))

    @property
    def n_original_rows(self) -> int:
        """The number of rows that the user has given, whether or not X has them."""
        return self.n_rows if self.origins is None else int(self.origins[-1])

    def original_rows(self, rows: Array) -> Array:
        """Return row numbers of any shape as numbers in the user's X. -1 stays -1."""
        return rows if self.origins is None else np.where(rows < 0, -1, self.origins[rows])

    def in_original_places(self, table: Array, fill: float) -> Array:
        """Return a table with a line for each of the user's rows, unless these rows are only a sample."""
        if self.origins is None or not self.saw_all:
            return table
        whole = np.full((self.n_original_rows, table.shape[1]), fill, table.dtype)
        whole[self.origins[:-1]] = table
        return whole

    def task_rows(self, task: int) -> TaskRows:
        """Return this task's rows and weights sorted by class, as the search kernels need them."""
        return TaskRows.from_labels(self.rows_of(task), self.codes_of(task), self.weights_of(task))

    @cached_property
    def task_classes(self) -> list[Array]:
        """For each task, the names of the classes of which it has rows."""
        return [
            self.classes[self.column(task)][np.bincount(self.codes_of(task)).nonzero()[0]]
            for task in range(len(self.tasks))
        ]

    def as_table(self) -> tuple[Array, Array | None]:
        """Return the `table` and `task_of_row` that `from_table` takes. Unlabelled rows get task 0."""
        table, tasks = np.full((self.n_rows, len(self.classes)), -1, np.int32), self.task_of_entry
        table[self.rows, tasks if self.multi_label else 0] = self.codes
        if self.multi_label:
            return table, None
        task_of_row = np.zeros(self.n_rows, np.int32)
        task_of_row[self.rows] = tasks
        return table, task_of_row

    def subset(self, kept: Array) -> "Labels":
        """Return the labels with only the entries that the mask `kept` marks. Names and row numbers stay."""
        return self._with_entries(_starts(kept)[self.task_start], kept)

    def without(self, is_gone: Array, keeps_unused: bool = False) -> "Labels":
        """Return the labels without these entries, and without the tasks and classes that then have none.

        With `keeps_unused`, those stay that had none before.
        """

        def staying(old: Array, new: Array, count: int) -> Array:
            had_none, has_none = (np.bincount(values, minlength=count) == 0 for values in (old, new))
            return ~has_none | (had_none & keeps_unused)

        rest, classes, codes = self.subset(~is_gone), [], []
        for column, names in enumerate(self.classes):
            old, new = (labels.codes[labels.entries_in(column)] for labels in (self, rest))
            classes.append(names[stays := staying(old, new, len(names))])
            codes.append((np.cumsum(stays, dtype=np.int32) - 1)[new])
        stays = staying(self.task_of_entry, rest.task_of_entry, len(self.tasks))
        classes = list(compress(classes, stays)) if self.multi_label else classes
        rest = replace(rest, task_start=_starts(rest.sizes[stays]), codes=np.concatenate(codes))
        return replace(rest, tasks=self.tasks[stays], classes=classes, multi_label=len(classes) > 1)

    def compacted(self) -> "Labels":
        """Return the labels of `X[labelled_rows]`. To the user, those rows keep their numbers."""
        kept = self.labelled_rows
        origins, rows = self.original_rows(np.append(kept, self.n_rows)), kept.searchsorted(self.rows)
        return replace(
            self, n_rows=len(kept), rows=rows, origins=origins, saw_all=self.saw_all or self.origins is None
        )

    def _with_entries(self, task_start: Array, entries: Array) -> "Labels":
        """Return the labels with the `entries` that a mask or an index picks, and their new `task_start`."""
        names = "rows", "codes", "sample_weights", "class_weights"
        taken: dict[str, Any] = {name: _taken(getattr(self, name), entries) for name in names}
        return replace(self, task_start=task_start, **taken)

    def as_one_class(self) -> "Labels":
        """Return the labels of a 1-D y with all entries in one class. Equal amounts make no class."""
        return replace(self, classes=[self.classes[0][:1]], codes=np.zeros_like(self.codes))

    def without_entries(self) -> "Labels":
        """Return labels with the same tasks and classes, and no entries."""
        return self.subset(np.zeros(len(self.rows), bool))

    def with_task(self, added: "Labels") -> "Labels":
        """Return these labels followed by those of an added task.

        Any `task_classes` are carried over, since finding them again would take a pass over all entries.
        """
        labels = replace(Labels.joined([self, added]), n_fitted=self.n_fitted or self.n_rows)
        if "task_classes" in vars(self):  # the property's cache
            keys, classes = self.task_keys + added.task_keys, self.task_classes + added.task_classes
            known = dict(zip(keys, classes, strict=True))
            vars(labels)["task_classes"] = [known[key] for key in labels.task_keys]
        return labels

    def of_added_task(self, task: int) -> "Labels":
        """Return the labels of this task alone, with its rows numbered from 0."""
        codes, size = self.codes_of(task), int(self.sizes[task])
        names = self.tasks[[task]], [self.classes[self.column(task)]], False
        return Labels(*names, size, np.array([0, size]), np.arange(size), codes, self.weights_of(task))

    @classmethod
    def joined(cls, parts: Sequence["Labels"]) -> "Labels":
        """Return the labels of the parts' rows stacked in order, with the union of their names."""
        if len(parts) == 1:
            return parts[0]
        names = _joint_vocabulary(parts)
        tasks, rows, codes, n_rows = [], [], [], 0
        for part in parts:
            tasks.append(places_in(names.tasks, part.tasks))
            rows.append(part.rows + n_rows)
            for column, classes in enumerate(part.classes):
                joint_classes = names.classes[names.column(tasks[-1][column])]
                codes.append(_recode(part.codes[part.entries_in(column)], classes, joint_classes))
            n_rows += part.n_rows
        # The entries now come in runs, one for each task of each part.
        run_tasks, run_sizes = np.concatenate(tasks), np.concatenate([part.sizes for part in parts])
        task_start = _starts(np.bincount(run_tasks, run_sizes).astype(np.intp))
        entries = np.concatenate(rows), np.concatenate(codes)
        optional: dict[str, Any] = {
            name: _join_weights(parts, name) for name in ("sample_weights", "class_weights")
        }
        optional["saw_all"] = all(part.saw_all or part.origins is None for part in parts)
        optional["origins"] = _join_origins(parts)
        labels = cls(names.tasks, names.classes, names.multi_label, n_rows, task_start, *entries, **optional)
        if (np.diff(run_tasks) >= 0).all():
            return labels
        return labels._with_entries(task_start, np.argsort(np.repeat(run_tasks, run_sizes), kind="stable"))


def _taken(values: Array | None, entries: Array | slice) -> Array | None:
    return None if values is None else values[entries]


def _join_weights(parts: Sequence[Labels], name: str) -> Array | None:
    """Concatenate the field `name` of the parts, with ones for a part that has none."""
    given = [(getattr(part, name), len(part.rows)) for part in parts]
    if all(weights is None for weights, _ in given):
        return None
    return np.concatenate([np.ones(count) if weights is None else weights for weights, count in given])


def _join_origins(parts: Sequence[Labels]) -> Array | None:
    """Return `origins` as if the tables from which the parts were sampled had been stacked."""
    if all(part.origins is None for part in parts):
        return None
    numbers, total = [], 0
    for part in parts:
        origins = np.arange(part.n_rows + 1) if part.origins is None else part.origins
        numbers.append(origins[:-1] + total)
        total += origins[-1]
    return np.concatenate([*numbers, [total]])


def _starts(sizes: Any) -> Array:
    """Return the offsets of consecutive runs of these sizes, followed by their total."""
    return np.concatenate([[0], np.cumsum(sizes)])


def _recode(codes: Array, old: Array, new: Array) -> Array:
    """Turn codes into the classes `old` into codes into `new`, which includes them."""
    places = places_in(new, old)
    return codes if np.array_equal(places, np.arange(len(old))) else places[codes]


def _joint_vocabulary(parts: Sequence[Vocabulary]) -> Vocabulary:
    """Return the union of the parts' tasks and classes."""
    if len({part.multi_label for part in parts}) > 1:
        raise ValueError(
            "A model fitted on a 2-D y needs a 2-D y from then on, and one fitted on a 1-D y a 1-D one."
        )
    if not parts[0].multi_label:
        classes = union([part.classes[0] for part in parts])
        return Vocabulary(union([part.tasks for part in parts]), [classes], False)
    # Columns stay in the order of their first appearance.
    tasks = np.concatenate(unify_dtypes([part.tasks for part in parts]))
    by_column = [classes for part in parts for classes in part.classes]
    columns: dict[Any, list[int]] = {}
    for column, key in enumerate(keys_of(tasks)):
        columns.setdefault(key, []).append(column)
    joint_classes = [union([by_column[column] for column in same]) for same in columns.values()]
    return Vocabulary(tasks[[same[0] for same in columns.values()]], joint_classes, True)


def sample_by_class(codes: Array, count: int, power: float = 1.0) -> Array:
    """Return the ascending indices of a stratified sample of `count` of the `codes`, or of all if fewer.

    Each class gets one row before any gets a second. After that its share is proportional to its size to this
    `power`, so a power below 1 favours small classes. The draw is always the same, so that a model depends
    only on its settings and its rows.
    """
    if len(codes) <= count:
        return np.arange(len(codes))
    generator = np.random.default_rng(0)
    shuffled = generator.permutation(len(codes))
    order = shuffled[np.argsort(codes[shuffled], kind="stable")]
    _, starts, sizes = np.unique(codes[order], return_index=True, return_counts=True)
    rank = np.arange(len(codes)) - np.repeat(starts, sizes)
    # The first row of every class comes first. Ties between classes are broken at random.
    priority = rank / np.repeat(sizes**power, sizes) + 1e-9 * generator.random(len(codes))
    return np.sort(order[np.argpartition(priority, count)[:count]])
