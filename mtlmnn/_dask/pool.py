"""The actors of one problem: dividing its anchors among them, calling them, and replacing lost ones."""

import logging
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from distributed import Actor, Future

from .._solver.shards.shard import Shard
from .actors import Failure, ShardActor
from .connection import Connection, WorkerLost, WorkerPaused
from .plan import Part, divide

# Shards that kill every worker they reach must not take the whole cluster down.
_MAX_LOSSES_IN_A_ROW = 4


@dataclass
class ActorHandle:
    """One worker's actor."""

    address: str
    threads: int
    future: Future
    actor: Actor
    parts: list[Part]
    share: Any = None  # what the client knows of the numbers that the actor goes by

    @property
    def tasks(self) -> list[int]:
        return [part.task for part in self.parts]


Arguments = Callable[[ActorHandle], tuple[Any, ...]]


class ActorPool(ABC):
    """Takes one shard for each task. Those, the rows and `_replay` determine all that a worker holds."""

    _host: ClassVar[type[ShardActor]]

    def __init__(self, connection: Connection, shards: list[Shard]) -> None:
        self._connection, self._shards = connection, shards
        self._members: list[ActorHandle] = []
        self._replay: dict[str, Arguments | None] = {}  # the last call of each kind, in the order to repeat

    def _first_arguments(self, plan: Sequence[list[Part]]) -> list[tuple[Any, ...]]:
        """What each actor is made from. Unlike a call's arguments, these may be futures."""
        return [() for _ in plan]

    @abstractmethod
    def _load(self, member: ActorHandle) -> None:
        """Gives a new member its `share`."""

    def _build(self) -> None:
        connection, self._members = self._connection, []
        connection.release()  # also the actors of the fit's last problem
        workers = connection.workers()
        divided = divide([len(shard.anchors) for shard in self._shards], list(workers.values()))
        plan = {address: parts for address, parts in zip(workers, divided, strict=True) if parts}
        arguments = dict(zip(plan, self._first_arguments(list(plan.values())), strict=True))
        futures = connection.place(self._host, arguments)
        del arguments  # so that Dask drops each as soon as its actor has a copy
        for address, parts in plan.items():
            actor = connection.actor(self._host, address, futures[address])
            self._members.append(ActorHandle(address, workers[address], futures[address], actor, parts))
            self._load(self._members[-1])  # one at a time, since each may need every row
        for name, replayed in self._replay.items():
            if replayed:
                self._ask(self._members, name, replayed)

    def _tell(self, member: ActorHandle, name: str, *arguments: Any) -> None:
        self._ask([member], name, lambda _: arguments)

    def _ask(self, members: list[ActorHandle], name: str, arguments: Arguments) -> list[Any]:
        requests = [
            (m.address, m.future, m.actor, pickle.dumps((name, arguments(m)), pickle.HIGHEST_PROTOCOL))
            for m in members
        ]
        answers = [pickle.loads(reply) for reply in self._connection.ask(requests)]
        for member, answer in zip(members, answers, strict=True):
            if isinstance(answer, Failure):
                raise answer.error from RuntimeError(f"On Dask worker {member.address}:\n{answer.traceback}")
        return answers

    def _call(self, name: str, arguments: Arguments = lambda _: ()) -> list[Any]:
        """Each member's answer, in their order."""
        losses = 0
        while True:
            try:
                if not self._members or self._members[0].future.cancelled():
                    self._build()
                return self._ask(self._members, name, arguments)
            except WorkerLost as error:
                if (losses := losses + (not isinstance(error, WorkerPaused))) == _MAX_LOSSES_IN_A_ROW:
                    raise ConnectionError(
                        f"{losses} Dask workers died in one step of the fit. They may lack memory: "
                        "lower max_memory, or give them more."
                    ) from error
                # Dividing everything anew takes no longer than rebuilding one share, and keeps the load even.
                self._members = []
                self._connection.release()
                left = len(self._connection.workers())
                logging.getLogger("mtlmnn").warning("%s The fit goes on with %d worker(s).", error, left)
