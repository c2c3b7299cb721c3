"""The actors of one problem: dividing its anchors among them, calling them, and replacing lost ones.

An *actor* is an object that Dask keeps on a worker, so that it can hold state between calls. Each worker gets
one, with some of the solver's shards. That state dies with its worker, so the client keeps all that is needed
to build it again.
"""

import logging
import pickle
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np
from distributed import Actor, Future

from .._solver.blocks import Coverage
from .._solver.shards.shard import Shard
from .._utils.arrays import Array
from .._utils.runtime import serial_blas
from .connection import Connection, WorkerLost, WorkerPaused

# A call fails once it has lost so many workers, so that shards which kill every worker that they reach do not
# take the whole cluster down. Chosen by judgement.
_MAX_LOSSES_IN_A_ROW = 4


class AnchorRange(NamedTuple):
    """The anchors from `begin` to `end` of a task, counted in a fixed random order."""

    task: int
    begin: int
    end: int

    def places(self, n_anchors: int) -> Array:
        """Return the ascending places of these anchors among the task's `n_anchors`.

        The task's anchors are sorted by class, and some classes cost more. The random order evens that out.
        """
        return np.sort(np.random.default_rng(0).permutation(n_anchors)[self.begin : self.end])

    def of(self, shard: Shard) -> Shard:
        """Return a shard of just these anchors, given the whole task's."""
        return shard.subset(self.places(len(shard.anchors)))


def divide(n_anchors: Sequence[int], threads: Sequence[int]) -> list[list[AnchorRange]]:
    """Return each worker's anchors, given each task's number of anchors and each worker's of threads.

    The tasks are laid end to end, and that line is cut in proportion to the threads.
    """
    bounds = np.cumsum([0, *n_anchors])
    cuts = np.cumsum([0, *threads]) * bounds[-1] // sum(threads)
    # A task that is cut has its rows on two workers. To avoid that, a cut may move by 5% of a load.
    nearest = bounds[np.abs(bounds - cuts[:, None]).argmin(axis=1)]
    cuts = np.where(np.abs(nearest - cuts) <= 0.05 * np.diff(cuts).min(), nearest, cuts)
    plan = []
    for low, high in pairwise(cuts):
        edges = np.clip(bounds, low, high)
        begins, ends = (edges[:-1] - bounds[:-1]).tolist(), (edges[1:] - bounds[:-1]).tolist()
        plan.append([AnchorRange(t, begins[t], ends[t]) for t in range(len(begins)) if begins[t] < ends[t]])
    return plan


class _Failure(NamedTuple):
    """An actor's answer to a call that raised."""

    error: Exception
    traceback: str


