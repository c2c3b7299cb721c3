"""Which rows each task has, and their classes: one layout for a 1-D and a 2-D y."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._knn.task_rows import TaskRows
from .._utils.arrays import Array
from .values import key_among, keys_of, names_of, of_one_type, places_in, union

# The distinct tasks of some rows, and each row's place among them.
RowTasks = tuple[Array, Array]
# Rows by their task's place in a vocabulary, which is None for a task that it lacks.
RowsByTask = list[tuple[int | None, Array]]


@dataclass(frozen=True)
class Vocabulary:
    """The names of tasks, and of the classes in each column of y. With `multi_label`, a column is a task."""

    tasks: Array
    classes: list[Array]
    multi_label: bool

    @cached_property
    def task_keys(self) -> list[Any]:
        return keys_of(self.tasks)

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {key: place for place, key in enumerate(self.task_keys)}

    def place_of(self, name: Any) -> int | None:
        return self._places.get(key_among(self.tasks, name))

    def key_at(self, task: int | None) -> Any:
        return None if task is None else self.task_keys[task]

    def column(self, task: int | None) -> int:
        return task if self.multi_label and task is not None else 0

    def listing(self) -> list[Any]:
        """The first tasks, for a message."""
        return names_of(self.tasks[:20])

    def groups(self, tasks: RowTasks | None, n_rows: int, unseen_task: str) -> RowsByTask:
        """New rows by task. Those of all unseen tasks, if such are allowed, are one group."""
        if tasks is None:
            if self.multi_label:
                raise ValueError(f"Each column of y has its own metric. Pass task=, one of {self.listing()}.")
            if len(self.tasks) > 1:
                raise no_task_error(len(self.tasks))
            return [(0, np.arange(n_rows))]
        names, codes = names_of(tasks[0]), tasks[1]
        places = list(map(self.place_of, names))
        if None in places and unseen_task != "shared":
            raise ValueError(
                f"Task {names[places.index(None)]!r} was not seen in training, which had {self.listing()}. "
                "Set unseen_task='shared' to use what all tasks share."
            )
        if len(places) == 1:
            return [(places[0], np.arange(n_rows))]
        return group_rows(np.array([-1 if place is None else place for place in places], np.int32)[codes])

    def to_state(self) -> dict[str, Any]:
        """The names of the fields, here and in `Labels`, are part of the model file's format."""
        return {own.name: getattr(self, own.name) for own in fields(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Any:
        return cls(**state)


def group_rows(task_of_row: Array) -> RowsByTask:
    """-1 stands for an unseen task."""
    order = np.argsort(task_of_row, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(task_of_row[order])) + 1)
    return [(None if (task := int(task_of_row[rows[0]])) < 0 else task, rows) for rows in parts]


def no_task_error(n_tasks: int) -> ValueError:
    return ValueError(
        f"This model has {n_tasks} tasks, so it needs to know each row's. Pass task=. In a pipeline or a "
        "search, which may drop that argument, keep the task in a column of X and set task_column."
    )


@dataclass(frozen=True)
class Labels(Vocabulary):
    """An *entry* gives one of `n_rows` rows a class in one task.

    Task t has the entries `task_start[t]:task_start[t + 1]`, in the order of their `rows`. Their `codes` are
    places among the classes of the task's column. Where a method takes None for a task, it means all tasks
    of a 1-D y together. An entry weighs its sample weight times its class weight; None stands for ones.
    """

    n_rows: int
    task_start: Array
    rows: Array
    codes: Array
    sample_weights: Array | None = None
    class_weights: Array | None = None
    origins: Array | None = None  # if the rows are a sample: their numbers in the user's X, then its length

    @classmethod
    def from_table(
        cls, tasks: Array, classes: list[Array], table: Array, task_of_row: Array | None
    ) -> "Labels":
        """`table` has codes for each column of y, and -1 for a gap. A 2-D y has no `task_of_row`."""
        columns, rows = np.nonzero(table.T >= 0)
        task_of_entry = columns if task_of_row is None else task_of_row[rows]
        order = np.argsort(task_of_entry, kind="stable")
        task_start = _starts(np.bincount(task_of_entry, minlength=len(tasks)))
        entries = rows[order], table[rows, columns][order].astype(np.int32, copy=False)
        return cls(tasks, classes, task_of_row is None, len(table), task_start, *entries)

    @property
    def sizes(self) -> Array:
        return np.diff(self.task_start)

    @property
    def task_of_entry(self) -> Array:
        return np.repeat(np.arange(len(self.tasks), dtype=np.int32), self.sizes)

    @property
    def strata(self) -> Array:
        """One number for each entry's task and class: the task's place times 2**32, plus the code."""
        return self.task_of_entry.astype(np.int64) << 32 | self.codes

    def entries_of(self, task: int) -> slice:
        return slice(self.task_start[task], self.task_start[task + 1])

    def entries_in(self, column: int) -> slice:
        return self.entries_of(column) if self.multi_label else slice(None)

    @cached_property
    def weights(self) -> Array | None:
        if self.sample_weights is None or self.class_weights is None:
            return self.class_weights if self.sample_weights is None else self.sample_weights
        return self.sample_weights * self.class_weights

    @property
    def counted(self) -> "Labels":
        """Without the entries of weight zero."""
        return self if self.weights is None or self.weights.all() else self.only(self.weights > 0)

    @cached_property
    def _pooled(self) -> tuple[Array, Array, Array | None]:
        order = np.argsort(self.rows, kind="stable")
        return self.rows[order], self.codes[order], _taken(self.weights, order)

    def rows_of(self, task: int | None) -> Array:
        return self._pooled[0] if task is None else self.rows[self.entries_of(task)]

    def codes_of(self, task: int | None) -> Array:
        return self._pooled[1] if task is None else self.codes[self.entries_of(task)]

    def weights_of(self, task: int | None) -> Array | None:
        return self._pooled[2] if task is None else _taken(self.weights, self.entries_of(task))

    def as_given(self, rows: Array) -> Array:
        """Row numbers as those of the user's X. -1 stays."""
        return rows if self.origins is None else np.where(rows < 0, -1, self.origins[rows])

    def task_rows(self, task: int) -> TaskRows:
        return TaskRows.from_labels(self.rows_of(task), self.codes_of(task), self.weights_of(task))

    @cached_property
    def task_classes(self) -> list[Array]:
        """The classes of which each task has rows."""
        return [
            self.classes[self.column(task)][np.bincount(self.codes_of(task)).nonzero()[0]]
            for task in range(len(self.tasks))
        ]

    def as_table(self) -> tuple[Array, Array | None]:
        """What `from_table` takes. A row without an entry has the task 0."""
        table, tasks = np.full((self.n_rows, len(self.classes)), -1, np.int32), self.task_of_entry
        table[self.rows, tasks if self.multi_label else 0] = self.codes
        if self.multi_label:
            return table, None
        task_of_row = np.zeros(self.n_rows, np.int32)
        task_of_row[self.rows] = tasks
        return table, task_of_row

    def only(self, kept: Array) -> "Labels":
        """The same names and rows, with the entries that the mask keeps."""
        return self._with_entries(_starts(kept)[self.task_start], kept)

    def at_most(self, count: int) -> "Labels":
        """So many entries, in which each class of each task has its share."""
        kept = np.zeros(len(self.rows), bool)
        kept[sample_by_class(self.strata, count)] = True
        return self.only(kept)

    def _with_entries(self, task_start: Array, entries: Array) -> "Labels":
        taken: dict[str, Any] = {name: _taken(getattr(self, name), entries) for name in _BY_ENTRY}
        return replace(self, task_start=task_start, **taken)

    def names_only(self) -> "Labels":
        return self.only(np.zeros(len(self.rows), bool))

    def with_task(self, added: "Labels") -> "Labels":
        """As `joined`, for a new task. The others' classes are not looked for again among their entries."""
        labels = Labels.joined([self, added])
        known = dict(
            zip(self.task_keys + added.task_keys, self.task_classes + added.task_classes, strict=True)
        )
        labels.__dict__["task_classes"] = [known[key] for key in labels.task_keys]
        return labels

    @classmethod
    def joined(cls, parts: Sequence["Labels"]) -> "Labels":
        """The labels of the parts' rows, one part after another."""
        if len(parts) == 1:
            return parts[0]
        names = _joint_vocabulary(parts)
        places = [places_in(names.tasks, part.tasks) for part in parts]
        first_rows = _starts([part.n_rows for part in parts])
        rows = np.concatenate([part.rows + first for part, first in zip(parts, first_rows, strict=False)])
        codes = np.concatenate(
            [
                _recoded(part.codes[part.entries_in(column)], own, names.classes[names.column(tasks[column])])
                for part, tasks in zip(parts, places, strict=True)
                for column, own in enumerate(part.classes)
            ]
        )
        tasks, sizes = np.concatenate(places), np.concatenate([part.sizes for part in parts])
        task_start = _starts(np.bincount(tasks, sizes).astype(np.intp))
        entries = (
            rows,
            codes,
            _joined_weights(parts, "sample_weights"),
            _joined_weights(parts, "class_weights"),
            _joined_origins(parts),
        )
        labels = cls(names.tasks, names.classes, names.multi_label, int(first_rows[-1]), task_start, *entries)
        if (np.diff(tasks) < 0).any():
            return labels._with_entries(task_start, np.argsort(np.repeat(tasks, sizes), kind="stable"))
        return labels


_BY_ENTRY = ("rows", "codes", "sample_weights", "class_weights")


def _taken(values: Array | None, entries: Array | slice) -> Array | None:
    return None if values is None else values[entries]


def _joined_weights(parts: Sequence[Labels], name: str) -> Array | None:
    weights = [(getattr(part, name), len(part.rows)) for part in parts]
    if all(own is None for own, _ in weights):
        return None
    return np.concatenate([np.ones(count) if own is None else own for own, count in weights])


def _joined_origins(parts: Sequence[Labels]) -> Array | None:
    if all(part.origins is None for part in parts):
        return None
    origins = [np.arange(part.n_rows + 1) if part.origins is None else part.origins for part in parts]
    starts = _starts([own[-1] for own in origins])
    return np.concatenate(
        [*(own[:-1] + first for own, first in zip(origins, starts, strict=False)), starts[-1:]]
    )


def _starts(sizes: Any) -> Array:
    return np.concatenate([[0], np.cumsum(sizes)])


def _recoded(codes: Array, old: Array, new: Array) -> Array:
    places = places_in(new, old)
    return codes if np.array_equal(places, np.arange(len(old))) else places[codes]


def _joint_vocabulary(parts: Sequence[Vocabulary]) -> Vocabulary:
    if len({part.multi_label for part in parts}) > 1:
        raise ValueError(
            "A model fitted on a 2-D y needs a 2-D y from then on, and one fitted on a 1-D y a 1-D one."
        )
    if not parts[0].multi_label:
        classes = union([part.classes[0] for part in parts])
        return Vocabulary(union([part.tasks for part in parts]), [classes], False)
    # Columns stay in the order of their first appearance.
    tasks = np.concatenate(of_one_type([part.tasks for part in parts]))
    first: dict[Any, int] = {}
    by_task: dict[Any, list[Array]] = {}
    columns = zip(keys_of(tasks), (own for part in parts for own in part.classes), strict=True)
    for place, (key, own) in enumerate(columns):
        first.setdefault(key, place)
        by_task.setdefault(key, []).append(own)
    return Vocabulary(tasks[list(first.values())], list(map(union, by_task.values())), True)


def sample_by_class(codes: Array, count: int, power: float = 1.0) -> Array:
    """`count` ascending places in `codes`, or all. A class's share follows its size to this `power`.

    The draw is always the same, so that a model depends on its settings and its rows alone.
    """
    if len(codes) <= count:
        return np.arange(len(codes))
    generator = np.random.default_rng(0)
    shuffled = generator.permutation(len(codes))
    order = shuffled[np.argsort(codes[shuffled], kind="stable")]
    _, starts, sizes = np.unique(codes[order], return_index=True, return_counts=True)
    rank = np.arange(len(codes)) - np.repeat(starts, sizes)
    urgency = rank / np.repeat(sizes**power, sizes) + 1e-9 * generator.random(len(codes))
    return np.sort(order[np.argpartition(urgency, count)[:count]])
