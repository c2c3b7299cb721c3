"""The training rows as the Gaussian process sees them, and the ways of cutting them into blocks.

A *block* is an array of numbers of stored rows, few enough for the covariance between all of them.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from .._data.labels import Labels, group_rows
from .._metric.maps import searcher
from .._metric.rows import StoredRows
from .._metric.subjects import find_subjects
from .._utils.arrays import Array, batched_by_size
from .columns import ColumnMap
from .kernel import Points

# A sample takes runs of so many rows of a task, since single rows say nothing about what is the task's own.
# Tuned on the data of `bench.amounts`.
_RUN_ROWS = 40


@dataclass(frozen=True)
class TrainingRows:
    """Stored rows with their tasks, and with their targets as the `labels`' classes."""

    stored: StoredRows
    labels: Labels
    group_codes: Array | None  # of the `groups` of `fit`; later rows are in none

    @cached_property
    def y(self) -> Array:
        """Each row's target."""
        return self.labels.classes[0][self.labels.codes[np.argsort(self.labels.rows)]]

    @cached_property
    def tasks(self) -> Array:
        """Each row's task number."""
        return self.labels.task_of_entry[np.argsort(self.labels.rows)]

    @cached_property
    def groups(self) -> Array:
        """Each row's group, or NaN. A group that is a whole task would only take from that task's terms."""
        groups = np.full(len(self.tasks), np.nan)
        if (codes := self.group_codes) is not None:
            is_divided = pd.Series(codes).groupby(self.tasks[: len(codes)]).transform("nunique") > 1
            groups[: len(codes)] = np.where(is_divided, codes, np.nan)
        return groups

    @cached_property
    def has_groups(self) -> bool:
        """Whether any row has a group, so that a new row will have one too."""
        return not np.isnan(self.groups).all()

    def subjects(self, labels: Labels, threads: int) -> Array:
        """Return `find_subjects` for the rows that have an entry in `labels`."""
        codes = np.fmax(self.groups, -1 - np.arange(len(self.groups))) if self.has_groups else None
        return find_subjects(self.stored.whole(), labels.as_one_class(), codes, threads)

    def points(self, rows: Array, column_map: ColumnMap) -> Points:
        """Return these rows under the map."""
        return Points(column_map(self.stored.take(rows)), self.tasks[rows], self.groups[rows])

    def sample(self, rows: Array, subjects: Array, n_blocks: int, size: int) -> list[Array]:
        """Return up to so many random blocks of about `size` of these rows. Subjects tend to stay whole."""
        generator = np.random.default_rng(0)
        _, subject_of = np.unique(subjects[rows], return_inverse=True)
        rows = rows[np.lexsort((generator.random(len(rows))[subject_of], self.tasks[rows]))]
        tasks = self.tasks[rows]
        runs = np.cumsum((np.arange(len(rows)) - np.searchsorted(tasks, tasks)) % _RUN_ROWS == 0)
        drawn = rows[np.argsort(generator.random(runs[-1] + 1)[runs], kind="stable")[: n_blocks * size]]
        return np.array_split(drawn, max(1, round(len(drawn) / size)))

    def partition(self, rows: Array, column_map: ColumnMap, size: int, threads: int) -> list[Array]:
        """Return blocks of about `size` rows: whole small tasks together, or a cluster within a large one."""
        tasks = [rows[places] for _, places in group_rows(self.tasks[rows])]
        small = batched_by_size((task for task in tasks if len(task) <= size), len, size)
        blocks = list(map(np.concatenate, small))
        for task in (task for task in tasks if len(task) > size):
            blocks += map(task.take, _clusters(self.points(task, column_map).z, size, threads))
        return blocks


def nearest_centres(z: Array, centres: Array, threads: int) -> Array:
    """Return the position of the centre that is nearest to each row."""
    return searcher(centres, threads)(z, None, 1, threads)[1][:, 0]


def _clusters(z: Array, size: int, threads: int) -> list[Array]:
    """Return the positions of each cluster's rows.

    A query goes to the nearest centre. Two steps of k-means make that agree with where the rows have gone.
    """
    clusters = _halves(z, np.arange(len(z)), size)
    for _ in range(2):
        centres = np.array([z[places].mean(axis=0) for places in clusters])
        clusters = [places for _, places in group_rows(nearest_centres(z, centres, threads))]
    return [part for places in clusters for part in _halves(z, places, 3 * size // 2)]


def _halves(z: Array, places: Array, size: int) -> list[Array]:
    """Cut the rows across their widest column, again and again, into equal parts of at most `size`."""
    if (count := math.ceil(len(places) / size)) == 1:
        return [places]
    widest = z[places[:: len(places) // size]].var(axis=0).argmax()
    ordered, cut = places[np.argsort(z[places, widest], kind="stable")], len(places) * (count // 2) // count
    return _halves(z, ordered[:cut], size) + _halves(z, ordered[cut:], size)
