"""The working set of thin factors, spread over workers. Each gets the blocks of its own tasks alone."""

from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from .._solver.blocks import Coverage
from .._solver.shards.shard import Shard
from .._solver.thin.layout import Factors, Layout
from .._solver.thin.passes import Totals
from .._utils.arrays import Array
from .actors import ThinHost
from .connection import Connection
from .pool import ActorHandle, ActorPool


class _Share(NamedTuple):
    blocks: list[int]
    rows: Array  # of its tasks, among all tasks' rows
    anchors: list[Array]  # for each of its tasks, their places among that task's


class ClusterThinSet(ActorPool):
    """Answers as `ThinWorkingSet` does. `max_memory` is each worker's."""

    _host = ThinHost

    def __init__(self, connection: Connection, shards: list[Shard], layout: Layout, max_memory: int) -> None:
        super().__init__(connection, shards)
        self._layout, self._max_memory = layout, max_memory

    def _load(self, member: ActorHandle) -> None:
        layout, blocks = self._layout.part(member.tasks)
        rows = np.concatenate([np.arange(*self._layout.start[task : task + 2]) for task in member.tasks])
        places, tasks = [], []
        for part in member.parts:
            shard = self._shards[part.task]
            places.append(own := part.among(len(shard.anchors)))
            tasks.append((shard.task, shard.anchors[own], shard.anchor_weight[own], shard.targets[own]))
        member.share = _Share(blocks, rows, places)
        self._tell(member, "load", layout, tasks, self._max_memory, member.threads)

    def _own(self, member: ActorHandle, factors: Factors, dtype: Any = np.float64) -> Factors:
        blocks = [factors.blocks[b].astype(dtype, copy=False) for b in member.share.blocks]
        return factors._replace(blocks=blocks)

    def choose_targets(self, factors: Factors, k: int) -> None:
        """They come to the client's shards, from which the pull is summed and a lost worker's are rebuilt."""
        answers = self._call("choose_targets", lambda member: (self._own(member, factors), k))
        for shard in self._shards:
            shard.targets = np.empty((len(shard.anchors), k), np.int32)
        for member, found in zip(self._members, answers, strict=True):
            for task, places, targets in zip(member.tasks, member.share.anchors, found, strict=True):
                self._shards[task].targets[places] = targets

    def refresh(self, factors: Factors, complete: bool, every: int) -> Coverage:
        coverage = reduce(add, self._call("refresh", lambda own: (self._own(own, factors), complete, every)))
        # The solver may base a proof on a complete set, so a rebuilt one has to be complete too.
        self._replay["refresh"] = lambda own: (self._own(own, factors), coverage.complete, every)
        return coverage

    def gradient(self, factors: Factors, smoothing: float, pull: float, precise: bool) -> Totals:
        dtype = np.float64 if precise else np.float32
        return self._summed(
            self._call("gradient", lambda own: (self._own(own, factors, dtype), smoothing, pull, precise))
        )

    def pushes(self, factors: Factors, smoothing: float, with_pairs: bool = True) -> Totals:
        return self._summed(
            self._call("pushes", lambda own: (self._own(own, factors), smoothing, with_pairs))
        )

    def _summed(self, answers: list[Totals]) -> Totals:
        totals = Totals()
        for member, answer in zip(self._members, answers, strict=True):
            blocks, rows, _ = member.share
            totals.sums += answer.sums
            for b, part in answer.gradient.items():
                totals.add_gradient(blocks[b], part)
            totals.pairs += [(rows[first], rows[second], weights) for first, second, weights in answer.pairs]
        return totals
