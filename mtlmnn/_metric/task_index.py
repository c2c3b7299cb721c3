"""Reference rows under one task's metric, and queries among them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .. import _kernels
from .._knn.exact import TIE, few_of, visible_ranges
from .._knn.index import planned_index
from .._knn.sparse import SparsePoints
from .._utils.arrays import Array
from .maps import SearchMap
from .rows import StoredRows

# However light the rows are, a vote looks at no more than this many for each of its places.
_MOST_ROWS_FOR_A_PLACE = 32
# Mapping rounds a row in proportion to its size. Beside rows this many times smaller, that could pass a tie.
_FAR = 1e5


class Reference:
    """These ascending `rows`, mapped once to `z` and packed for searching. A *position* indexes them."""

    def __init__(
        self, stored: StoredRows, rows: Array, weights: Array | None, search_map: SearchMap, threads: int
    ) -> None:
        self.rows, self._map = rows.copy(), search_map  # a view would keep a former model's labels alive
        self._stored = stored
        # Weights that average under 1 would spread a vote over ever more rows.
        self.weights = None if weights is None else weights / min(1, weights.mean())
        self._centre = search_map.centre(stored.take(few_of(rows)))
        mapped = [self.mapped(batch, numbers, threads) for batch, numbers in stored.pieces(rows)]
        if self._centre is None:
            self.z: Any = SparsePoints.joined(mapped)
        else:
            self.z = mapped[0] if len(mapped) == 1 else np.concatenate(mapped)
            sizes = sorted(filter(None, _sizes(few_of(self.z)).tolist()))
            self._far_size = _FAR * sizes[(len(sizes) - 1) // 2] if sizes else math.inf
            # An index is kept, so it is planned for as many queries as it has rows.
            index = planned_index(_kernels.Rows(self.z), len(rows) ** 2)
            (self._index,) = _kernels.open_indexes([index], threads)
        self.width = self.z.nbytes // (8 * len(rows)) + 1  # in numbers, of a mapped row
        # What rules derive from these rows. It outlives `add_task`, which may renumber the classes.
        self.derived: dict[Any, Any] = {}
        # The index takes half as much as z, and a rule may keep as much as z again.
        self.nbytes = 5 * self.z.nbytes // 2 + 2 * rows.nbytes + search_map.nbytes

    def mapped(self, X: Array, rows: Array, threads: int) -> Any:
        return self._map.apply(X, rows, self._centre, threads)

    def rows_for(self, places: int) -> int:
        """How many neighbours it may take to fill so many places, of which each row fills its weight."""
        return math.ceil(places / self._lightest)

    @cached_property
    def _lightest(self) -> float:
        return 1 if self.weights is None else np.clip(self.weights.min(), 1 / _MOST_ROWS_FOR_A_PLACE, 1)

    def nearest(
        self, X: Array, rows: Array, z: Any, k: int, threads: int, leave_out: bool = False
    ) -> tuple[Array, Array]:
        """Distances and positions for these rows of X, which `mapped` has turned into `z`.

        With `leave_out`, X holds the stored rows, and none finds itself.
        """
        visible = None
        if leave_out:
            begin, end = np.searchsorted(self.rows, [rows, rows + 1])
            visible = visible_ranges(0, begin, end, len(self.rows))
        if self._centre is None:
            squares, positions = self.z.nearest(z, visible, k, TIE, threads)
            return np.sqrt(squares), positions
        ((squares, positions),) = _kernels.nearest(
            [(self._index, _kernels.Rows(z), visible)], k, TIE, threads
        )
        distances = np.sqrt(squares)
        for queries, members in self._far_groups(z, distances[:, 0]):
            local, own = Reference(self._stored, self.rows[members], None, self._map, threads), rows[queries]
            count = min(k, len(members))
            exact, found = local.nearest(X, own, local.mapped(X, own, threads), count, threads, leave_out)
            # Rows outside the group are far enough from these queries to have been measured well.
            close = exact <= 10 * _sizes(z[queries])[:, None] / _FAR
            distances[queries, :count] = np.where(close, exact, distances[queries, :count])
            positions[queries, :count] = np.where(close, members[found], positions[queries, :count])
        return distances, positions

    def _far_groups(self, z: Array, nearest: Array) -> Iterator[tuple[Array, Array]]:
        """Queries and reference rows that lie together far from the centre, as those with one huge value do.

        Rounding has blurred their differences, so they need a centre of their own.
        """
        if not max(z.max(), -z.min()) > self._far_size:
            return
        sizes = _sizes(z)
        left = np.flatnonzero((sizes > self._far_size) & (_FAR * nearest < sizes))
        far = np.flatnonzero(_sizes(self.z) > self._far_size / 2) if len(left) else left
        while len(left):
            leader, radius = z[left[0]], 20 * sizes[left[0]] / _FAR
            together = _sizes(z[left] - leader) <= radius
            yield left[together], far[_sizes(self.z[far] - leader) <= 2 * radius]
            left = left[~together]


def _sizes(z: Array) -> Array:
    return np.abs(z).max(axis=1)


@dataclass(frozen=True)
class Queries:
    """What a decision rule goes by."""

    z: Any  # the queries, mapped as the reference rows are
    reference: Reference
    codes: Array  # the class of each reference row
    n_classes: int
    distances: Array  # to each query's nearest rows: at least as many as the rule asks for, or all
    positions: Array
    cleaned: bool  # as in `FittedModel`
    threads: int
