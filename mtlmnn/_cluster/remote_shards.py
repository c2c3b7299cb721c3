"""The solver's shards, spread over workers and rebuilt when one dies."""

import logging
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from distributed import Actor, Future

from .._solver.blocks import Coverage, Loss
from .._solver.shards.protocol import Prepare
from .._solver.shards.shard import Shard
from .._system.arrays import Array
from .connection import Connection, WorkerLost
from .host import Failure, Host
from .plan import Part, divide
from .rows import RemoteRows

# Shards that kill every worker they reach must not take the whole cluster down.
_MAX_LOSSES_IN_A_ROW = 4


@dataclass
class _Group:
    """What one worker holds."""

    address: str
    future: Future
    actor: Actor
    tasks: list[int]
    rows: Array
    slots: Array  # ascending; the worker gets only these metrics, and knows them by their places here


Arguments = Callable[[_Group], tuple[Any, ...]]


class ClusterShards:
    """Takes one shard for each task, as `LocalShards` does. `max_memory` is each worker's.

    The workers hold nothing that the rows and the last call of each kind do not determine.
    """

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
        self._connection, self._X, self._prepare, self._shards = connection, X, prepare, shards
        self._k, self._max_memory, self._given_targets = n_neighbors, max_memory, given_targets
        self._groups: list[_Group] = []
        self._replay: dict[str, Arguments] = {}

    def _build(self) -> None:
        connection, X, self._groups = self._connection, self._X, []
        workers = connection.workers()
        divided = divide([len(shard.anchors) for shard in self._shards], list(workers.values()))
        plan = {address: parts for address, parts in zip(workers, divided, strict=True) if parts}
        rows = [
            np.unique(np.concatenate([self._shards[part.task].task.rows for part in parts]))
            for parts in plan.values()
        ]
        pieces = X.pieces(rows) if isinstance(X, RemoteRows) else [[] for _ in rows]
        futures = connection.place(Host, {a: (own, X.dtype) for a, own in zip(plan, pieces, strict=True)})
        del pieces  # so that Dask drops each as soon as its host has a copy
        for (address, parts), own in zip(plan.items(), rows, strict=True):
            actor = connection.actor(Host, address, futures[address])
            tasks = [part.task for part in parts]
            self._groups.append(_Group(address, futures[address], actor, tasks, own, np.zeros(1, np.intp)))
            self._load(self._groups[-1], parts, workers[address])
        for name in ("choose_targets", "set_basis", "refresh"):
            if name in self._replay:
                self._ask(self._groups, name, self._replay[name])

    def _load(self, group: _Group, parts: list[Part], threads: int) -> None:
        """One worker at a time, since each may need a copy of every row."""
        tasks = []
        for number in group.tasks:
            shard = self._shards[number]
            task = replace(shard.task, rows=np.searchsorted(group.rows, shard.task.rows))
            given = None if self._given_targets is None else self._given_targets[number]
            tasks.append((task, shard.anchors, shard.anchor_weight, given))
        X = None if isinstance(self._X, RemoteRows) else self._X[group.rows]
        arguments = X, self._prepare, parts, tasks, self._k, self._max_memory, threads
        self._ask([group], "load", lambda _: arguments)

    def _ask(self, groups: list[_Group], name: str, arguments: Arguments) -> list[Any]:
        requests = [
            (g.address, g.future, g.actor, pickle.dumps((name, arguments(g)), pickle.HIGHEST_PROTOCOL))
            for g in groups
        ]
        answers = [pickle.loads(reply) for reply in self._connection.ask(requests)]
        for group, answer in zip(groups, answers, strict=True):
            if isinstance(answer, Failure):
                raise answer.error from RuntimeError(f"On Dask worker {group.address}:\n{answer.traceback}")
        return answers

    def _call(self, name: str, arguments: Arguments = lambda _: ()) -> list[Any]:
        """Each group's answer, in the order of the groups."""
        losses = 0
        while True:
            try:
                if not self._groups or self._groups[0].future.cancelled():
                    self._build()
                return self._ask(self._groups, name, arguments)
            except WorkerLost as error:
                if (losses := losses + 1) == _MAX_LOSSES_IN_A_ROW:
                    raise ConnectionError(
                        f"{losses} Dask workers died in one step of the fit. They may lack memory: "
                        "lower max_memory, or give them more."
                    ) from error
                # Dividing everything anew takes no longer than rebuilding one share, and keeps the load even.
                self._groups = []
                left = len(self._connection.workers())
                logging.getLogger("mtlmnn").warning("%s The fit goes on with %d worker(s).", error, left)

    def _by_slot(self, stacks: Sequence[Array], n_slots: int) -> Array:
        total = np.zeros((n_slots, *stacks[0].shape[1:]))
        for group, stack in zip(self._groups, stacks, strict=True):
            total[group.slots if n_slots > 1 else slice(1)] += stack
        return total

    def column_deviations(self) -> Array:
        return reduce(add, self._call("column_deviations"))

    def class_scatters(self) -> Array:
        return reduce(add, self._call("class_scatters"))

    def choose_targets(self, slots: Sequence[int], maps: Array | None) -> Array:
        def arguments(group: _Group) -> tuple[Any, ...]:
            group.slots, places = np.unique([slots[task] for task in group.tasks], return_inverse=True)
            return places.tolist(), None if maps is None else maps[group.slots]

        totals = self._call("choose_targets", arguments)
        self._replay["choose_targets"] = arguments
        return reduce(add, totals)

    def target_scatter(self, n_slots: int) -> tuple[Array, float]:
        answers = self._call("target_scatter", lambda group: (min(n_slots, len(group.slots)),))
        scatters, weights = zip(*answers, strict=True)
        return self._by_slot(scatters, n_slots), sum(weights)

    def set_basis(self, basis: Array) -> None:
        self._call("set_basis", lambda _: (basis,))
        self._replay["set_basis"] = lambda _: (basis,)

    def refresh(self, metrics: Array, complete: bool, every: int) -> Coverage:
        coverage = reduce(add, self._call("refresh", lambda group: (metrics[group.slots], complete, every)))
        # The solver may base a proof on a complete set, so a rebuilt one has to be complete too.
        self._replay["refresh"] = lambda group: (metrics[group.slots], coverage.complete, every)
        return coverage

    def evaluate(self, metrics: Array, smoothing: float, push_weight: float, precise: bool) -> Loss:
        losses = self._call("evaluate", lambda group: (metrics[group.slots], smoothing, push_weight, precise))
        gradient = self._by_slot([loss.gradient for loss in losses], len(metrics))
        sums = reduce(add, (replace(loss, gradient=0) for loss in losses))
        return replace(sums, gradient=gradient)

    def target_rows(self) -> list[tuple[int, Array, Array]]:
        answers = self._call("target_rows")
        return [
            (group.tasks[task], group.rows[anchors], np.where(targets < 0, -1, group.rows[targets]))
            for group, found in zip(self._groups, answers, strict=True)
            for task, anchors, targets in found
        ]
