"""Some reference rows under one task's metric, ready for distances and nearest-neighbour searches."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from .. import _kernels
from .._knn.exact import TIE, few_of, visible_ranges
from .._knn.index import planned_index
from .._knn.sparse import SparsePoints
from .._preprocessing.scalers import ColumnTransform
from .._utils.arrays import Array
from .maps import SearchMap, sq_distances
from .rows import StoredRows

# A limit of arithmetic. Mapping rounds a row in proportion to its distance from the centre. For a row that is
# this many times further out than its neighbours are from it, the error could pass the tolerance of a tie.
_FAR = 1e5


def median_sq_distance(points: Any, threads: int) -> float:
    """Return the median non-zero squared distance among at most 128 of the points, or 1 if all are equal."""
    sample = points[np.arange(0, len(points), math.ceil(len(points) / 128))]
    values = sq_distances(sample, sample, threads)
    apart = values[values > 1e-290]  # the reciprocal of less would overflow
    return float(np.partition(apart, len(apart) // 2)[len(apart) // 2]) if len(apart) else 1.0


class TaskIndex:
    """Reference rows, mapped so that the task's distance is Euclidean. A *position* is an index into them.

    Parameters
    ----------
    stored : StoredRows
    transform : ColumnTransform
        What the stored rows pass through before `search_map`.
    rows : array of shape (n_rows,)
        The numbers of the stored rows to hold.
    search_map : SearchMap
    threads : int
    columns : array of shape (n_stored, n_features) or None
        All the stored rows after `transform`, if the caller has them. They are not kept.

    Attributes
    ----------
    z : array of shape (n_rows, n_dimensions), or SparsePoints
        The mapped rows. Dense ones are centred, which keeps a large offset out of their products.
    """

    def __init__(
        self,
        stored: StoredRows,
        transform: ColumnTransform,
        rows: Array,
        search_map: SearchMap,
        threads: int,
        columns: Array | None = None,
    ) -> None:
        self.rows = rows.copy()  # a view would keep an earlier model's labels alive
        self._stored, self._transform, self._map, self._threads = stored, transform, search_map, threads
        if columns is None:
            columns, rows = transform.apply(stored.take(rows)), np.arange(len(rows))
        self._centre = search_map.centre(columns[few_of(rows)])
        self.z = self.map(columns, rows, threads)
        # The search tree takes half as much again as z.
        self.nbytes = 3 * self.z.nbytes // 2 + rows.nbytes + search_map.nbytes

    def map(self, X: Array, rows: Array, threads: int) -> Any:
        """Return these rows of X, which has passed through the column transform, mapped as `z` is."""
        return self._map.apply(X, rows, self._centre, threads)

    @cached_property
    def median_sq_distance(self) -> float:
        """The typical squared distance between two of the rows."""
        return median_sq_distance(self.z, self._threads)

    @cached_property
    def _tree(self) -> _kernels.Index:
        # It serves many calls, so it is planned for as many queries as it has rows.
        index = planned_index(_kernels.Rows(self.z), len(self.rows) ** 2)
        return _kernels.open_indexes([index], self._threads)[0]

    def kneighbors(
        self, X: Array, rows: Array, k: int, threads: int, leave_out: bool = False
    ) -> tuple[Array, Array]:
        """Find the nearest reference rows for these rows of X, which has passed through the column transform.

        With `leave_out`, X holds the stored rows, and none finds itself.

        Returns
        -------
        distances, positions : arrays of shape (len(rows), min(k, n_rows))
            The nearest first. Distances are not squared.
        """
        z, k, visible = self.map(X, rows, threads), min(k, len(self.rows)), None
        if leave_out:
            begin, end = np.searchsorted(self.rows, [rows, rows + 1])
            visible = visible_ranges(0, begin, end, len(self.rows))
        if isinstance(self.z, SparsePoints):
            squared, positions = self.z.nearest(z, visible, k, TIE, threads)
            return np.sqrt(squared), positions
        ((squared, positions),) = _kernels.nearest([(self._tree, _kernels.Rows(z), visible)], k, TIE, threads)
        distances = np.sqrt(squared)
        for queries, members in self._far_clusters(z, distances[:, 0]):
            # An index of the cluster alone has its centre there, and so measures it exactly.
            local = TaskIndex(self._stored, self._transform, self.rows[members], self._map, threads)
            exact, found = local.kneighbors(X, rows[queries], k, threads, leave_out)
            # Rows outside the cluster are far enough from these queries to have been measured well.
            is_close = exact <= 10 * _max_norms(z[queries])[:, None] / _FAR
            cells = queries, slice(exact.shape[1])
            distances[cells] = np.where(is_close, exact, distances[cells])
            positions[cells] = np.where(is_close, members[found], positions[cells])
        return distances, positions

    @cached_property
    def _far_norm(self) -> float:
        norms = sorted(filter(None, _max_norms(few_of(self.z)).tolist()))
        return _FAR * norms[(len(norms) - 1) // 2] if norms else math.inf

    def _far_clusters(self, z: Array, nearest_distances: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the positions of queries, and of reference rows, that lie together far from the centre.

        Rows that share one huge value do so, and rounding has blurred the differences among them.
        """
        if not max(z.max(), -z.min()) > self._far_norm:
            return
        norms = _max_norms(z)
        pending = np.flatnonzero((norms > self._far_norm) & (_FAR * nearest_distances < norms))
        far_rows = np.flatnonzero(_max_norms(self.z) > self._far_norm / 2) if len(pending) else pending
        while len(pending):
            centre, radius = z[pending[0]], 20 * norms[pending[0]] / _FAR
            is_inside = _max_norms(z[pending] - centre) <= radius
            yield pending[is_inside], far_rows[_max_norms(self.z[far_rows] - centre) <= 2 * radius]
            pending = pending[~is_inside]


def _max_norms(z: Array) -> Array:
    return np.abs(z).max(axis=1)