class ShardActor:
    """The base of the actors. A subclass's `load` makes `_local`, which serves the calls that it does not."""

    _local: Any

    def answer(self, request: bytes) -> bytes:
        """Run a pickled pair of a method's name and arguments, and return the pickled result.

        An error is returned too, so that whatever Dask itself raises means that the worker is lost. One
        pickle travels faster than Dask's walk over nested values, and its arrays arrive aligned.
        """
        try:
            name, arguments = pickle.loads(request)
            method = getattr(self, name, None) or getattr(self._local, name)
            with serial_blas():
                return pickle.dumps(method(*arguments), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            return pickle.dumps(_Failure(error, traceback.format_exc()))


@dataclass
class ActorHandle:
    """The client's record of one worker's actor.

    An actor numbers its tasks, rows and matrices from 0. `tasks`, `rows` and `matrices` have the client's
    numbers for them. The matrices are slots' metrics for square factors, and blocks for thin ones.
    """

    address: str
    threads: int
    future: Future
    actor: Actor
    ranges: list[AnchorRange]
    rows: Array = field(init=False)
    matrices: Any = field(init=False)

    @property
    def tasks(self) -> list[int]:
        """The task of each range of anchors that the actor holds."""
        return [anchors.task for anchors in self.ranges]


Arguments = Callable[[ActorHandle], tuple[Any, ...]]  # gives a call's arguments for each actor


class ActorPool(ABC):
    """Spreads shards, one for each task, over the workers, and builds the actors anew when one is lost.

    The actors are made at the first call. `max_memory` is each worker's budget for its working set.
    """

    _actor_class: ClassVar[type[ShardActor]]

    def __init__(self, connection: Connection, shards: list[Shard], max_memory: int) -> None:
        self._connection, self.shards, self._max_memory = connection, shards, max_memory
        self._handles: list[ActorHandle] = []
        # The last of each call that changes an actor's state. New actors are sent these, in this order.
        self._replay: dict[str, Arguments | None] = dict.fromkeys(["choose_targets", "set_basis", "refresh"])

    @abstractmethod
    def _load(self, handle: ActorHandle) -> None:
        """Send a new actor its shards, and set the handle's `rows` and `matrices`."""

    @staticmethod
    @abstractmethod
    def _metric_for(handle: ActorHandle, metric: Any) -> Any:
        """Return the part of the metric that an actor's tasks use."""

    def _constructor_arguments(self, plan: Sequence[list[AnchorRange]]) -> list[tuple[Any, ...]]:
        """Return what each actor is made from. Unlike a call's arguments, these may be futures."""
        return [() for _ in plan]

    def refresh(self, metric: Any, complete: bool, every: int) -> Coverage:
        """Renew every actor's working set, as `WorkingSet.refresh` does."""
        # What `_replay` keeps must not refer to `self`: that cycle would keep the user's Dask input alive.
        metric_for = self._metric_for
        answers = self._call("refresh", lambda handle: (metric_for(handle, metric), complete, every))
        are_complete, n_pairs, are_streamed = zip(*answers, strict=True)
        # The solver may base a proof on a complete set, so a rebuilt one has to be complete too.
        self._replay["refresh"] = lambda handle: (metric_for(handle, metric), all(are_complete), every)
        return Coverage(all(are_complete), sum(n_pairs), any(are_streamed))

    def _call(self, name: str, arguments: Arguments = lambda _: ()) -> list[Any]:
        """Call a method of every actor, surviving lost workers. Return the answers in `_handles`' order."""
        losses = 0
        while True:
            try:
                # Another problem of the same fit may have released these actors.
                if not self._handles or self._handles[0].future.cancelled():
                    self._build()
                return self._ask(self._handles, name, arguments)
            except WorkerLost as error:
                losses += not isinstance(error, WorkerPaused)
                if losses == _MAX_LOSSES_IN_A_ROW:
                    raise ConnectionError(
                        f"{losses} Dask workers died in one step of the fit. They may lack memory: "
                        "lower max_memory, or give them more."
                    ) from error
                # Dividing everything anew takes no longer than rebuilding one share, and keeps the load even.
                self._handles = []
                self._connection.release()
                left = len(self._connection.workers())
                logging.getLogger("mtlmnn").warning("%s The fit goes on with %d worker(s).", error, left)

    def _build(self) -> None:
        """Make an actor on each running worker that gets any anchors, and bring it up to date."""
        connection, self._handles = self._connection, []
        connection.release()  # also the actors of the fit's last problem
        workers = connection.workers()
        divided = divide([len(shard.anchors) for shard in self.shards], list(workers.values()))
        plan = {address: ranges for address, ranges in zip(workers, divided, strict=True) if ranges}
        arguments = dict(zip(plan, self._constructor_arguments(list(plan.values())), strict=True))
        futures = connection.place(self._actor_class, arguments)
        del arguments  # so that Dask drops each as soon as its actor has a copy
        for address, ranges in plan.items():
            actor = connection.actor(self._actor_class, address, futures[address])
            self._handles.append(ActorHandle(address, workers[address], futures[address], actor, ranges))
            self._load(self._handles[-1])  # one at a time, since each may need every row
        for name, replayed in self._replay.items():
            if replayed:
                self._ask(self._handles, name, replayed)

    def _tell(self, handle: ActorHandle, name: str, *arguments: Any) -> None:
        """Call a method of one actor."""
        self._ask([handle], name, lambda _: arguments)

    def _ask(self, handles: list[ActorHandle], name: str, arguments: Arguments) -> list[Any]:
        """Call a method of these actors once, and raise here what any of them raised."""
        requests = []
        for handle in handles:
            request = pickle.dumps((name, arguments(handle)), pickle.HIGHEST_PROTOCOL)
            requests.append((handle.address, handle.future, handle.actor, request))
        answers = [pickle.loads(reply) for reply in self._connection.ask(requests)]
        for handle, answer in zip(handles, answers, strict=True):
            if isinstance(answer, _Failure):
                raise answer.error from RuntimeError(f"On Dask worker {handle.address}:\n{answer.traceback}")
        return answers
