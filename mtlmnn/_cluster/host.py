"""The actor that holds one worker's shards."""

import pickle
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._search.task_rows import TaskRows
from .._solver.shards.local import LocalShards
from .._solver.shards.protocol import Prepare
from .._solver.shards.shard import Shard
from .._system.arrays import Array
from .._system.blas import serial_blas
from .._system.runtime import thread_count
from .plan import Part

# A task's rows as numbers among the host's, its anchors, their weights, and any given targets.
HostedTask = tuple[TaskRows, Array, Array, Array | None]


class Failure(NamedTuple):
    error: Exception
    traceback: str


class Host:
    """Answers the calls of `Shards`. Tasks, slots and rows are numbered among this host's own."""

    def __init__(self, pieces: Sequence[Array], dtype: Any) -> None:
        self._X = np.concatenate(pieces, dtype=dtype) if pieces else None

    def answer(self, request: bytes) -> bytes:
        """An error is an answer too, so that whatever Dask itself raises means that the worker is lost."""
        # One pickle travels faster than Dask's walk over nested values, and its arrays arrive aligned.
        try:
            name, arguments = pickle.loads(request)
            method = getattr(self, name, None) or getattr(self._shards, name)
            with serial_blas():
                return pickle.dumps(method(*arguments), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            return pickle.dumps(Failure(error, traceback.format_exc()))

    def load(
        self,
        X: Array | None,
        prepare: Prepare | None,
        parts: Sequence[Part],
        tasks: Sequence[HostedTask],
        n_neighbors: int,
        max_memory: int,
        threads: int,
    ) -> None:
        """`X` is None if the rows came as pieces."""
        X, threads = self._X if X is None else X, thread_count(threads)
        assert X is not None
        self._X = X = X if prepare is None else prepare(X, [task for task, *_ in tasks])
        shards, whole = [], []
        for number, (part, (task, anchors, weights, _)) in enumerate(zip(parts, tasks, strict=True)):
            # Anchors are sorted by class, and some classes cost more, so every part gets some of each.
            own = np.sort(np.random.default_rng(0).permutation(len(anchors))[part.begin : part.end])
            shards.append(Shard(task, number, anchors[own], weights[own]))
            if part.begin == 0:
                whole.append(Shard(task, number, anchors, weights))
        given = [targets for *_, targets in tasks if targets is not None]
        self._shards = LocalShards(X, shards, n_neighbors, max_memory, threads, given or None)
        # What describes a whole task must count once, so the host of its first part reports it.
        self._whole_tasks = LocalShards(X, whole, n_neighbors, max_memory, threads)

    def column_deviations(self) -> Array:
        return self._whole_tasks.column_deviations()

    def class_scatters(self) -> Array:
        return self._whole_tasks.class_scatters()
