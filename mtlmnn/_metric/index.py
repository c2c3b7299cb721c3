"""Distances and neighbours among a model's reference rows, under one metric.

A `NeighborIndex` makes a `TaskIndex` for each task and set of rows that it is asked about, and caches them.
Throughout, a task is a position in `labels.tasks`, or None for an unseen task, which has the shared metric.
`groups` lists each task of some queries with the numbers of its queries.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .. import _kernels
from .._data.labels import RowsByTask
from .._data.values import names_of
from .._knn.index import check_neighbour_count, make_spans, small_sample
from .._knn.sparse import SparsePoints
from .._preprocessing.column_stats import sample_rows
from .._preprocessing.scalers import ColumnTransform
from .._utils.arrays import Array, batches, fill_rows
from .._utils.cache import Cache, Memo
from .._utils.memory import require_memory
from .maps import LinearMap, SearchMap, require_square, searcher, sq_distances
from .metric import Metric
from .rows import ReferenceSet, StoredRows

# A limit of arithmetic. Mapping rounds a row in proportion to its distance from the centre. For a row that is
# this many times further out than its neighbours are from it, the error could pass the tolerance of a tie.
_FAR = 1e5


def median_distance(points: Any, measure: Callable[[Any, Any, int], Array], threads: int) -> float:
    """Return the median non-zero `measure` among at most 128 of the points, or 1 if all are equal."""
    sample = points[sample_rows(np.arange(len(points)), 128)]
    values = measure(sample, sample, threads)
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
        self._centre = search_map.centre(columns[small_sample(rows)])
        self.z = self.map(columns, rows, threads)
        self._panels: dict[Any, _kernels.Panels] = {}
        # The search tree takes half as much again as z, and so do the panels of a large machine.
        self.nbytes = 3 * self.z.nbytes // 2 + rows.nbytes + search_map.nbytes

    def map(self, X: Array, rows: Array, threads: int) -> Any:
        """Return these rows of X, which has passed through the column transform, mapped as `z` is."""
        return self._map.apply(X, rows, self._centre, threads)

    @cached_property
    def median_sq_distance(self) -> float:
        """The typical squared distance between two of the rows."""
        return median_distance(self.z, sq_distances, self._threads)

    def panels(self, dtype: Any) -> _kernels.Panels:
        """Return the dense mapped rows as kernel machines measure to them, in this precision."""
        if dtype not in self._panels:
            self._panels[dtype] = _kernels.Panels(self.z, dtype)
        return self._panels[dtype]

    @cached_property
    def _nearest(self) -> Callable[..., tuple[Array, Array]]:
        return searcher(self.z, self._threads)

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
            visible = make_spans(0, begin, end, len(self.rows))
        squared, positions = self._nearest(z, visible, k, threads)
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

    def nearest_apart(self, X: Array, asking: Array, subjects: Array, threads: int) -> tuple[Array, Array]:
        """For some stored rows, return the distance and position of the nearest row of another subject.

        X holds those rows after the column transform, `asking` their subjects, and `subjects` those of all
        stored rows. If there is no other subject, a row skips only itself.
        """
        own, distances, positions = subjects[self.rows], np.empty(len(asking)), np.empty(len(asking), np.intp)
        k = 1 + np.unique(own[np.isin(own, asking)], return_counts=True)[1].max(initial=0)
        for batch in batches(len(asking), max(k, X.size // len(X))):
            found, places = self.kneighbors(X, np.arange(len(asking))[batch], k, threads)
            ranks = (own[places] != asking[batch, None]).argmax(axis=1).clip(min(k - 1, 1, len(own) - 1))
            cells = np.arange(len(found)), ranks
            distances[batch], positions[batch] = found[cells], places[cells]
        return distances, positions

    @cached_property
    def _far_norm(self) -> float:
        norms = sorted(filter(None, _max_norms(small_sample(self.z)).tolist()))
        return _FAR * norms[(len(norms) - 1) // 2] if norms else math.inf

    def _far_clusters(self, z: Array, nearest_distances: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the positions of queries, and of reference rows, that lie together far from the centre.

        Rows that share one huge value do so, and rounding has blurred the differences among them.
        """
        if isinstance(z, SparsePoints) or not max(z.max(), -z.min()) > self._far_norm:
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


class _CacheKey(NamedTuple):
    metric_name: Hashable
    content: Hashable
    blocks: tuple[Any, ...]  # tasks with the same blocks have the same metric, and so share what is cached
    uses_all_tasks: bool


def survives_add_task(key: _CacheKey) -> bool:
    """Return whether a cached value still holds once a task has been added to the model."""
    return not key.uses_all_tasks


class Neighbors(NamedTuple):
    """The nearest reference rows of some queries. Each field has shape (n_queries, k), the nearest first."""

    distances: Array
    rows: Array
    codes: Array
    weights: Array


