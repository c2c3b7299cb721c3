"""The actors that hold one worker's shards."""

import pickle
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._knn.task_rows import TaskRows
from .._solver.shards.local import LocalShards
from .._solver.shards.protocol import Prepare
from .._solver.shards.shard import Shard, shaped_rows
from .._solver.thin.layout import Factors, Layout
from .._solver.thin.working_set import ThinWorkingSet
from .._utils.arrays import Array
from .._utils.blas import serial_blas
from .._utils.runtime import thread_count
from .plan import Part
from .rows import assembled

# A task's rows as numbers among the host's, its anchors, their weights, and any given targets.
HostedTask = tuple[TaskRows, Array, Array, Array | None]


class Failure(NamedTuple):
    error: Exception
    traceback: str


class ShardActor:
    """Passes the calls that it has no method for on to what `load` has made."""

    _held: Any

    def answer(self, request: bytes) -> bytes:
        """An error is an answer too, so that whatever Dask itself raises means that the worker is lost."""
        # One pickle travels faster than Dask's walk over nested values, and its arrays arrive aligned.
        try:
            name, arguments = pickle.loads(request)
            method = getattr(self, name, None) or getattr(self._held, name)
            with serial_blas():
                return pickle.dumps(method(*arguments), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            return pickle.dumps(Failure(error, traceback.format_exc()))


class SquareHost(ShardActor):
    """Answers the calls of `Shards`. Tasks, slots and rows are numbered among this host's own."""

    def __init__(self, pieces: Sequence[Array], dtype: Any) -> None:
        self._pieces, self._dtype = list(pieces), dtype

    def add_piece(self, rows: Array) -> None:
        self._pieces.append(rows)

    def load(
        self,
        places: Array,
        prepare: Prepare | None,
        parts: Sequence[Part],
        tasks: Sequence[HostedTask],
        n_neighbors: int,
        max_memory: int,
        threads: int,
    ) -> None:
        X = assembled(self._pieces, places, self._dtype)
        self._pieces, threads = [], thread_count(threads)
        self._X = X = X if prepare is None else prepare(X, [task for task, *_ in tasks])
        shards, whole = [], []
        for number, (part, (task, anchors, weights, _)) in enumerate(zip(parts, tasks, strict=True)):
            own = part.among(len(anchors))
            shards.append(Shard(task, number, anchors[own], weights[own]))
            if part.begin == 0:
                whole.append(Shard(task, number, anchors, weights))
        given = [targets for *_, targets in tasks if targets is not None]
        self._held = LocalShards(X, shards, n_neighbors, max_memory, threads, given or None)
        # What describes a whole task must count once, so the host of its first part reports it.
        self._whole_tasks = LocalShards(X, whole, n_neighbors, max_memory, threads)

    def column_deviations(self) -> Array:
        return self._whole_tasks.column_deviations()

    def class_scatters(self) -> Array:
        return self._whole_tasks.class_scatters()


class ThinHost(ShardActor):
    """Answers the calls of `ThinWorkingSet`. Tasks, blocks and rows are numbered among this host's own."""

    def load(self, layout: Layout, tasks: Sequence[HostedTask], max_memory: int, threads: int) -> None:
        layout.threads, self._shards = thread_count(threads), []
        for number, (task, anchors, weights, targets) in enumerate(tasks):
            assert targets is not None
            points = shaped_rows(len(task.rows), 0)
            self._shards.append(Shard(task, number, anchors, weights, targets=targets, points=points))
        self._held = ThinWorkingSet(self._shards, layout, max_memory)

    def choose_targets(self, factors: Factors, k: int) -> list[Array]:
        self._held.choose_targets(factors, k)
        return [shard.targets for shard in self._shards]
