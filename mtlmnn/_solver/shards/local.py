"""The interface through which a fit sees its rows, and its implementation for rows in this process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ... import _kernels
from ..._knn.index import median_centre, small_sample
from ..._knn.sparse import SparsePoints
from ..._knn.targets import find_targets, find_targets_among
from ..._knn.task_rows import TaskRows
from ..._preprocessing.column_stats import column_deviations
from ..._utils.arrays import Array
from ..blocks import Coverage, Loss
from .shard import Shard, sample_anchors
from .working_set import PairPasses, SquareWorkingSet

# Preprocesses X, or a part of it that has all rows of these tasks, into the rows that shards hold.
Prepare = Callable[[Array, Sequence[TaskRows]], Array]


class Shards(Protocol):
    """All that choosing the units and the square solver see of the data.

    Apart from the targets, only sums of size d or d x d come out. Those add up over shards, so the shards may
    be spread over the workers of a cluster.
    """

    def column_deviations(self) -> Array:
        """Return each column's sum and count of non-zero distances from its task's median, as (2, d)."""

    def class_scatters(self) -> Array:
        """Return the scatter within classes, and that between the classes of each task, as (2, d, d)."""

    def choose_targets(
        self, slots: Sequence[int], maps: Array | None, sample_size: int | None = None
    ) -> Array:
        """Give each task its slot, and find targets under that slot's map. Targets that were given stay.

        `maps` has the shape (n_slots, rank, d), or is None for the identity. With a `sample_size`, targets
        come from so many rows of each task, and so do the impostors from then on. Returns the sum
        and the count of the non-zero squared distances to the targets, as an array of two.
        """

    def target_scatter(self, n_slots: int) -> tuple[Array, float]:
        """Return each slot's target scatter, as (n_slots, d, d), and the total weight of the target pairs.

        Asking for one slot gives the sum over all. The coordinates are those that `set_basis` has set.
        """

    def set_basis(self, basis: Array | None) -> None:
        """Let metrics and gradients refer to `X @ basis.T`, or for None to X, and drop the working set."""

    def refresh(self, metrics: Array, complete: bool, every: int) -> Coverage:
        """Renew the working set under `metrics`, (n_slots, d, d), as `WorkingSet.refresh` does."""

    def evaluate(self, metrics: Array, smoothing: float, push_weight: float, precise: bool) -> Loss:
        """Return the push over the working set, computed in float64 if `precise`, and else in float32."""

    def target_rows(self) -> list[tuple[int, Array, Array]]:
        """Return for each shard its task, and the rows of X that are its anchors and their targets.

        The shapes are (n_anchors,) and (n_anchors, k). Missing targets are -1.
        """


def make_shards(tasks: Sequence[TaskRows], n_anchors: Array, seed: int) -> list[Shard]:
    """Return one shard for each task, with a sample of so many anchors, and no targets yet."""
    shards = []
    for number, (task, count) in enumerate(zip(tasks, n_anchors, strict=True)):
        anchors, weights = sample_anchors(task, count, seed + number)
        shards.append(Shard(task, number, anchors, weights, np.empty((len(anchors), 0), np.int32)))
    return shards


@dataclass
class LocalShards:
    """`Shards` of dense rows in this process. It changes the shards, and sorts their list, in place."""

    X: Any
    shards: list[Shard]
    n_neighbors: int
    max_memory: int  # in bytes, for the working set
    threads: int
    given_targets: Sequence[Array] | None = None  # for each task, the positions of all its rows' targets

    def __post_init__(self) -> None:
        self.set_basis(None)

    def column_deviations(self) -> Array:
        return column_deviations(self.X, [shard.task for shard in self.shards])

    def class_scatters(self) -> Array:
        totals = np.zeros((2, self.X.shape[1], self.X.shape[1]))
        for shard in self.shards:
            # The anchors are a weighted sample of every class.
            rows, weight = self.X[shard.task.rows[shard.anchors]], shard.anchor_weight[:, None]
            mean = np.average(rows, axis=0, weights=shard.anchor_weight)
            bounds = np.unique(np.searchsorted(shard.anchors, shard.task.class_start))
            class_weights = np.add.reduceat(weight, bounds[:-1])
            class_means = np.add.reduceat(rows * weight, bounds[:-1]) / class_weights
            within = (rows - np.repeat(class_means, np.diff(bounds), axis=0)) * np.sqrt(weight)
            between = (class_means - mean) * np.sqrt(class_weights)
            for total, deviations in zip(totals, (within, between), strict=True):
                total += _kernels.matmul(deviations.T[None], deviations[None], self.threads)[0]
        return totals

    def choose_targets(
        self, slots: Sequence[int], maps: Array | None, sample_size: int | None = None
    ) -> Array:
        for shard in self.shards:
            shard.slot = slots[shard.number]
            shard.sample = sample_anchors(shard.task, sample_size, seed=0)[0] if sample_size else None
        self.shards.sort(key=lambda shard: shard.slot)  # the pair kernels take one slot after another
        if sample_size or self.given_targets is not None:
            found = [
                self._targets_of(shard, None if maps is None else maps[shard.slot]) for shard in self.shards
            ]
        else:
            tasks, anchors = [shard.task for shard in self.shards], [shard.anchors for shard in self.shards]
            task_maps = None if maps is None else [maps[shard.slot] for shard in self.shards]
            X = self.X if isinstance(self.X, np.ndarray) else SparsePoints.of(self.X)
            found = find_targets(X, tasks, anchors, task_maps, self.n_neighbors, self.threads)
        totals = np.zeros(2)
        for shard, (targets, sq_distances) in zip(self.shards, found, strict=True):
            shard.targets = targets
            totals += sq_distances.sum(), np.count_nonzero(sq_distances)
        if self._working_set is not None:
            self._working_set.take_new_targets()
        return totals

    def _targets_of(self, shard: Shard, linear_map: Array | None) -> tuple[Array, Array]:
        """Return a shard's targets from its sample, or else the given ones, with their squared distances."""
        if shard.sample is not None:
            return find_targets_among(
                self.X, shard.task, shard.anchors, shard.sample, linear_map, self.n_neighbors, self.threads
            )
        assert self.given_targets is not None
        targets, rows = self.given_targets[shard.number][shard.anchors], shard.task.rows
        anchor_rows = self.X[rows[shard.anchors]]
        columns = [self._sq_distances(anchor_rows, self.X[rows[column]], linear_map) for column in targets.T]
        return targets, np.where(targets < 0, 0, np.column_stack(columns))

    def _sq_distances(self, first: Any, second: Any, linear_map: Array | None) -> Array:
        """Return the squared distance from each row of `first` to the same row of `second`."""
        differences = first.astype(np.float64) - second
        mapped = differences if linear_map is None else differences @ linear_map.T
        return np.einsum("ij,ij->i", mapped, mapped)

    def target_scatter(self, n_slots: int) -> tuple[Array, float]:
        pulls = [shard.with_targets_as_pairs(shard.slot if n_slots > 1 else 0) for shard in self.shards]
        weights = np.concatenate([np.repeat(shard.anchor_weight, np.diff(shard.start)) for shard in pulls])
        d = pulls[0].points.array.shape[1]
        scatter = np.zeros((n_slots, d, d))
        PairPasses(pulls, self.threads).add_scatter(weights, scatter)
        return scatter, float(weights.sum())

    def set_basis(self, basis: Array | None) -> None:
        X, shards = self.X, self.shards
        self._working_set: SquareWorkingSet | None = None
        for shard in shards:
            shard.points = _kernels.Rows(X, shard.task.rows, median_centre(X[small_sample(shard.task.rows)]))
        if basis is None:
            return
        if sum(len(shard.task.rows) for shard in shards) <= len(X):
            rows = [shard.points for shard in shards]
            mapped = _kernels.map_rows(rows, [basis] * len(rows), self.threads, X.dtype)
            for shard, points in zip(shards, mapped, strict=True):
                shard.points = _kernels.Rows(points)
        else:  # the tasks label the same rows, so one copy serves them all
            centred = _kernels.Rows(X, None, shards[0].points.centre)
            (points,) = _kernels.map_rows([centred], [basis], self.threads, X.dtype)
            for shard in shards:
                shard.points = _kernels.Rows(points, shard.task.rows)
        self._working_set = SquareWorkingSet(shards, self.max_memory, self.threads)

    def refresh(self, metrics: Array, complete: bool, every: int) -> Coverage:
        assert self._working_set is not None
        return self._working_set.refresh(_kernels.cholesky(metrics, self.threads), complete, every)

    def evaluate(self, metrics: Array, smoothing: float, push_weight: float, precise: bool) -> Loss:
        assert self._working_set is not None
        uppers = _kernels.cholesky(metrics, self.threads)
        return self._working_set.evaluate(uppers, smoothing, push_weight, precise)

    def target_rows(self) -> list[tuple[int, Array, Array]]:
        found = []
        for shard in self.shards:
            targets = np.where(shard.targets < 0, -1, shard.task.rows[shard.targets])
            found.append((shard.number, shard.task.rows[shard.anchors], targets))
        return found


class SparseShards(LocalShards):
    """Shards of a CSR matrix, for a fit that learns nothing and only chooses units and targets.

    The columns are scaled already, so no maps are passed.
    """

    def set_basis(self, basis: Array | None) -> None:
        self._working_set = None

    def column_deviations(self) -> Array:
        X = self.X  # whose medians are taken to be 0
        return np.array([np.bincount(X.indices, weights, X.shape[1]) for weights in (np.abs(X.data), None)])

    def _sq_distances(self, first: Any, second: Any, linear_map: Array | None) -> Array:
        return np.ravel((first - second).power(2).sum(axis=1))
