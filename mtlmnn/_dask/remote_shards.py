"""The shards of square factors, spread over workers. Each gets the metrics of its own tasks alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from .._solver.blocks import Coverage, Loss
from .._solver.shards.protocol import Prepare
from .._solver.shards.shard import Shard
from .._utils.arrays import Array
from .actors import SquareHost
from .connection import Connection
from .plan import Part
from .pool import ActorHandle, ActorPool
from .rows import RemoteRows

# Rows leave the client in slabs of this many numbers, since each is copied on its way.
_SLAB_ENTRIES = 1 << 21


@dataclass
class _Share:
    rows: Array
    slots: Array  # ascending; the worker knows its metrics by their places here


class ClusterShards(ActorPool):
    """Answers as `LocalShards` does. `max_memory` is each worker's."""

    _host = SquareHost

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
        super().__init__(connection, shards)
        self._X, self._prepare = X, prepare
        self._k, self._max_memory, self._given_targets = n_neighbors, max_memory, given_targets
        self._replay = dict.fromkeys(["choose_targets", "set_basis", "refresh"])

    def _rows_of(self, parts: list[Part]) -> Array:
        return np.unique(np.concatenate([self._shards[part.task].task.rows for part in parts]))

    def _first_arguments(self, plan: Sequence[list[Part]]) -> list[tuple[Any, ...]]:
        X = self._X
        if not isinstance(X, RemoteRows):
            return [([], X.dtype) for _ in plan]
        pieces = [X.pieces(self._rows_of(parts)) for parts in plan]
        # In one graph, so that each partition is computed once.
        futures = iter(self._connection.start([piece for own in pieces for piece in own]))
        return [([next(futures) for _ in own], X.dtype) for own in pieces]

    def _load(self, member: ActorHandle) -> None:
        rows, tasks = self._rows_of(member.parts), []
        member.share = _Share(rows, np.zeros(1, np.intp))
        for number in member.tasks:
            shard = self._shards[number]
            task = replace(shard.task, rows=np.searchsorted(rows, shard.task.rows))
            given = None if self._given_targets is None else self._given_targets[number]
            tasks.append((task, shard.anchors, shard.anchor_weight, given))
        if isinstance(X := self._X, RemoteRows):
            places = X.places(rows)
        else:
            places, size = np.arange(len(rows)), _SLAB_ENTRIES // X.shape[1] + 1
            for begin in range(0, len(rows), size):
                self._tell(member, "add_piece", X[rows[begin : begin + size]])
        settings = self._k, self._max_memory, member.threads
        self._tell(member, "load", places, self._prepare, member.parts, tasks, *settings)

    def _by_slot(self, stacks: Sequence[Array], n_slots: int) -> Array:
        total = np.zeros((n_slots, *stacks[0].shape[1:]))
        for member, stack in zip(self._members, stacks, strict=True):
            total[member.share.slots if n_slots > 1 else slice(1)] += stack
        return total

    def column_deviations(self) -> Array:
        return reduce(add, self._call("column_deviations"))

    def class_scatters(self) -> Array:
        return reduce(add, self._call("class_scatters"))

    def choose_targets(
        self, slots: Sequence[int], maps: Array | None, sample_size: int | None = None
    ) -> Array:
        def arguments(member: ActorHandle) -> tuple[Any, ...]:
            member.share.slots, places = np.unique(
                [slots[task] for task in member.tasks], return_inverse=True
            )
            return places.tolist(), None if maps is None else maps[member.share.slots], sample_size

        totals = self._call("choose_targets", arguments)
        self._replay["choose_targets"] = arguments
        return reduce(add, totals)

    def target_scatter(self, n_slots: int) -> tuple[Array, float]:
        answers = self._call("target_scatter", lambda member: (min(n_slots, len(member.share.slots)),))
        scatters, weights = zip(*answers, strict=True)
        return self._by_slot(scatters, n_slots), sum(weights)

    def set_basis(self, basis: Array | None) -> None:
        self._call("set_basis", lambda _: (basis,))
        self._replay.update(set_basis=lambda _: (basis,), refresh=None)

    def refresh(self, metrics: Array, complete: bool, every: int) -> Coverage:
        coverage = reduce(
            add, self._call("refresh", lambda member: (metrics[member.share.slots], complete, every))
        )
        # The solver may base a proof on a complete set, so a rebuilt one has to be complete too.
        self._replay["refresh"] = lambda member: (metrics[member.share.slots], coverage.complete, every)
        return coverage

    def evaluate(self, metrics: Array, smoothing: float, push_weight: float, precise: bool) -> Loss:
        losses = self._call(
            "evaluate", lambda member: (metrics[member.share.slots], smoothing, push_weight, precise)
        )
        gradient = self._by_slot([loss.gradient for loss in losses], len(metrics))
        sums = reduce(add, (replace(loss, gradient=0) for loss in losses))
        return replace(sums, gradient=gradient)

    def target_rows(self) -> list[tuple[int, Array, Array]]:
        answers = self._call("target_rows")
        return [
            (
                member.tasks[task],
                member.share.rows[anchors],
                np.where(targets < 0, -1, member.share.rows[targets]),
            )
            for member, found in zip(self._members, answers, strict=True)
            for task, anchors, targets in found
        ]
