"""Distances to a model's stored rows under one metric, as the soft vote and the kernel machines need them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._data.copies import merge_copies
from ..._data.labels import Labels, RowsByTask
from ..._data.sparse_rows import row_hashes
from ..._knn.exact import few_of
from ..._metric.index import Predictor
from ..._metric.maps import Points, SearchMap, squares_between
from ..._metric.metric import Metric
from ..._metric.rows import StoredRows
from ..._utils.arrays import Array
from ..._utils.cache import Cache, Shelf
from .soft_vote import Ballot

_ROWS_FOR_A_MEDIAN = 128
_LEAST_SQUARE = 1e-290
_LEAST_WEIGHT = 1e-12


def distinct(labels: Labels, stored: StoredRows) -> Labels:
    """Each set of copies as one entry. Every entry has a weight, and those average 1."""
    labels, hashes = labels.counted, np.zeros(labels.n_rows, np.uint64)
    rows = np.unique(labels.rows)
    found = [row_hashes(*piece) for piece in stored.pieces(rows)]
    hashes[rows] = np.concatenate(found)
    merged, _ = merge_copies(labels, hashes)
    weights = np.ones(len(merged.rows)) if merged.weights is None else merged.weights
    weights = np.maximum(weights / weights.mean(), _LEAST_WEIGHT)
    return replace(merged, sample_weights=weights, class_weights=None)


class Gram(NamedTuple):
    squares: Array
    unit: float  # the median non-zero square

    @classmethod
    def of(cls, z: Points, threads: int) -> "Gram":
        squares, step = squares_between(z, z, threads), -(-len(z) // _ROWS_FOR_A_MEDIAN)
        some = squares[::step, ::step]
        apart = some[some > _LEAST_SQUARE]
        return cls(
            squares, float(np.partition(apart, len(apart) // 2)[len(apart) // 2]) if len(apart) else 1.0
        )


@dataclass(frozen=True)
class _Mapped:
    search_map: SearchMap
    centre: Array | None
    z: Points

    @property
    def nbytes(self) -> int:
        return self.z.nbytes + self.search_map.nbytes


class Ruler:
    """A task is a place in `labels.tasks`, and None measures by the shared metric.

    Queries come as rows `picked` from the result of `columns`.
    """

    def __init__(
        self, metric: Metric, stored: StoredRows, labels: Labels, cleaned: bool, cache: Cache
    ) -> None:
        self.metric, self.stored, self.labels, self._cleaned = metric, stored, labels, cleaned
        name = object()
        self._shelves = [Shelf(cache, (name, use)) for use in range(3)]
        self.predictor = Predictor(metric, stored, labels, cleaned, self._shelves[0])

    @cached_property
    def distinct(self) -> Labels:
        return distinct(self.labels, self.stored)

    @cached_property
    def voters(self) -> Predictor:
        return Predictor(self.metric, self.stored, self.distinct, self._cleaned, self._shelves[1])

    def columns(self, X: Array) -> Array:
        return self.metric.space.transform.apply(X)

    def stored_columns(self, rows: Array) -> Array:
        return self.metric.space.transform.apply(self.stored.take_unsorted(rows))

    def _mapped(self, task: int | None, rows: Array, threads: int) -> _Mapped:
        def build() -> _Mapped:
            X, search_map = self.stored_columns(rows), self.predictor.search_map(task)
            centre = search_map.centre(few_of(X))
            return _Mapped(search_map, centre, search_map.apply(X, None, centre, threads))

        return self._shelves[2].get((task, rows.tobytes()), build, object())

    def among(self, task: int | None, rows: Array, threads: int) -> Gram:
        return Gram.of(self._mapped(task, rows, threads).z, threads)

    def between(self, task: int | None, X: Array, picked: Array, rows: Array, threads: int) -> Array:
        """Squared distances, with a row for each query and a column for each of the stored `rows`."""
        mapped = self._mapped(task, rows, threads)
        z = mapped.search_map.apply(X, picked, mapped.centre, threads)
        return squares_between(z, mapped.z, threads)

    def ballot(self, X: Array, groups: RowsByTask, borrows: bool, threads: int) -> Ballot:
        """Among the distinct rows."""
        return Ballot.collect(self.voters, self.metric, self.distinct, X, groups, borrows, threads)
