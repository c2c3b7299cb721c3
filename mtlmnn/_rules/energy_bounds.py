"""A shortcut for the energy rule: find the class of least energy from the rows near a query, where they prove it.

All classes' energies need nearly every distance, since the margin of the farthest class covers all rows. But
the nearest rows bound each energy from below, and two radius searches bound the likeliest class's from above.

Energies here leave out a term that is the same for every class: the query's intrusion into the reach of *all*
rows. So a class's energy is its pull and push terms, less the intrusion into the reach of its own rows.
"""

from functools import cached_property

import numpy as np

from .. import _kernels
from .._knn.exact import TIE, visible_ranges
from .._knn.index import planned_index
from .._utils.arrays import Array, batch_size, batches
from .base import sum_by_class

UNDECIDED = -1
# Tuned on the speed of predictions. With fewer queries, or with fewer than four times as many reference rows,
# it costs less to measure every distance.
_MIN_QUERIES = 1000
# Tuned likewise. A pair that a radius search finds costs as much as a few hundred distances in bulk.
_MAX_PAIR_SHARE = 0.004


class EnergyBounds:
    """Takes the reference rows as `_kernels.class_energies` does. A *label* is a position in `class_start`."""

    def __init__(
        self, z: Array, class_start: Array, weights: Array | None, reach: Array, threads: int
    ) -> None:
        self._z, self._class_start, self._reach, self._threads = z, class_start, reach, threads
        self._weights = np.broadcast_to(1.0, len(z)) if weights is None else weights
        self._n_targets = np.minimum(np.diff(class_start), reach.shape[1])

    @cached_property
    def _labels(self) -> Array:
        return np.repeat(np.arange(len(self._n_targets)), np.diff(self._class_start))

    @cached_property
    def _index(self) -> _kernels.Index:
        index = planned_index(_kernels.Rows(self._z), len(self._z) ** 2, self._class_start)
        return _kernels.open_indexes([index], self._threads)[0]

    def winners(self, queries: Array, push_weight: float, threads: int) -> Array:
        """Return the label of each mapped query's least energy, or UNDECIDED, of shape (n_queries,)."""
        winners = np.full(len(queries), UNDECIDED)
        if len(queries) < _MIN_QUERIES or len(self._z) < 4 * _MIN_QUERIES:
            return winners
        with np.errstate(invalid="ignore", over="ignore"):  # what overflows stays undecided
            # A few of the queries tell whether the others are worth trying.
            if len(self._guess(queries[::32].copy(), push_weight, threads)[0]) < len(queries) / 64:
                return winners
            for batch in batches(len(queries), 64):
                kept, labels, upper, lower = self._guess(queries[batch], push_weight, threads)
                if len(kept):
                    intrusions = self._intrusions_by_class(queries[batch][kept], labels, threads)
                    is_proven = _is_least(upper, lower - push_weight * intrusions)
                    winners[batch][kept[is_proven]] = labels[is_proven]
        return winners

    def _guess(self, queries: Array, push: float, threads: int) -> tuple[Array, Array, Array, Array]:
        """Guess each query's class from its nearest rows, and keep the guesses that those rows do not refute.

        Returns
        -------
        kept : array of shape (n_kept,)
            The positions of those queries, sorted by their labels.
        labels, upper : arrays of shape (n_kept,)
            The guessed class, and an upper bound on its energy.
        lower : array of shape (n_kept, n_classes)
            A lower bound on each other class's pull and push terms.
        """
        k, everyone = self._reach.shape[1], np.arange(len(queries))
        n_listed = min(4 * max(k, 3), len(self._z))
        job = self._index, _kernels.Rows(queries), None
        ((sq_distances, rows),) = _kernels.nearest([job], n_listed, 0, threads)
        row_labels, weights = self._labels[rows], self._weights[rows]

        def by_class(values: Array) -> Array:
            return sum_by_class(row_labels, values, len(self._n_targets))

        # A target costs its squared distance, plus the violations of its margin by listed rows of other classes.
        costs, is_target = np.empty(rows.shape), np.empty(rows.shape, bool)
        for j in range(n_listed):
            same = row_labels == row_labels[:, j, None]
            is_target[:, j] = same[:, :j].sum(axis=1) < k
            violations = np.maximum(1 + sq_distances[:, j, None] - sq_distances, 0)
            costs[:, j] = sq_distances[:, j] + push * np.einsum("ij,ij,ij->i", violations, weights, ~same)
        # A target that is not listed is at least as far as the last row that is.
        last = sq_distances[:, -1:]
        violations = weights * (1 + last - sq_distances)
        unlisted = last + push * (violations.sum(axis=1, keepdims=True) - by_class(violations))
        n_missing = self._n_targets - by_class(is_target)
        lower = (by_class(costs * is_target) + n_missing * unlisted) * (k / self._n_targets)
        intrusions = by_class(self._intrusions(rows, sq_distances))
        labels = (lower - push * intrusions).argmin(axis=1)

        is_chosen = is_target & (row_labels == labels[:, None])
        targets = np.sort(np.where(is_chosen, sq_distances, np.inf), axis=1)[:, :k]
        pushes = self._pushes(queries, labels, np.where(np.isinf(targets), 0, 1 + targets), threads)
        upper = ((sq_distances * is_chosen).sum(axis=1) + push * pushes) * (k / self._n_targets[labels])
        upper = np.where(n_missing[everyone, labels], np.inf, upper - push * intrusions[everyone, labels])
        lower[everyone, labels] = np.inf
        kept = np.flatnonzero(_is_least(upper, lower - push * intrusions))
        kept = kept[np.argsort(labels[kept], kind="stable")]
        return kept, labels[kept], upper[kept], lower[kept]

    def _pushes(self, queries: Array, labels: Array, reach: Array, threads: int) -> Array:
        """Return how far all rows of other classes intrude into each query's reach, or inf if too many do."""
        spans = visible_ranges(0, self._class_start[labels], self._class_start[labels + 1], len(self._z))
        if not (pairs := _pairs_within(self._index, queries, spans, reach.max(axis=1), threads)):
            return np.full(len(queries), np.inf)
        query, row, sq_distances = pairs
        violations = np.maximum(reach[query] - sq_distances[:, None], 0).sum(axis=1)
        return np.bincount(query, self._weights[row] * violations, len(queries))

    def _intrusions_by_class(self, queries: Array, labels: Array, threads: int) -> Array:
        """Return how far each query intrudes into the reach of each class but its own. The labels ascend."""
        shape = len(queries), len(self._n_targets)
        start = np.searchsorted(labels, np.arange(len(self._class_start)))
        index = planned_index(_kernels.Rows(queries), len(queries) * len(self._z), start)
        _kernels.open_indexes([index], threads)
        spans = visible_ranges(0, start[self._labels], start[self._labels + 1], len(queries))
        if not (pairs := _pairs_within(index, self._z, spans, self._reach.max(axis=1), threads)):
            return np.full(shape, np.inf)
        row, query, sq_distances = pairs
        cells = query * shape[1] + self._labels[row]
        return np.bincount(cells, self._intrusions(row, sq_distances), shape[0] * shape[1]).reshape(shape)

    def _intrusions(self, rows: Array, sq_distances: Array) -> Array:
        return self._weights[rows] * np.maximum(self._reach[rows] - sq_distances[..., None], 0).sum(axis=-1)