class NeighborIndex(Memo):
    """Maps and searches the reference rows under one metric. It builds what it needs on demand.

    Parameters
    ----------
    metric : Metric
    reference : ReferenceSet
    cache : Cache
        Holds every copy that is made of the rows. All the indexes of a model share one, and so one budget.
    name : hashable
        Tells this index's entries in the cache from the others'. None is the model's learned metric.
    keeps_distances : bool
        Whether `remember` keeps its results, as suits a search that tries many rules on the same queries.
    borrowing : dict or None
        What `reference="auto"` has found under this metric. It is filled on demand, and a model stores it.
    """

    def __init__(
        self,
        metric: Metric,
        reference: ReferenceSet,
        cache: Cache,
        name: Hashable = None,
        keeps_distances: bool = False,
        borrowing: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.metric, self.reference, self.labels = metric, reference, reference.labels
        self._cache, self._name, self.keeps_distances = cache, name, keeps_distances
        self.borrowing = {} if borrowing is None else borrowing

    def under(self, metric: Metric, name: Hashable) -> "NeighborIndex":
        """Return an index of the same rows under another metric, which shares the cache."""
        return NeighborIndex(metric, self.reference, self._cache, (self._name, name))

    def values_per_query(self, X: Array) -> int:
        """Return about how many numbers a row of X takes once it is mapped."""
        stays_sparse = self.metric.has_identity_term and sparse.issparse(self.reference.rows.batches[0])
        if stays_sparse:
            return 2 * self.metric.shared.shape[1] + X.size // len(X)
        return max(self.metric.space.size, X.size // len(X))

    def cached(
        self,
        content: Hashable,
        task: int | None,
        make: Callable[[], Any],
        call: object = None,
        uses_all_tasks: bool = False,
    ) -> Any:
        """Return `make()` through the cache, where `content` names it among the values of the task's metric.

        `call` is as in `Cache.get`. A value is dropped when a task is added if it `uses_all_tasks`: their
        rows, their numbers or their classes' codes.
        """
        blocks = self.metric.blocks_of(self.labels.key_at(task))
        return self._cache.get(_CacheKey(self._name, content, blocks, uses_all_tasks), make, call)

    def remember(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """Return `make()`, which is computed once for each key if this index keeps its distances."""
        return self.once(key, make) if self.keeps_distances else make()

    def linear_map(self, task: int | None, call: object = None) -> LinearMap:
        """Return the map that `transform` applies for the task."""
        return self.cached("map", task, lambda: self.metric.aligned_map(self.labels.key_at(task)), call)

    def _shift(self, task: int | None, call: object) -> Array:
        key = self.labels.key_at(task)
        return self.cached(
            ("shift", key), task, lambda: self.metric.shift(key, self.linear_map(task, call)), call
        )

    def components(self, task: int | None) -> Array:
        """Return the task's map as a matrix of shape (metric.n_outputs, n_features)."""
        if not self.metric.padded:
            return self.linear_map(task).dense()
        require_square(width := self.metric.n_outputs)
        return np.pad(self.linear_map(task).dense(), ((0, width - self.metric.space.size), (0, 0)))

    def transform(self, X: Array, groups: RowsByTask, threads: int) -> Array:
        """Return each row of X under its task's map, of shape (len(X), metric.n_outputs) and X's dtype."""
        call, width = object(), self.metric.n_outputs
        X = self.metric.space.transform.apply(X)
        if sparse.issparse(X):
            work = f"Mapping {len(X):,} rows to {width:,} columns"
            require_memory(32.0 * len(X) * width, work, "Fit with n_components, or map fewer rows at a time")
        parts, anchor = [], self.metric.anchor
        origin = (
            self._shift(None if anchor is None else self.labels.place_of(anchor), call)
            if self.metric.centres
            else 0
        )
        for task, rows in groups:
            parts.append((rows, images := self.linear_map(task, call).apply(X, rows, None, threads, X.dtype)))
            if self.metric.centres:
                images += self._shift(task, call) - origin
        mapped = fill_rows(len(X), parts)
        return np.pad(mapped, ((0, 0), (0, width - mapped.shape[1]))) if self.metric.padded else mapped

    def build(self, task: int | None, rows: Array, threads: int) -> TaskIndex:
        """Return a new index of any stored rows under the task's metric. It is not cached."""
        stored, transform = self.reference.rows, self.metric.space.transform
        search_map = self.cached("search map", task, lambda: self.metric.search_map(self.labels.key_at(task)))
        columns = None
        if transform.is_identity and len(stored.batches) == 1:
            columns = stored.batches[0]
        elif not transform.is_identity and 2 * len(rows) > self.labels.n_rows:
            # Tasks that search the pooled rows under metrics of their own would each transform them again.
            columns = self.cached("columns", None, lambda: transform.apply(stored.whole()), None, True)
        return TaskIndex(stored, transform, rows, search_map, threads, columns)

    def of_rows(self, task: int | None, rows: Array, threads: int, call: object = None) -> TaskIndex:
        """Return the cached index of these few stored rows, which belong to the task unless that is None."""
        if task is not None and len(rows) == len(self.labels.rows_of(task)):
            return self.of_owner(task, task, threads, call)
        return self.cached(rows.tobytes(), task, lambda: self.build(task, rows, threads), call)

    def of_owner(
        self, task: int | None, owner: int | None, threads: int, call: object = None, distinct: bool = False
    ) -> TaskIndex:
        """Return the cached index of the owner's rows under the task's metric, or of one of each kind."""
        rows = (self.reference.distinct if distinct else self.labels).rows_of(owner)
        # Where no rows are equal, the count is the same, and both kinds of caller get one index.
        content = "rows", self.labels.key_at(owner), len(rows)
        return self.cached(content, task, lambda: self.build(task, rows, threads), call)

    def held_out(self, task: int | None, pooled: bool, rows: Array, threads: int) -> tuple[Array, Array]:
        """For a task's stored rows, return the distance and class of the nearest row of another subject."""
        reference, found = self.reference, list[tuple[Array, Array]]()
        X = self.metric.space.transform.apply(reference.rows.take(rows))
        subjects = reference.subjects_for(task, threads)
        for owner in reference.owners(task, pooled):
            searched = self.of_owner(task, owner, threads, distinct=True)
            distances, positions = searched.nearest_apart(X, subjects[rows], subjects, threads)
            if found:  # the pool has other subjects, even if the task has none
                distances[subjects[searched.rows[positions]] == subjects[rows]] = np.inf
            found.append((distances, reference.distinct.codes_of(owner)[positions]))
        (distances, codes), (others, other_codes) = found[0], found[-1]
        return np.minimum(distances, others), np.where(others < distances, other_codes, codes)

    def queries(self, X: Array, groups: RowsByTask, threads: int, call: object = None) -> "Queries":
        """Return the rows of X, of shape (n_queries, n_features), as queries under this metric."""
        return Queries(self, self.metric.space.transform.apply(X), groups, threads, call or object())

    def kneighbors(
        self, X: Array | None, groups: RowsByTask, k: int, pooled: bool, threads: int
    ) -> tuple[Array, Array]:
        """Return the distances and the numbers of the k nearest rows, each of shape (n_queries, k).

        Without X, each stored row is a query that leaves itself out.
        """
        queries = self.queries(self.reference.rows.whole() if X is None else X, groups, threads)
        tasks, n_queries, distances, numbers = self.labels.tasks, len(queries.X), [], []
        for task, rows in groups:
            (owner,), name = self.reference.owners(task, pooled), "n_neighbors"
            index = self.of_owner(task, owner, threads, queries.call)
            if task is not None and len(tasks) > 1:
                name += f", for task {names_of(tasks[task : task + 1])[0]!r},"
            check_neighbour_count(k, len(index.rows) - (X is None), n_queries, name)
            found, positions = index.kneighbors(queries.X, rows, k, threads, leave_out=X is None)
            distances.append((rows, found))
            numbers.append((rows, index.rows[positions]))
        return fill_rows(n_queries, distances), fill_rows(n_queries, numbers)


@dataclass(frozen=True)
class Queries:
    """Rows that a rule is asked about. All their tasks belong to one column of y."""

    index: NeighborIndex
    X: Array  # after the metric's column transform
    groups: RowsByTask
    threads: int
    call: object  # as in `Cache.get`
    identity: object = field(default_factory=object)  # stands for these queries in `index.remember`

    @property
    def n_classes(self) -> int:
        """The number of classes in their column of y."""
        return self.index.reference.n_classes(self.groups[0][0])

    def neighbors(
        self, task: int | None, rows: Array, k: int, pooled: bool, distinct: bool = False
    ) -> Neighbors:
        """Return up to k neighbours of these queries, among the rows of `ReferenceSet.owners`."""
        labels, found = self.index.reference.distinct if distinct else self.index.labels, []
        for owner in self.index.reference.owners(task, pooled):
            searched = self.index.of_owner(task, owner, self.threads, self.call, distinct)
            distances, positions = searched.kneighbors(self.X, rows, k, self.threads)
            codes, weights = labels.codes_of(owner)[positions], labels.weights_of(owner)
            weights = np.ones(positions.shape) if weights is None else weights[positions]
            found.append(Neighbors(distances, searched.rows[positions], codes, weights))
        if len(found) == 1:
            return found[0]
        both = [np.hstack(tables) for tables in zip(*found, strict=True)]
        nearest = np.argsort(both[0], axis=1, kind="stable")[:, :k]
        return Neighbors(*(np.take_along_axis(table, nearest, axis=1) for table in both))
