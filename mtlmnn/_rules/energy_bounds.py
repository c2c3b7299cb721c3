"""Finding the class of least energy from the rows near a query, where those prove it.

All classes' energies need nearly every distance, since the farthest class's margin covers all rows. But the
nearest rows bound each energy from below, and two pruned searches bound the likeliest class's from above.
Energies here leave out the invasion of all rows' margins, which is the same for every class.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._knn.exact import visible_ranges
from .._knn.index import planned_index
from .._utils.arrays import Array

UNDECIDED = -1
# With fewer, measuring every distance costs less.
_LEAST_ROWS, _LEAST_QUERIES = 4000, 1000
_LISTED_PER_TARGET, _LEAST_LISTED = 4, 12
# One query in so many tells whether the others are worth trying.
_PILOT = 32
# A pair that is found costs as much as a few hundred distances that are measured in bulk.
_MOST_PAIR_SHARE, _MOST_PAIRS = 0.004, 1 << 22
_SLAB_QUERIES, _SLAB_ENTRIES = 1 << 15, 1 << 20
_ROUNDING = 1e-8


class _Guess(NamedTuple):
    label: Array
    upper: Array  # on its energy
    lower: Array  # on each other class's energy, without what its margins take off


class EnergyBounds:
    """Takes its rows as `_kernels.class_energies` does. A label is a place in `class_start`."""

    def __init__(self, z: Array, class_start: Array, weights: Array | None, reach: Array) -> None:
        self._z, self._class_start, self._reach = z, class_start, reach
        self._weights = np.broadcast_to(1.0, len(z)) if weights is None else weights
        self._n_targets = np.minimum(np.diff(class_start), reach.shape[1])
        self._threads = 1  # for building the index: those of the call that first needs it

    @cached_property
    def _labels(self) -> Array:
        return np.repeat(np.arange(len(self._n_targets)), np.diff(self._class_start))

    @cached_property
    def _index(self) -> _kernels.Index:
        index = planned_index(_kernels.Rows(self._z), len(self._z) ** 2, self._class_start)
        return _kernels.open_indexes([index], self._threads)[0]

    def winners(self, queries: Array, push_weight: float, threads: int) -> Array:
        """Each query's label, or UNDECIDED."""
        winners = np.full(len(queries), UNDECIDED)
        if len(self._z) < _LEAST_ROWS or len(queries) < _LEAST_QUERIES:
            return winners
        self._threads = threads
        with np.errstate(invalid="ignore", over="ignore"):  # what overflows stays undecided
            if self._guess(queries[::_PILOT].copy(), push_weight, threads)[1].mean() < 0.5:
                return winners
            for own in np.array_split(np.arange(len(queries)), len(queries) // _SLAB_QUERIES + 1):
                guess, hopeful = self._guess(queries[own], push_weight, threads)
                order = np.flatnonzero(hopeful)[np.argsort(guess.label[hopeful], kind="stable")]
                if len(order) == 0:
                    continue
                label, upper, lower = (values[order] for values in guess)
                invaded = self._invaded(queries[own[order]], label, threads)
                proven = _is_least(upper, lower - push_weight * invaded)
                winners[own[order[proven]]] = label[proven]
        return winners

    def _guess(self, queries: Array, push: float, threads: int) -> tuple[_Guess, Array]:
        """And whether it holds so far."""
        k, everyone = self._reach.shape[1], np.arange(len(queries))
        count = min(max(_LISTED_PER_TARGET * k, _LEAST_LISTED), len(self._z))
        ((squares, rows),) = _kernels.nearest(
            [(self._index, _kernels.Rows(queries), None)], count, 0, threads
        )
        labels, weights = self._labels[rows], self._weights[rows]

        def by_class(values: Array) -> Array:
            return self._sums(len(queries), everyone[:, None], labels, values)

        # A target costs its square, and its margin's violations by the listed rows of other classes.
        costs, is_target = np.empty(squares.shape), np.empty(squares.shape, bool)
        for j in range(count):
            same = labels == labels[:, j, None]
            is_target[:, j] = same[:, :j].sum(axis=1) < k
            violations = np.maximum(1 + squares[:, j, None] - squares, 0)
            costs[:, j] = squares[:, j] + push * np.einsum("ij,ij,ij->i", violations, weights, ~same)
        # One that is not listed is at least as far as the last row that is.
        violations = weights * (1 + squares[:, -1:] - squares)
        unlisted = squares[:, -1:] + push * (violations.sum(axis=1, keepdims=True) - by_class(violations))
        n_missing = self._n_targets - by_class(is_target)
        lower = (by_class(costs * is_target) + n_missing * unlisted) * (k / self._n_targets)
        invaded = by_class(self._invasions(rows, squares))
        label = (lower - push * invaded).argmin(axis=1)

        mine = is_target & (labels == label[:, None])
        targets = np.sort(np.where(mine, squares, np.inf), axis=1)[:, :k]
        pushes = self._pushes(queries, label, np.where(np.isinf(targets), 0, 1 + targets), threads)
        upper = ((squares * mine).sum(axis=1) + push * pushes) * (k / self._n_targets[label])
        upper = np.where(n_missing[everyone, label], np.inf, upper - push * invaded[everyone, label])
        lower[everyone, label] = np.inf
        return _Guess(label, upper, lower), _is_least(upper, lower - push * invaded)

    def _pushes(self, queries: Array, label: Array, reach: Array, threads: int) -> Array:
        """The violations of these reaches by all rows of other classes."""
        spans = visible_ranges(0, self._class_start[label], self._class_start[label + 1], len(self._z))
        if not (found := _within(self._index, queries, spans, reach.max(axis=1), threads)):
            return np.full(len(queries), np.inf)
        query, row, squares = found
        violations = np.maximum(reach[query] - squares[:, None], 0).sum(axis=1)
        return np.bincount(query, self._weights[row] * violations, len(queries))

    def _invaded(self, queries: Array, label: Array, threads: int) -> Array:
        """By how much each query invades the margins of each class but that of its label. Labels ascend."""
        start = np.searchsorted(label, np.arange(len(self._class_start)))
        index = planned_index(_kernels.Rows(queries), len(queries) * len(self._z), start)
        _kernels.open_indexes([index], threads)
        spans = visible_ranges(0, start[self._labels], start[self._labels + 1], len(queries))
        if not (found := _within(index, self._z, spans, self._reach.max(axis=1), threads)):
            return np.full((len(queries), len(self._n_targets)), np.inf)
        row, query, squares = found
        return self._sums(len(queries), query, self._labels[row], self._invasions(row, squares))

    def _invasions(self, rows: Array, squares: Array) -> Array:
        return self._weights[rows] * np.maximum(self._reach[rows] - squares[..., None], 0).sum(axis=-1)

    def _sums(self, n_queries: int, query: Array, label: Array, values: Array) -> Array:
        n_classes = len(self._n_targets)
        places = (query * n_classes + label).ravel()
        return np.bincount(places, values.ravel(), n_queries * n_classes).reshape(n_queries, n_classes)


def _is_least(upper: Array, lower: Array) -> Array:
    return upper + _ROUNDING * (1 + np.abs(upper)) < lower.min(axis=1)


def _within(
    index: _kernels.Index, anchors: Array, spans: Array, radius: Array, threads: int
) -> tuple[Array, Array, Array] | None:
    """The anchor, the row and the square of each pair within a squared radius. None if there are too many."""
    most = min(int(_MOST_PAIR_SHARE * len(anchors) * len(index.rows)), _MOST_PAIRS)
    no_pairs = np.zeros(len(anchors) + 1, np.intp), np.empty(0, np.int32), np.empty(0)
    job = index, _kernels.Rows(anchors), spans, radius, *no_pairs
    if not (found := _kernels.impostors([job], 1, 0, most, threads)):
        return None
    start, rows, _ = found[0]
    anchor, squares = np.repeat(np.arange(len(anchors)), np.diff(start)), np.empty(len(rows))
    step = _SLAB_ENTRIES // anchors.shape[1] + 1
    for own in (slice(begin, begin + step) for begin in range(0, len(rows), step)):
        differences = anchors.take(anchor[own], axis=0) - index.rows.array.take(rows[own], axis=0)
        squares[own] = np.einsum("ij,ij->i", differences, differences)
    return anchor, rows, squares
