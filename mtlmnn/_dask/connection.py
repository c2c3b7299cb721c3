"""One fit's use of a Dask client: waits that notice dead workers, and leaving nothing behind."""

import asyncio
import gc
import logging
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import dask
from distributed import Actor, Client, Future, KilledWorker

from .._utils import runtime
from .collections import delayed_call

# How often a wait looks for dead workers. It adds nothing to a call that succeeds.
_POLL_SECONDS = 0.25
_FORK_SECONDS = 3
_PULSE_SECONDS = 0.5
_LARGE_REQUEST_BYTES = 4 << 20
# How long a paused worker is waited for: if others could take its share, and if all are paused.
_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 5.0, 300
_TIMEOUTS = (TimeoutError, asyncio.TimeoutError)  # one class from Python 3.11 on
_configuring = threading.Lock()  # Dask has one configuration for all threads


class WorkerLost(ConnectionError):
    """A worker that held shards, or was to, is gone."""


class WorkerPaused(WorkerLost):
    """One that has been given work does not begin it."""


def _again(result: Any) -> Any:
    """Gives a cancelled result a new key."""
    return result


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
        self._given_work: set[str] = set()
        self._patience = _PAUSE_SECONDS
        self._closed = threading.Event()
        self._pulse = threading.Thread(target=self._keep_scheduler_awake, daemon=True)
        self._pulse.start()

    def _keep_scheduler_awake(self) -> None:
        """Its `idle_timeout` counts tasks, and neither actors' calls nor the client's own work are any."""
        while not self._closed.wait(_PULSE_SECONDS):
            with suppress(Exception):  # the fit itself reports a scheduler that is gone
                _kept_until_the_next = self._client.submit(int, pure=False)

    def close(self) -> None:
        self._closed.set()
        self.release()
        self._pulse.join()

    def _release(self, futures: list[Future]) -> None:
        # The scheduler drops a client that cancels a key twice while other tasks still depend on it.
        futures = [future for future in futures if not future.cancelled()]
        if futures and self._client.status == "running":
            with suppress(OSError):  # a scheduler that is gone holds nothing
                self._client.cancel(futures)

    def release(self) -> None:
        """Waiting for the garbage collector would not do: a traceback keeps futures alive."""
        self._release([*self._futures, *self._actors])
        self._futures.clear()
        self._actors, self._given_work = [], set()

    def _live_workers(self) -> set[str]:
        self._require_scheduler()
        if not (live := self._client.nthreads().keys() - self._unreachable):
            raise ConnectionError(
                "The Dask cluster has no workers: all have died, are out of reach or are yet to start. "
                "Start some, wait for them with client.wait_for_workers, and fit again."
            )
        return live

    def _running_workers(self) -> dict[str, int]:
        live, running = self._live_workers(), self._client.sync(self._client.scheduler.ncores_running)
        return {address: running[address] for address in sorted(live & running.keys())}

    def workers(self) -> dict[str, int]:
        """The number of threads of each worker that takes tasks, by address. A paused one does not."""
        if running := self._running_workers():
            return running
        logging.getLogger("mtlmnn").warning("All Dask workers are paused. Waiting for one to go on.")
        deadline = time.monotonic() + _LONGEST_PAUSE_SECONDS
        while not (running := self._running_workers()):
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"All Dask workers have been paused for {_LONGEST_PAUSE_SECONDS} seconds, as they are "
                    "when they lack memory. Free some, or give them more."
                )
            time.sleep(_POLL_SECONDS)
        return running

    def _require_scheduler(self) -> None:
        if self._client.status != "running":
            raise ConnectionError("The Dask client is closed, or has lost its scheduler.")

    def start(self, delayed: Sequence[Any]) -> list[Future]:
        """Their keys must be this fit's own, since `release` cancels them."""
        self._given_work = set(self.workers())
        # Dask would advise scattering a model, but scattered data dies with its worker.
        with _configuring, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            futures = self._client.compute(list(delayed))
        self._futures.update(futures)
        return futures

    def results(self, delayed: Sequence[Any]) -> Iterator[Any]:
        """Computes delayed values all at once, and brings them here in their order."""
        futures = dict(enumerate(self.start(delayed)))
        for number in range(len(delayed)):
            while not futures[number].done():
                try:
                    self._wait(futures[number])
                except WorkerPaused as error:
                    logging.getLogger("mtlmnn").warning("%s The others take its partitions.", error)
                    unfinished = [own for own, future in futures.items() if not future.done()]
                    self._release([futures[own] for own in unfinished])
                    again = self.start([delayed_call(_again, delayed[own]) for own in unfinished])
                    futures.update(zip(unfinished, again, strict=True))
            yield self._result(futures.pop(number))

    def _result(self, future: Future) -> Any:
        try:
            return future.result()
        except KilledWorker as error:
            raise ConnectionError(
                "Several Dask workers died on one partition. They may lack memory: make the partitions "
                "smaller, or give them more."
            ) from error

    def _wait(self, future: Future, needed: str | None = None) -> None:
        # Dask itself would wait for ever for a worker to come back, or to go on with the tasks that it has.
        all_running = time.monotonic()
        while not future.done():
            try:
                future.exception(_POLL_SECONDS)
            except _TIMEOUTS:
                running, live = self.workers(), self._live_workers()
                if needed is not None and needed not in live:
                    raise WorkerLost(f"Dask worker {needed} has died.") from None
                if not (paused := (self._given_work & live).difference(running)):
                    all_running = time.monotonic()
                elif time.monotonic() > all_running + self._patience:
                    self._patience *= 2  # or frequent pauses could keep long tasks from ever ending
                    raise WorkerPaused(f"Dask worker {min(paused)} is paused.") from None
            self._require_scheduler()

    def place(self, kind: type, arguments: dict[str, tuple[Any, ...]]) -> dict[str, Future]:
        """Makes an actor on each of these workers."""
        futures = {
            address: self._client.submit(kind, *own, actor=True, workers=[address], pure=False)
            for address, own in arguments.items()
        }
        self._actors += futures.values()
        self._given_work.update(futures)
        return futures

    def actor(self, kind: type, address: str, future: Future) -> Actor:
        self._wait(future, address)
        if future.status in ("error", "cancelled"):
            self._result(future)
        # The handle that the future returns would talk through Dask's default client, which may be another.
        with self._client.as_current():
            return Actor(kind, address, future.key)

    def ask(self, requests: Sequence[tuple[str, Future, Actor, bytes]]) -> list[bytes]:
        """Has each actor `answer` its request, all at once."""
        if sum(len(request) for *_, request in requests) > _LARGE_REQUEST_BYTES:
            gc.collect(1)  # Dask leaves each earlier request in a cycle, and they would pile up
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
