"""The solvers' shards on a cluster: for each form of factors, the client's side and the workers' actor.

Each worker is sent only the matrices that its own tasks use, and the client adds the answers up.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._solver.blocks import Loss
from .._solver.shards.local import LocalShards, Prepare
from .._solver.shards.shard import Shard
from .._solver.thin.layout import Factors, Layout
from .._solver.thin.working_set import ThinWorkingSet, Totals
from .._utils.arrays import Array, batches
from .._utils.runtime import thread_count
from .connection import Connection
from .pool import ActorHandle, ActorPool, AnchorRange, ShardActor
from .rows import RemoteRows, assemble


class SquareActor(ShardActor):
    """One worker's `LocalShards`. Its rows come in `pieces`: from Dask at once, or later from the client."""

    def __init__(self, pieces: Sequence[Array], dtype: Any) -> None:
        self._pieces, self._dtype = list(pieces), dtype

    def add_piece(self, rows: Array) -> None:
        """Take some more rows."""
        self._pieces.append(rows)

    def load(
        self, places: Array, prepare: Prepare | None, tasks: list[tuple[Shard, AnchorRange]], settings: Any
    ) -> None:
        """Put the pieces' rows at their `places`, preprocess them, and take up a range of each shard.

        `settings` are the number of targets, the memory budget, the worker's threads and any given targets.
        """
        X, self._pieces = assemble(self._pieces, places, self._dtype), []
        self._X = X if prepare is None else prepare(X, [shard.task for shard, _ in tasks])
        shards = [anchors.of(shard) for shard, anchors in tasks]
        k, max_memory, threads, given_targets = settings
        self._local = LocalShards(self._X, shards, k, max_memory, thread_count(threads), given_targets)
        # What describes a whole task must count once, so the worker that has its first anchors reports it.
        whole = replace(self._local, shards=[shard for shard, anchors in tasks if anchors.begin == 0])
        self.column_deviations, self.class_scatters = whole.column_deviations, whole.class_scatters


class ClusterShards(ActorPool):
    """`Shards` on the workers of a cluster. X may be on the client or on the cluster already."""

    _actor_class = SquareActor

    def __init__(
        self,
        connection: Connection,
        X: Array | RemoteRows,
        prepare: Prepare | None,
        shards: list[Shard],
        n_neighbors: int,
        max_memory: int,
        given_targets: Sequence[Array] | None = None,
    ) -> None:
        super().__init__(connection, shards, max_memory)
        self._X, self._prepare = X, prepare
        self._n_neighbors, self._given_targets = n_neighbors, given_targets

    def column_deviations(self) -> Array:
        return np.sum(self._call("column_deviations"), axis=0)

    def class_scatters(self) -> Array:
        return np.sum(self._call("class_scatters"), axis=0)

    def choose_targets(
        self, slots: Sequence[int], maps: Array | None, sample_size: int | None = None
    ) -> Array:
        def arguments(handle: ActorHandle) -> tuple[Any, ...]:
            handle.matrices, actor_slots = np.unique(np.take(slots, handle.tasks), return_inverse=True)
            return actor_slots.tolist(), None if maps is None else maps[handle.matrices], sample_size

        totals = self._call("choose_targets", arguments)
        self._replay["choose_targets"] = arguments
        return np.sum(totals, axis=0)

    def target_scatter(self, n_slots: int) -> tuple[Array, float]:
        answers = self._call("target_scatter", lambda handle: (min(n_slots, len(handle.matrices)),))
        scatters, weights = zip(*answers, strict=True)
        return self._sum_by_slot(scatters, n_slots), sum(weights)

    def set_basis(self, basis: Array | None) -> None:
        self._call("set_basis", lambda _: (basis,))
        self._replay.update(set_basis=lambda _: (basis,), refresh=None)

    def evaluate(self, metrics: Array, smoothing: float, push_weight: float, precise: bool) -> Loss:
        settings = smoothing, push_weight, precise
        losses = self._call("evaluate", lambda handle: (metrics[handle.matrices], *settings))
        smooth, hinge, multipliers, gradients = zip(*losses, strict=True)
        return Loss(sum(smooth), sum(hinge), sum(multipliers), self._sum_by_slot(gradients, len(metrics)))

    def target_rows(self) -> list[tuple[int, Array, Array]]:
        answers = self._call("target_rows")
        return [
            (handle.tasks[task], handle.rows[anchors], np.where(targets < 0, -1, handle.rows[targets]))
            for handle, found in zip(self._handles, answers, strict=True)
            for task, anchors, targets in found
        ]

    @staticmethod
    def _metric_for(handle: ActorHandle, metric: Array) -> Array:
        return metric[handle.matrices]

    def _sum_by_slot(self, stacks: Sequence[Array], n_slots: int) -> Array:
        """Add up the actors' matrices for their slots, as (n_slots, d, d)."""
        total = np.zeros((n_slots, *stacks[0].shape[1:]))
        for handle, stack in zip(self._handles, stacks, strict=True):
            total[handle.matrices if n_slots > 1 else slice(1)] += stack
        return total

    def _rows_of(self, ranges: list[AnchorRange]) -> Array:
        """Return the ascending numbers of all rows of these anchors' tasks."""
        return np.unique(np.concatenate([self.shards[anchors.task].task.rows for anchors in ranges]))

    def _constructor_arguments(self, plan: Sequence[list[AnchorRange]]) -> list[tuple[Any, ...]]:
        X = self._X
        if not isinstance(X, RemoteRows):
            return [([], X.dtype) for _ in plan]
        by_actor = [X.pieces(self._rows_of(ranges)) for ranges in plan]
        # All are started in one graph, so that each partition is computed once.
        futures = iter(self._connection.start([piece for pieces in by_actor for piece in pieces]))
        return [([next(futures) for _ in pieces], X.dtype) for pieces in by_actor]

    def _load(self, handle: ActorHandle) -> None:
        X, rows, tasks = self._X, self._rows_of(handle.ranges), []
        handle.rows, handle.matrices = rows, np.zeros(1, np.intp)
        for number, anchors in enumerate(handle.ranges):
            shard = self.shards[anchors.task]
            task = replace(shard.task, rows=np.searchsorted(rows, shard.task.rows))
            tasks.append((replace(shard, task=task, number=number), anchors))
        if isinstance(X, RemoteRows):
            places = X.places(rows)
        else:
            places = np.arange(len(rows))
            for batch in batches(len(rows), X.shape[1]):  # since each is copied on its way
                self._tell(handle, "add_piece", X[rows[batch]])
        given = self._given_targets and [self._given_targets[task] for task in handle.tasks]
        settings = self._n_neighbors, self._max_memory, handle.threads, given
        self._tell(handle, "load", places, self._prepare, tasks, settings)


