"""How familiar a row is to its task: the share of known rows that lie further from their neighbour.

docs/unknown-rows.md gives the method. `_fit/probes.py` learns its metrics.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data.labels import Labels, RowsByTask, group_rows
from .._metric.index import Predictor
from .._metric.metric import Metric
from .._metric.rows import StoredRows
from .._metric.space import Space
from .._utils.arrays import Array, fill_rows
from .._utils.cache import Cache, Shelf
from .blend.panel import has_rows
from .blend.ruler import distinct

# The Euclidean distance notices rows that differ only where a metric does not look. It counts for less.
_EUCLIDEAN_WEIGHT = 0.6
# What all tasks' rows count for beside a task's own: in its usual distance, and in its tail.
_ROWS_FOR_A_UNIT, _ROWS_FOR_A_TAIL = 5, 200
_MOST_PARTS_OF_TASKS = 5
_SLAB_ROWS = 1 << 14


@dataclass(frozen=True)
class Probe:
    """A metric, and rows that its fit did not see, with their tasks' places."""

    metric: Metric
    rows: Array
    tasks: Array

    def to_state(self) -> dict[str, Any]:
        return {"metric": self.metric.to_state(), "rows": self.rows, "tasks": self.tasks}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Probe":
        return cls(Metric.from_state(state["metric"]), state["rows"], state["tasks"])


class _Gauge:
    """Distances to the nearest of these labelled rows: under each probe's metric, and last the Euclidean."""

    def __init__(self, probes: Sequence[Probe], stored: StoredRows, labels: Labels, cache: Cache) -> None:
        space = probes[0].metric.space
        plain = Metric.of_columns(Space(space.column_scale, None, space.transform))
        self._metrics, self._stored = [*(probe.metric for probe in probes), plain], stored
        self._predictors = [
            Predictor(metric, stored, labels, True, Shelf(cache, object())) for metric in self._metrics
        ]

    def distances(self, number: int, X: Array, groups: RowsByTask, threads: int, skip: int = 0) -> Array:
        X, parts = self._metrics[number].space.transform.apply(X), []
        for task, rows in groups:
            for slab in np.array_split(rows, len(rows) // _SLAB_ROWS + 1):
                found = self._predictors[number].around(X, slab, task, 1 + skip, False, threads)
                parts.append((slab, np.sqrt(found.squares[:, skip])))
        return fill_rows(len(X), parts)

    def of_stored(self, number: int, rows: Array, groups: RowsByTask, threads: int, skip: int) -> Array:
        """A learned and a Euclidean distance for each row."""
        X = self._stored.take_unsorted(rows)
        return np.column_stack([self.distances(own, X, groups, threads, skip) for own in (number, -1)])


class _Norms:
    """What is usual among rows that the probes did not see. Each part has one probe's distances and tasks."""

    def __init__(self, parts: list[tuple[Array, Array]]) -> None:
        self._probe_units = [_usual(distances) for distances, _ in parts]
        scaled = np.vstack([own / unit for (own, _), unit in zip(parts, self._probe_units, strict=True)])
        groups, self._units = group_rows(np.concatenate([tasks for _, tasks in parts])), {}
        for task, rows in groups:
            self._units[task] = _usual(scaled[rows]) ** (len(rows) / (len(rows) + _ROWS_FOR_A_UNIT))
            scaled[rows] /= self._units[task]
        # The two distances compete in their tails, which differ in length.
        self._weights = [1, _EUCLIDEAN_WEIGHT] / _usual(scaled, 0.95)
        self._own = {task: np.sort((scaled[rows] * self._weights).max(axis=1)) for task, rows in groups}
        self._all = np.sort(np.concatenate(list(self._own.values())))

    def familiarity(self, number: int, task: int | None, distances: Array) -> Array:
        scaled = distances / self._probe_units[number] / self._units.get(task, 1)
        strangeness = (scaled * self._weights).max(axis=1)
        overall = _tail(self._all, strangeness)
        if (own := self._own.get(task)) is None:
            return overall
        return overall + (_tail(own, strangeness) - overall) * (len(own) / (len(own) + _ROWS_FOR_A_TAIL))


def _usual(distances: Array, share: float = 0.5) -> Array:
    return np.array([np.quantile(own[own > 0], share) if own.any() else 1.0 for own in distances.T])


def _tail(known: Array, values: Array) -> Array:
    """The chance that one more like the sorted `known` is at least so large. Past them it goes on falling."""
    steps, first = np.unique(np.append(0, known), return_index=True)
    inside = np.interp(values, steps, 1 - first / (len(known) + 1))
    return inside * np.divide(steps[-1], values, out=np.ones(len(values)), where=values > steps[-1])


class Familiarity:
    """A task is a place in `labels.tasks`, or None for an unseen one."""

    def __init__(self, stored: StoredRows, labels: Labels, probes: list[Probe], cache: Cache) -> None:
        self._stored, self._labels, self._probes, self._cache = stored, labels, probes, cache
        self._norms: dict[bool, _Norms] = {}

    @cached_property
    def _distinct(self) -> Labels:
        """Copies would make every known row look as if it had a neighbour at no distance."""
        return distinct(self._labels, self._stored)

    @cached_property
    def _gauge(self) -> _Gauge:
        return _Gauge(self._probes, self._stored, self._distinct, self._cache)

    def _within_tasks(self, threads: int) -> _Norms:
        """Each row finds itself first, and skips that."""
        return _Norms(
            [
                (self._gauge.of_stored(number, probe.rows, group_rows(probe.tasks), threads, 1), probe.tasks)
                for number, probe in enumerate(self._probes)
            ]
        )

    def _across_tasks(self, threads: int) -> _Norms:
        """Each row is measured as one of a new task would be: without the rows of its own."""
        labels = self._distinct
        part_of = (np.cumsum(labels.sizes > 0) - 1) % _MOST_PARTS_OF_TASKS
        found = [np.empty((len(probe.rows), 2)) for probe in self._probes]
        for part in np.unique(part_of[labels.sizes > 0]):
            others = labels.only(part_of[labels.task_of_entry] != part)
            gauge = _Gauge(self._probes, self._stored, others, Cache(budget=0))
            for number, probe in enumerate(self._probes):
                if len(rows := probe.rows[(asked := part_of[probe.tasks] == part)]):
                    groups: RowsByTask = [(None, np.arange(len(rows)))]
                    found[number][asked] = gauge.of_stored(number, rows, groups, threads, 0)
        return _Norms([(own, np.full(len(own), -1)) for own in found])

    def _norms_for(self, is_known: bool, threads: int) -> _Norms:
        within = is_known or np.count_nonzero(self._distinct.sizes) == 1
        if within not in self._norms:
            self._norms[within] = self._within_tasks(threads) if within else self._across_tasks(threads)
        return self._norms[within]

    def scores(self, X: Array, groups: RowsByTask, threads: int) -> Array:
        """From 0 to 1. All these tasks are of one column of y."""
        groups = [(task if has_rows(self._distinct, task) else None, rows) for task, rows in groups]
        plain, found = self._gauge.distances(-1, X, groups, threads), np.empty((len(self._probes), len(X)))
        for number, own in enumerate(found):
            distances = np.column_stack([self._gauge.distances(number, X, groups, threads), plain])
            for task, rows in groups:
                norms = self._norms_for(task is not None, threads)
                own[rows] = norms.familiarity(number, task, distances[rows])
        return np.median(found, axis=0)
