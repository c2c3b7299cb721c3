"""`decision="energy"`: the class under which a query would add least to the LMNN loss.

That addition is the class's *energy*. A reference row's *reach* is its squared distance to one of its targets
plus the margin of 1, within which a row of another class adds to the loss.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .. import _kernels
from .._data.copies import find_copies, relative_weights
from .._data.sparse_rows import row_hashes
from .._knn.index import TIE, make_spans, plan_index
from .._knn.sparse import SparsePoints
from .._knn.targets import find_targets
from .._knn.task_rows import TaskRows
from .._metric.index import Queries
from .._utils.arrays import Array, batch_size, batches, fill_rows
from .base import StateOf, sum_by_class
from .vote import Vote, break_ties, weight_unit

# In median squared distances to targets. Every query would otherwise lie within the reach of an outlier.
# Chosen by judgement.
_MAX_REACH = 100
# Tuned on the speed of predictions. With fewer queries, or with fewer than four times as many reference rows,
# measuring every distance costs less than `EnergyBounds`.
_MIN_QUERIES = 1000
# Tuned likewise. A pair that a radius search finds costs as much as a few hundred distances in bulk.
_MAX_PAIR_SHARE = 0.004


class _RowsByClass:
    """The mapped reference rows `z`, sorted by class, with the reach of each towards its k targets.

    Classes are in the order of their first rows, so that nothing here depends on their names or codes.
    """

    def __init__(
        self, z: Any, codes: Array, weights: Array | None, k: int, cleaned: bool, threads: int
    ) -> None:
        _, first_rows, codes = np.unique(codes, return_index=True, return_inverse=True)
        rows, weights = np.arange(len(codes)), None if weights is None else weights / weight_unit(weights)
        if cleaned:
            hashes = row_hashes(z.rest if isinstance(z, SparsePoints) else z, None, threads)
            if copies := find_copies(hashes, codes, weights):
                rows, weights = rows[copies.is_first], copies.weights
        task = TaskRows.from_labels(rows, first_rows[codes[rows]], weights)
        ((targets, sq_distances),) = find_targets(z, [task], [np.arange(len(rows))], None, k, threads)
        if cleaned:
            (task,) = relative_weights([task])
            if sq_distances.any():
                sq_distances = np.minimum(
                    sq_distances, _MAX_REACH * np.median(sq_distances[sq_distances > 0])
                )
        self.first_rows, self._z = np.sort(first_rows), z[task.rows]
        self._terms = task.class_start, task.weights, np.where(targets < 0, 0, 1 + sq_distances)
        self.bounds = None if isinstance(z, SparsePoints) else EnergyBounds(self._z, *self._terms, threads)
        self.nbytes = 3 * self._z.nbytes // 2 + sq_distances.nbytes

    def energies(self, z: Any, push_weight: float, threads: int) -> Array:
        """Return the energies of mapped queries, of shape (n_queries, n_classes_with_rows)."""
        terms = *self._terms, push_weight
        if not isinstance(self._z, SparsePoints):
            return _kernels.class_energies(self._z, *terms, z, threads)
        batches = self._z.sq_distance_batches(z, None, threads)
        return np.vstack([_kernels.class_energies(None, *terms, batch, threads) for _, batch in batches])


@dataclass(frozen=True, kw_only=True)
class Energy(Vote):
    """Scores fall with the energy. They are no sum over rows, so the shares of a plain vote stand in."""

    name = "energy"

    def search_values(self) -> dict[str, Any]:
        return {"pooled": (False, True)}

    def scores(self, queries: Queries, state_of: StateOf) -> Array:
        parts = []
        for task, rows in queries.groups:
            by_class, classes, z = self._prepare(queries, task, rows)
            parts.append((rows, self._scores(by_class, classes, z, queries)))
        return fill_rows(len(queries.X), parts)

    def best_classes(self, queries: Queries, state_of: StateOf) -> Array:
        parts = []
        for task, rows in queries.groups:
            by_class, classes, z = self._prepare(queries, task, rows)
            winners = np.full(len(rows), -1)
            if by_class.bounds is not None:
                winners = by_class.bounds.winners(z, self.push_weight, queries.threads)
            codes, undecided = classes[winners], np.flatnonzero(winners < 0)
            if len(undecided):
                codes[undecided] = self._scores(by_class, classes, z[undecided], queries).argmax(axis=1)
            parts.append((rows, codes))
        return fill_rows(len(queries.X), parts)

    def _prepare(self, queries: Queries, task: int | None, rows: Array) -> tuple[_RowsByClass, Array, Any]:
        """Return the rows that the task searches, the codes of their classes, and these queries, mapped."""
        queries, pooled = self.searching(queries, task)
        index, labels, threads = queries.index, queries.index.labels, queries.threads
        owners = index.reference.owners(task, pooled)
        searched = index.of_owner(task, owners[0], threads, queries.call)
        codes, weights = labels.codes_of(owners[0]), labels.weights_of(owners[0])
        if len(owners) > 1:  # an added task's rows follow the pool's
            searched = index.of_rows(task, np.r_[searched.rows, labels.rows_of(task)], threads, queries.call)
            codes = np.r_[codes, labels.codes_of(task)]
            weights = None if weights is None else np.r_[weights, labels.weights_of(task)]

        def sort() -> _RowsByClass:
            return _RowsByClass(
                searched.z, codes, weights, self.n_neighbors, index.reference.cleaned, threads
            )

        content = self.name, self.n_neighbors, *map(labels.key_at, owners)
        by_class = index.cached(content, task, sort, queries.call)
        return by_class, codes[by_class.first_rows], searched.map(queries.X, rows, threads)

    def _scores(self, by_class: _RowsByClass, classes: Array, z: Any, queries: Queries) -> Array:
        energies = by_class.energies(z, self.push_weight, queries.threads)
        excess = (energies - energies.min(axis=1, keepdims=True)) / self.n_neighbors
        scores = np.zeros((len(z), queries.n_classes))
        # A power, unlike an exponential, does not underflow, so the scores still rank the classes.
        scores[:, classes] = (1 + excess) ** -2
        return break_ties(scores, np.broadcast_to(classes, energies.shape))


class EnergyBounds:
    """A shortcut: find the class of least energy from the rows near a query, where they prove it.

    All classes' energies need nearly every distance, since the margin of the farthest class covers all rows.
    But the nearest rows bound each energy from below, and two radius searches bound the likeliest class's
    from above. Energies here leave out a term that is the same for every class: the query's intrusion into
    the reach of *all* rows. So a class's energy is its pull and push terms, less the intrusion into the reach
    of its own rows.

    It takes the reference rows as `_kernels.class_energies` does. A *label* is a position in `class_start`.
    """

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
        index = plan_index(_kernels.Rows(self._z), len(self._z) ** 2, self._class_start)
        return _kernels.open_indexes([index], self._threads)[0]

    def winners(self, queries: Array, push_weight: float, threads: int) -> Array:
        """Return the label of each mapped query's least energy, or -1 if undecided, of shape (n_queries,)."""
        winners = np.full(len(queries), -1)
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

        # A target costs its squared distance, plus the violations of its margin by listed rows of other
        # classes.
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
        spans = make_spans(0, self._class_start[labels], self._class_start[labels + 1], len(self._z))
        if not (pairs := _pairs_within(self._index, queries, spans, reach.max(axis=1), threads)):
            return np.full(len(queries), np.inf)
        query, row, sq_distances = pairs
        violations = np.maximum(reach[query] - sq_distances[:, None], 0).sum(axis=1)
        return np.bincount(query, self._weights[row] * violations, len(queries))

    def _intrusions_by_class(self, queries: Array, labels: Array, threads: int) -> Array:
        """Return how far each query intrudes into the reach of each class but its own. The labels ascend."""
        shape = len(queries), len(self._n_targets)
        start = np.searchsorted(labels, np.arange(len(self._class_start)))
        index = plan_index(_kernels.Rows(queries), len(queries) * len(self._z), start)
        _kernels.open_indexes([index], threads)
        spans = make_spans(0, start[self._labels], start[self._labels + 1], len(queries))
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
    """Return the anchor, row and squared distance of each pair in the radius, or None for too many."""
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
