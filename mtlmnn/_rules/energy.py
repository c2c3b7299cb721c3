"""`decision="energy"`: the class under which a query would add least to the LMNN loss.

That addition is the class's *energy*. A reference row's *reach* is its squared distance to one of its targets
plus the margin of 1, within which a row of another class adds to the loss.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _kernels
from .._data.copies import find_copies, relative_weights
from .._data.sparse_rows import row_hashes
from .._knn.sparse import SparsePoints
from .._knn.targets import find_targets
from .._knn.task_rows import TaskRows
from .._metric.index import Queries
from .._utils.arrays import Array, fill_rows
from .base import StateOf
from .energy_bounds import UNDECIDED, EnergyBounds
from .vote import Vote, break_ties, weight_unit

# In median squared distances to targets. Every query would otherwise lie within the reach of an outlier.
# Chosen by judgement.
_MAX_REACH = 100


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
        batches = self._z.slabs(z, None, threads)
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
            winners = np.full(len(rows), UNDECIDED)
            if by_class.bounds is not None:
                winners = by_class.bounds.winners(z, self.push_weight, queries.threads)
            codes, undecided = classes[winners], np.flatnonzero(winners == UNDECIDED)
            if len(undecided):
                codes[undecided] = self._scores(by_class, classes, z[undecided], queries).argmax(axis=1)
            parts.append((rows, codes))
        return fill_rows(len(queries.X), parts)

    def _prepare(self, queries: Queries, task: int | None, rows: Array) -> tuple[_RowsByClass, Array, Any]:
        """Return the rows that the task searches, the codes of their classes, and these queries, mapped."""
        index, threads = queries.index, queries.threads
        searched, owner = (
            index.of_task(task, self.pooled, threads, queries.call),
            index.owner(task, self.pooled),
        )
        codes, weights = index.labels.codes_of(owner), index.labels.weights_of(owner)

        def sort() -> _RowsByClass:
            return _RowsByClass(
                searched.z, codes, weights, self.n_neighbors, index.reference.cleaned, threads
            )

        content = self.name, self.n_neighbors, index.labels.key_at(owner)
        by_class = index.cached(content, task, sort, queries.call, uses_all_tasks=owner is None)
        return by_class, codes[by_class.first_rows], searched.map(queries.X, rows, threads)

    def _scores(self, by_class: _RowsByClass, classes: Array, z: Any, queries: Queries) -> Array:
        energies = by_class.energies(z, self.push_weight, queries.threads)
        excess = (energies - energies.min(axis=1, keepdims=True)) / self.n_neighbors
        scores = np.zeros((len(z), queries.n_classes))
        # A power, unlike an exponential, does not underflow, so the scores still rank the classes.
        scores[:, classes] = (1 + excess) ** -2
        return break_ties(scores, np.broadcast_to(classes, energies.shape))
