"""Classifying queries against one task's reference rows, under that task's metric."""

from dataclasses import dataclass

import numpy as np

from .. import _kernels
from .._data.labels import Labelled
from .._search.exact import TIE, visible_ranges
from .._search.targets import find_targets
from .._search.task_rows import TaskRows
from .._system.arrays import Array
from .metric import LinearMap


@dataclass(frozen=True)
class Rule:
    decision: str
    n_voters: int
    n_neighbors: int
    push_weight: float


class Reference:
    """The rows of `task`, or of all tasks for None, mapped once and packed for searching."""

    def __init__(self, data: Labelled, task: int | None, linear_map: LinearMap, threads: int) -> None:
        self.rows = data.rows_of(task)
        self._labels = data.labels[self.rows, data.column(task)]
        self._n_classes = len(data.classes[data.column(task)])
        self._map = linear_map
        self._centre = data.X[self.rows[0]].astype(np.float64)  # keeps a large offset out of the products
        self._z = self.mapped(data.X, self.rows, threads)
        (self._index,) = _kernels.build_indexes([_kernels.Rows(self._z)], threads)
        self._by_class: dict[int, tuple[Array, Array, Array, Array]] = {}
        self.nbytes = 2 * self._z.nbytes

    def mapped(self, X: Array, rows: Array, threads: int) -> Array:
        return self._map.apply(_kernels.Rows(X, rows.astype(np.intp, copy=False), self._centre), threads)

    def nearest(
        self, queries: Array, k: int, threads: int, own_rows: Array | None = None
    ) -> tuple[Array, Array]:
        """Distances and positions in `rows`. Each query leaves out the row that `own_rows` gives for it."""
        visible = None
        if own_rows is not None:
            begin, end = np.searchsorted(self.rows, [own_rows, own_rows + 1])
            visible = visible_ranges(0, begin, end, len(self.rows))
        job = (self._index, _kernels.Rows(queries), visible)
        ((squares, positions),) = _kernels.nearest([job], k, TIE, threads)
        return np.sqrt(squares), positions

    def classify(self, queries: Array, rules: list[Rule], threads: int) -> list[Array]:
        """Class probabilities under each rule, from one search. Each row has a single largest entry."""
        most = min(
            max((rule.n_voters for rule in rules if rule.decision != "energy"), default=0), len(self.rows)
        )
        if most:
            distances, positions = self.nearest(queries, most, threads)
        return [
            self._by_energy(queries, rule, threads)
            if rule.decision == "energy"
            else self._by_vote(distances[:, : rule.n_voters], positions[:, : rule.n_voters], rule)
            for rule in rules
        ]

    def _by_vote(self, distances: Array, positions: Array, rule: Rule) -> Array:
        labels, n = self._labels[positions], len(positions)
        weights = np.ones(distances.shape)
        if rule.decision == "distance":  # inverse distance, under which exact matches vote alone
            np.divide(distances[:, :1], distances, out=weights, where=distances > 0)
        cells = labels + self._n_classes * np.arange(n)[:, None]
        votes = np.bincount(cells.ravel(), weights.ravel(), n * self._n_classes).reshape(n, self._n_classes)
        return _as_probabilities(votes, labels)

    def _by_energy(self, queries: Array, rule: Rule, threads: int) -> Array:
        k = rule.n_neighbors
        if k not in self._by_class:
            # Numbering classes by their first rows makes the result independent of their names.
            present, first, codes = np.unique(self._labels, return_index=True, return_inverse=True)
            task = TaskRows.from_labels(np.arange(len(self.rows)), first[codes])
            ((targets, squares),) = find_targets(
                self._z, [task], [np.arange(len(self.rows))], None, k, threads
            )
            reach = np.where(targets < 0, 0, 1 + squares)
            self._by_class[k] = (present[np.argsort(first)], self._z[task.rows], task.class_start, reach)
        classes, z, class_start, reach = self._by_class[k]
        energies = _kernels.class_energies(z, class_start, reach, rule.push_weight, queries, threads)
        # The softer the spread, the less a ranking by probability loses to underflow.
        excess = (energies - energies.min(axis=1, keepdims=True)) / k
        scores = np.zeros((len(queries), self._n_classes))
        scores[:, classes] = (1 + excess) ** -2
        return _as_probabilities(scores, np.broadcast_to(classes, energies.shape))


def _as_probabilities(scores: Array, preference: Array) -> Array:
    """Among tied classes the first in `preference` wins, and gains a trace so that argmax agrees."""
    everyone = np.arange(len(scores))
    best = scores.max(axis=1, keepdims=True)
    tied = scores >= best * (1 - 1e-12)
    winner = preference[everyone, np.take_along_axis(tied, preference, axis=1).argmax(axis=1)]
    scores[everyone, winner] = best[:, 0] * (1 + 1e-11 * (tied.sum(axis=1) > 1))
    return scores / scores.sum(axis=1, keepdims=True)
