"""Shards in this process."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _kernels
from ..._knn.exact import centre_of, few_of
from ..._knn.targets import find_targets, find_targets_among
from ..._knn.task_rows import TaskRows
from ..._preprocessing.column_stats import real_deviations
from ..._utils.arrays import Array
from ..blocks import Coverage, Loss
from .anchors import sample_anchors
from .shard import Shard
from .square_set import PairPasses, SquareWorkingSet

# Spreads need not be exact, so they come from at most this many evenly spaced rows of a task.
_SAMPLE_ROWS = 512


def make_shards(tasks: Sequence[TaskRows], n_anchors: Array, seed: int) -> list[Shard]:
    """One shard for each task."""
    return [
        Shard(task, number, *sample_anchors(task, count, seed + number))
        for number, (task, count) in enumerate(zip(tasks, n_anchors, strict=True))
    ]


def column_deviations(X: Array, tasks: Sequence[TaskRows]) -> Array:
    totals = np.zeros((2, X.shape[1]))
    for task in tasks:
        sample = X[task.rows[:: -(-len(task.rows) // _SAMPLE_ROWS)]].astype(np.float64)
        median = np.sort(sample, axis=0)[len(sample) // 2]
        deviations = real_deviations(sample, median)
        totals += [deviations.sum(axis=0), np.count_nonzero(deviations, axis=0)]
    return totals


class LocalShards:
    """`given_targets` holds, for each task, the target positions of all its rows."""

    def __init__(
        self,
        X: Array,
        shards: list[Shard],
        n_neighbors: int,
        max_memory: int,
        threads: int,
        given_targets: Sequence[Array] | None = None,
    ) -> None:
        self._X, self._shards, self._k = X, shards, n_neighbors
        self._max_memory, self._threads, self._given_targets = max_memory, threads, given_targets
        self._working_set: SquareWorkingSet | None = None
        self._point_at_rows()

    def _point_at_rows(self) -> None:
        for shard in self._shards:
            rows = shard.task.rows
            shard.points = _kernels.Rows(self._X, rows, centre_of(self._X[few_of(rows)]))

    def _searched_rows(self) -> Any:
        return self._X

    def column_deviations(self) -> Array:
        return column_deviations(self._X, [shard.task for shard in self._shards])

    def class_scatters(self) -> Array:
        d = self._X.shape[1]
        totals = np.zeros((2, d, d))
        for shard in self._shards:
            # Anchors are a weighted sample of every class.
            rows = self._X[shard.task.rows[shard.anchors]]
            weight = shard.anchor_weight[:, None]
            mean = np.average(rows, axis=0, weights=shard.anchor_weight)
            bounds = np.unique(np.searchsorted(shard.anchors, shard.task.class_start))
            class_weights = np.add.reduceat(weight, bounds[:-1])
            class_means = np.add.reduceat(rows * weight, bounds[:-1]) / class_weights
            within = (rows - np.repeat(class_means, np.diff(bounds), axis=0)) * np.sqrt(weight)
            between = (class_means - mean) * np.sqrt(class_weights)
            for total, part in zip(totals, (within[None], between[None]), strict=True):
                total += _kernels.matmul(part.transpose(0, 2, 1), part, self._threads)[0]
        return totals

    def choose_targets(
        self, slots: Sequence[int], maps: Array | None, sample_size: int | None = None
    ) -> Array:
        for shard in self._shards:
            shard.slot = slots[shard.number]
            shard.sample = sample_anchors(shard.task, sample_size, seed=0)[0] if sample_size else None
        self._shards.sort(key=lambda shard: shard.slot)
        task_maps = None if maps is None else [maps[shard.slot] for shard in self._shards]
        if sample_size:
            found = [self._find_in_sample(shard, maps) for shard in self._shards]
        elif self._given_targets is None:
            tasks, anchors = [shard.task for shard in self._shards], [shard.anchors for shard in self._shards]
            found = find_targets(self._searched_rows(), tasks, anchors, task_maps, self._k, self._threads)
        else:
            found = [self._measure_given(self._given_targets, shard, maps) for shard in self._shards]
        totals = np.zeros(2)
        for shard, (targets, squares) in zip(self._shards, found, strict=True):
            shard.targets = targets
            totals += squares.sum(), np.count_nonzero(squares)
        if self._working_set is not None:
            self._working_set.take_new_targets()
        return totals

    def _find_in_sample(self, shard: Shard, maps: Array | None) -> tuple[Array, Array]:
        assert shard.sample is not None
        task_map = None if maps is None else maps[shard.slot]
        return find_targets_among(
            self._X, shard.task, shard.anchors, shard.sample, task_map, self._k, self._threads
        )

    def _measure_given(self, given: Sequence[Array], shard: Shard, maps: Array | None) -> tuple[Array, Array]:
        targets, rows = given[shard.number][shard.anchors], shard.task.rows
        squares = np.zeros(targets.shape)
        for j, column in enumerate(targets.T):
            differences = self._X[rows[shard.anchors]].astype(np.float64) - self._X[rows[column]]
            mapped = differences if maps is None else differences @ maps[shard.slot].T
            squares[:, j] = np.where(column < 0, 0, np.einsum("ij,ij->i", mapped, mapped))
        return targets, squares

    def target_scatter(self, n_slots: int) -> tuple[Array, float]:
        pulls = [shard.with_targets_as_pairs(shard.slot if n_slots > 1 else 0) for shard in self._shards]
        weights = np.concatenate([np.repeat(shard.anchor_weight, np.diff(shard.start)) for shard in pulls])
        d = pulls[0].points.array.shape[1]
        scatter = np.zeros((n_slots, d, d))
        PairPasses(pulls, self._threads).outer_sum(weights, scatter)
        return scatter, float(weights.sum())

    def set_basis(self, basis: Array | None) -> None:
        X, shards, self._working_set = self._X, self._shards, None
        self._point_at_rows()
        if basis is None:
            return
        if sum(len(shard.task.rows) for shard in shards) <= len(X):
            rows = [shard.points for shard in shards]
            mapped = _kernels.map_rows(rows, [basis] * len(rows), self._threads, X.dtype)
            for shard, points in zip(shards, mapped, strict=True):
                shard.points = _kernels.Rows(points)
        else:  # the tasks label the same rows, so one copy serves them all
            centred = _kernels.Rows(X, None, shards[0].points.centre)
            (points,) = _kernels.map_rows([centred], [basis], self._threads, X.dtype)
            for shard in shards:
                shard.points = _kernels.Rows(points, shard.task.rows)
        self._working_set = SquareWorkingSet(shards, self._max_memory, self._threads)

    def refresh(self, metrics: Array, complete: bool, every: int) -> Coverage:
        assert self._working_set is not None
        return self._working_set.refresh(_kernels.cholesky(metrics, self._threads), complete, every)

    def evaluate(self, metrics: Array, smoothing: float, push_weight: float, precise: bool) -> Loss:
        assert self._working_set is not None
        return self._working_set.evaluate(metrics, smoothing, push_weight, precise)

    def target_rows(self) -> list[tuple[int, Array, Array]]:
        return [
            (
                shard.number,
                shard.task.rows[shard.anchors],
                np.where(shard.targets < 0, -1, shard.task.rows[shard.targets]),
            )
            for shard in self._shards
        ]
