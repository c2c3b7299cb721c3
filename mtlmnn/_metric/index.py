"""Mapping, searching and classifying new rows, with maps and indexes that are built on demand."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._data.labels import Labels, RowsByTask
from .._data.values import names_of
from .._knn.exact import check_neighbour_count
from .._rules import Rule
from .._rules.rule import best_codes
from .._rules.vote import Vote
from .._utils.arrays import Array, fill_rows
from .._utils.cache import Cache, Shelf
from .._utils.memory import require_memory
from .maps import LinearMap, SearchMap, require_square
from .metric import Metric
from .rows import StoredRows
from .task_index import Queries, Reference

# Queries are classified in slabs of about this many numbers.
_SLAB_ENTRIES = 1 << 22


class _Key(NamedTuple):
    """Tasks with the same blocks share their map, and their index of the pooled rows."""

    holds: str  # "map", "search map", "own rows" or "pooled rows"
    blocks: tuple[Any, ...]
    task: Any = None


class Neighbours(NamedTuple):
    """A row for each query, nearest first."""

    squares: Array
    rows: Array
    codes: Array
    weights: Array


class Predictor:
    """A task is a place in `labels.tasks`, or None for an unseen one. Nothing here is ever stored."""

    def __init__(
        self,
        metric: Metric,
        rows: StoredRows | None,
        labels: Labels,
        cleaned: bool,
        cache: Cache | Shelf | None = None,
    ) -> None:
        self._metric, self._stored, self._labels = metric, rows, labels.counted
        self._cleaned = cleaned
        self.cache = cache or Cache()

    def inherit(self, earlier: "Predictor") -> None:
        """Takes over what still holds from before a task was added."""
        assert isinstance(earlier.cache, Cache)
        self.cache = earlier.cache.only(lambda key: key.holds != "pooled rows")

    @cached_property
    def _rows(self) -> StoredRows:
        assert self._stored is not None
        return StoredRows(tuple(map(self._metric.space.transform.apply, self._stored.batches)))

    def linear_map(self, task: int | None, call: object = None) -> LinearMap:
        name = self._labels.key_at(task)
        key = _Key("map", self._metric.blocks_of(name))
        return self.cache.get(key, lambda: self._metric.linear_map(name), call or object())

    def search_map(self, task: int | None, call: object = None) -> SearchMap:
        name = self._labels.key_at(task)
        key = _Key("search map", self._metric.blocks_of(name))
        return self.cache.get(key, lambda: self._metric.search_map(name), call or object())

    def transform(self, X: Array, groups: RowsByTask, threads: int) -> Array:
        call, X = object(), self._metric.space.transform.apply(X)
        width = self._metric.n_outputs
        require_memory(
            32.0 * len(X) * width * sparse.issparse(X),
            f"Mapping {len(X):,} rows to {width:,} columns",
            "Fit with n_components, or map fewer rows at a time",
        )
        parts = [
            (rows, self.linear_map(task, call).apply(X, rows, None, threads, X.dtype))
            for task, rows in groups
        ]
        mapped = fill_rows(len(X), parts)
        return np.pad(mapped, ((0, 0), (0, width - mapped.shape[1]))) if self._metric.padded else mapped

    def components(self, task: int | None) -> Array:
        if not self._metric.padded:
            return self.linear_map(task).dense()
        require_square(width := self._metric.n_outputs)
        return np.pad(self.linear_map(task).dense(), ((0, width - self._metric.space.size), (0, 0)))

    def _reference(
        self, task: int | None, pooled: bool, threads: int, call: object
    ) -> tuple[Reference, Array]:
        """The rows that a task searches, and their classes. One without rows of its own searches all."""
        labels, name = self._labels, self._labels.key_at(task)
        own = None if pooled or task is None or len(labels.rows_of(task)) == 0 else task
        if labels.multi_label and task is None:
            raise ValueError("A model of a 2-D y has no reference rows for an unseen task.")
        if labels.multi_label and own is None:
            raise ValueError(f"Task {name!r} has no labelled rows yet.")
        key = _Key(
            "pooled rows" if own is None else "own rows",
            self._metric.blocks_of(name),
            self._labels.key_at(own),
        )

        def build() -> Reference:
            return Reference(
                self._rows, labels.rows_of(own), labels.weights_of(own), self.search_map(task, call), threads
            )

        return self.cache.get(key, build, call), labels.codes_of(own)

    def classify(
        self,
        X: Array,
        groups: RowsByTask,
        rules: Sequence[Rule],
        pooled: bool,
        threads: int,
        reduce: Callable[[Array], Array] = np.asarray,
    ) -> list[Array]:
        """For each rule, `reduce` of the rows' class probabilities. One search serves all the rules."""
        call, X = object(), self._metric.space.transform.apply(X)
        parts: list[list[tuple[Array, Array]]] = [[] for _ in rules]
        for task, rows in groups:
            reference, codes = self._reference(task, pooled, threads, call)
            n_classes = len(self._labels.classes[self._labels.column(task)])
            k = min(reference.rows_for(max(rule.n_nearest for rule in rules)), len(codes))
            size = max(1, _SLAB_ENTRIES // max(reference.width, n_classes, k))
            for slab in (rows[begin : begin + size] for begin in range(0, len(rows), size)):
                z = reference.mapped(X, slab, threads)
                distances = positions = np.empty((len(z), 0))
                if k:
                    distances, positions = reference.nearest(X, slab, z, k, threads)
                queries = Queries(
                    z, reference, codes, n_classes, distances, positions, self._cleaned, threads
                )
                for own, rule in zip(parts, rules, strict=True):
                    own.append(
                        (
                            slab,
                            rule.winners(queries)
                            if reduce is best_codes
                            else reduce(rule.probabilities(queries)),
                        )
                    )
        return [fill_rows(len(X), own) for own in parts]

    def around(
        self, X: Array, rows: Array, task: int | None, k: int, pooled: bool, threads: int
    ) -> Neighbours:
        """Up to k neighbours of these rows of X, which has passed through the column transform."""
        reference, codes = self._reference(task, pooled, threads, object())
        z = reference.mapped(X, rows, threads)
        distances, positions = reference.nearest(X, rows, z, min(k, len(codes)), threads)
        weights = self._labels.weights_of(None if pooled else task)
        weights = np.ones(positions.shape) if weights is None else weights[positions]
        return Neighbours(distances**2, reference.rows[positions], codes[positions], weights)

    def voters(
        self, X: Array, rows: Array, task: int | None, vote: Vote, pooled: bool, threads: int
    ) -> tuple[Array, Array]:
        """As `around`: the numbers of the rows that vote, and what each counts for."""
        reference, codes = self._reference(task, pooled, threads, object())
        k = min(reference.rows_for(vote.n_voters), len(codes))
        distances, positions = reference.nearest(X, rows, reference.mapped(X, rows, threads), k, threads)
        return reference.rows[positions], vote.votes(reference, distances, positions)

    def nearest(
        self, X: Array | None, groups: RowsByTask, k: int, pooled: bool, threads: int
    ) -> tuple[Array, Array]:
        """Distances and row numbers. Without X, each stored row is a query that leaves itself out."""
        call, queries = object(), self._rows.whole() if X is None else self._metric.space.transform.apply(X)
        tasks, distances, numbers = self._labels.tasks, [], []
        for task, rows in groups:
            reference, _ = self._reference(task, pooled, threads, call)
            name = "n_neighbors"
            if task is not None and len(tasks) > 1:
                name += f", for task {names_of(tasks[task : task + 1])[0]!r},"
            check_neighbour_count(k, len(reference.rows) - (X is None), len(queries), name)
            z = reference.mapped(queries, rows, threads)
            found = reference.nearest(queries, rows, z, k, threads, leave_out=X is None)
            distances.append((rows, found[0]))
            numbers.append((rows, reference.rows[found[1]]))
        return fill_rows(len(queries), distances), fill_rows(len(queries), numbers)