def _is_least(upper: Array, lower: Array) -> Array:
    """Return where the upper bound is below all the lower ones by more than rounding."""
    return upper + 10 * TIE * (1 + np.abs(upper)) < lower.min(axis=1)


def _pairs_within(
    index: _kernels.Index, anchors: Array, spans: Array, sq_radius: Array, threads: int
) -> tuple[Array, Array, Array] | None:
    """Return the anchor, row and squared distance of each pair within the radius, or None if there are too many."""
    max_pairs = min(int(_MAX_PAIR_SHARE * len(anchors) * len(index.rows)), 2 * batch_size(1))
    no_pairs = np.zeros(len(anchors) + 1, np.intp), np.empty(0, np.int32), np.empty(0)
    job = index, _kernels.Rows(anchors), spans, sq_radius, *no_pairs
    if not (found := _kernels.impostors([job], 1, 0, max_pairs, threads)):
        return None
    start, rows, _ = found[0]
    anchor, sq_distances = np.repeat(np.arange(len(anchors)), np.diff(start)), np.empty(len(rows))
    for batch in batches(len(rows), 2 * anchors.shape[1]):
        differences = anchors.take(anchor[batch], axis=0) - index.rows.array.take(rows[batch], axis=0)
        sq_distances[batch] = np.einsum("ij,ij->i", differences, differences)
    return anchor, rows, sq_distances