class ThinActor(ShardActor):
    """One worker's `ThinWorkingSet`."""

    def load(self, shards: list[Shard], layout: Layout, max_memory: int, threads: int) -> None:
        """Take up these shards, whose rows are in the layout."""
        layout.threads = thread_count(threads)
        self._local = ThinWorkingSet(shards, layout, max_memory)

    def choose_targets(self, factors: Factors, k: int) -> list[Array]:
        """Choose targets, and return each shard's, of shape (n_anchors, k)."""
        self._local.choose_targets(factors, k)
        return [shard.targets for shard in self._local.shards]


class ClusterThinSet(ActorPool):
    """A `ThinSet` on the workers of a cluster. The client holds all rows too, in the layout."""

    _actor_class = ThinActor

    def __init__(self, connection: Connection, shards: list[Shard], layout: Layout, max_memory: int) -> None:
        super().__init__(connection, shards, max_memory)
        self.layout = layout

    def choose_targets(self, factors: Factors, k: int) -> None:
        # The client's shards get the targets too: it sums the pull, and rebuilds lost actors from them.
        answers = self._call("choose_targets", lambda handle: (self._metric_for(handle, factors), k))
        for shard in self.shards:
            shard.targets = np.empty((len(shard.anchors), k), np.int32)
        for handle, found in zip(self._handles, answers, strict=True):
            for anchors, targets in zip(handle.ranges, found, strict=True):
                shard = self.shards[anchors.task]
                shard.targets[anchors.places(len(shard.anchors))] = targets

    def gradient(self, factors: Factors, smoothing: float, pull_weight: float, precise: bool) -> Totals:
        # Sending float32 halves the bytes, and loses nothing if the kernels work in that anyway.
        dtype = np.float64 if precise else np.float32
        return self._sum("gradient", factors, dtype, smoothing, pull_weight, precise)

    def pushes(self, factors: Factors, smoothing: float, with_pairs: bool = True) -> Totals:
        return self._sum("pushes", factors, np.float64, smoothing, with_pairs)

    def _sum(self, name: str, factors: Factors, dtype: Any, *others: Any) -> Totals:
        """Call a method of every actor with its factors in `dtype`, and add up the answers."""
        answers = self._call(name, lambda handle: (self._metric_for(handle, factors, dtype), *others))
        totals = Totals()
        for handle, answer in zip(self._handles, answers, strict=True):
            totals.sums += answer.sums
            for b, part in answer.gradient.items():
                totals.add_gradient(handle.matrices[b], part)
            for first, second, weights in answer.pairs:
                totals.pairs.append((handle.rows[first], handle.rows[second], weights))
        return totals

    @staticmethod
    def _metric_for(handle: ActorHandle, metric: Factors, dtype: Any = np.float64) -> Factors:
        return Factors([metric.blocks[b].astype(dtype, copy=False) for b in handle.matrices], metric.floor)

    def _load(self, handle: ActorHandle) -> None:
        layout, handle.matrices = self.layout.subset(handle.tasks)
        handle.rows = np.concatenate(
            [np.arange(*self.layout.start[task : task + 2]) for task in handle.tasks]
        )
        shards = []
        for number, anchors in enumerate(handle.ranges):
            shards.append(replace(anchors.of(self.shards[anchors.task]), number=number, points=None))
        self._tell(handle, "load", shards, layout, self._max_memory, handle.threads)
