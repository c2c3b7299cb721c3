"""The class under which a query would add least to the loss."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._data.copies import find_copies, relative_weights
from .._data.sparse_rows import row_hashes
from .._knn.sparse import SparsePoints
from .._knn.targets import find_targets
from .._knn.task_rows import TaskRows
from .._metric.maps import Points
from .._metric.task_index import Queries
from .._utils.arrays import Array
from .energy_bounds import UNDECIDED, EnergyBounds
from .rule import Rule, as_probabilities

# In median squared distances to targets. Every query would otherwise invade the margin of a far row.
_LONGEST_REACH = 100


class _ByClass(NamedTuple):
    first_rows: Array
    z: Points
    class_start: Array
    weights: Array | None
    reach: Array
    bounds: EnergyBounds | None


class Energy(Rule):
    name = "energy"

    @property
    def n_nearest(self) -> int:
        return 0

    def winners(self, queries: Queries) -> Array:
        if (by_class := self._by_class(queries)).bounds is None:
            return super().winners(queries)
        labels = by_class.bounds.winners(queries.z, self.push_weight, queries.threads)
        winners, left = queries.codes[by_class.first_rows][labels], labels == UNDECIDED
        if left.any():
            winners[left] = super().winners(replace(queries, z=queries.z[left]))
        return winners

    def probabilities(self, queries: Queries) -> Array:
        first_rows, z, class_start, weights, reach, _ = self._by_class(queries)
        terms, threads = (class_start, weights, reach, self.push_weight), queries.threads
        if isinstance(z, SparsePoints):
            slabs = z.slabs(queries.z, None, threads)
            energies = np.vstack(
                [_kernels.class_energies(None, *terms, squares, threads) for _, squares in slabs]
            )
        else:
            energies = _kernels.class_energies(z, *terms, queries.z, threads)
        # The softer the spread, the less a ranking by probability loses to underflow.
        excess = (energies - energies.min(axis=1, keepdims=True)) / self.n_neighbors
        classes, scores = queries.codes[first_rows], np.zeros((len(queries.z), queries.n_classes))
        scores[:, classes] = (1 + excess) ** -2
        return as_probabilities(scores, np.broadcast_to(classes, energies.shape))

    def _by_class(self, queries: Queries) -> _ByClass:
        derived, key = queries.reference.derived, (self.name, self.n_neighbors)
        if key not in derived:
            derived[key] = self._sorted_by_class(queries)
        return derived[key]

    def _sorted_by_class(self, queries: Queries) -> _ByClass:
        # Numbering classes by their first rows makes the result independent of their names.
        _, first, codes = np.unique(queries.codes, return_index=True, return_inverse=True)
        z, rows, weights = queries.reference.z, np.arange(len(codes)), queries.reference.weights
        if queries.cleaned:
            hashes = row_hashes(z.rest if isinstance(z, SparsePoints) else z, None, queries.threads)
            if found := find_copies(hashes, codes, weights):
                rows, weights = rows[found.is_first], found.weights
        task = TaskRows.from_labels(rows, first[codes[rows]], weights)
        everyone = np.arange(len(rows))
        ((targets, squares),) = find_targets(z, [task], [everyone], None, self.n_neighbors, queries.threads)
        if queries.cleaned:
            (task,) = relative_weights([task])
            if squares.any():
                squares = np.minimum(squares, _LONGEST_REACH * np.median(squares[squares > 0]))
        terms = z[task.rows], task.class_start, task.weights, np.where(targets < 0, 0, 1 + squares)
        return _ByClass(np.sort(first), *terms, None if isinstance(z, SparsePoints) else EnergyBounds(*terms))
