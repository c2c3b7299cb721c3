"""One fit's use of a Dask client: waits that notice dead workers, and leaving nothing behind."""

import asyncio
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import dask
import pandas as pd
from distributed import Actor, Client, Future

from .._system import runtime

# How often a wait looks for dead workers. It adds nothing to a call that succeeds.
_POLL_SECONDS = 0.25
_FORK_SECONDS = 3
_TIMEOUTS = (TimeoutError, asyncio.TimeoutError)  # one class from Python 3.11 on


class WorkerLost(ConnectionError):
    """A worker that held shards is gone."""


class Connection:
    def __init__(self, client: Client) -> None:
        if not isinstance(client, Client):
            raise TypeError(f"client must be a distributed.Client or None, got {client!r}.")
        if runtime.was_forked():
            try:
                client.sync(asyncio.sleep, 0, callback_timeout=_FORK_SECONDS)
            except _TIMEOUTS:
                raise ConnectionError(
                    "A Dask client does not survive a fork. Make a new one in the child process."
                ) from None
        if client.asynchronous:
            raise TypeError("client must not be asynchronous, since fit blocks until it is done.")
        self._client = client
        self._futures: weakref.WeakSet[Future] = weakref.WeakSet()
        self._actors: list[Future] = []
        # The scheduler may list a dead worker for a while yet.
        self._unreachable: set[str] = set()

    def close(self) -> None:
        """Waiting for the garbage collector would not do: a traceback keeps futures alive."""
        self._release([*self._futures, *self._actors])

    def _release(self, futures: list[Future]) -> None:
        if futures and self._client.status == "running":
            with suppress(OSError):  # a scheduler that is gone holds nothing
                self._client.cancel(futures)

    def workers(self) -> dict[str, int]:
        """The number of threads of each live worker, by address."""
        self._require_scheduler()
        listed = self._client.nthreads()
        live = {address: listed[address] for address in sorted(listed.keys() - self._unreachable)}
        if not live:
            raise ConnectionError(
                "The Dask cluster has no workers: all have died, are out of reach or are yet to start. "
                "Start some, wait for them with client.wait_for_workers, and fit again."
            )
        return live

    def _require_scheduler(self) -> None:
        if self._client.status != "running":
            raise ConnectionError("The Dask client is closed, or has lost its scheduler.")

    def start(self, delayed: Sequence[Any]) -> list[Future]:
        """Their keys must be this fit's own, since closing cancels them."""
        self.workers()
        futures = self._client.compute(list(delayed))
        self._futures.update(futures)
        return futures

    def fetch(self, values: Sequence[Any]) -> list[Any]:
        """Computes Dask collections, and brings the results here."""
        whole = [
            dask.delayed(pd.concat)(value.to_delayed()) if hasattr(type(value), "divisions") else value
            for value in values
        ]
        (future,) = self.start([dask.delayed(list, pure=False)(whole)])
        self._wait(future)
        return future.result()

    def _wait(self, future: Future, needed: Sequence[str] = ()) -> None:
        # Dask itself would wait for ever for a worker to come back.
        while not future.done():
            try:
                future.exception(_POLL_SECONDS)
            except _TIMEOUTS:
                if missing := set(needed) - self.workers().keys():
                    raise WorkerLost(f"Dask worker {min(missing)} has died.") from None
            self._require_scheduler()

    def place(self, kind: type, arguments: dict[str, tuple[Any, ...]]) -> dict[str, Future]:
        """Makes an actor on each of these workers, and cancels those of the fit's last problem."""
        self._release(self._actors)
        futures = {
            address: self._client.submit(kind, *own, actor=True, workers=[address], pure=False)
            for address, own in arguments.items()
        }
        self._actors = list(futures.values())
        return futures

    def actor(self, kind: type, address: str, future: Future) -> Actor:
        self._wait(future, [address])
        if future.status in ("error", "cancelled"):
            future.result()
        # The handle that the future returns would talk through Dask's default client, which may be another.
        with self._client.as_current():
            return Actor(kind, address, future.key)

    def ask(self, requests: Sequence[tuple[str, Future, Actor, bytes]]) -> list[bytes]:
        """Has each actor `answer` its request, all at once."""
        replies = []
        for address, _, actor, request in requests:
            try:
                replies.append(actor.answer(request))
            except (RuntimeError, ValueError) as error:  # which one depends on Dask's version
                raise self._lost(address) from error
        return [
            self._reply(address, future, reply)
            for (address, future, _, _), reply in zip(requests, replies, strict=True)
        ]

    def _reply(self, address: str, future: Future, reply: Any) -> bytes:
        while True:
            answered = reply.done()
            try:
                return reply.result(_POLL_SECONDS)
            except Exception as error:  # a worker that is closing fails in other ways than a dead one
                if answered or future.status != "finished":
                    raise self._lost(address) from error
                self._require_scheduler()

    def _lost(self, address: str) -> WorkerLost:
        self._unreachable.add(address)
        return WorkerLost(f"Dask worker {address} has died.")
